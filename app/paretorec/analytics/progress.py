"""Records which impressions and events the rollups include, and which events must be attributed again.

An event can be stored before its impression, which waits in a server's buffer. So events are attributed only after
`SETTLE_SECONDS`, and an impression that arrives later still rewinds the cursor to the events that followed it.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from paretorec.store.event_cursor import EventCursor, Gap
from paretorec.store.impressions import MAX_BUFFER_SECONDS

SETTLE_SECONDS = 2.0
CLOCK_MARGIN_SECONDS = 1.0
"""How far a replica's clock may be ahead of the updater's without a late impression missing an event."""
CHECKPOINT_SPACING_SECONDS = 15
"""Of the checkpoints older than this, one is kept for each interval of this length."""


class Checkpoint(NamedTuple):
    time: float
    event_id: int
    """Every event sent after `time` has a higher id."""


@dataclass
class Progress:
    impression_id: int = 0
    event_revision: int = 0
    cursor: EventCursor = field(default_factory=EventCursor)
    checkpoints: list[Checkpoint] = field(default_factory=list)
    """Oldest first."""
    updater_id: int = field(default=0, compare=False)
    updated_at: float = field(default=0.0, compare=False)

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Progress:
        last_id, gaps = document.get("cursor", (0, ()))
        cursor = EventCursor(last_id, tuple(Gap(*gap) for gap in gaps))
        checkpoints = [Checkpoint(*checkpoint) for checkpoint in document.get("checkpoints", ())]
        return replace(cls(**document), cursor=cursor, checkpoints=checkpoints)

    def to_document(self) -> dict[str, Any]:
        return asdict(self)

    def add_checkpoint(self, now: float, last_event_id: int) -> None:
        """Record that `last_event_id` was the highest event id at `now`, if it has changed."""
        if last_event_id == (self.checkpoints[-1].event_id if self.checkpoints else 0):
            return

        def get_interval(checkpoint: Checkpoint) -> float:
            if checkpoint.time > now - CHECKPOINT_SPACING_SECONDS:
                return checkpoint.time
            return max(checkpoint.time, now - 2 * MAX_BUFFER_SECONDS) // CHECKPOINT_SPACING_SECONDS

        # A checkpoint after `now` is from a clock that was ahead, and would stop events from settling.
        latest_by_interval = {get_interval(entry): entry for entry in self.checkpoints if entry.time < now}
        self.checkpoints = [*latest_by_interval.values(), Checkpoint(now, last_event_id)]

    def find_settled_event_id(self, now: float) -> int:
        """Return the id up to which events are old enough for their impressions to be stored."""
        return max((entry.event_id for entry in self.checkpoints if abs(now - entry.time) >= SETTLE_SECONDS), default=0)

    def rewind_to_time(self, served_at: float) -> None:
        """Attribute again the events that may have followed a list served at `served_at`."""
        earlier_ids = (entry.event_id for entry in self.checkpoints if entry.time <= served_at - CLOCK_MARGIN_SECONDS)
        self.cursor = self.cursor.rewind_to_id(max(earlier_ids, default=0))

    def rewind_to_event(self, event_id: int) -> None:
        """Attribute again the events above `event_id`, whose ids SQLite may reuse."""
        self.cursor = self.cursor.rewind_to_id(event_id)
        self.checkpoints = [entry._replace(event_id=min(entry.event_id, event_id)) for entry in self.checkpoints]
