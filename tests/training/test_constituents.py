"""The contract that every variant in the registry must meet."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from paretorec.ranking.arrays import CsrMatrix
from paretorec.ranking.content import TfidfIndex, hash_tokens
from paretorec.ranking.history import Weighting
from paretorec.ranking.scorers import FoldIn
from paretorec.store.serialization import deserialize_value, serialize_value
from paretorec_offline.constituents import CONSTITUENTS
from paretorec_offline.constituents.embedding import Embedding
from paretorec_offline.constituents.matrices import count_transitions
from paretorec_offline.constituents.trending import Trending
from paretorec_offline.training.model_builder import compute_visit_features
from paretorec_offline.training.variants import apply_decay, list_supported_variants
from support.arrays import Event, build_histories
from support.datasets import build_dataset

CLUSTER_COUNT, ITEM_COUNT, USER_COUNT = 4, 320, 800
UNPERSONALISED_NAMES = {"TopPop", "trending", "last-visit-trend"}
VARIANTS = [
    pytest.param(name, variant, id=repr(variant)) for name, variants in CONSTITUENTS.items() for variant in variants
]


@pytest.fixture(scope="module")
def data():
    """A checkerboard: users interact only with their own cluster's items, and more often with low indices."""
    rng, cluster_size = np.random.default_rng(0), ITEM_COUNT // CLUSTER_COUNT
    weights = 1 / (np.arange(cluster_size) + 20)
    users = [
        [
            Event(int(index) * CLUSTER_COUNT + user % CLUSTER_COUNT, value=rng.integers(1, 4), time=rng.uniform(0, 1e6))
            for index in rng.choice(cluster_size, 30, p=weights / weights.sum())
        ]
        for user in range(USER_COUNT)
    ]
    content = TfidfIndex.from_tokens(
        [hash_tokens(categories=[str(item % CLUSTER_COUNT)]) for item in range(ITEM_COUNT)]
    )
    return build_dataset(
        users, ITEM_COUNT, [{"cluster": user % CLUSTER_COUNT} for user in range(USER_COUNT)], content=content
    )


@pytest.mark.parametrize(("name", "constituent"), VARIANTS)
def test_constituent_meets_the_contract(data, name, constituent):
    assert constituent.lacks(data) is None
    with threadpool_limits(1):
        scorer, refitted_scorer = constituent.fit(data, 1), constituent.fit(data, 1)
    histories = data.histories.take_users(np.arange(200))
    scores = scorer.score(histories)
    assert scores.dtype == np.float32
    assert scores.shape == (200, ITEM_COUNT)
    assert np.isfinite(scores).all()

    is_own_cluster = np.arange(ITEM_COUNT) % CLUSTER_COUNT == np.arange(200)[:, None] % CLUSTER_COUNT
    is_liked = data.matrix()[:200].toarray() > 0
    if name in UNPERSONALISED_NAMES:
        assert scores[:, :80].mean() > 1.5 * scores[:, -80:].mean()
    elif name == "repurchase":
        assert ((scores > 0) <= is_liked).all()
        assert scores[is_liked].mean() > 0
    else:
        top_items = np.argsort(-np.where(is_liked, -np.inf, scores))[:, :5]
        assert np.take_along_axis(is_own_cluster, top_items, 1).mean() > 0.9

    assert (refitted_scorer.score(histories) == scores).all(), "the same seed gives the same scorer"
    single_user_scores = scorer.score(histories.take_users(np.array([7])))[0]
    assert single_user_scores == pytest.approx(scores[7], rel=1e-3, abs=1e-4 * float(scores.max()))

    arrays = {}
    manifest = serialize_value(scorer, lambda array: arrays.setdefault(str(id(array)), array) is None or str(id(array)))
    assert (deserialize_value(manifest, arrays.__getitem__).score(histories) == scores).all()

    empty_history_scores, unknown_item_scores = scorer.score(build_histories([[], [ITEM_COUNT + 5]]))
    assert np.isfinite(empty_history_scores).all()
    assert (empty_history_scores == unknown_item_scores).all()


def test_fold_in_solves_the_least_squares_problem():
    vectors = np.random.default_rng(0).normal(0, 0.1, (50, 8)).astype(np.float32)
    liked_vectors = vectors[:20]
    factors = np.linalg.solve(np.eye(8) + 15 * liked_vectors.T @ liked_vectors, 16 * liked_vectors.sum(axis=0))
    scores = FoldIn(vectors, 15, Weighting()).score(build_histories([list(range(20))]))[0]
    assert scores == pytest.approx(vectors @ factors, abs=0.005)


def test_transitions_are_counted_within_each_user():
    sequences = build_dataset([[0, 1, 2], [2, 0]], 3).sequences()
    transitions = count_transitions(sequences, decay=0.5, window_size=5).to_scipy().toarray()
    assert transitions.tolist() == [[0, 1, 0.5], [0, 0, 1], [1, 0, 0]]
    assert (
        count_transitions(sequences, 0.5, 5, backward_weight=0.25).to_scipy().toarray()
        == transitions + transitions.T / 4
    ).all()


def test_timed_variants_use_the_short_gaps_within_users():
    gaps = [0, 10, 10, 500, 9000]
    data = build_dataset([[Event(0, time=start), Event(1, time=start + gap)] for start, gap in enumerate(gaps)], 2)
    variant = list_supported_variants(data, ["sequence"])[0][3]
    assert str(variant) == "Sequence(decay=0.7, ridge=300), decay=0.95, gap_seconds=10"
    scorer = apply_decay(variant.constituent.fit(data, 0), variant.decay, variant.gap_seconds)
    assert scorer.weighting == Weighting(decay=0.95, gap_seconds=10)


def test_visit_features_are_visit_sizes_and_prices_with_the_median_for_a_missing_price():
    users = [[Event(0, time=1), Event(1, time=1), Event(2, time=2)], [Event(3, time=2)]]
    data = build_dataset(users, 4, prices=np.array([1, 10, 100, np.nan]))
    visit_sizes, prices = compute_visit_features(data)
    assert visit_sizes == pytest.approx([1, 1, -1, -1])
    assert prices == pytest.approx([-(2**0.5), 0, 2**0.5, 0], abs=1e-6)
    assert compute_visit_features(build_dataset(users, 4)).shape == (1, 4)
    assert compute_visit_features(replace(data, has_timestamps=False)).shape == (0, 4)


def test_trending_counts_a_bulk_order_once():
    early_users = [[Event(0, time=day * 86400)] for day in range(50)]
    data = build_dataset(
        [*early_users, *[[Event(1, time=99 * 86400)]] * 5, [Event(2, value=80_000, time=99 * 86400)]], 3
    )
    scores = Trending().fit(data, 0).score(data.histories)[0]
    assert scores[1] == pytest.approx(5 * scores[2])
    assert scores[0] < 0.01


def test_trending_ignores_events_at_or_after_the_reference_time():
    data = build_dataset([[Event(day // 10, time=day)] for day in range(30)], 3)
    scores = Trending().fit(data, 0).score(build_histories([[]], now=20))[0]
    assert scores.tolist()[1:] == [pytest.approx(1, abs=0.01), 0]


def test_embedding_gradient_matches_finite_differences():
    rng, embedding = np.random.default_rng(0), Embedding(inverse_temperature=2)
    vectors = rng.normal(0, 0.5, (6, 3))
    contexts = CsrMatrix.from_matrix(np.array([[1, 0.5, 0, 0, 0, 0], [0, 0, 1, 0, 0.25, 0]]))
    positives, negatives = [2, 3], [0, 5, 5]

    def compute_loss(flat_vectors):
        vectors = flat_vectors.reshape(6, 3)
        queries = contexts.to_scipy() @ vectors
        scores = 2 * queries / np.linalg.norm(queries, axis=1, keepdims=True) @ vectors.T
        return -sum(
            log_softmax(row[[positive, *negatives]])[0] for row, positive in zip(scores, positives, strict=True)
        )

    gradient = embedding._compute_gradient(
        vectors.astype(np.float32), contexts, np.array(positives), np.array(negatives)
    )
    assert 2 * gradient.ravel() == pytest.approx(approx_fprime(vectors.ravel(), compute_loss), abs=1e-4)


def test_embedding_relates_items_with_no_common_user_and_zeroes_isolated_items():
    pairs = [(0, 1), (1, 2), (3, 4), (4, 5)]
    data = build_dataset([[Event(first, time=1), Event(second, time=2)] for first, second in pairs * 50] + [[6]], 7)
    scores = Embedding().fit(data, 0).score(build_histories([[0]]))[0]
    assert scores[2] > scores[3:6].max() + 0.5
    assert scores[6] == 0


def test_embedding_scores_zero_if_all_histories_have_one_item():
    data = build_dataset([[0], [1], [1]], 2)
    assert not Embedding().fit(data, 0).score(data.histories).any()
