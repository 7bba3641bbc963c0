"""Reads the worksheet that contains the table."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec_offline.data_io.columns.column_mapping import find_header_index
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, SUPPORTED_FORMATS, ParsedTable
from paretorec_offline.data_io.readers import table_extraction
from paretorec_offline.data_io.readers.size_limits import MAX_COLUMNS, ExpansionLimit, check_column_count
from paretorec_offline.data_io.readers.workbook_size import ARCHIVE_ERRORS, check_workbook_size

if TYPE_CHECKING:
    from fastexcel import DType, ExcelReader


def read_workbook(
    kind: RecordKind, data: bytes, options: ImportOptions, limit: ExpansionLimit
) -> Iterator[ParsedTable]:
    """Yield the table of `options.sheet`, or else of the only worksheet with a header for `kind`."""
    import fastexcel

    try:
        if data.startswith(b"PK"):
            check_workbook_size(data, limit)
        workbook = fastexcel.read_excel(data)
        if options.sheet is not None and options.sheet not in workbook.sheet_names:
            raise InvalidInput(
                f"--sheet {options.sheet!r}: no such sheet. The workbook has {', '.join(workbook.sheet_names)}."
            )
        sheet_names = [options.sheet] if options.sheet else workbook.sheet_names
        grids = {name: _load_cells(workbook, name, "string") for name in sheet_names}
    except (fastexcel.FastExcelError, *ARCHIVE_ERRORS):
        raise InvalidInput(
            f"The file is a damaged or locked workbook, or a damaged or nested zip archive. "
            f"It should be {SUPPORTED_FORMATS}."
        ) from None
    grids = {name: _create_grid(cells) for name, cells in grids.items() if cells.height}
    if not grids:
        return
    candidate_names = [
        name
        for name in grids
        if options.column_names
        or find_header_index(kind, table_extraction.get_header_candidates(grids[name]), options) is not None
    ]
    if len(candidate_names) > 1:
        raise InvalidInput(
            f"Several sheets could contain {kind}: {', '.join(candidate_names)}. Import each with --sheet NAME."
        )
    sheet_name = candidate_names[0] if candidate_names else max(grids, key=lambda name: grids[name].height)
    grid = grids[sheet_name]
    check_column_count(grid.width - 1)
    extractor = table_extraction.TableExtractor(
        kind, options, float_lines=_find_float_lines(workbook, sheet_name, grid)
    )
    for table in extractor.extract_batches([grid]):
        limit.add_attribute_names(table.rows)
        if len(grids) > 1:
            table.notes.append(f"Read the sheet {sheet_name!r} only.")
        yield table


def _load_cells(workbook: ExcelReader, sheet_name: str, dtype: DType) -> pl.DataFrame:
    return pl.DataFrame(workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes=dtype))


def _create_grid(cells: pl.DataFrame) -> pl.DataFrame:
    if cells.width > MAX_COLUMNS:  # usually because of one stray cell far to the right
        cells = pl.DataFrame([column for column in cells if column.count()])
    return cells.fill_null("").with_row_index(LINE_COLUMN, 1)


def _find_float_lines(workbook: ExcelReader, sheet_name: str, cells: pl.DataFrame) -> dict[str, pl.Series]:
    """Return the lines of the numeric cells, for each column that has more digits than a spreadsheet keeps."""
    names = [column.name for column in cells.drop(LINE_COLUMN) if column.str.contains(r"^-?\d{16,}$").any()]
    if not names:
        return {}
    # fastexcel exposes no cell types, but it converts a number to a boolean, and text to null.
    booleans = _load_cells(workbook, sheet_name, "boolean")
    return {name: cells[LINE_COLUMN].filter(booleans[name].is_not_null()) for name in names}
