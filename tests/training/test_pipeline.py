from dataclasses import replace

import moocore
import numpy as np
import polars as pl
import pytest

from paretorec.errors import InvalidInput
from paretorec.ranking.candidates import POOL_SIZE
from paretorec.ranking.content import hash_tokens
from paretorec.ranking.explanations import compute_score_shares
from paretorec.ranking.pool import build_pools
from paretorec.ranking.reranking import rank_pool
from support.arrays import build_histories
from support.shop import get_simulated_shop


@pytest.fixture(scope="module")
def model_and_report(train):
    shop = get_simulated_shop()
    return train(shop.events, shop.items, shop.users, attribute_objectives=["margin"])


def recommend_items(model, history, eligible_mask=None):
    """Return the top 10 item indices for `history`, ranked by the most accurate hybrid."""
    eligible_mask = model.available_mask if eligible_mask is None else eligible_mask
    [pool] = build_pools(model, build_histories([history], now=model.reference_time), eligible_mask, model.repeats)
    hybrid = model.layout.build_hybrid(model.fronts["hybrid"].genes[0])
    return pool.items[rank_pool(pool, hybrid, model.similarity, np.ones(len(pool.items), np.bool_), 10).pool_indices]


def test_front_is_non_dominated_above_its_floor_and_as_accurate_as_any_constituent(model_and_report):
    model, report = model_and_report
    front = model.fronts["hybrid"]
    assert front.objectives == ["accuracy", "novelty", "diversity", "revenue", "recency", "margin"]
    assert 5 < len(front.expected) <= report["settings"]["search"]["front_size"]
    assert moocore.is_nondominated(front.expected, maximise=True).all()
    accuracy = front.expected[:, 0]
    assert accuracy[0] == accuracy.max() >= max(metrics["accuracy"] for metrics in report["alone"].values())
    assert accuracy.min() >= report["settings"]["search"]["accuracy_floor"] * accuracy[0]
    assert (front.expected.max(axis=0)[1:] > front.expected[0, 1:]).sum() >= 4
    assert not front.margins[0].any()
    assert front.margins[1:].any(axis=1).all()
    assert set(model.fronts) == {"hybrid", "pareto-dominance", "pareto-svm"}


def test_every_front_has_exposure_and_the_most_novel_hybrid_lists_rarer_items(model_and_report):
    model, report = model_and_report
    for front in model.fronts.values():
        assert len(front.coverages) == len(front.median_audiences) == len(front.expected)
        assert 0 < min(front.coverages) <= max(front.coverages) <= 1
    front = model.fronts["hybrid"]
    accurate, novel = (front.get_exposure(front.select_hybrid({name: 1})) for name in ("accuracy", "novelty"))
    assert novel.median_audience < accurate.median_audience
    assert novel.list_count == report["counts"]["validation_cases"]
    assert report["exposure_alone"].keys() == report["alone"].keys()


@pytest.mark.parametrize("strategy", ["pareto-dominance", "pareto-svm"])
def test_pareto_ranking_is_about_as_accurate_as_the_best_constituent(model_and_report, strategy):
    model, report = model_and_report
    assert model.fronts[strategy].expected[0, 0] > 0.85 * max(values["accuracy"] for values in report["alone"].values())


def test_served_dominance_column_compares_the_selected_scorers(model_and_report):
    model, _ = model_and_report
    [pool] = build_pools(model, build_histories([[1, 5, 9]], now=model.reference_time), model.available_mask)
    tie_break_weights = model.fronts["pareto-dominance"].genes[0, model.layout.scorer_columns]
    assert np.flatnonzero(tie_break_weights).tolist() == sorted(model.dominance_columns)
    differences = pool.scores[model.dominance_columns, :, None].astype(int) - pool.scores[model.dominance_columns, None]
    dominated_counts = ((differences >= 0).all(axis=0) & differences.any(axis=0)).sum(axis=1)
    assert pool.scores[model.layout.dominance_column].tolist() == (dominated_counts * 32_000 // POOL_SIZE).tolist()


def test_front_is_determined_by_the_seed(train):
    settings = {"constituents": ["WRMF", "next-item", "trending"]}
    front, same_seed_front, other_seed_front = (
        train(get_simulated_shop().events, seed=seed, **settings)[0].fronts["hybrid"] for seed in (3, 3, 4)
    )
    assert np.array_equal(front.genes, same_seed_front.genes)
    assert np.array_equal(front.expected, same_seed_front.expected)
    assert not np.array_equal(front.expected, other_seed_front.expected)


def test_pool_is_independent_of_batching_and_excludes_the_history(model_and_report):
    model, _ = model_and_report
    histories = build_histories([[1, 5, 9], [], [300, 2]], now=model.reference_time)
    columns = slice(model.layout.dominance_column)
    for user_index, pool in enumerate(build_pools(model, histories, model.available_mask)):
        history = histories.take_users(np.array([user_index]))
        [unbatched_pool] = build_pools(model, history, model.available_mask)
        assert len(pool.items) == POOL_SIZE
        assert np.array_equal(pool.items, unbatched_pool.items)
        assert np.abs(pool.scores[columns] - unbatched_pool.scores[columns]).max() <= 1
        assert not set(pool.items) & set(history.items)
        assert pool.personalised == (user_index != 1)


def test_explanation_applies_easing_to_a_signal_by_rank(model_and_report):
    model, _ = model_and_report
    history = build_histories([[1, 5, 9]], now=model.reference_time)
    [pool] = build_pools(model, history, model.available_mask)
    hybrid = model.layout.build_hybrid(model.layout.build_genes({"ranker": 1, "rarity": 2, "easing": 0.5}))
    ranking = rank_pool(pool, hybrid, model.similarity, np.ones(POOL_SIZE, np.bool_), 12)
    shares = compute_score_shares(model, history, pool, hybrid, ranking)
    rarity = model.items.signals[model.items.signal_names.index("rarity"), pool.items[ranking.pool_indices]]
    assert [shares[rank]["rarity"] for rank in (0, 9, 11)] == pytest.approx(rarity[[0, 9, 11]] * [2, 1, 1], abs=2e-3)
    assert not any("diversification" in item_shares for item_shares in shares)


def test_cold_start_item_without_a_map_inherits_its_neighbours_score_unless_many_share_it(train):
    shop = get_simulated_shop()
    model, _ = train(shop.events, shop.items, constituents=["WIKNN", "next-item"])
    model = replace(model, items=replace(model.items, cold_start_index=None))
    top_item = recommend_items(model, [3, 4])[0]
    top_item_tokens = model.items.content.vectors.take_rows(np.array([top_item])).indices.tolist()

    def count_recommended_new_items(token_lists):
        items = model.items.append_items(np.arange(len(token_lists)) + 10**6, token_lists)
        recommendations = recommend_items(replace(model, items=items), [3, 4], np.ones(len(items), np.bool_))
        return (recommendations >= len(model.items)).sum()

    assert count_recommended_new_items([top_item_tokens]) == 1
    assert count_recommended_new_items([top_item_tokens] * 200) == 0
    assert count_recommended_new_items([hash_tokens("Something else entirely")]) == 0


def test_repeats_setting_adds_the_repurchase_constituent_and_recommends_history_items(train):
    rng = np.random.default_rng(0)
    events = [
        {"user_id": f"u{user}", "item_id": f"i{item}", "timestamp": 1_700_000_000 + week * 604_800}
        for user in range(200)
        for recurring_items in [rng.choice(100, 4, replace=False)]
        for week in range(6)
        for item in [*rng.choice(recurring_items, 2, replace=False), rng.integers(100)]
    ]
    model, report = train(events, repeats=True)
    assert "repurchase" in model.scorers
    assert report["repeat_share"] > 0.4
    assert report["quality"]["best"]["accuracy"] > 3 * train(events)[1]["quality"]["best"]["accuracy"]
    assert {7, 8} <= set(recommend_items(model, [7, 8, 9, 7, 8]))


def test_excluded_item_is_untrained_and_unavailable(train):
    events = get_simulated_shop().events
    postage_events = events.with_columns(item_id=pl.lit("POST")).unique(["user_id", "timestamp"], maintain_order=True)
    model, _ = train(pl.concat([events, postage_events]), exclude_items=["POST"], constituents=["TopPop", "WIKNN"])
    [item_index] = np.flatnonzero(~model.available_mask)
    assert item_index >= model.items.trained_item_count


@pytest.mark.parametrize(
    "user_item_pairs",
    [
        pytest.param([(0, 0)], id="one event"),
        pytest.param([(0, item) for item in range(300)], id="one user"),
        pytest.param([(user, 0) for user in range(300)], id="one item"),
        pytest.param([(user, user) for user in range(300)], id="one event per user"),
        pytest.param([(user, item) for user in range(100) for item in range(3)], id="identical users"),
        pytest.param([(user, user * 5 + item) for user in range(100) for item in range(5)], id="disjoint users"),
        pytest.param([(user, (user + item) % 8) for user in range(10) for item in range(3)], id="ten users"),
    ],
)
@pytest.mark.parametrize("has_timestamps", [True, False])
def test_degenerate_data_yields_lists_and_reports_only_measured_objectives(train, user_item_pairs, has_timestamps):
    events = [
        {"user_id": f"u{user}", "item_id": f"i{item}"} | ({"timestamp": 1_700_000_000 + row} if has_timestamps else {})
        for row, (user, item) in enumerate(user_item_pairs)
    ]
    model, report = train(events)
    assert len(recommend_items(model, [0])) == min(10, len(model.items) - 1)
    front = model.fronts["hybrid"]
    assert report["measured"] == bool(front.objectives) == (not report["notes"])
    assert np.isfinite(front.expected).all()
    assert not report["measured"] or front.expected[0, 0] > 0


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"constituents": ["SLIM"]}, "SLIM is not a constituent"),
        ({"constituents": ["UAKNN"]}, "UAKNN needs users with attributes"),
        ({"objectives": ["profit"]}, "profit is not an objective"),
        ({"event_types": {name: {"weight": 0} for name in ("view", "cart", "purchase")}}, "No event is positive"),
    ],
)
def test_invalid_settings_raise_an_error_that_names_the_cause(train, settings, expected_message):
    with pytest.raises(InvalidInput, match=expected_message):
        train(get_simulated_shop().events.head(500), **settings)


def test_report_lists_the_requirements_of_unsupported_objectives_and_constituents(train):
    events = get_simulated_shop().events.select("user_id", "item_id")
    model, report = train(events, constituents=["WIKNN", "trending"], attribute_objectives=["margin"])
    assert model.fronts["hybrid"].objectives == ["accuracy", "novelty", "diversity"]
    assert "price" in report["missing_objectives"]["revenue"]
    assert set(report["missing_objectives"]) == {"revenue", "recency", "margin"}
    assert report["left_out"] == {"trending": "needs events with timestamps"}
