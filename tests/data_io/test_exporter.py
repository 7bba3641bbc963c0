"""Exported files import back to the same data, and are safe to open in a spreadsheet."""

import csv
import zipfile
from contextlib import closing

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paretorec.errors import InvalidInput
from paretorec.store import events, items, users
from paretorec.store.database import Database
from paretorec_offline.data_io.columns.column_names import FIELD_ALIASES
from paretorec_offline.data_io.exports.exporter import export_records, read_stored_records, write_table
from paretorec_offline.data_io.importer import import_file
from paretorec_offline.data_io.records.record_reader import read_records
from support.deployment import Deployment

EDGE_CASE_TEXTS = [
    "007",
    "a,b",
    "é🙂",
    "=1+1",
    "'=x",
    "-1",
    "@a",
    " a ",
    "a '",
    "NULL",
    "1.0",
    'a"\r\nb',
    "1.5E+10",
    "Total",
]
RECORD_KINDS = ("events", "items", "users")


def write_edge_case_records(database):
    event_fields = {"rating": 1 / 3, "value": -2.0, "timestamp": 1705312800.25, "request_id": None, "price": 1.234}
    item_fields = {"categories": ["a|b", "c, d"], "price": 1.234, "released_at": -86400.0, "available": False}
    with database.write() as connection:
        for text in EDGE_CASE_TEXTS:
            event = {"user_id": text, "item_id": text, "type": "-view", "event_id": text, "basket_id": text}
            events.add_events(connection, [event | event_fields, event | dict.fromkeys(events.EVENT_FIELDS)])
            attributes = {"zip": "02460", "margin": 0.5, "tags": [text], "title": True}
            items.merge_items(connection, [{"item_id": text, "title": text, "attributes": attributes} | item_fields])
            users.merge_users(connection, [{"user_id": text, "attributes": attributes}])
        events.add_events(connection, [dict.fromkeys(events.EVENT_FIELDS) | {"user_id": "bare", "item_id": "bare"}])


def test_every_format_round_trips(database, tmp_path):
    write_edge_case_records(database)
    for suffix in ("csv", "tsv.gz", "jsonl", "json", "parquet", "xlsx"):
        with closing(Database.open(Deployment(tmp_path / suffix).settings)) as target_database:
            for kind in RECORD_KINDS:
                export_records(database, kind, path := tmp_path / f"{kind}.{suffix}")
                assert import_file(target_database, kind, path)["skipped_by_reason"] == []
                assert import_file(database, kind, path)["stored"] == 0, path
            assert (
                read_stored_records(target_database, "events").rows() == read_stored_records(database, "events").rows()
            )
            for kind in RECORD_KINDS[1:]:
                assert sorted(read_stored_records(target_database, kind).rows()) == sorted(
                    read_stored_records(database, kind).rows()
                )


def test_sub_microsecond_timestamps_match_after_round_trip(database, tmp_path):
    with database.write() as connection:
        event = dict.fromkeys(events.EVENT_FIELDS) | {"user_id": "u", "item_id": "a"}
        events.add_events(connection, [event | {"timestamp": 1.7e9 + index / 7} for index in range(50)])
    export_records(database, "events", tmp_path / "events.csv")
    assert import_file(database, "events", tmp_path / "events.csv")["already_stored"] == 50


@given(st.lists(st.text("'=+-@ \t\r\n,\"a1.0é", min_size=1, max_size=5), min_size=1, max_size=5))
def test_csv_export_escapes_formulas_and_round_trips(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "escaped.csv"
    write_table(pl.DataFrame(dict.fromkeys(FIELD_ALIASES["items"]) | {"item_id": texts, "title": texts}), path)
    with path.open(newline="", encoding="utf-8") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@\t\r\n "))]
    assert read_records("items", path).select("item_id", "title").rows() == list(zip(texts, texts, strict=True))


def test_workbook_export_contains_no_formula_or_link(tmp_path):
    write_table(pl.DataFrame({"title": ["=1+1", "{=1+1}", "https://example.com"]}), tmp_path / "out.xlsx")
    with zipfile.ZipFile(tmp_path / "out.xlsx") as archive:
        xml = archive.read("xl/worksheets/sheet1.xml").decode()
    assert "example.com" in xml
    assert "<f" not in xml
    assert "hyperlink" not in xml


def test_failed_export_preserves_existing_file(tmp_path):
    (path := tmp_path / "out.xlsx").write_text("old")
    with pytest.raises(InvalidInput, match="1,048,575 rows"):
        write_table(pl.select(n=pl.int_range(1_048_576)), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(InvalidInput, match=r"\.csv, \.tsv"):
        write_table(pl.DataFrame(), tmp_path / "out.doc")
    with pytest.raises(InvalidInput, match="No such file or directory"):
        write_table(pl.DataFrame({"a": [1]}), tmp_path / "missing" / "out.csv")
