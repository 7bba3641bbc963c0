"""Small data sets as arrays, for testing the numerical code without a store."""

from typing import NamedTuple

import numpy as np

from paretorec.policies.calibration import calibrate_event_weighting
from paretorec.ranking.arrays import compute_offsets
from paretorec.ranking.content import encode_user_attributes
from paretorec.ranking.history import Events, EventWeighting
from paretorec.settings import TrainingSettings

DEFAULT_EVENT_WEIGHTING = EventWeighting(TrainingSettings().build_event_type_table())


class Event(NamedTuple):
    item: int
    type: str | None = None
    value: float = np.nan
    rating: float = np.nan
    time: float = np.nan


def build_events(users):
    """Return the `Events` of `users`, each of which is a list of `Event` tuples or item indices."""
    rows = [event if isinstance(event, Event) else Event(event) for user in users for event in user]
    items, types, values, ratings, times = ([row[column] for row in rows] for column in range(5))
    return Events.from_columns(
        compute_offsets([len(user) for user in users]),
        items,
        DEFAULT_EVENT_WEIGHTING.encode_types(types),
        values,
        ratings,
        times,
    )


def build_histories(users, attributes=None, event_weighting=DEFAULT_EVENT_WEIGHTING, now=np.nan, request_time=np.inf):
    """Return the `Histories` of `users`, as in `build_events`. `attributes` has a dict or None for each user."""
    return event_weighting.build_histories(
        build_events(users), encode_user_attributes(attributes or [None] * len(users)), now, request_time
    )


SHOP_EVENT_WEIGHTING = calibrate_event_weighting(
    DEFAULT_EVENT_WEIGHTING, build_events([[Event(0, "purchase")]]), np.ones(1), TrainingSettings()
)
"""The event weighting of data that has priced purchases, in which browsing expires."""
