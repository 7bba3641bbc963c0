"""Completes a variant's row from its product's, and derives availability from status columns."""

import polars as pl

from paretorec_offline.data_io.columns.column_mapping import IGNORED, ColumnAssignment
from paretorec_offline.data_io.interpretation.row_patterns import match_rows
from paretorec_offline.data_io.parsed_table import ParsedTable, get_parsed_column
from paretorec_offline.data_io.parsers.booleans import AVAILABILITY_WORDS, BOOLEAN_WORDS, parse_flags
from paretorec_offline.data_io.parsers.text import convert_to_keywords

INHERITED_TARGETS = ("title", "categories", "released_at", "expires_at", "status", "published", "hidden")
INHERITED_ATTRIBUTE_ALIASES = (
    "body description shortdescription vendor brand brands type tags imagesrc productimageurl images option1name "
    "option2name option3name"
)
"""The other columns, such as a barcode or a stock count, describe one variant."""
REPEATED_PRODUCT_REASON = "variant without an id of its own"
_PRODUCT_INDEX_FIELD, _HIDDEN_PRODUCT_FIELD = "product_index", "is_product_hidden"


def inherit_product_cells(table: ParsedTable, assignment: ColumnAssignment) -> None:
    """Fill the empty cells of each variant from the row of its product, which also hides it if it is hidden."""
    if (product_indices := _find_product_indices(table, assignment)) is None:
        return
    # A parent has a row of its own. Otherwise the product's row is its first variant's, whose price is its own.
    targets = INHERITED_TARGETS + (("price",) if "parent" in assignment.columns else ())
    names = [name for target in targets for name in assignment.columns.get(target, [])]
    names += [
        name for name in assignment.find_columns(INHERITED_ATTRIBUTE_ALIASES) if assignment.targets[name] != IGNORED
    ]
    for name in set(names).intersection(table.rows.columns):
        cells = table.rows[name].replace("", None) if table.rows[name].dtype == pl.String else table.rows[name]
        table.rows = table.rows.with_columns(cells.fill_null(cells.gather(product_indices)))
    if "parent" in assignment.columns and (flags := _parse_status_columns(table, assignment)):
        is_on_sale = pl.select(pl.min_horizontal(map(pl.lit, flags.values()))).to_series()
        table.set_field(_HIDDEN_PRODUCT_FIELD, ~is_on_sale.gather(product_indices))


def apply_statuses(table: ParsedTable, assignment: ColumnAssignment) -> None:
    """Set `available` to false where any column says so, or else to true where any says so."""
    flags = {f"according to {name!r}": values for name, values in _parse_status_columns(table, assignment).items()}
    negative_masks = {
        f"that are {description}": match_rows(table, assignment, pattern)
        for description, pattern in assignment.platform.unavailable_rows.items()
    }
    if get_parsed_column(_HIDDEN_PRODUCT_FIELD) in table.rows.columns:
        negative_masks["because their parent is"] = table.rows[get_parsed_column(_HIDDEN_PRODUCT_FIELD)].fill_null(
            False
        )
    flags |= {description: (~mask).set(~mask, None) for description, mask in negative_masks.items()}
    for description, values in flags.items():
        table.add_note(~values.fill_null(True), f"Marked items unavailable {description}")
    if "available" in assignment.columns:
        flags["available"] = table.rows[get_parsed_column("available")]
    if flags:
        table.set_field("available", pl.select(pl.min_horizontal(map(pl.lit, flags.values()))).to_series())


def skip_repeated_products(table: ParsedTable, assignment: ColumnAssignment) -> None:
    """Keep one row for the variants whose id is their product's. It is available if any of them is."""
    if not (key_columns := assignment.find_columns(assignment.platform.product_key)):
        return
    ids, available = pl.col(get_parsed_column("item_id")), get_parsed_column("available")
    if available in table.rows.columns:
        is_any_available = pl.col(available).fill_null(True).any().over(ids)
        table.rows = table.rows.with_columns(
            pl.when(pl.col(available).is_not_null()).then(is_any_available).alias(available)
        )
    is_product_id = ids == pl.col(key_columns[0]).cast(pl.String)
    table.skip_rows(is_product_id & ~ids.is_first_distinct(), REPEATED_PRODUCT_REASON)


def _find_product_indices(table: ParsedTable, assignment: ColumnAssignment) -> pl.Series | None:
    """Return the row index of each row's product, with null for a row without one, or None if there are no variants."""
    rows = table.rows.with_row_index(get_parsed_column(_PRODUCT_INDEX_FIELD))
    if "parent" in assignment.columns:
        # A reference is a SKU or an id. WooCommerce marks an id with a prefix.
        reference_column = assignment.columns["parent"][0]
        references = rows[reference_column].cast(pl.String)
        references = references.set(references == "0", None).str.strip_prefix("id:")
        id_columns, sku_columns = assignment.find_columns("id itemid productid"), assignment.find_columns("sku")
        is_sku_first = "id" not in reference_column.lower()
        key_columns = sku_columns + id_columns if is_sku_first else id_columns + sku_columns
        key_columns += assignment.columns["item_id"]
    elif key_columns := assignment.find_columns(assignment.platform.product_key)[:1]:
        references = rows[key_columns[0]].cast(pl.String)
    else:
        return None
    keys = pl.concat(
        rows.select(key=pl.col(name).cast(pl.String), index=get_parsed_column(_PRODUCT_INDEX_FIELD))
        for name in key_columns
        if name in rows.columns
    )
    keys = keys.drop_nulls().unique("key", keep="first")
    return references.replace_strict(keys["key"], keys["index"], default=None, return_dtype=pl.UInt32)


def _parse_status_columns(table: ParsedTable, assignment: ColumnAssignment) -> dict[str, pl.Series]:
    """Return, by column, whether each item is on sale, with null where the cell does not say."""
    numbers = {"1": True, "1.0": True, "0": False, "0.0": False, "-1": False}
    words_by_role = {"status": AVAILABILITY_WORDS, "published": AVAILABILITY_WORDS | BOOLEAN_WORDS | numbers}
    flags = {}
    for role in ("status", "published", "hidden"):
        for name in assignment.columns.get(role, []):
            keywords = convert_to_keywords(table.rows[name])
            if keywords.cast(pl.Float64, strict=False).is_between(3, 9999).any():
                continue  # in a column of years or counts, 0 means "unknown"
            if role == "hidden":
                flags[name] = ~parse_flags(table.rows[name])
            else:
                flags[name] = keywords.replace_strict(words_by_role[role], default=None, return_dtype=pl.Boolean)
    return flags
