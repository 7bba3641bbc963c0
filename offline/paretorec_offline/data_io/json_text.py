"""Builds JSON text from columns, without a Python object for each row."""

from collections.abc import Iterable

import orjson
import polars as pl

EMPTY_OBJECT = "{}"


def encode_member(name: str, values: pl.Expr) -> pl.Expr:
    """Return `"name":value` as JSON text, or null for a null value."""
    return pl.lit(f"{orjson.dumps(name).decode()}:") + encode_values(values)


def encode_values(values: pl.Expr) -> pl.Expr:
    """Return `values` as JSON text, or null for a null value. Polars can encode only a struct."""
    document = pl.struct(v=values).struct.json_encode()
    return pl.when(values.is_not_null()).then(document.str.strip_prefix('{"v":').str.strip_suffix("}"))


def join_members(members: Iterable[pl.Expr]) -> pl.Expr:
    """Return a JSON object of the non-null `members`, of which there must be at least one column."""
    return pl.lit("{") + pl.concat_str(members, separator=",", ignore_nulls=True) + pl.lit("}")
