"""Imports and exports give the same result wherever their batches are cut."""

import csv
import errno
import gc
import io
import json
import os
import random
import tempfile
import time
from collections import Counter
from contextlib import closing

import polars as pl
import pytest
from sqlalchemy import BindParameter

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions
from paretorec.store import imports
from paretorec.store.database import Database
from paretorec.store.user_merges import merge_guest
from paretorec.system.disk import DiskFull
from paretorec_offline.data_io import bulk_sql, temporary_storage
from paretorec_offline.data_io.events import event_batches, matching
from paretorec_offline.data_io.exports.exporter import export_records, read_stored_records
from paretorec_offline.data_io.importer import import_file
from paretorec_offline.data_io.readers import size_limits, text_lines
from paretorec_offline.data_io.records.record_reader import read_records, validate_file
from paretorec_offline.data_io.table_writer import write_batches
from support.deployment import Deployment

CONTENT_FIELDS = ("user_id", "item_id", "timestamp")


def set_batch_size(monkeypatch, row_count):
    """Make every kind of batch hold about `row_count` rows, and move every spool to disk."""
    monkeypatch.setattr(text_lines, "BLOCK_BYTES", 40 * row_count)
    monkeypatch.setattr(size_limits, "MAX_BATCH_ROWS", row_count)
    monkeypatch.setattr(event_batches, "BATCH_ROW_COUNT", row_count)
    monkeypatch.setattr(bulk_sql, "FETCH_BATCH_SIZE", row_count)
    monkeypatch.setattr(bulk_sql, "STREAMED_FRAME_BYTES", 1)
    monkeypatch.setattr(matching, "MAX_FILTERED_USERS", row_count // 2)
    monkeypatch.setattr(temporary_storage, "MAX_SPOOL_MEMORY_BYTES", 1)


def read_result(kind, path):
    table = validate_file(kind, path, ImportOptions())
    return table.rows.rows(), table.skipped, sorted(table.notes), table.column_targets


def generate_messy_text(generator, separator):
    header = ["note", "user", "item", "page", "title", "price", "event_id", "date"]
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator, lineterminator=generator.choice(["\n", "\r\n"]))
    writer.writerows([["Sales report"], header])
    for index in range(110):
        title = generator.choice(
            ["Mug", "Total", "é🙂", f"a{separator} b", 'Single 7"', "two\nlines", "x\r\n\n\ny", ""]
        )
        row = ["", generator.choice("uvw "), f"i{index % 7}", "p", title, generator.choice(["1.250", "2", "x"])]
        row += [generator.choice(["", f"e{index % 40}"]), "01/02/2024"]
        rare_rows = [[], [""] * 8, header, row[:4], [*row, "surplus"], ["alone"], ["", "", "", "page", "", "", "", ""]]
        writer.writerow(rare_rows[index // 7 % 7] if index % 7 == 0 else row)
        if generator.random() < 0.02:
            buffer.write(separator.join(["", "u", "i", "", '"Weird Al" Sings', "", "", ""]) + "\n")
    writer.writerows([["", "u", "i", "", "", "9,99", "", "13/02/2024"], ["", "", "", "Total", "", "9", "", ""], []])
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("seed", "separator", "encoding"), [(0, ",", "utf-8"), (1, "\t", "utf-16"), (2, ";", "utf-8-sig")]
)
def test_delimited_text_is_read_alike_in_any_batches(write_file, monkeypatch, seed, separator, encoding):
    generator = random.Random(seed)
    path = write_file(generate_messy_text(generator, separator).encode(encoding))
    expected = read_result("events", path)
    reasons = {"repeated header", "row of totals", "more cells than columns", "event_id is on an earlier line too"}
    assert reasons <= {entry["reason"] for entry in expected[1]}
    set_batch_size(monkeypatch, generator.randrange(5, 15))
    assert read_result("events", path) == expected


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet"])
def test_nested_records_are_read_alike_in_any_batches(tmp_path, monkeypatch, suffix):
    generator, path = random.Random(0), tmp_path / f"events.{suffix}"
    records = [
        {"user_id": float(index % 5), "event_id": f"e{index % 20}", "page": generator.choice(['"},{\\', "]", "\\"])}
        | ({"items": [{"item_id": item} for item in "abc"[: index % 4]]} if index > 8 else {})
        | ({"rating": 4} if index == 28 else {})
        for index in range(30)
    ]
    if suffix == "parquet":
        pl.DataFrame(records).write_parquet(path, row_group_size=4)
    else:
        path.write_text(json.dumps(records) if suffix == "json" else "\n".join(map(json.dumps, records)))
    expected = read_result("events", path)
    assert len(expected[0]) == 30
    set_batch_size(monkeypatch, 6)
    assert read_result("events", path) == expected


def test_items_are_read_alike_in_any_batches(write_file, monkeypatch):
    records = [{"id": float(index), f"key{index % 9}": [index]} for index in range(60)]
    paths = [
        write_file(json.dumps(records), "items.json"),
        write_file("id,,size\n" + "a,,1\n" * 60 + "b,x,", "items.csv"),
    ]
    expected = [read_result("items", path) for path in paths]
    set_batch_size(monkeypatch, 4)
    assert [read_result("items", path) for path in paths] == expected


def test_encoding_is_determined_by_the_first_block_that_is_not_ascii(write_file, monkeypatch):
    set_batch_size(monkeypatch, 4)
    content = b"id,title\n" + b"a,plain\n" * 60
    assert read_records("items", write_file(content + b"b,caf\xe9\n"))["title"][-1] == "café"
    with pytest.raises(InvalidInput, match=r"Line 123 is not text in utf_8.*--encoding"):
        read_records("items", write_file(content + "b,é\n".encode() + b"a,plain\n" * 60 + b"c,\xe9\n"))


def generate_events(generator, count):
    return [
        {
            "user_id": f"u{generator.randrange(12)}",
            "item_id": generator.choice("ab"),
            "timestamp": generator.choice([None, 1.7e9]),
            "price": generator.randrange(1, 5),
            "title": generator.choice(["Mug", "Cup"]),
        }
        for _ in range(count)
    ]


def count_contents(events):
    return Counter(tuple(event[name] for name in CONTENT_FIELDS) for event in events)


def run_imports(database, sources):
    """Return the summary and the stored records after each import, and after each undo."""
    results = []
    for paths in sources:
        results.append(import_file(database, "events", paths))
        results += [read_stored_records(database, kind).rows() for kind in ("events", "items", "users")]
        if paths == sources[2]:
            with database.write() as connection:
                merge_guest(connection, "u1", "u9")
    for import_id in range(1, len(sources) + 1):
        imports.undo_import(database, import_id)
        results.append(read_stored_records(database, "events").rows())
    return results


def test_imports_and_undos_do_not_depend_on_the_batch_size(database, tmp_path, monkeypatch):
    generator, paths = random.Random(0), [tmp_path / f"{index}.csv" for index in range(4)]
    files = [generate_events(generator, count) for count in (50, 40, 60, 3)]
    for index, event in enumerate(files[2]):
        event["event_id"] = f"e{index}" if index % 3 == 0 else None
    for events, path in zip(files, paths, strict=True):
        pl.DataFrame(events).write_csv(path)
    sources = [paths[:2], paths[2:3], paths[1:3], paths[:1], paths[3:]]
    with closing(Database.open(Deployment(tmp_path / "reference").settings)) as reference_database:
        expected = run_imports(reference_database, sources)
    assert Counter((row[0], row[1], row[5]) for row in expected[1]) == count_contents(files[0]) | count_contents(
        files[1]
    )
    assert (expected[8]["stored"], expected[12]["stored"], expected[-1]) == (0, 0, [])
    set_batch_size(monkeypatch, 16)
    assert run_imports(database, sources) == expected


def test_future_events_keep_their_order_across_batches(database, import_lines, monkeypatch):
    set_batch_size(monkeypatch, 25)
    start = int(time.time()) + 3600
    import_lines("events", "user,item,time", *(f"u{index % 2},a,{start - index}" for index in range(70)))
    with database.connect() as connection:
        statement = "SELECT received_at FROM events ORDER BY user_key, timestamp"
        receipt_times = connection.exec_driver_sql(statement).scalars().all()
    assert receipt_times == sorted(set(receipt_times)) * 2


def test_exports_do_not_depend_on_the_batch_size(database, tmp_path, monkeypatch):
    def export_all():
        paths = [
            tmp_path / f"{kind}.{suffix}"
            for kind in ("events", "users")
            for suffix in ("csv", "json", "jsonl", "parquet")
        ]
        counts = [export_records(database, path.stem, path) for path in paths]
        return counts, [
            pl.read_parquet(path).rows() if path.suffix == ".parquet" else path.read_text() for path in paths
        ]

    assert export_all()[1][1:4] == ["[]\n", "", []]
    pl.DataFrame(generate_events(random.Random(0), 20)).write_csv(path := tmp_path / "input.csv")
    import_file(database, "events", path)
    expected = export_all()
    set_batch_size(monkeypatch, 4)
    assert export_all() == expected
    assert len(json.loads(expected[1][1])) == expected[0][1] == 20


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_export_that_fails_midway_leaves_no_file(tmp_path, suffix):
    def iterate_frames():
        yield pl.DataFrame({"a": [1]})
        raise ConnectionAbortedError(errno.ECONNABORTED, "Lost")

    with pytest.raises(InvalidInput, match="Lost"):
        write_batches(iterate_frames(), tmp_path / f"out.{suffix}")
    assert list(tmp_path.iterdir()) == []


def test_full_disk_is_reported_and_leaves_no_temporary_file(database, write_file, tmp_path, monkeypatch):
    class FullFile(io.BytesIO):
        def write(self, _data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    set_batch_size(monkeypatch, 10)
    path, directory = write_file("user,item\n" + "u,a\n" * 80), tmp_path / "temporary"
    directory.mkdir()
    observed_files = []
    import_file(
        database,
        "events",
        path,
        ImportOptions(dry_run=True),
        temporary_directory=directory,
        progress=lambda *_: observed_files.extend(directory.iterdir()),
    )
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_options: FullFile())
    with pytest.raises(DiskFull, match="temporary is too full"):
        import_file(database, "events", path, temporary_directory=directory)
    assert (observed_files, len(read_stored_records(database, "events"))) == ([], 0)


def test_statements_of_earlier_batches_are_freed_while_the_collector_is_disabled(database, import_lines, monkeypatch):
    def count_statements_with_ids(stage, fraction):
        if (stage, fraction) == ("Storing", 1):
            parameters = (value for value in gc.get_objects() if type(value) is BindParameter)
            counts.append(sum("freed-" in str(parameter.value) for parameter in parameters))

    import_lines("events", "user,item", "u,a")
    set_batch_size(monkeypatch, 10)
    counts, lines = [], [f"freed-{index},a,freed-{index}" for index in range(150)]
    gc.collect()
    gc.disable()
    try:
        import_lines("events", "user,item,event_id", *lines, progress=count_statements_with_ids)
    finally:
        gc.enable()
    assert counts[0] < 15  # the statement cache keeps a few, and each batch has several


def test_a_large_file_with_values_and_no_type_is_read(tmp_path):
    row_count = 290_000  # so that the last batch is one chunk, and large enough for Polars to split
    numbers = pl.int_range(row_count)
    columns = {"user_id": numbers % 4000 + 10**9, "item_id": numbers % 3001, "timestamp": numbers + 10**9}
    pl.select(**columns, value=numbers % 20 + 1).write_csv(tmp_path / "events.csv")
    assert read_records("events", tmp_path / "events.csv")["value"].count() == row_count
