"""Feeds a live window the stored events up to each validation case's moment, as a server would have received them."""

from collections.abc import Iterator

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.live.events import LiveEvents
from paretorec.ranking.live.window import LiveWindow
from paretorec_offline.training.dataset_builder import TrainingData


class Replay:
    def __init__(self, data: TrainingData, window_size: int) -> None:
        keys = np.repeat(data.user_keys, np.diff(data.events.offsets)), data.catalogue.keys[data.events.items]
        events, self._window_size = LiveEvents.from_events(data.events, *keys, data.event_weighting), window_size
        self.events = events.take_events(np.argsort(events.times, kind="stable"))

    def iterate_windows(self, request_times: Array) -> Iterator[tuple[int, LiveWindow]]:
        """Yield each index of `request_times` in time order, with the one window holding the events before it."""
        order = np.argsort(request_times, kind="stable")
        ends = np.searchsorted(self.events.times, request_times[order]).tolist()
        window = self.build_window(start := ends[0])
        for index, end in zip(order.tolist(), ends, strict=True):
            window.add_events(self.events.take_events(slice(start, end)))
            start = end
            yield index, window

    def build_window(self, event_count: int) -> LiveWindow:
        """Return the window after the first `event_count` events."""
        window, start = LiveWindow(self._window_size), event_count
        while True:  # the events of `window_size` pairs are usually a small suffix
            start = max(0, start - max(2 * self._window_size, event_count - start))
            events, start_time = self.events.take_events(slice(start, event_count)).keep_latest_pairs(self._window_size)
            if start == 0 or self.events.times[start] < start_time:
                window.add_events(events)
                return window
