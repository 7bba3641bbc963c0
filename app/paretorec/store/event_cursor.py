"""Follows the `events` table by id, and returns each event once although Postgres commits ids out of order.

An id that a read did not return is a gap. It is read again until every transaction that could hold it has ended.
Events that an import publishes later are not followed: `event_changes` lists those.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ARRAY, BigInteger, Connection, Select, bindparam, func, literal, text

from paretorec.store.schema import events, is_published

_OLDEST_OPEN_TRANSACTION = text("SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint")
# A snapshot's xmax would not do: it follows the latest finished transaction, so open ones may be above it.
_NEW_TRANSACTION = text("SELECT pg_current_xact_id()::text::bigint")


class Gap(NamedTuple):
    first_id: int
    last_id: int
    transaction_id: int
    """Only a transaction with a lower id can still commit these event ids."""


class EventCursor(NamedTuple):
    last_id: int = 0
    gaps: tuple[Gap, ...] = ()

    def rewind_to_id(self, last_id: int) -> EventCursor:
        """Return a cursor that reads the events above `last_id` again."""
        gaps = (gap._replace(last_id=min(gap.last_id, last_id)) for gap in self.gaps if gap.first_id <= last_id)
        return EventCursor(min(self.last_id, last_id), tuple(gaps))


class EventReader:
    """Reads `statement`, a SELECT from `events` whose first column is `events.id`."""

    def __init__(self, statement: Select[*tuple[Any, ...]]) -> None:
        self._statement = statement.where(is_published(events))
        self._range_statement = self._statement.where(events.c.id.between(bindparam("first_id"), bindparam("last_id")))

    def read_range(self, connection: Connection, first_id: int, last_id: int) -> list[Any]:
        """Return the driver's rows for the published events from `first_id` to `last_id`, inclusive."""
        with connection.execute(self._range_statement, {"first_id": first_id, "last_id": last_id}) as result:
            return list(result.cursor.fetchall())

    def read_new_rows(self, connection: Connection, cursor: EventCursor, last_id: int) -> tuple[list[Any], EventCursor]:
        """Return the events up to `last_id` that `cursor` has not returned, in no order, and the next cursor.

        `last_id` must not exceed an id that the caller has seen committed.
        """
        rows, gaps = self._read_gaps(connection, cursor.gaps) if cursor.gaps else ([], [])
        if last_id > cursor.last_id:
            new_rows = self.read_range(connection, cursor.last_id + 1, last_id)
            if len(new_rows) < last_id - cursor.last_id and connection.dialect.name != "sqlite":
                gaps += _split_gaps([Gap(cursor.last_id + 1, last_id, connection.scalar(_NEW_TRANSACTION))], new_rows)
            rows += new_rows
        return rows, EventCursor(max(cursor.last_id, last_id), tuple(gaps))

    def _read_gaps(self, connection: Connection, gaps: Sequence[Gap]) -> tuple[list[Any], list[Gap]]:
        # Before the events, so that the transactions which it reports as ended are visible to their query.
        oldest_open_id = connection.scalar(_OLDEST_OPEN_TRANSACTION)
        first_ids, last_ids, _ = (literal(list(column), ARRAY(BigInteger)) for column in zip(*gaps, strict=True))
        ranges = func.unnest(first_ids, last_ids).table_valued("first_id", "last_id").render_derived()
        statement = self._statement.join(ranges, events.c.id.between(ranges.c.first_id, ranges.c.last_id))
        with connection.execute(statement) as result:
            rows = list(result.cursor.fetchall())
        return rows, _split_gaps([gap for gap in gaps if gap.transaction_id > oldest_open_id], rows)


def _split_gaps(gaps: Sequence[Gap], rows: Sequence[Any]) -> list[Gap]:
    """Return the parts of `gaps` that hold no id of `rows`."""
    found_ids, remaining_gaps = np.sort(np.array([row[0] for row in rows], np.int64)), []
    for first_id, last_id, transaction_id in gaps:
        start, end = found_ids.searchsorted([first_id, last_id + 1])
        bounds = np.concatenate([[first_id - 1], found_ids[start:end], [last_id + 1]])
        for index in np.flatnonzero(np.diff(bounds) > 1):
            remaining_gaps.append(Gap(int(bounds[index]) + 1, int(bounds[index + 1]) - 1, transaction_id))
    return remaining_gaps
