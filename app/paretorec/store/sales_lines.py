"""Item fields derived from imported sales lines: the title, the price, and whether the item is a charge."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, insert, or_, select, update

from paretorec.policies.charges import is_charge
from paretorec.store.chunks import CHUNK_ROW_COUNT, write_chunk
from paretorec.store.database import Database, split_into_batches
from paretorec.store.json_rows import fetch_rows
from paretorec.store.membership import is_in
from paretorec.store.schema import is_published, items, sales

_CHARGE_COLUMNS = items.c["key", "is_explicit", "item_id", "sales_title", "sales_price"]


def stage_sales(database: Database, import_id: int, rows: Sequence[dict[str, Any]]) -> None:
    """Insert `rows` into `sales`, hidden until `import_id` is published. Each has `item_key`, `title` and `price`."""
    for batch in split_into_batches(rows, CHUNK_ROW_COUNT // 5):
        with write_chunk(database) as connection:
            connection.execute(insert(sales).values(import_id=import_id), batch)


def apply_sales(connection: Connection, import_id: int, catalogue_version: int) -> None:
    """Recompute `sales_title`, `sales_price` and `is_charge` for each item in the sales lines of `import_id`."""
    title, price = _select_latest_value(sales.c.title), _select_latest_value(sales.c.price)
    is_in_import = items.c.key.in_(select(sales.c.item_key).where(sales.c.import_id == import_id))
    has_changed = or_(items.c.sales_title.is_distinct_from(title), items.c.sales_price.is_distinct_from(price))
    rows = connection.execute(
        update(items)
        .where(is_in_import, has_changed)
        .values(sales_title=title, sales_price=price, is_charge=False, version=catalogue_version)
        .returning(*_CHARGE_COLUMNS)
    )
    _mark_charges(connection, rows)


def restore_charges(connection: Connection, catalogue_version: int) -> None:
    """Recompute `is_charge` for the items that were written in `catalogue_version`, and may no longer be explicit."""
    has_sales = items.c.sales_title.is_not(None) | items.c.sales_price.is_not(None)
    statement = select(*_CHARGE_COLUMNS).where(items.c.version == catalogue_version, ~items.c.is_explicit, has_sales)
    _mark_charges(connection, fetch_rows(connection, statement))


def _mark_charges(connection: Connection, rows: Iterable[Sequence[Any]]) -> None:
    """Set `is_charge` for the charges among `rows`, which have `_CHARGE_COLUMNS`."""
    if charge_keys := [key for key, is_explicit, *fields in rows if not is_explicit and is_charge(*fields)]:
        connection.execute(update(items).where(is_in(connection, items.c.key, charge_keys)).values(is_charge=True))


def _select_latest_value(column: Column[Any]) -> ColumnElement[Any]:
    """Return a correlated subquery for an item's non-null value of `column` in the newest published import."""
    statement = select(column).where(sales.c.item_key == items.c.key, column.is_not(None), is_published(sales))
    return statement.order_by(sales.c.import_id.desc()).limit(1).scalar_subquery()
