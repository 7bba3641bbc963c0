"""The sequence network: its batches, its training, and the scorer that serves it."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from paretorec.ranking import recurrent as serving
from paretorec.ranking.content import encode_user_attributes
from paretorec.store.serialization import deserialize_value, serialize_value
from paretorec_offline.constituents import recurrent as constituent
from paretorec_offline.dataset import Dataset, ItemTable
from paretorec_offline.gradient import recurrent, sequence_batches
from support.arrays import DEFAULT_EVENT_WEIGHTING, Event, build_events, build_histories

ITEM_COUNT = 60


def simulate_user(rng, length=8):
    """Return a walk over the items, whose step depends on the latest event's time gap and type."""
    events, item, time = [], int(rng.integers(ITEM_COUNT)), 0
    for index in range(length):
        is_late, is_purchase = index > 0 and rng.random() < 0.5, rng.random() < 0.5
        time += 86_400 if is_late else 10
        events.append(Event(item, "purchase" if is_purchase else "view", time=time))
        item = (item + 1 + is_late + 2 * is_purchase) % ITEM_COUNT
    return events


def build_dataset(users):
    attributes, catalogue = encode_user_attributes([None] * len(users)), ItemTable.from_item_count(ITEM_COUNT)
    return Dataset.from_events(build_events(users), attributes, catalogue, DEFAULT_EVENT_WEIGHTING, True)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    return build_dataset([simulate_user(rng) for _ in range(600)])


@pytest.fixture(scope="module")
def pretrained(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recurrent, "MAX_STEPS", 80)
        return constituent.Recurrent().pretrain(data, 0, lambda _: None)


@pytest.fixture(scope="module")
def network(data, pretrained):
    return pretrained.fit(data, 0)


def test_network_predicts_new_users_from_time_gaps_and_event_types(network):
    users = [simulate_user(np.random.default_rng([1, user])) for user in range(200)]
    predicted_items = network.score(build_histories([user[:-1] for user in users])).argmax(axis=1)
    # The items alone would predict a quarter of them, and with one of the two contexts, half.
    assert np.mean(predicted_items == [user[-1].item for user in users]) > 0.65


def test_served_logits_equal_those_of_jax(data, pretrained):
    params, sequences = pretrained.checkpoint.params, constituent.build_sequences(data)
    network, histories = constituent.export_network(params, sequences), data.histories.take_users(np.arange(5))
    params = params._replace(context_vectors=network.context_vectors)
    offsets, entries, contexts = serving.encode_histories(histories, ITEM_COUNT, 100)
    states = np.ones((recurrent.LAYER_COUNT, 1, recurrent.STATE_SIZE), np.float32)
    is_continued = ~np.isin(np.arange(len(entries)), offsets)
    inputs = params.item_vectors[histories.items[entries]]
    vectors, _ = recurrent.encode_entries(params, states, inputs, contexts, is_continued)
    priors = np.log(sequence_batches.compute_sampling_probabilities(sequences, ITEM_COUNT))
    expected = np.asarray(vectors)[offsets[1:] - 1] @ params.item_vectors.T + params.item_biases + priors
    assert network.compute_logits(histories) == pytest.approx(expected, abs=1e-3)


def test_fit_repeats_for_a_seed_and_survives_storage(data, pretrained, network):
    arrays = []
    manifest = serialize_value(pretrained.fit(data, 0), lambda array: arrays.append(array) or len(arrays) - 1)
    scores = deserialize_value(manifest, arrays.__getitem__).score(data.histories)
    assert scores.dtype == np.float32
    assert (scores == network.score(data.histories)).all()


def test_checkpoint_follows_the_items_into_another_order(data, pretrained, monkeypatch):
    monkeypatch.setattr(recurrent, "fine_tune_params", lambda params, *_: params)
    order = np.random.default_rng(0).permutation(ITEM_COUNT)
    reordered = data.reindex_items(order)
    expected = pretrained.fit(data, 0).score(data.histories)[:, order]
    assert pretrained.fit(reordered, 0).score(reordered.histories) == pytest.approx(expected, abs=1e-3)


def test_pretraining_stops_early_on_noise():
    rng, fractions = np.random.default_rng(0), []
    users = [[Event(item, time=time) for time, item in enumerate(rng.permutation(ITEM_COUNT)[:8])] for _ in range(150)]
    checkpoint = constituent.Recurrent().pretrain(build_dataset(users), 0, fractions.append).checkpoint
    assert checkpoint.step_count == recurrent.MIN_EVALUATION_INTERVAL
    assert len(fractions) == 1 + recurrent.MAX_EVALUATIONS_WITHOUT_IMPROVEMENT


def test_short_history_does_not_get_the_item_that_all_new_users_were_shown(monkeypatch):
    monkeypatch.setattr(recurrent, "MAX_STEPS", 40)
    walks = [[1 + (start + step) % (ITEM_COUNT - 1) for step in range(20)] for start in range(200)]
    users = [[Event(item, time=time) for time, item in enumerate([walk[0], 0, *walk[1:]])] for walk in walks]
    network = constituent.Recurrent().fit(build_dataset(users), 0)
    scores = network.score(build_histories([[item] for item in range(1, 51)]))
    assert np.mean(scores[np.arange(50), np.arange(2, 52)] > scores[:, 0]) > 0.9


def test_unusable_entries_are_skipped(network):
    histories = build_histories([[], [ITEM_COUNT + 5], [3, 4], [3, ITEM_COUNT, 4], [3, 9, 4], range(ITEM_COUNT)])
    ablated = replace(histories, strength=histories.strength * (histories.items != 9))
    logits = network.compute_logits(ablated)
    assert (logits[:2] == network.item_biases).all()
    assert logits[3:5] == pytest.approx(logits[[2, 2]], abs=1e-4)
    assert np.isfinite(network.score(histories)).all()
    assert np.isfinite(network.score(build_histories([[]]))).all()


def test_sequences_are_bounded(data, monkeypatch):
    for name, limit in {"MAX_ITEMS": 40, "MAX_TRAINING_LENGTH": 3, "MAX_ENTRIES": 100}.items():
        monkeypatch.setattr(constituent, name, limit)
    sequences = constituent.build_sequences(data)
    assert 97 < len(sequences.items) <= 100
    assert sequences.items.max() < 40
    assert set(np.diff(sequences.offsets)) <= {2, 3}
    assert constituent.Recurrent().lacks(data) == "100 users with several items"


def test_batches_cover_each_transition_and_never_penalise_a_users_items(data):
    sequences = constituent.build_sequences(data)
    # With the entry's index as its context, a batch shows which entries it holds.
    sequences = sequences._replace(contexts=np.arange(len(sequences.items)))
    users, covered_entries = np.arange(data.user_count), set()
    for batch in islice(sequence_batches.iterate_batches(sequences, users, ITEM_COUNT, np.random.default_rng(0)), 3):
        assert (batch.has_target == (batch.contexts % 8 != 7)).all()
        assert not batch.is_continued[batch.contexts % 8 == 0].any()
        for index in np.flatnonzero(batch.has_target)[::20]:
            entry, (group, row) = batch.contexts[index], divmod(index, batch.is_negative.shape[1])
            known_items = sequences.items[entry - entry % 8 : entry + 2]
            assert batch.targets[index] == known_items[-1]
            assert (batch.is_negative[group, row] == ~np.isin(batch.negatives[group], known_items)).all()
        covered_entries.update(batch.contexts)
    assert len(covered_entries) == len(sequences.items)
