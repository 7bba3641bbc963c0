import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paretorec.ranking.dominance import count_dominated_items
from paretorec_offline.search.pareto_ranking import select_dimensions
from paretorec_offline.search.rank_svm import fit_rank_svm


@st.composite
def generate_scores(draw):
    """Draw float32[items, constituents] with few distinct values, so that ties and equal items are common."""
    shape = draw(st.integers(1, 150)), draw(st.integers(1, 6))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    return rng.integers(draw(st.sampled_from([1, 2, 5, 100])), size=shape).astype(np.float32)


def compute_dominance_matrix(scores):
    return (scores[:, None] >= scores).all(axis=2) & (scores[:, None] > scores).any(axis=2)


def is_pareto_efficient(scores, order):
    """Definition 1 of Ribeiro et al.: no item is ranked after one that it dominates."""
    return not np.tril(compute_dominance_matrix(scores[order])).any()


@given(generate_scores())
def test_ranking_by_dominated_count_is_pareto_efficient(scores):
    counts = count_dominated_items(np.ascontiguousarray(scores.T))
    assert counts.tolist() == compute_dominance_matrix(scores).sum(axis=1).tolist()
    assert is_pareto_efficient(scores, np.argsort(-counts))


@given(generate_scores())
def test_svm_ranking_is_pareto_efficient(scores):
    weights = fit_rank_svm(scores[None], np.random.default_rng(0))
    assert weights.sum() == pytest.approx(1)
    assert is_pareto_efficient(scores, np.argsort(-(scores.astype(float) @ weights)))


def test_svm_weights_compensate_for_score_scale_and_ignore_padding():
    scores = np.random.default_rng(0).normal(size=(200, 200, 2)) * [1, 10]
    scores[:, 150:] = -np.inf
    weights = fit_rank_svm(scores, np.random.default_rng(0))
    assert weights[0] / weights[1] == pytest.approx(10, rel=0.15)


@pytest.mark.parametrize(
    ("gains", "max_candidates", "expected"),
    [
        ([0.2, 1, -0.1, 0.3], None, (1, 3, 0)),
        ([0.2, 1, -0.1, 0.3], 3, (1, 0)),
        ([-0.2, 1, -0.1, -0.3], None, (1, 2)),
        ([0.001, 1, 0, 0.3], None, (1, 3)),
        ([0.2, 1, -0.1, 0.3], 1, (1,)),
    ],
)
def test_forward_selection_takes_two_dimensions_and_then_those_that_add_accuracy(gains, max_candidates, expected):
    accuracies = np.array([0.5, 1, 0.8, 0.1])
    assert select_dimensions(accuracies, lambda indices: sum(gains[i] for i in indices), max_candidates) == expected
