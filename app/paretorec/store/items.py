"""The `items` table. Every write increments the catalogue version, by which serving processes detect the change."""

from collections.abc import Collection, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Executable, bindparam, func, insert, select, update

from paretorec.errors import NotFound
from paretorec.store import record_history
from paretorec.store.database import Record, build_upsert, split_into_batches
from paretorec.store.membership import encode_values, is_in, is_in_parameter
from paretorec.store.record_patches import DEFAULT_ITEM_FIELDS, ITEMS, apply_patch
from paretorec.store.schema import UNDONE_IMPORT_ID, is_published, items, state

SELECT_ITEMS = select(
    items.c.key,
    items.c.item_id,
    func.coalesce(items.c.title, items.c.sales_title).label("title"),
    items.c.categories,
    func.coalesce(items.c.price, items.c.sales_price).label("price"),
    items.c.released_at,
    items.c.expires_at,
    items.c.available,
    items.c.attributes,
    items.c.deleted,
    items.c.is_charge,
).where(is_published(items))

_IS_UNDONE = items.c.import_id.is_not_distinct_from(UNDONE_IMPORT_ID)


def increment_catalogue_version(connection: Connection) -> int:
    """Return the new version. Other catalogue writers block until the commit, so versions become visible in order."""
    statement = update(state).values(catalogue_version=state.c.catalogue_version + 1)
    version: int = connection.execute(statement.returning(state.c.catalogue_version)).scalar_one()
    return version


def read_changed_items(connection: Connection, since_version: int = -1) -> Sequence[Record]:
    """Return the items written after `since_version`, by default all, ordered by key and including deleted ones."""
    # With ORDER BY key, SQLite would scan the whole table instead of using the index on `version`.
    return sorted(connection.execute(SELECT_ITEMS.where(items.c.version > since_version)).all(), key=itemgetter(0))


def merge_items(connection: Connection, records: Sequence[dict[str, Any]], replace: bool = False) -> None:
    """Insert or update items. Each record has `item_id` and any of the fields of `DEFAULT_ITEM_FIELDS`.

    An omitted field keeps its stored value or, with `replace`, is reset to its default. Each item becomes explicit, and
    so is no longer a charge.
    """
    version = increment_catalogue_version(connection)
    changes = {"version": version, "deleted": False, "import_id": None, "is_explicit": True, "is_charge": False}
    for batch in split_into_batches(records):
        stored_fields = _read_item_fields(connection, {record["item_id"] for record in batch})
        merged_fields: dict[str, dict[str, Any]] = {}
        for record in batch:
            item_id = record["item_id"]
            current_fields = merged_fields.get(item_id) or stored_fields.get(item_id, DEFAULT_ITEM_FIELDS)
            merged_fields[item_id] = apply_patch(DEFAULT_ITEM_FIELDS if replace else current_fields, record)
        new_rows, updated_rows = [], []
        for item_id, fields in merged_fields.items():
            if item_id in stored_fields:
                updated_rows.append(fields | changes | {"id": item_id})
            else:
                new_rows.append(fields | changes | {"item_id": item_id})
        if new_rows:
            connection.execute(insert(items), new_rows)
        if updated_rows:
            connection.execute(update(items).where(items.c.item_id == bindparam("id")), updated_rows)
        if replace:
            record_history.clear_logs(connection, ITEMS, merged_fields)
        else:
            record_history.log_patches(connection, ITEMS, [(record["item_id"], record) for record in batch])


def _read_item_fields(connection: Connection, item_ids: set[str]) -> dict[str, dict[str, Any]]:
    statement = select(*items.c[("item_id", *DEFAULT_ITEM_FIELDS)]).where(is_in(connection, items.c.item_id, item_ids))
    rows = connection.execute(statement)
    return {item_id: dict(zip(DEFAULT_ITEM_FIELDS, values, strict=True)) for item_id, *values in rows}


def ensure_items(connection: Connection, item_ids: Sequence[str]) -> dict[str, int]:
    """Return the key of each of `item_ids`, by id.

    Create unknown items, restore those that an undo deleted, and detach those of an unpublished import from it.
    """
    distinct_ids = list(dict.fromkeys(item_ids))
    parameters = {"item_ids": encode_values(connection, distinct_ids)}
    keys = {row.item_id: row.key for row in connection.execute(_build_key_query(connection.dialect.name), parameters)}
    if missing_ids := [item_id for item_id in distinct_ids if item_id not in keys]:
        values = {"version": increment_catalogue_version(connection), "import_id": None}
        changes = values | {"deleted": items.c.deleted & ~_IS_UNDONE}
        statement = build_upsert(connection.dialect.name, items).on_conflict_do_update(
            index_elements=["item_id"], set_=changes
        )
        rows = [{"item_id": item_id} | values for item_id in missing_ids]
        result = connection.execute(statement.returning(items.c.item_id, items.c.key), rows)
        keys |= {row.item_id: row.key for row in result}
    return keys


@cache
def _build_key_query(dialect: str) -> Executable:
    is_requested = is_in_parameter(dialect, items.c.item_id, "item_ids")
    return select(items.c.item_id, items.c.key).where(is_requested, is_published(items), ~_IS_UNDONE)


def find_known_ids(connection: Connection, item_ids: Collection[str]) -> set[str]:
    """Return those of `item_ids` that `ensure_items` would neither create nor restore."""
    parameters = {"item_ids": encode_values(connection, item_ids)}
    return set(connection.scalars(_build_key_query(connection.dialect.name), parameters))


def get_item(connection: Connection, item_id: str) -> Record:
    """Return the row of `item_id`, with the columns of `SELECT_ITEMS`. Raise NotFound if it is unknown or deleted."""
    row = connection.execute(SELECT_ITEMS.where(items.c.item_id == item_id, ~items.c.deleted)).first()
    if row is None:
        raise build_not_found_error(item_id)
    return row


def delete_item(connection: Connection, item_id: str) -> None:
    """Replace `item_id` with a tombstone, so that every process detects the deletion. Events do not restore it."""
    tombstone = DEFAULT_ITEM_FIELDS | {
        "sales_title": None,
        "sales_price": None,
        "deleted": True,
        "version": increment_catalogue_version(connection),
    }
    connection.execute(update(items).where(items.c.key == get_item(connection, item_id).key).values(tombstone))
    record_history.clear_logs(connection, ITEMS, [item_id])


def build_not_found_error(item_id: str) -> NotFound:
    return NotFound(f"There is no item {item_id!r}. Add it with POST /v1/items or `paretorec import items`.", "item_id")
