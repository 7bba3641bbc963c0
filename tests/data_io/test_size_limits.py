"""Memory use is bounded by file size. These tests lower `MIN_EXPANSION_BYTES` from 256 MB to 2 MB."""

import gzip
import json
import random
import re
import zipfile

import polars as pl
import pytest
import xlsxwriter

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions
from paretorec_offline.data_io.readers import size_limits
from paretorec_offline.data_io.readers.detection import read_batches
from paretorec_offline.data_io.readers.sources import iterate_files
from paretorec_offline.data_io.records.record_reader import read_records, validate_file
from paretorec_offline.data_io.temporary_storage import TemporaryStorage

HEADER = "user_id,item_id\n"
SHEET_XML = "xl/worksheets/sheet1.xml"


@pytest.fixture(autouse=True)
def low_expansion_limit(monkeypatch):
    monkeypatch.setattr(size_limits, "MIN_EXPANSION_BYTES", 2 * 2**20)


def assert_rejected(path, message, kind="events"):
    with pytest.raises(InvalidInput, match=message):
        validate_file(kind, path, ImportOptions())


def write_workbook(path, extra_cells):
    with xlsxwriter.Workbook(path) as workbook:
        worksheet = workbook.add_worksheet()
        worksheet.write_row(0, 0, ["user_id", "item_id"])
        worksheet.write_row(1, 0, ["u", "a"])
        for reference, value in extra_cells.items():
            worksheet.write(reference, value, workbook.add_format({"bold": True}))
    return path


def rewrite_member(path, name, transform):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = transform(members.get(name, b"").decode()).encode()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return path


@pytest.mark.parametrize(
    ("kind", "content", "subject"),
    [
        ("events", HEADER + "x" * 2**22, "decompressed content"),
        ("events", HEADER + "\n" * 2**20, "lines"),
        ("events", HEADER + "u,a\n" * 50_000, "rows"),
        ("events", '[{"user":1,"item":2}' + ",{}" * 50_000 + "]", "JSON values"),
        ("users", '{"id":1,"a":[' + "[]," * 50_000 + "[]]}", "JSON values"),
        ("users", "id," + ",".join(f"{index:0250}" for index in range(20)) + ("\nu" + ",1" * 20) * 1000, "names"),
    ],
    ids=["long line", "empty lines", "short rows", "array", "nested values", "long names"],
)
def test_gzip_bomb_is_rejected(write_file, kind, content, subject):
    assert_rejected(
        write_file(gzip.compress(content.encode())), f"{subject} would take more than 2 MB.*100 times", kind
    )


def test_typical_files_above_the_minimum_limit_are_read(write_file, tmp_path):
    generator = random.Random(0)
    columns = {name: [generator.randrange(5000) for _ in range(60_000)] for name in ("user_id", "item_id")}
    frame = pl.DataFrame(columns).with_columns(type=pl.lit("purchase"), page=pl.lit("x" * 40))
    frame.write_parquet(parquet_path := tmp_path / "events.parquet", row_group_size=5000)
    texts = (frame.write_csv(), frame.write_ndjson(), frame.write_json())
    paths = [write_file(gzip.compress(text.encode(), 1), f"{index}.gz") for index, text in enumerate(texts)]
    for path in (parquet_path, *paths):
        assert len(validate_file("events", path, ImportOptions()).rows) == 60_000


@pytest.mark.parametrize("first_line", [HEADER, '{"user":1,"item":2}\n'])
def test_oversized_line_is_reported_with_its_number(write_file, first_line):
    assert_rejected(write_file(first_line + "x" * (2**23 + 1)), "Line 2 is longer than the limit of 8 MB")


def test_too_many_columns_are_rejected(write_file, tmp_path):
    names = ["user_id", "item_id", *(f"c{index}" for index in range(20_000))]
    assert_rejected(write_file(",".join(names) + "\nu,a"), "limit of 2,000 columns")
    pl.DataFrame(dict.fromkeys(names[:2001], "a")).write_parquet(path := tmp_path / "events.parquet")
    assert_rejected(path, "limit of 2,000 columns")
    record = {f"user_id ({index})": 1 for index in range(2001)}
    assert_rejected(write_file(json.dumps(record)), "limit of 2,000 columns")


def test_wide_header_above_many_short_rows_is_rejected(write_file):
    header = ",".join(["user_id", "item_id", *(f"c{index}" for index in range(1000))])
    assert_rejected(write_file(header + "\nu,a" * 2000), "2,000 of its rows would take more than 2 MB")


def test_one_wide_row_does_not_widen_the_others(write_file):
    table = validate_file("events", write_file(HEADER + "x," * 100_000 + "\nu,a" * 2000), ImportOptions())
    assert len(table.rows) == 2000
    assert [(entry["reason"], entry["lines"]) for entry in table.skipped] == [("more cells than columns", [2])]


def test_unclosed_quotes_are_not_rescanned_for_every_line(write_file):
    assert_rejected(write_file(HEADER + 'x","y\n' * 2000), "quote that is never closed")


@pytest.mark.parametrize("kind", ["events", "items"])
def test_non_field_json_keys_do_not_become_columns(write_file, kind):
    records = [{"user_id": "u", "item_id": f"i{index}", f"key{index}": index} for index in range(3000)]
    records[-1]["price"] = 2
    for content in ("\n".join(map(json.dumps, records)), json.dumps(records)):
        path = write_file(content)
        with TemporaryStorage() as storage:
            for file in iterate_files(kind, path, path.name, storage, []):
                batches = read_batches(kind, file, ImportOptions(), storage)
                assert {name for batch in batches for name in batch.column_names} <= {"user_id", "item_id", "price"}
        table = validate_file(kind, path, ImportOptions())
        assert (len(table.rows), len(table.column_targets), table.rows["price"][-1]) == (3000, 2001, 2)
    if kind == "items":
        assert read_records(kind, path)["attributes"][-1] == {"user_id": "u", "key2999": 2999}


def test_distant_workbook_cell_is_reported_with_its_position(tmp_path):
    path = write_workbook(tmp_path / "events.xlsx", {"CV5000": "x"})
    assert_rejected(path, "reaches row 5,000 and column 100 .*stray cells")
    rewrite_member(path, SHEET_XML, lambda xml: re.sub(r"<(/?)(\w)", r"<\1x:\2", xml).replace("xmlns=", "xmlns:x="))
    assert_rejected(path, "reaches row 5,000 and column 100 ")


def test_workbook_cells_without_references_are_measured(tmp_path):
    row = '<row r="5000">' + "<c/>" * 99 + "<c><v>1</v></c></row></sheetData>"
    path = write_workbook(tmp_path / "events.xlsx", {})
    assert_rejected(rewrite_member(path, SHEET_XML, lambda xml: xml.replace("</sheetData>", row)), "row 5,000")


@pytest.mark.parametrize("extra_cells", [{"XFD1048576": None}, {"XFD2": "x"}], ids=["only formatted", "far right"])
def test_distant_cells_within_the_limit_are_ignored(tmp_path, extra_cells):
    rows = read_records("events", write_workbook(tmp_path / "events.xlsx", extra_cells))
    assert rows.select("user_id", "item_id").rows() == [("u", "a")]


def test_workbook_above_the_expansion_limit_is_rejected(tmp_path):
    path = write_workbook(tmp_path / "events.xlsx", {f"A{row}": "x" * 30_000 for row in range(3, 103)})
    assert_rejected(path, "text in its cells would take more than 2 MB")
    rewrite_member(write_workbook(path, {}), "xl/sharedStrings.xml", lambda xml: xml.replace(">u<", f">{'u' * 2**22}<"))
    assert_rejected(path, "decompressed content would take more than 2 MB")
    assert_rejected(rewrite_member(write_workbook(path, {}), "content.xml", str), "ods or xlsb")


@pytest.mark.parametrize(
    "user_ids",
    [
        pl.repeat("u", 200_000),
        pl.repeat("u" * 10_000, 1000),
        pl.repeat("u" * 10_000, 1000, dtype=pl.Categorical),
        pl.repeat("u" * 10_000, 1000).implode(),
        pl.repeat(0, 500_000).implode(),
        pl.lit("u" * 2**22),
    ],
    ids=["rows", "dictionary", "categorical", "list of text", "long list", "long text"],
)
def test_parquet_above_the_expansion_limit_is_rejected(tmp_path, user_ids):
    path = tmp_path / "events.parquet"
    pl.select(user_id=user_ids, item_id=pl.lit("a")).write_parquet(path, statistics=False)
    assert_rejected(path, "would take more than 2 MB")


def test_ignored_parquet_columns_are_not_loaded(tmp_path):
    path = tmp_path / "events.parquet"
    pl.DataFrame({"user_id": "u", "item_id": "a", "page": "x" * 2**22}).write_parquet(path, statistics=False)
    assert validate_file("events", path, ImportOptions()).column_targets == {
        "user_id": "user_id",
        "item_id": "item_id",
        "page": "ignored",
    }
    pl.DataFrame({"page": "x"}).write_parquet(path)
    assert_rejected(path, "no user_id or item_id column among 'page'")
