"""Compares a file's items or users with the stored ones, by the rules of `store.record_patches`, on whole columns.

A frame of patches has the id, the file's fields (null where not given), `attributes` as JSON text, and `IS_LISTED`.
"""

import orjson
import polars as pl
from sqlalchemy import Connection, Text, case, cast, select

from paretorec.store import record_history, schema
from paretorec.store.database import split_into_batches
from paretorec.store.membership import is_in
from paretorec.store.record_history import encode_document
from paretorec.store.record_patches import ITEMS, RETAINED, RecordTable, compose_patches, merge_attributes
from paretorec_offline.data_io import bulk_sql
from paretorec_offline.data_io.json_text import EMPTY_OBJECT

IS_LISTED = "is_listed"
"""False for an item that `--complete` makes unavailable. Such a patch does not make it explicit or retain it."""
LOOKUP_BATCH_SIZE = 50_000


def get_stored(field: str) -> pl.Expr:
    """Return the column of a comparison that has `field` before the import."""
    return pl.col(f"stored_{field}")


def get_merged(field: str) -> pl.Expr:
    """Return the column of a comparison that has `field` after the import."""
    return pl.col(f"merged_{field}")


def merge_duplicates(patches: pl.DataFrame, id_field: str) -> pl.DataFrame:
    """Return one patch for each id, in order of first occurrence. A later row overrides an earlier one."""
    is_duplicated = patches[id_field].is_duplicated()
    if not is_duplicated.any():
        return patches
    composed_patches: dict[str, dict[str, object]] = {}
    for record_id, text in patches.filter(is_duplicated).select(id_field, "attributes").iter_rows():
        composed_patches[record_id] = compose_patches(
            composed_patches.get(record_id), {"attributes": orjson.loads(text)}
        )
    documents = {record_id: encode_document(patch["attributes"]) for record_id, patch in composed_patches.items()}
    merged_patches = patches.group_by(id_field, maintain_order=True).agg(pl.all().drop_nulls().last())
    return merged_patches.with_columns(
        attributes=pl.col(id_field).replace_strict(documents, default=pl.col("attributes"))
    )


def fold_aliases(connection: Connection, patches: pl.DataFrame) -> pl.DataFrame:
    """Return users' `patches` by canonical id, sorted. As in a merge, a guest supplies only what the user lacks."""
    aliases, users = schema.user_aliases, schema.users
    if connection.scalar(select(aliases.c.alias).limit(1)) is None:
        return patches.sort("user_id")
    statement = select(
        aliases.c.alias, users.c.user_id.label("canonical_id"), cast(users.c.attributes, Text).label("stored")
    )
    targets = pl.concat(
        bulk_sql.fetch_frame(
            connection, statement.join_from(aliases, users).where(is_in(connection, aliases.c.alias, ids))
        )
        for ids in split_into_batches(patches["user_id"].to_list() or [""], LOOKUP_BATCH_SIZE)
    )
    guests = patches.join(targets, left_on="user_id", right_on="alias", maintain_order="left")
    documents = []
    for text, stored_text in guests.select("attributes", "stored").iter_rows():
        stored_attributes = orjson.loads(stored_text or EMPTY_OBJECT)
        attributes = {name: value for name, value in orjson.loads(text).items() if name not in stored_attributes}
        documents.append(encode_document(attributes))
    guests = guests.with_columns(user_id="canonical_id", attributes=pl.Series(documents, dtype=pl.String))
    own_patches = patches.join(targets, left_on="user_id", right_on="alias", how="anti")
    return merge_duplicates(pl.concat([guests.select(patches.columns).reverse(), own_patches]), "user_id").sort(
        "user_id"
    )


def compare_records(connection: Connection, records: RecordTable, patches: pl.DataFrame) -> pl.DataFrame:
    """Return `patches` with each state field before and after them, for `get_stored` and `get_merged`.

    The result also has the row's `key`, `version` and `import_id`, and the flags `is_new`, `is_changed` and
    `is_revertible`. Items also have `is_charge`, `sales_title` and `sales_price`.
    """
    id_field = records.id_column.name
    frame = patches.join(_fetch_states(connection, records, patches[id_field]), id_field, "left", maintain_order="left")
    frame = frame.with_columns(
        *(get_stored(name).fill_null(value) for name, value in records.default_state.items() if value is not None),
        *(pl.when(IS_LISTED).then(value).alias(name) for name, value in records.listing_patch.items()),
        is_revertible=pl.col("is_revertible").fill_null(0) > 0,
        is_new=~pl.col("is_live").fill_null(False),
    ).filter(pl.col(IS_LISTED) | ~pl.col("is_new"))
    scalar_fields = [name for name in records.default_state if name != "attributes"]
    frame = frame.with_columns(
        *(pl.coalesce(name, get_stored(name)).alias(f"merged_{name}") for name in scalar_fields),
        merged_attributes=_merge_attribute_columns(frame["stored_attributes"], frame["attributes"]),
    )
    return frame.with_columns(is_changed=build_change_mask(list(records.default_state)))


def build_change_mask(fields: list[str]) -> pl.Expr:
    """Return whether the import changes any of `fields`, for each row of a comparison."""
    return pl.any_horizontal(get_merged(name).ne_missing(get_stored(name)) for name in fields)


def _fetch_states(connection: Connection, records: RecordTable, record_ids: pl.Series) -> pl.DataFrame:
    table = records.table
    statement = select(
        records.id_column,
        *table.c["key", "version", "import_id", *records.column_names],
        case((record_history.build_revertible_condition(connection, records), 1), else_=0).label("is_revertible"),
    ).where(schema.is_published(table))
    if records is ITEMS:
        statement = statement.add_columns(*table.c["is_charge", "sales_title", "sales_price"])
    is_empty = connection.scalar(select(table.c.key).limit(1)) is None
    statement = statement.where(is_in(connection, records.id_column, [] if is_empty else record_ids.to_list()))
    states = bulk_sql.fetch_records(connection, statement)
    states = states.with_columns(is_live=True, **{RETAINED: pl.col("import_id").is_null()})
    if records is ITEMS:
        # In a state, an item that an undo removed is merely not retained, whereas an operator's deletion is permanent.
        is_deleted = pl.col("deleted") & pl.col("import_id").ne_missing(schema.UNDONE_IMPORT_ID)
        states = states.with_columns(pl.col(RETAINED) | is_deleted, is_live=~pl.col("deleted"), deleted=is_deleted)
    return states.rename({name: f"stored_{name}" for name in records.default_state})


def _merge_attribute_columns(stored: pl.Series, patches: pl.Series) -> pl.Series:
    """Return the merged attributes as JSON text. Where they are unchanged, that is exactly the `stored` text."""
    is_empty = patches == EMPTY_OBJECT
    merged = stored.zip_with(is_empty | stored.is_not_null(), patches)
    needs_merge = (
        ~is_empty & patches.ne_missing(stored) & (stored.is_not_null() | patches.str.contains("null", literal=True))
    )
    documents = []
    for stored_text, patch_text in zip(
        stored.filter(needs_merge).to_list(), patches.filter(needs_merge).to_list(), strict=True
    ):
        stored_attributes = orjson.loads(stored_text) if stored_text else None
        attributes = merge_attributes(stored_attributes, orjson.loads(patch_text))
        documents.append(stored_text if attributes == stored_attributes else encode_document(attributes))
    return merged.scatter(needs_merge.arg_true(), pl.Series(documents, dtype=pl.String))
