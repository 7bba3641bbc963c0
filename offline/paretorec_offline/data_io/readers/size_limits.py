"""Limits that keep the memory, temporary disk space and time for reading a file proportional to its size on disk."""

from dataclasses import dataclass

import polars as pl

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import RecordKind

MAX_EXPANSION_RATIO = 100
MIN_EXPANSION_BYTES = 256 * 2**20
"""A file of any size may expand to this size."""
MAX_LINE_BYTES = 8 * 2**20
MAX_COLUMNS = 2000
MAX_BATCH_ROWS = 250_000
MAX_BATCH_CELLS = 4_000_000
CELL_BYTES = 16
"""The bytes that Polars allocates for a text cell, even an empty one."""
OBJECT_BYTES = 64
"""The approximate size of a small Python object. Items, users and parsed JSON are held as such objects."""


@dataclass
class ExpansionLimit:
    """The limit for one file, which readers check before each batch is allocated. The checks raise InvalidInput."""

    kind: RecordKind
    file_bytes: float
    used_bytes: float = 0
    """The expanded size of the earlier members of the same archive."""
    _peak_bytes: float = 0
    _name_bytes: int = 0

    def create_remainder(self) -> ExpansionLimit:
        """Return the limit for the next member of the archive."""
        return ExpansionLimit(self.kind, self.file_bytes, self.used_bytes + self._peak_bytes)

    def check_size(self, byte_count: float, subject: str, advice: str = "Import it in smaller parts.") -> None:
        """Check `byte_count` against the limit. `subject` and `advice` start and end the error message."""
        max_bytes = max(MIN_EXPANSION_BYTES, MAX_EXPANSION_RATIO * self.file_bytes)
        self._peak_bytes = max(self._peak_bytes, byte_count)
        if self.used_bytes + byte_count > max_bytes:
            raise InvalidInput(
                f"{subject} would take more than {int(max_bytes) >> 20:,} MB. A file may expand to "
                f"{MAX_EXPANSION_RATIO} times its size, or to {MIN_EXPANSION_BYTES >> 20} MB if that is more. {advice}"
            )

    def check_table(self, row_count: int, column_count: int, content_bytes: float = 0) -> None:
        """Check the estimated size of a table whose cells hold `content_bytes` in total."""
        row_bytes = column_count * CELL_BYTES + (0 if self.kind == "events" else 4 * OBJECT_BYTES)
        self.check_size(
            content_bytes + row_count * row_bytes,
            f"{row_count:,} of its rows",
            "Remove any empty rows and columns, or import it as uncompressed CSV or in smaller parts.",
        )

    def add_attribute_names(self, rows: pl.DataFrame) -> None:
        """Count and check the column names of `rows`, which each item or user repeats for its non-null cells."""
        if self.kind != "events":
            self._name_bytes += sum(len(column.name) * column.count() for column in rows)
            self.check_size(self._name_bytes, "Its attribute names")


def get_batch_row_count(column_count: int) -> int:
    """Return the number of rows that a reader may hold at once."""
    return max(1, min(MAX_BATCH_ROWS, MAX_BATCH_CELLS // max(column_count, 1)))


def measure_decoded_bytes(column: pl.Series) -> float:
    """Return the size of `column` once each shared string has been copied into the rows that use it."""
    if isinstance(column.dtype, pl.Struct):
        return sum(map(measure_decoded_bytes, column.struct.unnest()))
    if isinstance(column.dtype, pl.Map):
        return measure_decoded_bytes(column.map.entries())
    if column.dtype.is_nested():
        return measure_decoded_bytes(column.explode())
    if isinstance(column.dtype, pl.Categorical | pl.Enum):
        return float(column.cat.len_bytes().cast(pl.Int64).sum())
    if column.dtype == pl.Binary:
        return float(column.bin.size().cast(pl.Int64).sum())
    return column.estimated_size()


def check_column_count(column_count: int) -> None:
    """Raise InvalidInput if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise InvalidInput(f"The file exceeds the limit of {MAX_COLUMNS:,} columns. Remove the unused columns.")
