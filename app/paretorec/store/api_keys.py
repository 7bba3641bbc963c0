"""The `api_keys` table. It holds only digests: a key has 256 random bits, so a fast hash is sufficient."""

import hashlib
import secrets
import time
from collections.abc import Sequence

from sqlalchemy import Connection, func, select, update

from paretorec.errors import Conflict, NotFound
from paretorec.store.database import Record, build_upsert
from paretorec.store.schema import api_keys, state

KEY_PREFIX = "key_"
_PUBLIC_COLUMNS = api_keys.c["name", "access", "created_at", "revoked_at"]


def compute_digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def create_key(connection: Connection, name: str, access: str) -> tuple[str, Record]:
    """Return a new key and its row. `access` is `api` or `admin`. Raise Conflict if `name` was ever used."""
    key = KEY_PREFIX + secrets.token_urlsafe(32)
    values = {"name": name, "access": access, "digest": compute_digest(key.encode()), "created_at": time.time()}
    statement = build_upsert(connection.dialect.name, api_keys).values(values).on_conflict_do_nothing()
    if (row := connection.execute(statement.returning(*_PUBLIC_COLUMNS)).first()) is None:
        raise Conflict(f"An active or revoked key is already named {name!r}. Choose another name.", "name")
    return key, row


def list_keys(connection: Connection) -> Sequence[Record]:
    """Return `name`, `access`, `created_at` and `revoked_at` of every key, oldest first."""
    return connection.execute(select(*_PUBLIC_COLUMNS).order_by(api_keys.c.created_at)).all()


def revoke_key(connection: Connection, name: str) -> None:
    """Revoke the key `name`, or raise NotFound. Idempotent."""
    revoked_at = func.coalesce(api_keys.c.revoked_at, time.time())
    if not connection.execute(update(api_keys).where(api_keys.c.name == name).values(revoked_at=revoked_at)).rowcount:
        raise NotFound(
            f"There is no key named {name!r}. `paretorec keys list` shows the names. "
            "To retire api_key or admin_key, change that setting and restart.",
            "name",
        )


def read_active_keys(connection: Connection) -> tuple[str, dict[str, str]]:
    """Return the secret from which tokens' signing keys derive, and the `access` of each active key, by digest."""
    statement = select(state.c.token_secret, api_keys.c.digest, api_keys.c.access)
    rows = connection.execute(statement.outerjoin_from(state, api_keys, api_keys.c.revoked_at.is_(None))).all()
    return rows[0].token_secret, {row.digest: row.access for row in rows if row.digest}
