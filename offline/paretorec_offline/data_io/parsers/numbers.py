"""Parses numbers in local formats, such as 1,234.5, 1.234,5, £3 and (12)."""

import re
import unicodedata
from collections.abc import Sequence

import polars as pl

from paretorec.errors import InvalidInput
from paretorec_offline.data_io.parsed_table import ParsedTable
from paretorec_offline.data_io.parsers.evidence import ColumnObserver

MAX_ATTRIBUTE_MAGNITUDE = 1e30
# For each decimal mark, a pattern for the cells that are valid with that mark only.
_UNAMBIGUOUS_PATTERNS = {
    ".": r"\.(\d{1,2}|\d{4,})(\D|$)|(^|[^\d.,])(0?|\d{4,})\.\d|,\d{3}[.,]\d{3}|,\d{3}\.",
    ",": r",(\d{1,2}|\d{4,})(\D|$)|(^|[^\d.,])(0?|\d{4,}),\d|\.\d{3}\.\d{3}|\.\d{3},",
}
_AMBIGUOUS_PATTERN = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
_CURRENCY_PATTERN = r"[$€£¥₹₩₽]|\b(?:US\$|R\$|kr|zł)(?![a-z])|(?<![A-Za-z])[A-Z]{3}(?![A-Za-z])"


class NumberParser(ColumnObserver):
    """Parses a column of numbers. If `decimal_mark` is None, it is inferred."""

    def __init__(self, column: str, decimal_mark: str | None) -> None:
        super().__init__(column)
        self._decimal_mark = decimal_mark

    @property
    def observed_marks(self) -> list[str]:
        """The decimal marks that at least one cell uses unambiguously."""
        return [mark for mark in _UNAMBIGUOUS_PATTERNS if mark in self.findings]

    def observe_cells(self, table: ParsedTable) -> None:
        """Record which decimal marks the column uses in `table`."""
        if self._decimal_mark or table.rows[self.column].dtype != pl.String:
            return
        texts = table.rows[self.column].drop_nulls().unique(maintain_order=True)
        # A point groups thousands only in locales with a decimal comma, whose files are separated by semicolons.
        group_pattern = "[.,]" if table.separator == ";" else ","
        patterns = {"ambiguous": _AMBIGUOUS_PATTERN, "grouped": rf"^\D*\d+{group_pattern}\d{{3}}\D*$"}
        for name, pattern in (_UNAMBIGUOUS_PATTERNS | patterns).items():
            self.record_pattern(name, table, texts, pattern)

    def parse_cells(self, table: ParsedTable, file_marks: set[str]) -> pl.Series:
        """Return the column as `Float64[rows]`, with null for a cell that is not a finite number.

        `file_marks` are the `observed_marks` of all the file's columns of numbers.
        """
        cells = table.rows[self.column]
        if cells.dtype == pl.Float32:  # so that 4.1 does not become 4.099999904
            cells = cells.cast(pl.String).cast(pl.Float64)
        numbers = cells.cast(pl.Float64, strict=False)
        if cells.dtype == pl.String:
            decimal_mark = self._decimal_mark or self._infer_decimal_mark(file_marks)
            needs_parsing = numbers.is_null()
            if decimal_mark == ",":
                needs_parsing |= cells.str.contains(".", literal=True)
            texts = cells.filter(needs_parsing).drop_nulls().unique()
            if numbers_by_text := {text: _parse_number(text, decimal_mark) for text in texts}:
                numbers = cells.replace_strict(numbers_by_text, default=numbers, return_dtype=pl.Float64)
        return numbers.set(~numbers.is_finite().fill_null(True), None)

    def _infer_decimal_mark(self, file_marks: set[str]) -> str:
        """Return the column's decimal mark, or else the file's. Raise InvalidInput if it is ambiguous."""
        if marks := self.observed_marks:
            if len(marks) == 1 or "ambiguous" not in self.findings:
                return marks[-1]
        elif len(file_marks) == 1:
            return min(file_marks)
        elif "grouped" not in self.findings:
            return "."
        raise InvalidInput(
            f"{self.findings['ambiguous' if marks else 'grouped']} has a mark that could separate decimals or "
            "thousands. Specify the decimal mark with --decimal point or --decimal comma."
        )


def parse_attribute_numbers(name: str, values: Sequence[object]) -> list[float | None]:
    """Return the `values` of the attribute `name` as floats, with None for a value that is not a number.

    Attributes are stored verbatim, so they are parsed only when one is used as an objective.
    """
    texts = {value for value in values if isinstance(value, str)}
    marks = _detect_decimal_marks(pl.Series(list(texts), dtype=pl.String))
    ambiguous_texts = sorted(text for text in texts if re.fullmatch(r"\D*[1-9]\d{0,2},\d{3}\D*", text))
    if ambiguous_texts and len(marks) != 1:
        raise InvalidInput(
            f"The attribute {name} has the value {ambiguous_texts[0]!r}, where the comma may mark decimals or "
            "thousands. Import the items again without thousands separators.",
            "attribute_objectives",
        )
    numbers_by_text = {text: _parse_number(text.replace("%", ""), marks[-1] if marks else ".") for text in texts}
    numbers = (numbers_by_text[value] if isinstance(value, str) else value for value in values)
    return [
        float(number) if isinstance(number, int | float) and abs(number) < MAX_ATTRIBUTE_MAGNITUDE else None
        for number in numbers
    ]


def _detect_decimal_marks(texts: pl.Series) -> list[str]:
    """Return the decimal marks that at least one of `texts` uses unambiguously."""
    return [mark for mark, pattern in _UNAMBIGUOUS_PATTERNS.items() if texts.str.contains(pattern).any()]


def _parse_number(cell: str, decimal_mark: str) -> float | None:
    """Return the value of `cell`, or None. Fall back to the other mark if `cell` is invalid with `decimal_mark`."""
    text = re.sub(_CURRENCY_PATTERN, "", unicodedata.normalize("NFKC", cell)).replace("\N{MINUS SIGN}", "-").strip()
    text = re.sub(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", text)  # accounting notation for negative numbers
    for mark in (decimal_mark, "." if decimal_mark == "," else ","):
        group_pattern = rf"[ '\N{{RIGHT SINGLE QUOTATION MARK}}{'.' if mark == ',' else ','}]"
        integer_pattern = rf"[1-9]\d{{0,2}}(?:{group_pattern}\d{{3}})+|\d*"
        number_pattern = rf"[+-]?(?:{integer_pattern})(?:[{mark}]\d*)?(?:(?<=\d)[eE][+-]?\d+)?"
        if re.search(r"\d", text) and re.fullmatch(number_pattern, text):
            return float(re.sub(group_pattern, "", text).replace(",", "."))
    return None
