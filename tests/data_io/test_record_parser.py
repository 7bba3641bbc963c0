"""The records of a source do not depend on where its batches are cut."""

import random
from itertools import pairwise

import polars as pl
import pytest

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions
from paretorec_offline.data_io.interpretation import plausibility
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, ParsedTable
from paretorec_offline.data_io.records.record_parser import RecordParser
from paretorec_offline.data_io.summary import merge_skip_entries

# For each column, the groups of cells. A generated column draws its cells from one group.
CELL_GROUPS = {
    "user_id": [
        ["1.0", "2.0", "nan", "1e5"],
        ["1.0", "2.0", "3.0", "7"],
        ["u1", "1.5E10", "NULL", "2.0", None],
        ["0", "7", None],
        ["'a'", "None", "b"],
    ],
    "item_id": [["a", "b", "1E+18"], ["1.0", "2.0"]],
    "email": [[None], ["a@", "b@", None], ["1", "8", None]],
    "type": [["1", "2"], ["1", "2", "3", "View"], ["rating", "view", "click"]],
    "value": [["1.250", "3", "2,5"], ["1,250", "3", "4"], ["1,250", "2.5", "many", "n/a"], ["0", "0", "0", "4"]],
    "order_status": [["paid", "refunded", "failed", None, None]],
    "price": [["1.250", "3"], ["9,99", "3", None]],
    "date": [["01/02/2024", "03/04/2024", "13/02/2024"], ["45306", "45307", "1705312800"], ["20240115", "20240116"]],
    "time": [["10:00", "11:30:15"], ["10:00", "11:30", "12:00", "noon"]],
    "order_id": [["1", "2", "9.78031E+12"], ["1", "1", "1", "2"]],
}


def generate_rows(generator, row_count):
    groups = {name: generator.choice(choices) for name, choices in CELL_GROUPS.items()}
    cells = {name: generator.choices(group, k=row_count) for name, group in groups.items()}
    return pl.DataFrame(cells, dict.fromkeys(cells, pl.String)).with_row_index(LINE_COLUMN, 2)


def parse_in_batches(rows, boundaries):
    """Return everything that a parser yields for `rows` cut at `boundaries`, or its error message."""
    parser = RecordParser("events", ImportOptions())
    rows = rows.select(LINE_COLUMN, *parser.select_columns(rows.columns[1:]))
    tables = [ParsedTable(rows[start:end], separator=",", is_spreadsheet=True) for start, end in pairwise(boundaries)]
    try:
        for table in tables:
            parser.observe_batch(table)
        for table in tables:
            parser.parse_batch(table)
    except InvalidInput as error:
        return str(error)
    entries = merge_skip_entries(entry for table in tables for entry in table.skipped)
    records = pl.concat(table.rows for table in tables).rows()
    records += [row for table in tables if table.voided_rows is not None for row in table.voided_rows.rows()]
    return records, {entry["reason"]: entry for entry in entries}, parser.get_notes(), parser.column_targets


@pytest.mark.parametrize("seed", range(12))
def test_result_does_not_depend_on_batch_boundaries(seed):
    generator = random.Random(seed)
    rows = generate_rows(generator, row_count=10)
    boundaries = [0, *sorted(generator.choices(range(11), k=3)), 10]
    assert parse_in_batches(rows, boundaries) == parse_in_batches(rows, [0, 10])


def test_row_sample_is_bounded_and_does_not_depend_on_batch_boundaries(monkeypatch):
    monkeypatch.setattr(plausibility, "MAX_SAMPLE_SIZE", 10)
    rows = pl.DataFrame({"id": map(str, range(70))})
    for batch_size in (1, 9, 70):
        sample = plausibility.RowSample()
        for batch in rows.iter_slices(batch_size):
            sample.add_batch(batch)
        assert sample.rows.equals(rows.gather_every(8))
