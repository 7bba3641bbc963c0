"""Measures an xlsx archive before fastexcel loads it.

fastexcel allocates the whole rectangle from A1 to the furthest cell, and copies a shared string into every cell that
refers to it. A failed allocation there aborts the process.
"""

import io
import zipfile
import zlib
from string import ascii_letters, digits

import polars as pl

from paretorec.errors import InvalidInput
from paretorec_offline.data_io.readers.size_limits import ExpansionLimit

ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
"""RuntimeError covers encryption and unsupported compression methods."""
GRID_CELL_BYTES = 32
"""The bytes that fastexcel allocates for each cell of the rectangle."""

_NAMESPACE_PATTERN = r"(?:\w+:)?"
_NON_EMPTY_CELL_PATTERN = r"""\sr=["'][A-Za-z]+\d+["'][^<>/]*>\s*<[^/]"""
_CELL_WITHOUT_REFERENCE_PATTERN = rf"<{_NAMESPACE_PATTERN}c(?:\s+[^r\s<>][^\s<>]*)*\s*/?>"
_ROW_NUMBER_PATTERN = r"""\sr=["'](\d+)["']"""
_SHARED_STRING_CELL_PATTERN = rf"""\st=["']s["'][^<>]*>\s*<{_NAMESPACE_PATTERN}v>\d+"""


def check_workbook_size(data: bytes, limit: ExpansionLimit) -> None:
    """Raise InvalidInput if loading the xlsx archive `data` would exceed `limit`."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        names = [member.filename.lower() for member in members]
        if any(name == "content.xml" or name.endswith("workbook.bin") for name in names):
            raise InvalidInput("The file is an ods or xlsb workbook. Save it as xlsx or CSV.")
        limit.check_size(sum(member.file_size for member in members), "Its decompressed content", "Save it as CSV.")
        string_lengths = pl.Series(dtype=pl.Int64)
        for member, name in zip(members, names, strict=True):
            if name.endswith("sharedstrings.xml"):
                string_lengths = _measure_shared_strings(_read_member(archive, member))
        total_bytes = 0.0
        for member in members:
            if "sheetData" not in (xml := _read_member(archive, member)):
                continue
            rows = pl.Series(xml.split("row>"))
            del xml
            row_count, column_count = _measure_sheet_extent(rows)
            total_bytes += row_count * column_count * GRID_CELL_BYTES
            limit.check_size(
                total_bytes,
                f"A sheet that reaches row {row_count:,} and column {column_count:,}",
                "Delete any stray cells below or beside the table (Ctrl+End goes to the last), or save it as CSV.",
            )
            indices = (
                _extract_matches(rows, _SHARED_STRING_CELL_PATTERN).str.extract(r"(\d+)$").cast(pl.Int64, strict=False)
            )
            total_bytes += float(string_lengths.gather(indices.filter(indices < len(string_lengths))).sum())
            limit.check_size(total_bytes, "The text in its cells", "Save it as CSV.")


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> str:
    with archive.open(member) as stream:  # reading with no size would decompress past an understated `file_size`
        return stream.read(member.file_size + 1).decode(errors="replace")


def _extract_matches(texts: pl.Series, pattern: str) -> pl.Series:
    return texts.str.extract_all(pattern).explode().drop_nulls()


def _measure_shared_strings(xml: str) -> pl.Series:
    """Return an upper bound on the bytes of each shared string, in index order."""
    tag = f"{_NAMESPACE_PATTERN}si"
    entries = _extract_matches(pl.Series([xml]), rf"(?s)<{tag}\s*/>|<{tag}[\s>].*?</{tag}>")
    return entries.str.len_bytes().cast(pl.Int64)


def _measure_sheet_extent(rows: pl.Series) -> tuple[int, int]:
    """Return the last row and column numbers with a value. `rows` is the sheet's XML, split after each row."""
    references = (
        _extract_matches(rows, _NON_EMPTY_CELL_PATTERN).str.slice(len(' r="')).str.replace(r"""(?s)["'].*""", "")
    )
    row_count = _get_maximum(references.str.strip_chars_start(ascii_letters))
    column_count = max(map(_parse_column_number, references.str.strip_chars_end(digits).unique()), default=0)
    # A cell may omit its reference, and then follows the previous cell of its row.
    if implicit_count := _get_maximum(rows.str.count_matches(_CELL_WITHOUT_REFERENCE_PATTERN)):
        row_count = max(row_count, _get_maximum(rows.str.extract(_ROW_NUMBER_PATTERN)), len(rows))
        column_count += implicit_count
    return row_count, column_count


def _get_maximum(numbers: pl.Series) -> int:
    maximum = numbers.cast(pl.Int64, strict=False).max()
    return maximum if isinstance(maximum, int) else 0


def _parse_column_number(letters: str) -> int:
    number = 0
    for letter in letters[:8].upper():  # no column has more than three letters
        number = number * 26 + ord(letter) - ord("A") + 1
    return number
