"""`kind=bought-together`, on a simulated shop whose baskets have known complements and variants."""

import json
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from paretorec.errors import InvalidInput
from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.recommender import Recommender
from paretorec.store import items
from paretorec.store.database import Database
from paretorec_offline.data_io.importer import import_file
from support.api_helpers import assert_success, get_item_ids
from support.baskets import get_product, simulate_sales_lines
from support.deployment import Deployment
from support.format_1 import install_format_1_home
from support.records import build_event, write_events
from support.shop import QUICK_SEARCH, create_trained_shop

CART = ["p3-0"]


def import_sales_lines(deployment):
    simulate_sales_lines().write_csv(path := deployment.home / "lines.csv")
    with closing(Database.open(deployment.settings)) as database:
        import_file(database, "events", path)


def recommend(recommender, item_ids=CART, **fields):
    return recommender.recommend(RecommendationRequest(kind="bought-together", item_ids=item_ids, **fields))


def count_related_items(item_ids):
    return sum(get_product(item_id) in (2, 3) for item_id in item_ids)


def get_lead(response, item_id, other_id):
    scores = {item["item_id"]: item["score"] for item in response["items"]}
    return scores[item_id] - scores[other_id]


def open_recommender(deployment):
    with (
        closing(Database.open(deployment.settings)) as database,
        closing(Recommender(deployment.settings, database)) as instance,
    ):
        yield instance


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    deployment = Deployment(
        tmp_path_factory.mktemp("baskets"), search=QUICK_SEARCH | {"generations": 12}, constituents=["TopPop"]
    )
    import_sales_lines(deployment)
    assert "paretorec front --kind bought-together" in deployment.run("train").stdout
    return deployment


@pytest.fixture(scope="module")
def recommender(shop):
    yield from open_recommender(shop)


def test_list_holds_the_variants_and_complements_of_the_cart(recommender):
    response = recommend(recommender)
    assert (response["source"], response["expected_applies"], response["notes"]) == ("bought-together", True, [])
    assert not set(CART) & set(get_item_ids(response))
    assert count_related_items(get_item_ids(response)) >= 6  # of 7
    assert set(map(get_product, get_item_ids(recommend(recommender, ["p3-0", "p8-1"])))) >= {3, 8}


def test_priorities_select_from_the_basket_front(recommender):
    front = recommender.describe_front(kind="bought-together")
    assert front["hybrids"] != recommender.describe_front()["hybrids"]
    assert all(0 < hybrid["exposure"]["coverage"] <= 1 for hybrid in front["hybrids"])
    carts = [[f"p{product}-0"] for product in range(20)]

    def get_lists(objective):
        responses = [recommend(recommender, cart, priority={objective: 1}) for cart in carts]
        assert responses[0]["hybrid"]["expected"][objective] == max(
            hybrid["expected"][objective] for hybrid in front["hybrids"]
        )
        return pl.DataFrame(
            {"cart": index, "product": get_product(item["item_id"]), "price": item["price"]}
            for index, response in enumerate(responses)
            for item in response["items"]
        )

    accurate = get_lists("accuracy")
    assert get_lists("revenue")["price"].mean() > accurate["price"].mean()
    assert get_lists("diversity").n_unique(["cart", "product"]) > 1.3 * accurate.n_unique(["cart", "product"])


def test_history_adjusts_the_list_and_the_cart_leads(recommender):
    anonymous_response = recommend(recommender)
    anonymous_ids = get_item_ids(anonymous_response)
    bought_id, disliked_id = anonymous_ids[3], anonymous_ids[4]
    unrelated_ids = [f"p{product}-{variant}" for product in (10, 11, 14) for variant in range(4)]
    write_events(
        recommender.database,
        *(build_event("regular", item_id) for item_id in [*unrelated_ids, bought_id]),
        build_event("regular", disliked_id, type="dislike"),
    )
    response = recommend(recommender, user_id="regular", explain=True)
    item_ids = get_item_ids(response)
    assert get_lead(response, bought_id, anonymous_ids[0]) > get_lead(anonymous_response, bought_id, anonymous_ids[0])
    assert disliked_id not in item_ids
    assert count_related_items(item_ids) >= 5  # of 6
    assert "history adjusts" in response["notes"][-1]
    item = response["items"][item_ids.index(bought_id)]
    assert item["explanation"]["shares"]["history"] > 0
    assert sum(item["explanation"]["shares"].values()) == pytest.approx(item["score"], abs=0.01)
    assert [reason["item_id"] for reason in item["explanation"]["because"]] == CART
    assert bought_id not in get_item_ids(recommend(recommender, user_id="regular", repeats=False))


def test_pages_cover_the_catalogue_once_without_the_cart(recommender):
    rng = np.random.default_rng(0)
    all_ids = set(simulate_sales_lines()["item_id"])
    for _ in range(3):
        cart, listed_ids, cursor = rng.choice(sorted(all_ids), rng.integers(1, 60)).tolist(), [], None
        while not listed_ids or cursor:
            response = recommend(recommender, cart, n=70, cursor=cursor, candidates=sorted(all_ids))
            listed_ids, cursor = listed_ids + get_item_ids(response), response["next_cursor"]
        assert sorted(listed_ids) == sorted(all_ids - set(cart))


def test_item_added_after_training_can_be_listed_and_can_be_the_cart(recommender):
    with recommender.database.write() as connection:
        title = items.get_item(connection, "p20-1").title
        items.merge_items(connection, [{"item_id": "p20-9", "title": title}, {"item_id": "untitled"}])
    assert "p20-9" in get_item_ids(recommend(recommender, ["p21-0"], priority={"accuracy": 1}, n=15))
    assert set(map(get_product, get_item_ids(recommend(recommender, ["p20-9"]))[:5])) <= {20, 21}
    for cart in (["untitled"], ["unknown"]):
        response = recommend(recommender, cart, explain=True)
        assert (response["source"], len(response["items"])) == ("fallback", 10)
        assert "best sellers" in response["notes"][-1]


def test_strategy_that_the_basket_model_lacks_is_rejected(recommender):
    with pytest.raises(InvalidInput, match="kind=bought-together has no strategy=gradient"):
        recommend(recommender, strategy="gradient")


def test_route_and_command_describe_the_same_basket_front(shop):
    with shop.serve() as api:
        front = assert_success(api.get("/v1/front", params={"kind": "bought-together"}))
        response = assert_success(api.get("/v1/recommendations", params={"kind": "bought-together", "item_ids": CART}))
    assert json.loads(shop.run("front", "--kind", "bought-together", "--json").stdout) == front
    assert response["hybrid"]["expected"] == front["hybrids"][0]["expected"]


def test_untrained_service_lists_related_items(tmp_path):
    import_sales_lines(deployment := Deployment(tmp_path))
    for recommender in open_recommender(deployment):
        response = recommend(recommender, priority={"revenue": 1})
        assert set(map(get_product, get_item_ids(response)[:3])) <= {2, 3}
        assert "No model has been trained" in response["notes"][-1]


@pytest.mark.parametrize(
    ("create_deployment", "requirement"),
    [
        (create_trained_shop, "at least 200 baskets of several items"),
        (lambda home: install_format_1_home(Deployment(home, database_url=None)), "a new run of `paretorec train`"),
    ],
)
def test_generation_without_a_basket_model_scores_the_cart_as_a_history(tmp_path, create_deployment, requirement):
    for recommender in open_recommender(create_deployment(tmp_path)):
        response = recommend(recommender, ["sku-0003"], explain=True)
        expected = recommender.recommend(RecommendationRequest(history=["sku-0003"], repeats=False))
        assert get_item_ids(response) == get_item_ids(expected)
        assert not response["expected_applies"]
        assert requirement in response["notes"][-1]
        assert recommender.describe_front(kind="bought-together")["notes"] == response["notes"]
