"""Simulated shoppers, whose known probabilities give an experiment's true lifts."""

import numpy as np
import pytest

from paretorec_offline.demo import traffic
from paretorec_offline.demo.shoppers import Shoppers
from support.api_helpers import assert_success, get_item_ids
from support.deployment import wait_until
from support.shop import create_trained_shop, get_simulated_shop

SHOPPER_COUNT, BATCH_SIZE = 3000, 500
FIELDS_BY_ARM = {"control": {"priority": {"recency": 1}, "n": 4}, "planted": {"priority": {"accuracy": 1}}}


@pytest.fixture(scope="module")
def shop_api(tmp_path_factory):
    with create_trained_shop(tmp_path_factory.mktemp("shoppers")).serve() as client:
        yield client


def compute_expected_metrics(shoppers, shopper, response):
    """Return the expected value of each metric for one shopper and one list."""
    click, purchase, prices = shoppers.compute_probabilities(shopper, get_item_ids(response))
    return {
        "revenue_per_user": purchase @ prices,
        "conversion_rate": 1 - np.prod(1 - purchase),
        "click_rate": 1 - np.prod(1 - click),
    }


def test_planted_arm_wins_and_intervals_cover_true_lifts(shop_api):
    shoppers = Shoppers(get_simulated_shop(), np.random.default_rng(0))
    arms = [{"name": name} | fields for name, fields in FIELDS_BY_ARM.items()]
    body = {"name": "planted", "arms": arms, "metric": "conversion_rate", "expected_users": SHOPPER_COUNT}
    assert_success(shop_api.post("/v1/admin/experiments", json=body))
    expected_by_arm = {name: [] for name in FIELDS_BY_ARM}
    for batch in np.arange(SHOPPER_COUNT).reshape(-1, BATCH_SIZE):
        shoppers.send_views(shop_api, batch)
        # Previews give each shopper's list in both arms, of which the experiment sees one.
        shop_api.headers["X-Preview"] = "true"
        for name, fields in FIELDS_BY_ARM.items():
            previews = zip(batch, shoppers.fetch_lists(shop_api, batch, **fields), strict=True)
            expected_by_arm[name] += [compute_expected_metrics(shoppers, *preview) for preview in previews]
        del shop_api.headers["X-Preview"]
        shoppers.send_responses(shop_api, batch, shoppers.fetch_lists(shop_api, batch))

    def read_complete_totals():
        totals = assert_success(shop_api.get("/v1/admin/analytics"))["totals"]
        arms = assert_success(shop_api.get("/v1/admin/experiments/planted"))["arms"]
        revenue = sum(arm["users"] * arm["metrics"]["revenue_per_user"]["mean"] for arm in arms)
        clicked_count = sum(arm["users"] * arm["metrics"]["click_rate"]["mean"] for arm in arms)
        expected = pytest.approx((SHOPPER_COUNT, revenue, clicked_count))
        return (totals["lists"], totals["revenue"], totals["clicked_lists"]) == expected

    wait_until(read_complete_totals)  # every purchase here follows a list, so the two reports must agree
    report = assert_success(shop_api.post("/v1/admin/experiments/planted/stop"))
    assert (report["users"], report["decision"], report["winner"]) == (SHOPPER_COUNT, "winner", "planted")
    for metric, result in report["arms"][1]["metrics"].items():
        control_mean, planted_mean = (np.mean([row[metric] for row in rows]) for rows in expected_by_arm.values())
        lower, upper = result["lift_interval"]
        assert lower < planted_mean / control_mean - 1 < upper


def test_shoppers_ignore_items_that_are_not_simulated():
    shoppers = Shoppers(get_simulated_shop(), np.random.default_rng(0))
    click, purchase, _ = shoppers.compute_probabilities(0, ["85123A", "sku-0001"])
    assert click[0] == purchase[0] == 0 < purchase[1] < click[1]


def test_demo_traffic_writes_nothing_to_server_with_other_imports(shop_api):
    def read_state():
        overview = assert_success(shop_api.get("/v1/admin/overview"))
        paths = ("/v1/admin/experiments", "/v1/admin/scenarios")
        return overview["events"], overview["users"], [len(assert_success(shop_api.get(path))) for path in paths]

    initial_state, messages = read_state(), []
    assert "No experiment was started" in traffic.start_demo_experiment(shop_api)
    traffic.send_traffic(shop_api, get_simulated_shop(), [traffic.Round(10, 0)] * 2, messages.append)
    assert messages == [traffic.OTHER_DATA_MESSAGE]
    assert read_state() == initial_state
