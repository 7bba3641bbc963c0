"""Splits lines into cells with Polars, where each line is one whole record."""

import re

import polars as pl

from paretorec_offline.data_io.readers.table_extraction import Projection

MAX_PROJECTED_WIDTH = 500
"""The pattern that matches a whole line grows with the number of cells."""
UNREAD_CELL = "?"
"""Neither null, which would make the row short, nor empty, which could make it blank."""


def split_cells(
    lines: pl.Series, separator: str, names: list[str], projection: Projection | None
) -> tuple[pl.DataFrame, pl.Series]:
    """Return the cells of `lines` under `names`, and a mask of the lines that need a full CSV parser instead.

    The last of `names` holds the unsplit remainder. Cells outside `projection` may be `UNREAD_CELL`.
    """
    projection = projection or Projection(len(names) - 1, names[:-1])
    is_simple = len(projection.columns) == projection.width and not lines.str.contains('"', literal=True).any()
    if is_simple or separator in (" ", "::") or projection.width > MAX_PROJECTED_WIDTH:
        return _split_all_cells(lines, separator, names)
    cell_pattern = f"(?:{_build_strict_cell_pattern(separator)})"
    line_pattern = rf"^{cell_pattern}(?:{re.escape(separator)}{cell_pattern}){{{projection.width - 1}}}\r?$"
    # Whether a row is blank, or holds totals, depends on all its cells.
    is_ordinary = (
        lines.to_frame("line")
        .select(
            pl.col("line").str.contains(line_pattern)
            & pl.col("line").str.contains(rf'[^\s"{re.escape(separator)}]')
            & ~pl.col("line").str.contains(rf"(?i)total[s:\s\"]*(?:{re.escape(separator)}|$)")
        )
        .to_series()
    )
    if not is_ordinary.any():
        return _split_all_cells(lines, separator, names)
    cells = _read_projection(lines.filter(is_ordinary), separator, names, projection)
    if is_ordinary.all():
        return cells, ~is_ordinary
    other_cells, needs_fallback = _split_all_cells(lines.filter(~is_ordinary), separator, names)
    order = pl.concat([is_ordinary.arg_true(), other_indices := (~is_ordinary).arg_true()]).arg_sort()
    return pl.concat([cells, other_cells])[order], (~is_ordinary).scatter(other_indices, needs_fallback)


def _read_projection(lines: pl.Series, separator: str, names: list[str], projection: Projection) -> pl.DataFrame:
    """Return the cells of `lines`, which are strict CSV of `projection.width` cells."""
    # A header keeps Polars from taking the first cell for a byte-order mark or a compression signature.
    text = pl.concat([pl.Series([separator.join(names[: projection.width])]), lines, pl.Series([""])]).str.join("\n")
    cells = pl.read_csv(
        text.cast(pl.Binary).item(),
        separator=separator,
        columns=projection.columns,
        infer_schema=False,
        empty_string_is_null=False,
    )
    placeholders = {
        name: pl.lit(UNREAD_CELL if index < projection.width else None, pl.String) for index, name in enumerate(names)
    }
    return cells.select(**placeholders | {name: pl.col(name) for name in projection.columns})


def _split_all_cells(lines: pl.Series, separator: str, names: list[str]) -> tuple[pl.DataFrame, pl.Series]:
    if separator == " ":
        lines = lines.str.strip_chars().str.replace_all(r"\s+", " ")
    if separator != "::" and lines.str.contains('"', literal=True).any():
        return _split_quoted_lines(lines, separator, names)
    return _split_unquoted_lines(lines, separator, names), pl.repeat(False, len(lines), eager=True)


def _build_strict_cell_pattern(separator: str) -> str:
    return rf'"(?:[^"]|"")*"|[^"\r{re.escape(separator)}]*'


def _split_unquoted_lines(lines: pl.Series, separator: str, names: list[str]) -> pl.DataFrame:
    return lines.str.splitn(separator, len(names)).struct.rename_fields(names).struct.unnest()


def _split_quoted_lines(lines: pl.Series, separator: str, names: list[str]) -> tuple[pl.DataFrame, pl.Series]:
    """Split each line that is one record of strict CSV. Return the cells, and a mask of the lines that are not."""
    separator_pattern = re.escape(separator)

    def match_all_cells(cell_pattern: str) -> pl.Series:
        return lines.str.contains(rf"^(?:{cell_pattern})(?:{separator_pattern}(?:{cell_pattern}))*\r?$")

    cells = _split_unquoted_lines(lines.str.replace_all('"', "", literal=True), separator, names)
    simple_cell_pattern = f'"[^"{separator_pattern}]*"|[^"{separator_pattern}]*'
    has_complex_quoting = lines.str.contains('"', literal=True) & ~match_all_cells(simple_cell_pattern)
    if separator == " " or not has_complex_quoting.any():  # consecutive spaces were merged, even inside quotes
        return cells, has_complex_quoting

    strict_cell_pattern = _build_strict_cell_pattern(separator)
    is_strict = match_all_cells(strict_cell_pattern)
    row_indices = (has_complex_quoting & is_strict).arg_true()
    terminated_lines = lines.gather(row_indices).str.strip_suffix("\r") + separator
    tokens = terminated_lines.str.extract_all(f"(?:{strict_cell_pattern}){separator_pattern}")
    unquoted = pl.element().str.strip_suffix(separator).str.strip_prefix('"').str.strip_suffix('"')
    rows, column_count = tokens.list.eval(unquoted.str.replace_all('""', '"', literal=True)), len(names) - 1
    replacements = [rows.list.get(index, null_on_oob=True) for index in range(column_count)]
    replacements.append(rows.list.slice(column_count).list.join(separator).set(rows.list.len() <= column_count, None))
    columns = [column.scatter(row_indices, values) for column, values in zip(cells, replacements, strict=True)]
    return pl.DataFrame(columns), has_complex_quoting & ~is_strict
