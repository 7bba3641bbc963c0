"""What `effort = "high"` changes in a run."""

import numpy as np
import pytest

from paretorec.errors import InvalidInput
from paretorec.ranking.explanations import compute_score_drops
from paretorec.ranking.pool import build_pools
from paretorec_offline import gradient
from paretorec_offline.constituents.recurrent import Recurrent, build_sequences
from paretorec_offline.gradient import recurrent
from paretorec_offline.training.live import validation as live_validation
from support.arrays import build_histories

ITEM_COUNT = 60


def simulate_events(user_count):
    """Return columns of events in which item i is followed by item i + 1. Each user starts on another day."""
    starts = np.random.default_rng(0).integers(ITEM_COUNT, size=user_count)
    users, steps = np.divmod(np.arange(user_count * 6), 6)
    items, times = (starts[users] + steps) % ITEM_COUNT, 1_700_000_000 + 86_400 * users + 60 * steps
    return {"user_id": users.astype(str), "item_id": items.astype(str), "timestamp": times}


def test_high_effort_selects_a_network_that_saw_no_held_out_event(train, monkeypatch):
    pretraining_data, temporal_splits = [], []
    pretrain, split_by_time = Recurrent.pretrain, live_validation.split_by_time
    monkeypatch.setattr(recurrent, "MAX_STEPS", 20)
    monkeypatch.setattr(Recurrent, "pretrain", lambda *args: pretraining_data.append(args[1]) or pretrain(*args))
    monkeypatch.setattr(
        live_validation,
        "split_by_time",
        lambda *args: temporal_splits.append(split_by_time(*args)) or temporal_splits[0],
    )
    model, report = train(simulate_events(250), effort="high", constituents=["TopPop", "recurrent"])

    assert report["alone"]["recurrent"]["accuracy"] > 0.9
    assert report["live"]["accuracy_without"] > 0.9
    (data,), (split,) = pretraining_data, temporal_splits
    assert data.histories.times.max() < split.cases.histories.request_times.min()
    assert np.diff(data.histories.offsets).max() == 5, "each user's last event is a validation case"

    # `data` has the item indices of `model`.
    first_item, second_item, third_item = build_sequences(data).items[:3]
    history = build_histories([[first_item, second_item]], event_weighting=model.event_weighting)
    (pool,) = build_pools(model, history, model.available_mask)
    assert pool.items[pool.scores[model.layout.ranker_column].argmax()] == third_item
    score_drops = compute_score_drops(model, history, np.array([third_item]))
    assert score_drops[second_item] > max(score_drops[first_item], 1)


def test_high_effort_without_jax_names_the_extra(train, monkeypatch):
    monkeypatch.setattr(gradient, "find_spec", lambda _: None)
    with pytest.raises(InvalidInput, match=r"`--effort high` requires JAX.*\.\[gradient\]"):
        train(simulate_events(2), effort="high")


def test_normal_effort_omits_the_network(train):
    _, report = train(simulate_events(2), constituents=["TopPop", "recurrent"])
    assert report["left_out"] == {"recurrent": "needs `--effort high`"}
