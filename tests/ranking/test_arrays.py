import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from paretorec.ranking.arrays import CsrMatrix
from paretorec.ranking.history import Weighting
from paretorec.ranking.top_k import find_top_k_indices
from paretorec_offline.constituents.matrices import quantise_matrix
from support.arrays import build_histories

FLOATS = st.floats(allow_nan=False, width=32) | st.sampled_from([-np.inf, 0, 1])


@given(st.lists(FLOATS, max_size=80), st.integers(0, 90))
def test_top_k_indices_match_a_stable_sort(scores, k):
    scores = np.array(scores, np.float32) + np.float32(0)  # -0.0 would sort below 0.0
    assert find_top_k_indices(scores, k).tolist() == sorted(np.argsort(-scores, kind="stable")[:k])


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_dense_matmul_ignores_columns_past_the_right_operand(seed, right_row_count):
    rng = np.random.default_rng(seed)
    left = sp.random_array((6, 12), density=rng.random(), rng=rng)
    right = rng.integers(-9, 9, (right_row_count, 5), np.int8)
    expected = left.toarray()[:, :right_row_count] @ right
    assert CsrMatrix.from_matrix(left).matmul(right) == pytest.approx(expected, abs=1e-4)


def test_quantisation_error_is_relative_to_each_row():
    matrix = np.random.default_rng(0).uniform(-1, 1, (9, 9)) * 10.0 ** -np.arange(9)[:, None] * (1 - np.eye(9))
    scorer = quantise_matrix(matrix.astype(np.float32), Weighting())
    scores = scorer.score(build_histories([[item] for item in range(9)]))
    assert (np.abs(scores - matrix).max(axis=1) < np.abs(matrix).max(axis=1) / 250).all()
