import numpy as np
import pytest

from paretorec.ranking.front import Front
from paretorec.ranking.similarity import Similarity
from paretorec.settings import SearchSettings
from paretorec_offline.search.evaluator import HybridEvaluator
from paretorec_offline.search.fitness import EvaluationBatch
from paretorec_offline.search.front_pruning import prune_front
from paretorec_offline.search.hybrids import adjust_floors_for_sampling_error


def create_evaluator(items, scores, utilities, user_indices, group_mask):
    """Return an evaluator of lists of length 1, whose only metric is both accuracy and late hits."""
    batch = EvaluationBatch(items, scores, utilities, np.ones((1, 1)), np.zeros((1, 1)), Similarity.create_empty())
    return HybridEvaluator(batch, ["accuracy"], [0, 0], user_indices, [group_mask], np.array([7, 3]), 4)


def test_evaluator_weights_users_equally_regardless_of_case_count():
    """Item 0 is relevant in one user's three cases, and item 1 in another user's single case."""
    items, scores = np.tile(np.arange(2, dtype=np.int32), (4, 1)), np.tile(np.array([[1, 0]], np.int16), (4, 1, 1))
    utilities = np.array([[[1, 0]]] * 3 + [[[0, 1]]], np.float32)
    evaluator = create_evaluator(items, scores, utilities, np.array([5, 5, 5, 2]), np.array([True, False, False, True]))
    genes = np.array([[1, 0, 0], [-1, 0, 0]], np.float32)

    assert evaluator.evaluate_hybrids(genes)[:, :2] == pytest.approx(np.array([[0.5, 0.25], [0.5, 0.75]]))
    front = evaluator.measure_front(genes, genes[0])
    assert front.expected[:, 0].tolist() == [0.5, 0.5]
    assert front.margins[:, 0] == pytest.approx([0, 1.96 / np.sqrt(2)])
    assert [front.get_exposure(hybrid_id) for hybrid_id in (0, 1)] == [(0.25, 7, 4), (0.25, 3, 4)]


@pytest.mark.parametrize(
    ("case_count", "floor", "expected"),
    [(10_000, 0.6, 0.619), (400, 0.6, 0.693), (10, 0.6, 0.75), (10, 0, 0), (10, 1, 1)],
)
def test_late_hits_floor_rises_as_the_sample_shrinks(case_count, floor, expected):
    """Half of the cases are late hits."""
    items, scores = np.zeros((case_count, 1), np.int32), np.zeros((case_count, 1, 1), np.int16)
    utilities = (np.arange(case_count) % 2).astype(np.float32)[:, None, None]
    evaluator = create_evaluator(items, scores, utilities, np.arange(case_count), np.ones(case_count, np.bool_))
    settings = adjust_floors_for_sampling_error(SearchSettings(late_hits_floor=floor), evaluator, np.ones(1))
    assert settings.late_hits_floor == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("hit_count", "expected"), [(10, 0.75), (399, 0.713), (5000, 0.7)])
def test_accuracy_floor_is_raised_only_where_hits_are_few(hit_count, expected):
    items, scores = np.zeros((hit_count, 1), np.int32), np.zeros((hit_count, 1, 1), np.int16)
    utilities, mask = np.ones((hit_count, 1, 1), np.float32), np.ones(hit_count, np.bool_)
    evaluator = create_evaluator(items, scores, utilities, np.arange(hit_count), mask)
    settings = adjust_floors_for_sampling_error(SearchSettings(), evaluator, np.ones(1))
    assert settings.accuracy_floor == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_pruned_front_is_within_three_percent_of_the_full_front_for_sparse_priorities(seed):
    rng, objective_names = np.random.default_rng(seed), list("abcde")
    points = np.abs(rng.normal(size=(3000, 5)))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    indices = prune_front(points, 200, rng)
    assert len(set(indices)) == 200
    assert set(points.argmax(axis=0)) <= set(indices)

    front = Front(objective_names, np.zeros((200, 3)), points[indices], points[indices])
    for weights in ([1, 1, 0, 0, 0], [0, 3, 1, 0, 0], [2, 1, 1, 0, 0], [0, 0, 1, 0, 2]):
        selected_point = front.expected[front.select_hybrid(dict(zip(objective_names, weights, strict=True)))]
        assert selected_point @ weights > 0.97 * (points @ weights).max()
