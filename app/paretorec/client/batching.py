"""Splitting of unbounded iterables of records and user ids into request-sized batches."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from paretorec.client.encoding import encode_json
from paretorec.client.types import RecommendationOptions

# Both are well within the server's limits.
MAX_BATCH_RECORDS = 1000
MAX_BATCH_BYTES = 4 * 2**20

# Both are small enough that a response arrives well within the default timeout.
MAX_BATCH_USERS = 250
MAX_BATCH_ITEMS = 5000
EXPLANATION_COST_FACTOR = 10
DEFAULT_ITEM_COUNT = 10


class RecordBatcher:
    """Encodes records as request bodies, and tracks which records the server has not acknowledged."""

    def __init__(self, records: Iterable[Any]) -> None:
        self._unread_records = iter(records)
        self._pending_records: list[Any] = []

    def iterate_bodies(self) -> Iterator[bytes]:
        """Yield each batch as a JSON array, reading at most one record ahead. Resuming acknowledges the last batch.

        An empty input yields one empty array, so that the caller still gets the response's count fields.
        """
        encoded_records: list[bytes] = []
        byte_count = 0
        for record in self._unread_records:
            self._pending_records.append(record)
            encoded_record = encode_json(record)
            is_full = len(encoded_records) == MAX_BATCH_RECORDS or byte_count + len(encoded_record) > MAX_BATCH_BYTES
            if encoded_records and is_full:
                yield _join_json_array(encoded_records)
                del self._pending_records[: len(encoded_records)]
                encoded_records, byte_count = [], 0
            encoded_records.append(encoded_record)
            byte_count += len(encoded_record)
        yield _join_json_array(encoded_records)

    def iterate_unsent_records(self) -> Iterator[Any]:
        """Return the records of the unacknowledged batch, followed by all later records."""
        return chain(self._pending_records, self._unread_records)


def _join_json_array(encoded_elements: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(encoded_elements)


def reject_single_record(parameter_name: str, records: Iterable[Any]) -> None:
    """Raise TypeError if `records` is one mapping, which would otherwise be iterated as its keys."""
    if isinstance(records, Mapping):
        raise TypeError(f"{parameter_name} must be an iterable of records, not a mapping. Wrap one record in a list.")


def assign_event_id(event: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `event` if it has an `event_id`, or else a copy with a random one."""
    return {**event, "event_id": uuid.uuid4().hex} if event.get("event_id") is None else event


def compute_user_batch_size(options: RecommendationOptions) -> int:
    """Return the number of users to send in one batch request with these `options`."""
    item_count = options.get("n") or len(options.get("candidates", ())) or DEFAULT_ITEM_COUNT
    cost_per_user = item_count * (EXPLANATION_COST_FACTOR if options.get("explain") else 1)
    return max(1, min(MAX_BATCH_USERS, MAX_BATCH_ITEMS // cost_per_user))
