"""Pagination cursors. A cursor encodes the served items' keys, so it stays valid across new events and generations."""

import base64
import zlib

import numpy as np

from paretorec.errors import InvalidInput
from paretorec.ranking.arrays import Array

MAX_PAGINATION_DEPTH = 1000
"""No cursor is returned once this many items have been served, which keeps it within proxies' limits on URL length."""
NO_SERVED_KEYS = np.zeros(0, np.int64)
_CHECKSUM_BYTES = 4


def encode_cursor(user_id: str | None, item_keys: Array) -> str:
    """Return a URL-safe cursor for int64[served items] `item_keys`, valid only for `user_id`."""
    payload = item_keys.astype("<u4").tobytes()
    return base64.urlsafe_b64encode(_compute_checksum(user_id, payload) + payload).rstrip(b"=").decode()


def decode_cursor(user_id: str | None, cursor: str) -> Array:
    """Return the item keys in `cursor` as int64[served items]. Raise InvalidInput if it is not one for `user_id`."""
    try:
        data = base64.urlsafe_b64decode(cursor + "==")
        checksum, payload = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if checksum == _compute_checksum(user_id, payload):
            return np.frombuffer(payload, "<u4").astype(np.int64)
    except ValueError:
        pass
    raise InvalidInput(
        "cursor is invalid. Send the previous page's next_cursor unchanged, with the same user_id.", "cursor"
    )


def _compute_checksum(user_id: str | None, payload: bytes) -> bytes:
    return zlib.crc32(payload + f"for {user_id or ''}".encode()).to_bytes(_CHECKSUM_BYTES, "little")
