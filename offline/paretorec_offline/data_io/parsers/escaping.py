"""Escapes text in CSV and xlsx cells, which a spreadsheet could evaluate or an import could normalise.

`escape_cell` adds an apostrophe before or after such text. It also escapes text that already looks escaped, so that
`unescape_cell` can remove exactly one apostrophe.
"""

import polars as pl

NULL_ID_PATTERN = r"NULL|\\N|#N/A"
WHOLE_FLOAT_PATTERN = r"-?\d+\.0"
SIGNED_EXPONENT_PATTERN = r"-?\d+(?:[.,]\d+)?[eE]\+\d+"
"""Scientific notation with a plus sign, as spreadsheets, Python, R and JavaScript write a large number."""
UNSIGNED_EXPONENT_PATTERN = r"-?\d[.,]\d+[eE]\d+"
"""Scientific notation as Java and Spark write it. A text id can have the same form."""
TOTALS_LABEL_PATTERN = r"(?i:(?:grand )?totals?:?)"
_RESERVED_CELL_PATTERN = "|".join(
    [NULL_ID_PATTERN, WHOLE_FLOAT_PATTERN, SIGNED_EXPONENT_PATTERN, UNSIGNED_EXPONENT_PATTERN, TOTALS_LABEL_PATTERN]
)
_UNSAFE_PREFIX_PATTERN = rf"(?:[=+\-@\s]|(?:{_RESERVED_CELL_PATTERN})$)"


def escape_cell(texts: pl.Expr) -> pl.Expr:
    """Return `texts` with an apostrophe before an unsafe prefix, and after trailing whitespace."""
    return texts.str.replace(rf"^('*{_UNSAFE_PREFIX_PATTERN})", "'${1}").str.replace(r"(\s'*)$", "${1}'")


def unescape_cell(texts: pl.Series) -> pl.Series:
    """Return `texts` without the apostrophes that `escape_cell` adds."""
    if not texts.str.contains("'", literal=True).any():
        return texts
    return texts.str.replace(r"(\s'*)'$", "${1}").str.replace(rf"^'('*{_UNSAFE_PREFIX_PATTERN})", "${1}")
