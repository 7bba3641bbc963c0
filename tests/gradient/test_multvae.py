import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
import scipy.sparse as sp

from paretorec.errors import InvalidInput
from paretorec.ranking.arrays import CsrMatrix, compute_offsets
from paretorec.ranking.history import Events, EventWeighting
from paretorec_offline.dataset import Dataset, ItemTable
from paretorec_offline.gradient import checkpoints, multvae
from paretorec_offline.gradient.holdout import Holdout

ITEM_COUNT = 200


@pytest.fixture(autouse=True)
def small_network(monkeypatch):
    monkeypatch.setattr(multvae, "HIDDEN_SIZE", 100)
    monkeypatch.setattr(multvae, "LATENT_SIZE", 10)


def build_dataset(item_lists, rating_lists=None, **item_columns):
    items = np.concatenate(item_lists)
    missing_values = np.full(len(items), np.nan)
    ratings = missing_values if rating_lists is None else np.concatenate(rating_lists)
    offsets = compute_offsets(list(map(len, item_lists)))
    events = Events.from_columns(offsets, items, np.zeros_like(items), missing_values, ratings, missing_values)
    catalogue = replace(ItemTable.from_item_count(ITEM_COUNT), **item_columns)
    user_features = CsrMatrix.from_lists([[]] * len(item_lists), 1)
    return Dataset.from_events(events, user_features, catalogue, EventWeighting({}), False)


def build_two_cluster_dataset(user_count=400, **item_columns):
    """Even users like even items, and odd users like odd items."""
    rng = np.random.default_rng(0)
    item_lists = [2 * rng.permutation(ITEM_COUNT // 2)[:30] + user % 2 for user in range(user_count)]
    return build_dataset(item_lists, **item_columns)


def create_random_params(item_count):
    rng = np.random.default_rng(0)
    params = multvae.initialise_params(item_count, rng)
    return jax.tree.map(lambda leaf: leaf + 0.05 * rng.standard_normal(leaf.shape, np.float32), params)


class ConstantNetwork:
    def __init__(self, logits):
        self.logits = np.float32(logits)

    def compute_logits(self, likes):
        return np.tile(self.logits, (len(likes), 1))


def test_exported_network_matches_the_jax_forward_pass():
    params = create_random_params(50)
    # The inputs are only the likes among the 50 covered items. The last two users have none.
    item_lists, rating_lists = [[3, 55, 7, 9, 20], [49], [1], [58]], [[5, 5, 4, 3, 1], [5], [1], [5]]
    inputs = np.zeros((4, 50), np.float32)
    inputs[0, [3, 7]], inputs[1, 49] = 0.5**0.5, 1

    scores = multvae.export_network(params).score(build_dataset(item_lists, rating_lists).histories)

    expected = np.array(multvae.run_forward_pass(params, inputs, 0)[0])
    assert scores.dtype == np.float32
    assert scores == pytest.approx(expected - expected.min(axis=1, keepdims=True), abs=1e-4)


def test_losses_weight_the_likelihood_and_only_relevance_includes_the_kl_term():
    rng, params = np.random.default_rng(0), create_random_params(50)
    likes, prices = (rng.random((4, 50)) < 0.2).astype(np.float32), rng.uniform(1, 9, 50)
    batch = multvae.Batch(likes, likes / 3, rng.standard_normal((4, multvae.LATENT_SIZE), np.float32), 0.2)
    loss_weights = multvae.LossWeights.from_objectives({"relevance": np.ones(50), "revenue": prices})

    losses = multvae.compute_losses(params, loss_weights, batch)

    log_probabilities, kl_divergences = map(np.array, multvae.run_forward_pass(params, batch.inputs, batch.noise))
    hidden = np.tanh(params.encoder(batch.inputs))
    mean, deviation = np.array(params.mean(hidden)), np.exp(params.log_variance(hidden) / 2)
    expected_kl = (-np.log(deviation) + (deviation**2 + mean**2) / 2 - 0.5).sum(axis=1)
    assert kl_divergences == pytest.approx(expected_kl, rel=1e-4)
    relevance_loss = -(likes * log_probabilities).sum() / 4 + 0.2 * kl_divergences.mean()
    revenue_loss = -(prices * likes * log_probabilities).sum() / 4
    assert np.array(losses) == pytest.approx((relevance_loss, revenue_loss), rel=1e-4)


def test_holdout_masks_a_fifth_of_the_likes_and_computes_the_papers_metrics():
    item_lists = [np.arange(0, 60, 2), np.arange(10), np.array([0, 59])]
    data = build_dataset(item_lists, prices=np.full(ITEM_COUNT, 3.0), released=np.arange(ITEM_COUNT, dtype=float))
    likes = data.matrix()
    holdout = Holdout.from_likes(data, likes, 2 * likes, np.random.default_rng(1))
    inputs, relevant = holdout.input_likes.to_scipy().toarray(), holdout.outcomes.relevant.to_scipy().toarray()
    assert relevant.sum(axis=1).tolist() == [6, 2, 1]
    assert np.array_equal(inputs + relevant, likes.toarray())

    top_items = np.array([np.flatnonzero(row == 0)[:20] for row in inputs])
    hit_counts = np.take_along_axis(relevant, top_items, axis=1).sum(axis=1)
    recency = 0.3 ** ((0.8 - top_items / 59) * 10 / 3)
    objectives = ["relevance", "revenue", "recency"]
    expected = (hit_counts / [6, 2, 1]).mean(), (hit_counts * 2 * 3).mean(), recency.mean()
    assert holdout.evaluate_network(ConstantNetwork(-np.arange(ITEM_COUNT)), objectives) == pytest.approx(expected)
    assert holdout.evaluate_network(ConstantNetwork(np.full(ITEM_COUNT, np.nan)), objectives).tolist() == [0, 0, 0]


def test_checkpoints_learn_clusters_trade_relevance_for_recency_and_respect_limits(monkeypatch):
    monkeypatch.setattr(checkpoints, "MAX_ITEMS", 190)
    data, fractions = build_two_cluster_dataset(released=np.arange(ITEM_COUNT, dtype=float)), []

    scorers = checkpoints.train_checkpoints(data, 0, fractions.append)

    assert 2 <= len(scorers) <= checkpoints.MAX_CHECKPOINTS
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    scores = scorers[0].score(data.histories.take_users(np.arange(20)))
    assert scores.shape == (20, 190)
    assert (np.argsort(-scores)[:, :10] % 2 == np.arange(20)[:, None] % 2).mean() > 0.95
    mean_release_times = [np.argsort(-scorer.score(data.histories))[:, :10].mean() for scorer in scorers]
    assert max(mean_release_times) > mean_release_times[0] + 20


def test_selected_checkpoints_span_the_front_above_the_relevance_floor():
    relevance = np.linspace(1, 0.1, 19)
    points = np.vstack([np.column_stack([relevance, 1 - relevance]), [0.9, 0.01]])
    selected_relevance = points[checkpoints.select_checkpoints(points), 0]
    assert len(selected_relevance) == checkpoints.MAX_CHECKPOINTS
    assert selected_relevance[[0, -1]] == pytest.approx([1, 0.6], abs=0.051)
    assert (np.diff(selected_relevance) < 0).all()


def test_training_is_deterministic_and_does_not_modify_pretrained_params():
    likes, pretrained_params = sp.csr_array(build_two_cluster_dataset().matrix()[:, :50]), create_random_params(50)
    loss_weights = multvae.LossWeights.from_objectives({"relevance": np.ones(50)})

    def train_output_layers():
        steps = multvae.train_model(
            likes, loss_weights, "Adamize", 0.01, 3, np.random.default_rng(1), pretrained_params
        )
        return [multvae.export_network(params).output for params in steps]

    output_layers = train_output_layers()
    assert np.array_equal(output_layers, train_output_layers())
    first_update = output_layers[0] - multvae.export_network(pretrained_params).output
    assert np.abs(first_update).max() == pytest.approx(0.01, rel=0.01)


def test_too_few_users_raises_an_error_with_the_user_count():
    with pytest.raises(InvalidInput, match="requires 20 users with at least two liked items, but the data has 5"):
        checkpoints.train_checkpoints(build_two_cluster_dataset(5), 0, print)


def test_missing_jax_raises_an_error_that_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(InvalidInput, match=r"pip install '\.\[gradient\]'"):
        checkpoints.train_checkpoints(build_two_cluster_dataset(), 0, print)
