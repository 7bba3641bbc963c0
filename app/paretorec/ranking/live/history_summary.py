"""What the live stage needs of a user's history. A pool carries it, so that a warm list reads no events."""

from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.history import Histories

RECENT_ITEM_COUNT = 80
ALWAYS_HIDDEN = np.iinfo(np.int16).max
SUMMARY_ENTRY = np.dtype(
    [
        ("key", "<i4"),  # a store key, since the index of an item added after training differs between processes
        ("hidden_seconds", "<i2"),  # how long after the user's last event the item is excluded
        ("recency_rank", "<i2"),  # 1 for the latest item of positive strength, and 0 past `RECENT_ITEM_COUNT`
    ]
)


class HistorySummary(NamedTuple):
    entries: Array
    """`SUMMARY_ENTRY`[history entries]"""
    last_event_time: float
    """-inf if the history has no time."""


def summarise_histories(histories: Histories, item_keys: Array, repeats: bool) -> list[HistorySummary]:
    """Return a summary for each user of `histories`, whose items are indices into `item_keys`."""
    users, last_times = histories.get_user_indices(), np.fmax(histories.get_last_event_times(), -np.inf)
    entries = np.zeros(len(users), SUMMARY_ENTRY)
    entries["key"] = item_keys[histories.items]
    if not repeats:
        is_browsed = histories.excluded_until > last_times[users]
        hidden_seconds = histories.excluded_until[is_browsed] - last_times[users[is_browsed]]
        entries["hidden_seconds"][is_browsed] = np.minimum(hidden_seconds, ALWAYS_HIDDEN - 1)
    entries["hidden_seconds"][histories.get_excluded_mask(repeats)] = ALWAYS_HIDDEN
    positive_counts = np.append(0, np.cumsum(is_positive := histories.strength > 0))
    ranks = positive_counts[histories.offsets[1:]][users] - positive_counts[:-1]
    entries["recency_rank"] = ranks * (is_positive & (ranks <= RECENT_ITEM_COUNT))
    offsets = histories.offsets.tolist()
    return [
        HistorySummary(entries[start:end], last_time)
        for start, end, last_time in zip(offsets, offsets[1:], last_times.tolist(), strict=False)
    ]
