"""Records which stored events a later file repeated, so that undoing the import that stored them does not remove them.

An event belongs to the earliest import that supplied it, or to none once it has been written over HTTP. The events that
a file repeats are mostly consecutive, so they are recorded as ranges of `events.id`, which identify no user.

A range can outlive its events, and SQLite reuses the highest ids. An event with a reused id belongs to an import no
older than the range's, so transferring events only to newer imports never applies an outdated range.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from paretorec.store.chunks import CHUNK_ROW_COUNT, write_chunk
from paretorec.store.database import Database, split_into_batches
from paretorec.store.locking import lock_events
from paretorec.store.membership import is_in
from paretorec.store.schema import events, is_published, repeated_events

if TYPE_CHECKING:
    from paretorec.ranking.arrays import Array  # it imports Numba, which importing a file does not need

ID_BLOCK_SIZE = CHUNK_ROW_COUNT // 2
"""No range crosses a multiple of this, and one transaction transfers the events of one block."""


def record_repeats(database: Database, import_id: int, row_ids: Array) -> None:
    """Record that `import_id` also supplied the events whose `events.id` is in `row_ids` (int64[events])."""
    if not len(row_ids):
        return
    import numpy as np  # slow to import, and most imports repeat no event

    row_ids = np.sort(row_ids)
    is_boundary = (np.diff(row_ids) != 1) | (row_ids[1:] % ID_BLOCK_SIZE == 0)
    first_ids, last_ids = row_ids[np.append(True, is_boundary)], row_ids[np.append(is_boundary, True)]
    for batch in split_into_batches(range(len(first_ids)), CHUNK_ROW_COUNT // 5):
        ranges = [{"first_id": int(first_ids[index]), "last_id": int(last_ids[index])} for index in batch]
        with write_chunk(database) as connection:
            connection.execute(insert(repeated_events).values(import_id=import_id), ranges)


def find_repeating_imports(connection: Connection, import_id: int) -> list[int]:
    """Return the ids of the newer imports that also supplied any event of `import_id`, ascending."""
    repeating_ids: list[int] = []
    for newer_id, is_repeated in _iterate_repeats(connection, import_id):
        if newer_id not in repeating_ids and connection.scalar(select(events.c.id).where(is_repeated).limit(1)):
            repeating_ids.append(newer_id)
    return repeating_ids


def transfer_repeats(database: Database, import_id: int) -> None:
    """Transfer each event of `import_id` to the earliest newer import that also supplied it, if there is one."""
    with database.connect() as read_connection:
        for newer_id, is_repeated in _iterate_repeats(read_connection, import_id):
            with write_chunk(database) as connection:
                lock_events(connection, is_repeated)
                connection.execute(update(events).where(is_repeated).values(import_id=newer_id))


def _iterate_repeats(connection: Connection, import_id: int) -> Iterator[tuple[int, ColumnElement[bool]]]:
    """For each newer import, oldest first, and each id block: yield its id and a filter for the events it repeated."""
    statement = select(repeated_events).where(repeated_events.c.import_id > import_id, is_published(repeated_events))
    if not connection.execute(statement.limit(1)).first():
        return
    is_owned = events.c.import_id == import_id
    first_id, last_id = connection.execute(select(func.min(events.c.id), func.max(events.c.id)).where(is_owned)).one()
    statement = statement.where(
        repeated_events.c.last_id >= (first_id or 0), repeated_events.c.first_id <= (last_id or 0)
    )
    rows = connection.execute(statement.order_by(*repeated_events.primary_key)).all()
    for (newer_id, _), block in groupby(rows, lambda row: (row.import_id, row.first_id // ID_BLOCK_SIZE)):
        row_ids: Sequence[int] = [row_id for row in block for row_id in range(row.first_id, row.last_id + 1)]
        is_in_block = events.c.id.between(row_ids[0], row_ids[-1])
        yield newer_id, is_owned & is_in_block & is_in(connection, events.c.id, row_ids)
