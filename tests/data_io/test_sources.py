"""Archives, directories, several files, standard input and queries as the sources of one import."""

import gzip
import io
import os
import sqlite3
import traceback
import zipfile
from contextlib import closing

import polars as pl
import psycopg
import pytest
from click.testing import CliRunner
from sqlalchemy import make_url

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions
from paretorec.store import imports
from paretorec.store.database import Database
from paretorec_offline.cli.data_io import import_group
from paretorec_offline.data_io.exports.exporter import read_stored_records
from paretorec_offline.data_io.importer import import_file
from paretorec_offline.data_io.readers import size_limits
from paretorec_offline.data_io.readers.query import QuerySource
from paretorec_offline.data_io.readers.sources import StreamSource
from paretorec_offline.data_io.records.record_reader import read_records, validate_file
from support.deployment import Deployment

PASSWORD = "s3cret-password"


@pytest.fixture
def database(tmp_path):
    """Sources are read before the store is used, so one kind of store is enough."""
    with closing(Database.open(Deployment(tmp_path / "home").settings)) as database:
        yield database


def build_zip(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_bytes(write, **columns):
    write(pl.DataFrame(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def write_directory(directory, members):
    for name, content in members.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def get_pairs(database):
    return [user + item for user, item in read_stored_records(database, "events").select("user_id", "item_id").rows()]


@pytest.mark.parametrize("is_archive", [True, False])
def test_parts_of_any_format_are_read_in_natural_order(tmp_path, write_file, is_archive):
    members = {
        "part-10.csv": "user;item\nu;d\n;x",
        "part-2.parquet": build_bytes(pl.DataFrame.write_parquet, customer_id=["u"], sku=["b"]),
        "part-1.json.gz": gzip.compress(b'{"user": "u", "item": "a"}'),
        "part-3.xlsx": build_bytes(pl.DataFrame.write_excel, user=["u"], item=["c"]),
        "part-4.csv": "",
        "README.txt": "About these files",
        **dict.fromkeys(["_SUCCESS", ".part-10.csv.crc", "__MACOSX/._part-10.csv", "_temporary/0/part"], "\0\0\0"),
    }
    path = write_file(build_zip(members), "export") if is_archive else write_directory(tmp_path / "export", members)
    table = validate_file("events", path, ImportOptions())
    assert table.rows["item_id"].to_list() == list("abcd")
    assert table.skipped == [{"reason": "no user_id", "count": 1, "lines": [3], "file": "export/part-10.csv"}]
    assert table.notes == ["export/part-4.csv: Found no rows.", "Ignored export/README.txt, which is not a table."]


def test_partitions_become_columns_unless_they_displace_one(tmp_path):
    content = "user,item,created_at\nu,a,2024-01-15T10:00:00Z"
    directories = [
        "event_date=2024-01-15/type=add%20to%20cart",
        "event_date=2024-01-16/type=__HIVE_DEFAULT_PARTITION__",
    ]
    members = {f"{directory}/part.csv": content for directory in directories}
    members["event_date=2024-01-17/item_id=b/part.csv"] = "user,item\nu,b"
    rows = read_records("events", write_directory(tmp_path / "events", members))
    assert rows.select("type", "timestamp").rows() == [
        ("add to cart", 1705312800),
        (None, 1705312800),
        (None, 1705449600),
    ]


@pytest.mark.parametrize(
    ("members", "compression", "message"),
    [
        ({"a.csv": "user,item\nu,a", "b.csv": "name\nx"}, zipfile.ZIP_DEFLATED, r"x\.zip/b\.csv: Found no user_id"),
        ({"_SUCCESS": ""}, zipfile.ZIP_DEFLATED, "contains no data file"),
        ({"_delta_log/0.json": "{}", "a.csv": "user,item\nu,a"}, zipfile.ZIP_STORED, "Delta or Hudi"),
        ({"inner.zip": build_zip({"a.csv": "user,item\nu,a"})}, zipfile.ZIP_STORED, "nested zip"),
        ({"a.csv": "user,item\nu,a"}, zipfile.ZIP_BZIP2, "other than Deflate"),
        (
            {"a.csv": "user,item\n" + "x" * 2**22},
            zipfile.ZIP_DEFLATED,
            "decompressed content would take more than 2 MB",
        ),
        ({f"{n}.csv": "user,item,x\nu,a," + "x" * 2**19 for n in range(9)}, zipfile.ZIP_DEFLATED, r"3\.csv.*than 2 MB"),
    ],
    ids=["other table", "no file", "delta", "nested", "bzip2", "large member", "many members"],
)
def test_invalid_archive_is_rejected(write_file, monkeypatch, members, compression, message):
    monkeypatch.setattr(size_limits, "MIN_EXPANSION_BYTES", 2 * 2**20)
    with pytest.raises(InvalidInput, match=message):
        read_records("events", write_file(build_zip(members, compression), "x.zip"))


def test_damaged_archive_member_is_rejected(write_file):
    content = build_zip({"a.csv": "user,item\nu,a"}, zipfile.ZIP_STORED).replace(b"u,a", b"u,b")
    with pytest.raises(InvalidInput, match=r"a\.csv: The compressed file is damaged"):
        read_records("events", write_file(content))


def test_overlapping_files_are_one_import_without_double_counting(database, write_file):
    paths = [
        write_file("user,item,time,event_id\nu,a,1,\nu,a,1,\nu,b,2,e\nu,b,2,e", "january.csv"),
        write_file("time;sku;customer\n1;a;u\n2;b;u\n1;a;u\n1;a;u\n3;c;u", "february.csv"),
        write_file("event_id,user,item\ne,u,b\nf,u,d", "march.csv"),
    ]
    summary = import_file(database, "events", paths)
    assert get_pairs(database) == ["ua", "ua", "ub", "ua", "uc", "ud"]
    assert [summary[key] for key in ("rows", "stored", "already_stored", "skipped")] == [11, 6, 4, 1]
    assert summary["source"] == "january.csv and 2 more"
    assert [(entry["file"], entry["lines"]) for entry in summary["skipped_by_reason"]] == [("january.csv", [5])]
    imports.undo_import(database, summary["import_id"])
    assert get_pairs(database) == []


def test_items_of_several_files_are_merged(database, write_file):
    paths = [write_file("id,title\na,Mug", "titles.csv"), write_file("sku,price\nb,1\na,2", "prices.csv")]
    summary = import_file(database, "items", paths)
    assert read_stored_records(database, "items").select("title", "price").rows() == [("Mug", 2), (None, 1)]
    assert "(prices.csv, line 3)" in summary["notes"][0]


def test_pipe_may_hold_an_archive(database):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "wb") as pipe:
        pipe.write(build_zip({"a.parquet": build_bytes(pl.DataFrame.write_parquet, user=["u"], item=["a"])}))
    with os.fdopen(read_descriptor, "rb") as pipe:
        assert import_file(database, "events", StreamSource("standard input", pipe))["stored"] == 1


@pytest.fixture(params=["sqlite", "postgres"])
def shop_url(request, tmp_path):
    """The URL of a shop's own database, with a table `orders`."""
    is_sqlite, path = request.param == "sqlite", tmp_path / "shop 100%?.db"
    url = (
        f"sqlite:///{tmp_path}/shop 100%25%3F.db"
        if is_sqlite
        else request.getfixturevalue("postgres").create_database()
    )
    with closing(sqlite3.connect(path) if is_sqlite else psycopg.connect(url)) as connection:
        connection.execute(
            "CREATE TABLE orders (customer numeric(20, 2), sku uuid, price numeric(9, 3), at timestamptz, paid boolean)"
        )
        connection.execute(
            "INSERT INTO orders VALUES (17850, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1.25, '2024-01-15 15:30+05:30', "
            "true), (NULL, NULL, NULL, NULL, NULL)"
        )
        connection.commit()
    return url


def test_query_is_imported_and_cannot_write(database, shop_url, monkeypatch):
    monkeypatch.setattr(size_limits, "MAX_BATCH_ROWS", 1)
    for statement in ("DELETE FROM orders", "DELETE FROM orders RETURNING customer, sku", "DROP TABLE orders"):
        with pytest.raises(InvalidInput, match="The query failed"):
            import_file(database, "events", QuerySource(shop_url, statement))
    source = QuerySource(shop_url, "SELECT customer, sku, price, at AS timestamp FROM orders WHERE ':a' LIKE '%a';")
    summary = import_file(database, "events", source)
    assert read_stored_records(database, "events").select("user_id", "item_id", "price", "timestamp").rows() == [
        ("17850", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", 1.25, 1705312800)
    ]
    assert (summary["source"], summary["skipped_by_reason"][0]["lines"]) == (f"{shop_url.split(':')[0]} query", [2])
    import_file(database, "users", QuerySource(shop_url, "SELECT customer, price AS spend FROM orders"))
    assert read_stored_records(database, "users").rows() == [("17850", '{"spend":1.25}')]
    for query, message in (("SELECT sku, sku FROM orders", "named 'sku'"), ("SELECT 1 WHERE 1 = 0", "no rows")):
        with pytest.raises(InvalidInput, match=message):
            import_file(database, "events", QuerySource(shop_url, query))


def test_credentials_reach_no_error_traceback_log_or_table(database, postgres, caplog, tmp_path):
    caplog.set_level("DEBUG")
    url = make_url(postgres.create_database()).set(password=PASSWORD)
    valid_url, query = url.render_as_string(hide_password=False), "SELECT 1 AS user_id, 2 AS item_id"
    failing_sources = [
        QuerySource(valid_url, f"SELECT '{PASSWORD}'::integer"),
        QuerySource(url.set(username="unknown-role").render_as_string(hide_password=False), query),
        QuerySource(valid_url.replace(PASSWORD, f"x@{PASSWORD}"), query),
        QuerySource(f"nosuchdialect://unknown-role:{PASSWORD}@/shop", query),
        QuerySource(f"unknown-role:{PASSWORD}", query),
        QuerySource(f"sqlite:///{tmp_path}/missing.db", query),
    ]
    texts = [str(import_file(database, "events", QuerySource(valid_url, query))), repr(failing_sources)]
    for source in failing_sources:
        with pytest.raises(InvalidInput) as caught:
            import_file(database, "events", source)
        texts += traceback.format_exception(caught.value)
    with database.connect() as connection:
        texts += [str(imports.list_imports(connection)), caplog.text]
    assert [text for text in texts if PASSWORD in text or "unknown-role" in text] == []
    assert not (tmp_path / "missing.db").exists()


def test_command_takes_standard_input_with_files_and_never_quotes_a_url(tmp_path, write_file):
    runner = CliRunner(env=Deployment(tmp_path / "home").env)
    result = runner.invoke(import_group, ["events", "-", str(write_file("user,item\nu,a"))], "user,item\nu,b\n,c")
    assert "Stored 2 events" in result.output
    assert "no user_id (standard input, line 3)" in result.output
    url = f"postgresql://shop:{PASSWORD}@/shop"
    for arguments in ([url], [url, url, "--query", "SELECT 1"]):
        result = runner.invoke(import_group, ["events", *arguments])
        assert (result.exit_code, "--query" in result.output, PASSWORD in result.output) == (2, True, False)
