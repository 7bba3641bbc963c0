"""Holds items or users as Python values, for formats whose types their attributes must preserve."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

type Record = dict[str, Any]


class TypedRecords:
    """Records by line number, in batches. A packed batch takes about a fifth of the memory of its objects."""

    def __init__(self, records_by_line: dict[int, Record]) -> None:
        self._batches: list[dict[int, Record] | bytes] = [records_by_line]
        self.shared_values: Record = {}
        """Values that every record has, such as those of a directory's partitions."""

    def extend(self, later_records: TypedRecords) -> None:
        """Append `later_records`, and pack the earlier batches, so that a small file is never packed."""
        self._batches = [batch if isinstance(batch, bytes) else pickle.dumps(batch) for batch in self._batches]
        self._batches += later_records._batches

    def iterate(self, lines: Iterable[int]) -> Iterator[Record]:
        """Yield the record on each of `lines`, which must be ascending."""
        batches = (pickle.loads(batch) if isinstance(batch, bytes) else batch for batch in self._batches)
        records: dict[int, Record] = {}
        for line in lines:
            while line not in records:
                records = next(batches)
            yield records[line] | self.shared_values if self.shared_values else records[line]
