"""Parses flags and the words that shops use for availability."""

import polars as pl

from paretorec_offline.data_io.parsers.text import convert_to_keywords

_TRUE_WORDS = ("true", "t", "yes", "y")
_FALSE_WORDS = ("false", "f", "no", "n")
_ON_SALE_WORDS = (
    *("in stock", "instock", "available", "active", "publish", "published", "visible", "live", "enabled", "catalog"),
    *("preorder", "pre order", "presale", "backorder", "back order", "onbackorder", "on backorder", "build to order"),
    *("low stock", "limited availability", "limitedavailability", "available for order", "on sale"),
)
_OFF_SALE_WORDS = (
    *("out of stock", "outofstock", "sold out", "soldout", "unavailable", "not available", "discontinued", "inactive"),
    *(
        "draft",
        "auto draft",
        "archived",
        "hidden",
        "unpublished",
        "unlisted",
        "private",
        "disabled",
        "deleted",
        "trash",
    ),
    *("pending", "not visible individually"),
)
BOOLEAN_WORDS = dict.fromkeys(_TRUE_WORDS, True) | dict.fromkeys(_FALSE_WORDS, False)
AVAILABILITY_WORDS = dict.fromkeys(_ON_SALE_WORDS, True) | dict.fromkeys(_OFF_SALE_WORDS, False)


def parse_availability(cells: pl.Series) -> pl.Series:
    """Return `cells` as `Boolean[rows]`, with null for a cell that is neither a known word nor a number."""
    keywords = convert_to_keywords(cells).str.replace(r"^https?://schema\.org/", "")
    is_positive = keywords.cast(pl.Float64, strict=False).fill_nan(None) > 0  # 1 or 0, or a stock count
    return keywords.replace_strict(BOOLEAN_WORDS | AVAILABILITY_WORDS, default=is_positive, return_dtype=pl.Boolean)


def parse_flags(cells: pl.Series) -> pl.Series:
    """Return `cells` as nullable `Boolean[rows]`. A time, as in `deleted_at`, is true unless it is a placeholder."""
    if cells.dtype.is_temporal():
        cells = cells.dt.to_string()
    keywords = convert_to_keywords(cells)
    is_time = keywords.str.contains(r"\d[ ./]\w+[ ./]\d|^\d{9,}") & ~keywords.str.contains(
        r"^(000|1753|1900|1970|9999)"
    )
    words = BOOLEAN_WORDS | {"1": True, "1.0": True, "0": False, "0.0": False}
    return keywords.replace_strict(words, default=is_time.set(~is_time.fill_null(False), None), return_dtype=pl.Boolean)
