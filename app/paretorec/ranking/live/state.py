"""The arrays of a live window. Slot 0 is the null pointer, so that zeroed memory is an empty window."""

from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array

HALF_LIVES_SECONDS = np.array([300, 1200, 4800, 6 * 3600, 86_400, 5 * 86_400, 30 * 86_400, np.inf])
DECAY_RATES = 1 / HALF_LIVES_SECONDS
SCALE_COUNT = len(HALF_LIVES_SECONDS)
CLOCK_USER_COUNT = 3
"""This many users must agree before the clock moves far."""
NEIGHBOUR_COUNT = 64
"""The length of an item's row of transitions."""
CACHED_ROW_COUNT = 2**14
USERS_PER_ITEM, ITEMS_PER_USER = 20, 60
"""The lengths of the cached ends of items' and users' lists."""
ALL_ITEMS = 0
"""The item key whose counts are the totals. Stored keys start at 1."""
REGULAR, SINGLE = range(2)
"""The groups of counts: users with several items in the window, and users with one."""
PREVIOUS, NEXT = range(2)

PAIR = np.dtype(
    [
        ("user", np.int64),
        ("item", np.int32),
        ("next_in_bucket", np.int32),
        ("user_links", np.int32, 2),
        ("item_links", np.int32, 2),
        ("time", np.float64),  # of the latest event in favour
        ("purchased_at", np.float64),
        ("rejected_at", np.float64),
        ("counted_at", np.float64),  # `time`, or the clock if that is earlier
        ("group", np.int8),
        ("is_linked", np.bool_),  # whether it is in its user's and its item's lists, and counted
    ],
    align=True,
)
ITEM = np.dtype(
    [
        ("counts", np.float64, (2, SCALE_COUNT)),  # by group and half-life, as of `counted_at`
        ("counted_at", np.float64),
        ("first_time", np.float64),  # 0 until `has_events`
        ("last_slot", np.int32),
        ("has_events", np.bool_),
    ],
    align=True,
)
HEAP_ENTRY = np.dtype([("time", np.float64), ("slot", np.int32)], align=True)
ROW = np.dtype(
    [
        ("item", np.int32),  # 0 if the row is not cached
        ("length", np.int32),
        ("oldest_time", np.float64),  # of the item's pairs that it was counted from, or -inf if that is all of them
        ("neighbours", np.int32, NEIGHBOUR_COUNT),
        ("weights", np.float32, (NEIGHBOUR_COUNT, 2)),  # by `PREVIOUS` and `NEXT`
    ]
)
# In these, `owner` is the key of the item or the user, or 0 if nothing is cached.
LATEST_USERS = np.dtype([("owner", np.int32), ("length", np.int32), ("keys", np.int64, USERS_PER_ITEM)])
LATEST_ITEMS = np.dtype([("owner", np.int64), ("length", np.int64), ("keys", np.int32, ITEMS_PER_USER)])
HEADER = np.dtype(
    [
        ("clock", np.float64),
        ("latest_times", np.float64, CLOCK_USER_COUNT),  # of the most recently active users, descending
        ("latest_users", np.int64, CLOCK_USER_COUNT),
        ("pair_count", np.int64),
    ]
)


class WindowState(NamedTuple):
    header: Array
    """`HEADER`[1]"""
    pairs: Array
    """`PAIR`[1 + capacity]: one slot for each user and item."""
    heap: Array
    """`HEAP_ENTRY`[capacity]: the slots as a min-heap by time, for eviction. An entry's time may be outdated."""
    pair_buckets: Array
    """int32[buckets]: the first slot of each hash chain."""
    user_buckets: Array
    """int32[buckets]: the last slot of each list of users' pairs, which is sorted by user and time."""
    rows: Array
    """`ROW`[`CACHED_ROW_COUNT`]: a direct-mapped cache of items' transitions."""
    latest_users: Array
    """`LATEST_USERS`[`CACHED_ROW_COUNT`]: a direct-mapped cache, by item."""
    latest_items: Array
    """`LATEST_ITEMS`[`CACHED_ROW_COUNT`]: a direct-mapped cache, by user."""
    items: Array
    """`ITEM`[item keys]"""
    scratch: Array
    """int32[2, item keys], all 0 between kernel calls."""

    @classmethod
    def create_empty(cls, capacity: int) -> WindowState:
        header, bucket_count = np.zeros(1, HEADER), 2 ** int(capacity).bit_length()
        header["clock"] = header["latest_times"] = -np.inf
        return cls(
            header,
            np.zeros(1 + capacity, PAIR),
            np.zeros(capacity, HEAP_ENTRY),
            np.zeros(bucket_count, np.int32),
            np.zeros(bucket_count, np.int32),
            np.zeros(CACHED_ROW_COUNT, ROW),
            np.zeros(CACHED_ROW_COUNT, LATEST_USERS),
            np.zeros(CACHED_ROW_COUNT, LATEST_ITEMS),
            np.zeros(1, ITEM),
            np.zeros((2, 1), np.int32),
        )

    def reserve_items(self, key_count: int) -> WindowState:
        """Return a state whose per-item arrays cover the keys below `key_count`."""
        if key_count <= len(self.items):
            return self
        items = np.zeros(key_count + key_count // 8, ITEM)
        items[: len(self.items)] = self.items
        return self._replace(items=items, scratch=np.zeros((2, len(items)), np.int32))
