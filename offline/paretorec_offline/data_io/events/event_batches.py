"""The validated events of an import, in temporary storage and in file order.

A step that compares rows across batches first gathers the rows with equal keys in partitions that fit in memory. It
returns its result to the batches by row number, with `remove_rows` or through a spool of `distribute_by_batch`.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from paretorec_offline.data_io.temporary_storage import Spool, TemporaryStorage

ROW_COLUMN = "\0row"
"""The 0-based number of a row among all rows of the import."""
BATCH_ROW_COUNT = 500_000
"""The approximate size of a batch, and of a partition."""
MAX_BATCH_BYTES = 64 * 2**20
SAMPLED_COLUMNS = ("user_id", "item_id", "event_id")
SAMPLES_PER_BATCH = 200


class EventBatches:
    """Call `append` for the rows in order, and then `flush` before reading."""

    def __init__(self, storage: TemporaryStorage) -> None:
        self.storage, self._spool, self._removed_rows = storage, storage.create_spool(), storage.create_spool()
        self._pending_frames: list[pl.DataFrame] = []
        self._pending_row_count, self._pending_bytes = 0, 0.0
        self._batch_starts = [0]
        """The number of the first row of each batch, followed by the number of rows."""
        self._stored_columns: list[set[str]] = []
        self._samples: list[pl.DataFrame] = []
        self._last_batch = pl.DataFrame()
        self.value_counts = Counter[str]()
        """The number of non-null values in each column, including the removed rows."""
        self.removed_count = 0

    @property
    def row_count(self) -> int:
        """The number of rows that have not been removed."""
        return self._batch_starts[-1] - self.removed_count

    @property
    def batch_count(self) -> int:
        return len(self._stored_columns)

    def append(self, rows: pl.DataFrame) -> None:
        if self._pending_row_count + len(rows) > BATCH_ROW_COUNT or self._pending_bytes > MAX_BATCH_BYTES:
            self.flush()
        if len(rows):
            self._pending_frames.append(rows)
            self._pending_row_count += len(rows)
            self._pending_bytes += rows.estimated_size()
        elif not self.batch_count:
            self._last_batch = rows  # for its columns

    def flush(self) -> None:
        """End the current batch. The last batch stays in memory, so that a small file is never serialised."""
        if not self._pending_frames:
            return
        if self._stored_columns:
            self._spool.append(self.batch_count - 1, self._last_batch.select(sorted(self._stored_columns[-1])))
        rows = self._last_batch = pl.concat(self._pending_frames, rechunk=True)
        self._pending_frames, self._pending_row_count, self._pending_bytes = [], 0, 0
        self._batch_starts.append(self._batch_starts[-1] + len(rows))
        self._stored_columns.append({column.name for column in rows if column.count()})
        self.value_counts.update({column.name: column.count() for column in rows})
        sample = rows.select(SAMPLED_COLUMNS).sample(
            -(-len(rows) * SAMPLES_PER_BATCH // BATCH_ROW_COUNT), with_replacement=True, seed=0
        )
        self._samples.append(pl.DataFrame(sample.to_dict(as_series=False), sample.schema))  # releases the batch's text

    def iterate_columns(self, *columns: str) -> Iterator[pl.DataFrame]:
        """Yield `ROW_COLUMN` and `columns`, by default all, of the remaining rows of each batch that has any."""
        schema = self._last_batch.select(columns or pl.all()).schema
        for index, stored_columns in enumerate(self._stored_columns):
            start, end = self._batch_starts[index : index + 2]
            removed_rows = self._removed_rows.read(index)
            if removed_rows is not None and len(removed_rows) == end - start:
                continue
            rows = pl.select(pl.int_range(start, end).alias(ROW_COLUMN))
            if names := [name for name in schema if name in stored_columns]:
                stored_rows = self._spool.read(index, names)
                rows = rows.hstack(self._last_batch.select(names) if stored_rows is None else stored_rows)
            values = (name if name in names else pl.lit(None, dtype).alias(name) for name, dtype in schema.items())
            rows = rows.select(ROW_COLUMN, *values)
            if removed_rows is not None:
                rows = rows.filter(
                    pl.repeat(True, len(rows), eager=True).scatter(removed_rows[ROW_COLUMN] - start, False)
                )
            yield rows

    def create_empty_batch(self) -> pl.DataFrame:
        """Return a frame with the columns of `iterate_columns`, and no rows."""
        return self._last_batch.clear().with_row_index(ROW_COLUMN)

    def iterate_partitions(self, frames: Iterable[pl.DataFrame], key: str) -> Iterator[pl.DataFrame]:
        """Yield the rows of `frames` by ascending ranges of `key`, one of `SAMPLED_COLUMNS`, and otherwise in order."""
        if self.batch_count <= 1:
            yield from filter(len, frames)
            return
        sample = pl.concat(self._samples)[key].drop_nulls().sort()
        boundaries, spool = sample.gather_every(SAMPLES_PER_BATCH, SAMPLES_PER_BATCH), self.storage.create_spool()
        for frame in frames:
            spool.distribute(frame, boundaries.search_sorted(frame[key]))
        yield from spool.drain()

    def distribute_by_batch(self, spool: Spool, frame: pl.DataFrame) -> None:
        """Append each row of `frame` to the group of `spool` for the batch of its `ROW_COLUMN`."""
        spool.distribute(frame, pl.Series(self._batch_starts[1:]).search_sorted(frame[ROW_COLUMN], "right"))

    def read_for_batch(self, spool: Spool, rows: pl.DataFrame) -> pl.DataFrame | None:
        """Return what `distribute_by_batch` put in `spool` for the batch `rows`."""
        return spool.read(bisect_right(self._batch_starts, rows[ROW_COLUMN][0]) - 1)

    def remove_rows(self, row_numbers: pl.Series) -> None:
        """Exclude the distinct `row_numbers`, none of which is removed yet, from later iterations."""
        self.distribute_by_batch(self._removed_rows, row_numbers.alias(ROW_COLUMN).to_frame())
        self.removed_count += len(row_numbers)


def assign_partitions(row_count: int, key_columns: Sequence[str]) -> pl.Expr:
    """Return the partition of each row by a hash of `key_columns`, for partitions of about a batch of `row_count`."""
    return pl.struct(key_columns).hash() % -(-max(row_count, 1) // BATCH_ROW_COUNT)
