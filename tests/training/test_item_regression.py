"""The sparse tail of EASE and `sequence`, and the bounded products that it is built from."""

import numpy as np
import pytest
import scipy.sparse as sp

from paretorec.ranking.arrays import CsrMatrix
from paretorec.store.serialization import deserialize_value, serialize_value
from paretorec_offline.constituents import item_regression
from paretorec_offline.constituents.ease import Ease
from paretorec_offline.constituents.matrices import count_transitions, strongest_products
from paretorec_offline.constituents.sequence import Sequence
from support.arrays import build_histories
from support.datasets import build_dataset

ITEM_COUNT, HEAD_SIZE = 300, 60


@pytest.fixture(scope="module")
def data():
    """Each user takes items of one of six clusters, with Zipf-distributed popularity."""
    rng, weights = np.random.default_rng(0), 1 / np.arange(1, 51) ** 1.3
    users = [
        (rng.choice(50, 8, replace=False, p=weights / weights.sum()) * 6 + user % 6).tolist() for user in range(1500)
    ]
    return build_dataset(users, ITEM_COUNT)


def compute_weights(scorer):
    return scorer.score(build_histories([[item] for item in range(ITEM_COUNT)]))


@pytest.mark.parametrize("constituent", [Ease(200), Sequence(0.7)], ids=repr)
def test_tail_approximates_the_exact_regression(data, constituent, monkeypatch):
    exact_scorer = constituent.fit(data, 0)
    assert exact_scorer.tail is None
    monkeypatch.setattr(item_regression, "MAX_DENSE_ITEMS", HEAD_SIZE)
    scorer = constituent.fit(data, 0)
    assert scorer.matrix.shape == (HEAD_SIZE, HEAD_SIZE)

    expected, weights = compute_weights(exact_scorer).clip(0), compute_weights(scorer).clip(0)
    head, tail = slice(HEAD_SIZE), slice(HEAD_SIZE, None)
    for block in [(head, head), (head, tail), (tail, head), (tail, tail)]:
        assert np.linalg.norm((weights - expected)[block]) < 0.15 * np.linalg.norm(expected[block])
    assert not weights.diagonal().any()

    arrays = {}
    manifest = serialize_value(scorer, lambda array: arrays.setdefault(str(id(array)), array) is None or str(id(array)))
    assert (compute_weights(deserialize_value(manifest, arrays.__getitem__)) == compute_weights(scorer)).all()
    assert not scorer.score(build_histories([[], [ITEM_COUNT + 5]])).any()


@pytest.mark.parametrize("constituent", [Ease(200), Sequence(0.7)], ids=repr)
def test_tail_size_is_bounded(data, constituent, monkeypatch):
    tail_size = ITEM_COUNT - HEAD_SIZE
    monkeypatch.setattr(item_regression, "MAX_DENSE_ITEMS", HEAD_SIZE)
    monkeypatch.setattr(item_regression, "MAX_TAIL_ENTRIES", 10 * tail_size)
    assert 5 * tail_size < len(constituent.fit(data, 0).tail.data) <= 2 * 10 * tail_size


def test_a_long_history_does_not_inflate_the_tail_weights(monkeypatch):
    monkeypatch.setattr(item_regression, "MAX_DENSE_ITEMS", HEAD_SIZE)
    data = build_dataset([list(range(1280)), [1280, 1281]], 1282)
    long_history_scores, pair_scores = Ease(200).fit(data, 0).score(build_histories([[1000], [1280]]))
    assert pair_scores[1281] == pytest.approx(1 / 201)
    assert 0 < long_history_scores.max() <= 0.1 / 201


@pytest.mark.parametrize(("history_length", "expected"), [(2, 1000), (300, 5000)])
def test_head_is_large_only_if_many_items_co_occur_widely(history_length, expected):
    data = build_dataset(np.arange(6000).reshape(-1, history_length).tolist(), 6000)
    assert item_regression.choose_head_size(data) == expected


@pytest.mark.parametrize("density", [0.01, 0.3])
def test_strongest_products_keep_the_largest_entries_despite_ties(density):
    rng = np.random.default_rng(0)
    left, right = (
        sp.random_array((400, 400), density=density, rng=rng, data_sampler=lambda size: rng.choice([-1, 1, 2], size))
        for _ in range(2)
    )
    expected = (left @ right).toarray().clip(0)
    np.fill_diagonal(expected, 0)
    expected[:50, :50] = 0
    products = strongest_products(left, right, 3, excluded_block_size=50, first_row=20).to_scipy()
    assert products.has_sorted_indices
    assert (np.sort(products.toarray())[:, -3:] == np.sort(expected[20:])[:, -3:]).all()
    assert (products.data == expected[20:][products.nonzero()]).all()


def test_transitions_can_be_limited_to_rows_columns_and_the_largest_counts():
    sequences = CsrMatrix.from_lists([[0, 1, 3, 2], [2, 0, 1]], 4)

    def count_pairs(**limits):
        return count_transitions(sequences, 0.5, 5, **limits).to_scipy().toarray().tolist()

    assert count_pairs(rows=range(1, 3), column_count=3) == [[0, 0, 0.5], [1, 0.5, 0]]
    assert count_pairs(rows=range(2), max_row_length=1) == [[0, 2, 0, 0], [0, 0, 0, 1]]
