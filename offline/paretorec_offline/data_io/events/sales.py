"""Derives item titles, prices and charges from the lines of a sales export."""

import json
from collections.abc import Sequence
from typing import Any

import polars as pl

from paretorec.policies.charges import is_charge


def summarise_sales_lines(events: pl.DataFrame) -> pl.DataFrame:
    """Return `item_id`, the median positive `price` and the most frequent `title` of each item that has either.

    The earliest title wins a tie.
    """
    return summarise_sales_counts(count_sales_lines(events))


def count_sales_lines(events: pl.DataFrame) -> pl.DataFrame:
    """Return each distinct `item_id`, `price` and `title` of `events` with its `line_count`, in order of appearance."""
    sales_lines = events.lazy().filter(pl.col("price").is_not_null() | pl.col("title").is_not_null())
    groups = sales_lines.group_by("item_id", "price", "title", maintain_order=True)
    return groups.agg(line_count=pl.len().cast(pl.Int64)).collect()


def summarise_sales_counts(counts: pl.DataFrame) -> pl.DataFrame:
    """Return the result of `summarise_sales_lines`, given the concatenated `count_sales_lines` of its batches."""
    ranked_prices = (
        counts.lazy()
        .filter(pl.col("price") > 0)
        .sort("price")
        .with_columns(rank=pl.col("line_count").cum_sum().over("item_id"), total=pl.sum("line_count").over("item_id"))
    )
    lower_price = pl.col("price").filter(pl.col("rank") * 2 >= pl.col("total")).min()
    upper_price = pl.col("price").filter(pl.col("rank") * 2 > pl.col("total")).min()
    prices = ranked_prices.group_by("item_id").agg(lower_price + (upper_price - lower_price) / 2)
    titles = (
        counts.lazy()
        .drop_nulls("title")
        .group_by("item_id", "title", maintain_order=True)
        .agg(pl.sum("line_count"))
        .sort("line_count", descending=True, maintain_order=True)
        .unique("item_id", keep="first")
        .drop("line_count")
    )
    return prices.join(titles, "item_id", "full", coalesce=True).sort("item_id").collect()


def detect_charges(items: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the `item_id` and `title` of the `items` that are postage, fees or adjustments rather than products."""
    rows = items.select("item_id", "title", "price").sort("item_id").iter_rows()
    return [{"item_id": item_id, "title": title} for item_id, title, price in rows if is_charge(item_id, title, price)]


def format_setting(name: str, item_ids: Sequence[str]) -> str:
    """Return the TOML line `name = item_ids`. A JSON string is valid TOML once the DEL character is escaped."""
    return f"{name} = {json.dumps(list(item_ids), ensure_ascii=False)}".replace("\x7f", r"\u007f")
