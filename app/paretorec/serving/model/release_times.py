"""Each item's release time for `max_age_days` and `kind=new`: its `released_at`, or else its first event's time."""

from functools import cached_property

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.live.window import LiveWindow
from paretorec.ranking.model import Model


class ReleaseTimes:
    def __init__(self, model: Model, released_at: Array, window: LiveWindow) -> None:
        """`released_at` is float64[items], NaN where unknown. A model with no live signals uses nothing else."""
        self.version = window.first_time_version
        self.times = released_at
        if model.live is not None:
            trained_times, first_times = model.live.first_event_times, window.read_first_times(model.items.keys)
            is_trained = np.arange(len(trained_times)) < model.items.trained_item_count
            first_times[: len(trained_times)][is_trained] = np.nan  # an earlier event may have had no time
            np.fmin(first_times[: len(trained_times)], trained_times, out=first_times[: len(trained_times)])
            self.times = np.where(np.isnan(released_at), first_times, released_at)

    @cached_property
    def ranks(self) -> Array:
        """int64[items]: one plus the number of items released later. Those with no release time are last."""
        _, inverse, counts = np.unique(-self.times, return_inverse=True, return_counts=True)
        ranks: Array = (1 + counts.cumsum() - counts)[inverse]
        return ranks
