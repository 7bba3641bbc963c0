import numpy as np
import pytest

from paretorec.ranking.candidates import compute_context_features
from paretorec.ranking.ranker import log_softmax
from paretorec_offline.training.ranker_training import RankingExamples, assign_folds, build_fold_tasks, fit_ranker
from support.arrays import Event, build_histories


def test_ranker_learns_item_probabilities_and_pool_recall():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(6000, 2, 30)).astype(np.float32)
    has_high_recall = np.arange(6000) % 2 == 0
    features[:, 1] = has_high_recall[:, None]
    relevant_indices = (1.5 * features[:, 0] + rng.gumbel(size=(6000, 30))).argmax(axis=1)
    is_in_pool = rng.random(6000) < np.where(has_high_recall, 0.75, 0.25)
    gains = ((np.arange(30) == relevant_indices[:, None]) & is_in_pool[:, None]).astype(np.float32)

    ranker = fit_ranker(RankingExamples(features, gains, np.zeros_like(gains)), (np.arange(6000), 0))

    log_probabilities = log_softmax(ranker.compute_logits(features))
    expected_probabilities = np.exp(log_softmax(1.5 * features[:, 0]))
    assert np.abs(np.exp(log_probabilities) - expected_probabilities).sum(axis=1).mean() < 0.12
    relative_recall = ranker.predict_pool_recall(features, log_probabilities)
    assert relative_recall[has_high_recall].mean() == pytest.approx(1.5, abs=0.1)
    assert relative_recall[~has_high_recall].mean() == pytest.approx(0.5, abs=0.1)
    assert ranker.predict_pool_recall(1000 * features, log_probabilities).max() == pytest.approx(4)


def test_fold_task_excludes_every_user_of_its_fold():
    rng = np.random.default_rng(0)
    users = np.repeat(rng.permutation(50), rng.integers(1, 5, 50))
    folds = assign_folds(users)
    for fold, (case_indices, _) in enumerate(build_fold_tasks(folds, rng)):
        assert set(users[case_indices]) == set(users) - set(users[folds == fold]) != set(users)


def test_context_features_are_item_features_their_mean_over_likes_and_history_length():
    histories = build_histories([[0, 2, Event(1, rating=1), 7], []])
    item_features, items = np.array([[3, 50, 6]], np.float32), np.array([[1, 2], [0, 1]], np.int32)
    context_features = compute_context_features(item_features, histories, items)
    assert context_features[:, 0].tolist() == [[50, 6], [3, 50]]
    assert context_features[:, 1].tolist() == [[3, 3], [0, 0]]
    assert context_features[:, 2, 0] == pytest.approx(np.log([5, 1]) - 3)
