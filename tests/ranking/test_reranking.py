import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from paretorec.ranking.front import Hybrid
from paretorec.ranking.pool import SCORE_SCALE, Pool
from paretorec.ranking.reranking import rank_pool
from paretorec_offline.objectives import diversity

ITEM_COUNT = 40


def build_random_pool(seed):
    rng = np.random.default_rng(seed)
    interactions = (rng.random((30, ITEM_COUNT)) < 0.3).astype(np.float32)
    items = np.sort(rng.choice(ITEM_COUNT, 25, replace=False)).astype(np.int32)
    pool = Pool(items, rng.integers(-3000, 3000, (3, 25)).astype(np.int16), 0, True)
    return rng, interactions, pool


@given(st.integers(0, 10**6), st.sampled_from([0, 2, 20]), st.sampled_from([0, 0.6]), st.integers(1, 30))
def test_each_rank_has_the_highest_penalised_score_of_the_remaining_items(seed, diversification, easing, n):
    rng, interactions, pool = build_random_pool(seed)
    similarity = diversity.compute_similarity(sp.csr_array(interactions))
    weights, allowed = rng.normal(size=3).astype(np.float32), rng.random(25) < 0.8
    ranked_list = rank_pool(
        pool, Hybrid(weights, diversification, easing, first_signal_column=1), similarity, allowed, n
    )

    assert len(ranked_list.pool_indices) == min(n, allowed.sum())
    cosines = np.array([similarity.get_cosines(item, pool.items) for item in pool.items])
    for rank, pool_index in enumerate(ranked_list.pool_indices):
        earlier_indices = ranked_list.pool_indices[:rank]
        penalties = diversification * cosines[earlier_indices].sum(axis=0) / max(rank, 1)
        eased_scores = weights[1:] @ pool.scores[1:] / SCORE_SCALE - penalties
        expected = weights[0] * pool.scores[0] / SCORE_SCALE + np.interp(rank, [0, 9], [1, 1 - easing]) * eased_scores
        expected[~allowed] = expected[earlier_indices] = -np.inf
        assert ranked_list.scores[rank] == pytest.approx(expected.max(), abs=1e-4) == expected[pool_index]


def test_group_limit_bounds_the_items_of_each_group():
    _, interactions, pool = build_random_pool(0)
    groups = (np.arange(25, dtype=np.int32) % 5 - 1)[None]
    similarity, allowed = diversity.compute_similarity(sp.csr_array(interactions)), np.ones(25, np.bool_)
    ranked_list = rank_pool(
        pool, Hybrid(np.ones(3, np.float32)), similarity, allowed, 25, groups, np.array([2], np.int32)
    )
    assert np.bincount(groups[0, ranked_list.pool_indices] + 1).tolist() == [5, 2, 2, 2, 2]


@pytest.mark.parametrize("dense_item_count", [5, 1000])
def test_similarity_is_the_audience_cosine_in_dense_and_sparse_parts(monkeypatch, dense_item_count):
    monkeypatch.setattr(diversity, "MAX_DENSE_ITEMS", dense_item_count)
    _, interactions, _ = build_random_pool(1)
    normalised = interactions / np.sqrt(interactions.sum(axis=0))
    similarity = diversity.compute_similarity(sp.csr_array(interactions))
    cosines = np.array([similarity.get_cosines(item, np.arange(ITEM_COUNT)) for item in range(ITEM_COUNT)])
    assert np.abs((cosines - normalised.T @ normalised)[~np.eye(ITEM_COUNT, dtype=bool)]).max() <= 0.51 / 255


def test_pool_round_trips_through_bytes():
    pool = build_random_pool(2)[2]
    restored_pool = Pool.from_bytes(pool.to_bytes(), 3)
    assert (restored_pool.items == pool.items).all()
    assert (restored_pool.scores == pool.scores).all()
