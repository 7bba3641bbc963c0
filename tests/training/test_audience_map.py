"""New items are scored by the audience that their content predicts."""

from dataclasses import replace

import numpy as np
import pytest

from paretorec.ranking.audience_map import CAPPED_ITEM_COUNT, RANK_SPACING, cap_scores
from paretorec.ranking.content import TfidfIndex, encode_user_attributes, hash_tokens
from paretorec.ranking.explanations import compute_score_drops
from paretorec.ranking.item_to_item import build_inverted_index, compute_item_similarities
from paretorec.ranking.pool import build_pools
from paretorec.ranking.reranking import rank_pool
from paretorec.serving.model.cold_start_items import ColdStartItems
from paretorec_offline.dataset import Dataset, ItemTable
from paretorec_offline.training.audience_map import fit_share_weights
from support.arrays import DEFAULT_EVENT_WEIGHTING, build_events, build_histories

GENRES = ["Horror", "Romance", "Drama", "Comedy", "Western", "Musical"]
FILM_COUNT, USER_COUNT, YEAR_SECONDS = 360, 500, 31_536_000
NEW_HORROR, NEW_DRAMA = hash_tokens("Wedding Massacre", ["Horror"]), hash_tokens("Unheard Of", ["Drama"])
UNRATED_DRAMA = FILM_COUNT + 2
"""The number of a drama that is in the catalogue in training, with no events."""


def simulate_likes():
    """Return each user's film numbers. Film `i` has genre `i % 6`, and user `u` mostly likes genre `u % 6`."""
    rng, numbers = np.random.default_rng(0), np.arange(FILM_COUNT)
    odds = [np.where(numbers % 6 == genre, 1, 0.02) / (numbers // 6 + 3) for genre in range(6)]
    return [rng.choice(numbers, 12, False, odds[user % 6] / odds[user % 6].sum()) for user in range(USER_COUNT)]


@pytest.fixture(scope="module")
def model_and_report(train):
    rng = np.random.default_rng(1)
    films = [
        {
            "item_id": f"film-{number}",
            "title": "Midnight Wedding" if number in (1, 7) else "word{} word{}".format(*rng.integers(150, size=2)),
            "categories": [GENRES[number % 6]],
            "released_at": (50 if number >= FILM_COUNT else int(rng.integers(20, 50))) * YEAR_SECONDS,
        }
        for number in range(UNRATED_DRAMA + 1)
    ]
    events = [
        {"user_id": f"user-{user}", "item_id": f"film-{number}"}
        for user, numbers in enumerate(simulate_likes())
        for number in numbers
    ]
    return train(events, films, constituents=["TopPop", "WIKNN"], objectives=["accuracy", "recency"], stored_pools=0)


@pytest.fixture
def model(model_and_report):
    return model_and_report[0]


def find_trained_films(model, genre):
    vectors = model.items.content.vectors.to_scipy()[: model.items.trained_item_count]
    return np.flatnonzero(vectors[:, hash_tokens(categories=[genre])].toarray())


def build_fan_history(model, genre):
    return build_histories([find_trained_films(model, genre)[:8].tolist()])


def add_films(model, token_lists):
    return replace(model, items=model.items.append_items(np.arange(len(token_lists)) + 10**6, token_lists))


def list_films(model, history, objective, is_inserted=False):
    """Return a list of ten. With `is_inserted`, added films join a pool that was built without them, as in serving."""
    eligible, is_added = np.ones(len(model.items), np.bool_), np.arange(len(model.items)) >= len(model.available_mask)
    [pool] = build_pools(model, history, ~is_added if is_inserted else eligible)
    if is_inserted:
        [profile] = model.items.audience_map.build_profiles(model.items.content.vectors, history, history.items)
        added_items = ColdStartItems.from_added_items(model, ~is_added, eligible, np.flatnonzero(is_added))
        pool = added_items.insert_into_pool(pool, np.zeros(0, np.int64), profile)
    front = model.fronts["hybrid"]
    hybrid = model.layout.build_hybrid(front.genes[front.select_hybrid({objective: 1})])
    return pool.items[rank_pool(pool, hybrid, model.similarity, eligible[pool.items], 10).pool_indices]


def test_report_measures_recall_on_held_out_items(model_and_report):
    report = model_and_report[1]["new_items"]
    assert report["recall_by_chance"] == 10 / report["held_out_items"]
    assert report["recall"] > 3 * report["recall_by_chance"]


def test_new_horror_film_matches_horror_and_not_the_romance_that_shares_a_title_word(model):
    extended, item = add_films(model, [NEW_HORROR]), len(model.items)
    trained_items = np.arange(model.items.trained_item_count)
    [title_match], _ = extended.items.content.find_nearest_neighbours(np.array([item]), trained_items)
    assert title_match in find_trained_films(model, "Romance")
    assert extended.items.proxy_item_indices[item] in find_trained_films(model, "Horror")
    similarities = compute_item_similarities(extended, build_inverted_index(extended), item)[trained_items]
    assert np.isin(np.argsort(-similarities)[:10], find_trained_films(model, "Horror")).all()


@pytest.mark.parametrize("is_inserted", [False, True])
def test_recency_lists_an_added_drama_for_its_audience_only(model, is_inserted):
    extended, item = add_films(model, [NEW_DRAMA]), len(model.items)
    lists = {genre: list_films(extended, build_fan_history(model, genre), "recency", is_inserted) for genre in GENRES}
    assert [genre for genre in GENRES if item in lists[genre]] == ["Drama"]


def test_recency_lists_a_drama_that_had_no_events_in_training(model):
    item = np.argsort(model.items.keys)[UNRATED_DRAMA]
    assert item >= model.items.trained_item_count
    lists = {genre: list_films(model, build_fan_history(model, genre), "recency") for genre in GENRES}
    assert [genre for genre in GENRES if item in lists[genre]] == ["Drama"]


@pytest.mark.parametrize("is_inserted", [False, True])
def test_many_matching_items_do_not_fill_an_accurate_list(model, is_inserted):
    history = build_histories([find_trained_films(model, "Drama")[:1].tolist()])
    extended = add_films(model, [model.items.content.vectors.take_rows(history.items).indices.tolist()] * 500)
    assert (list_films(extended, history, "accuracy", is_inserted) >= model.items.trained_item_count).sum() <= 2


@pytest.mark.parametrize("is_inserted", [False, True])
def test_item_without_known_content_is_not_listed(model, is_inserted):
    extended = add_films(model, [[], hash_tokens("Something else entirely")])
    assert list_films(extended, build_fan_history(model, "Drama"), "recency", is_inserted).max() < len(model.items)


def test_explanation_of_a_new_item_names_the_related_like(model):
    drama, western = (int(find_trained_films(model, genre)[0]) for genre in ("Drama", "Western"))
    listed_items = np.array([len(model.items)])
    drops = compute_score_drops(add_films(model, [NEW_DRAMA]), build_histories([[drama, western]]), listed_items)
    assert drops[drama] > max(drops[western], 0)


def test_items_score_the_same_whether_added_together_or_separately(model):
    together = add_films(model, [NEW_HORROR, NEW_DRAMA]).items
    separately = add_films(add_films(model, [NEW_HORROR]), [NEW_DRAMA]).items
    history = build_fan_history(model, "Horror")
    profiles = together.audience_map.build_profiles(together.content.vectors, history, history.items)
    expected = together.cold_start_index.compute_log_odds(profiles)
    assert separately.cold_start_index.compute_log_odds(profiles) == pytest.approx(expected, abs=1e-5)


def fit_weights(token_lists, likes):
    catalogue = replace(ItemTable.from_item_count(FILM_COUNT), content=TfidfIndex.from_tokens(token_lists))
    events, user_features = (
        build_events([films.tolist() for films in likes]),
        encode_user_attributes([None] * len(likes)),
    )
    return fit_share_weights(Dataset.from_events(events, user_features, catalogue, DEFAULT_EVENT_WEIGHTING, False), 0)


def test_calibration_trusts_content_only_as_far_as_it_predicts():
    likes, genres = simulate_likes(), np.arange(FILM_COUNT) % 6
    informative_weights, _ = fit_weights(genres[:, None].tolist(), likes)
    random_weights, _ = fit_weights(np.random.default_rng(0).permutation(genres)[:, None].tolist(), likes)
    assert informative_weights[:2].sum() > 2
    assert random_weights[:2].sum() < 1


def test_no_map_is_learnt_without_shared_content_or_from_few_likes():
    likes = simulate_likes()
    assert fit_weights([[]] * FILM_COUNT, likes) is None
    assert fit_weights([[number] for number in range(FILM_COUNT)], likes) is None
    assert fit_weights([[number % 6] for number in range(FILM_COUNT)], likes[:20]) is None


@pytest.mark.parametrize("seed", range(20))
def test_capped_scores_keep_their_order_and_the_rank_spacing(seed):
    rng = np.random.default_rng(seed)
    references = -np.sort(-rng.standard_normal(rng.integers(1, 129), np.float32))
    scores = rng.permutation(np.linspace(-3, 5, rng.integers(1, 200), dtype=np.float32))
    scores[rng.random(len(scores)) < 0.1] = -np.inf
    capped = scores.copy()
    cap_scores(capped, references, scores[:0])
    ordered = capped[np.argsort(-scores)]
    assert (capped <= scores).all()
    assert (np.diff(ordered[ordered > -np.inf]) < 0).all()
    ceilings = references[RANK_SPACING - 1 :: RANK_SPACING][: min(len(scores), CAPPED_ITEM_COUNT)]
    assert (ordered[: len(ceilings)] <= ceilings).all()
