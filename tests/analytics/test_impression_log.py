"""The buffer and the `impressions` table: what is stored, dropped and erased."""

import asyncio
import json
import time
from contextlib import closing

import polars as pl
import pytest
from prometheus_client import REGISTRY
from sqlalchemy import select

from paretorec.serving import impression_log
from paretorec.serving.impression_log import ImpressionLog
from paretorec.store import schema, users
from paretorec.store.database import Database
from paretorec.store.impression_blocks import read_blocks
from paretorec.store.impressions import MAX_BUFFER_SECONDS, Impression, read_user_lists
from paretorec.store.sqlite_to_postgres import copy_database
from paretorec.store.user_merges import merge_guest
from paretorec_offline.data_io.exports.impression_export import export_impressions
from support.deployment import Deployment
from support.records import build_event, build_impression, write_events, write_impressions


def read_impressions(database):
    statement = select(*schema.impressions.c[Impression._fields]).order_by(schema.impressions.c.id)
    with database.connect() as connection:
        return [Impression(*row[:-1], tuple(json.loads(row.item_ids))) for row in connection.execute(statement)]


def get_user_ids(database):
    return [row.user_id for row in read_impressions(database)]


def add_list(log, user_id, item_count=10, age_seconds=0):
    response = {"user_id": user_id, "items": [{"item_id": "a"}] * item_count, "generation": 1, "source": "fallback"}
    log.add_response(response, f"request-{user_id}", time.time() - age_seconds)


def get_dropped_count(reason):
    return REGISTRY.get_sample_value("paretorec_impressions_dropped_total", {"reason": reason}) or 0


def test_rows_round_trip_and_a_retry_adds_nothing(database):
    rows = [
        build_impression("007", "1", 'a"b', "é\n", scenario="home", priority="novelty:1", experiment="e", arm="null"),
        build_impression(None, served_at=1_700_000_000.25, kind="similar", generation=2**40),
    ]
    write_impressions(database, *rows)
    write_impressions(database, *rows)
    assert read_impressions(database) == rows


@pytest.mark.parametrize("has_events", [False, True])
def test_erasure_covers_stored_and_buffered_rows_but_not_later_ones(database, has_events):
    if has_events:
        write_events(database, build_event("erased", "a"))
    write_impressions(database, build_impression("erased", "a"), build_impression("kept", "a"))
    buffered_rows = [build_impression("erased", "b"), build_impression("kept", "b"), build_impression(None, "b")]
    with database.write() as connection:
        assert users.erase_user(connection, "erased")
        assert not users.erase_user(connection, "erased")
    write_impressions(database, *buffered_rows, build_impression("erased", "later", served_at=time.time() + 1))
    rows = [(row.user_id, *row.item_ids) for row in read_impressions(database)]
    assert rows == [("kept", "a"), ("kept", "b"), (None, "b"), ("erased", "later")]


def test_merge_covers_stored_and_buffered_rows_and_so_does_a_later_erasure(database):
    write_impressions(database, build_impression("guest", "a"))
    first_buffered_row, second_buffered_row = build_impression("guest", "b"), build_impression("guest", "c")
    with database.write() as connection:
        merge_guest(connection, "guest", "member")
    write_impressions(database, first_buffered_row)
    assert get_user_ids(database) == ["member", "member"]
    with database.write() as connection:
        users.erase_user(connection, "member")
    write_impressions(database, second_buffered_row)
    assert get_user_ids(database) == []


def test_lookup_finds_a_users_latest_lists_in_every_block_of_its_period(database):
    rows = [build_impression("ann", "a", served_at=hour * 3600.0) for hour in range(1, 11)]
    for row in rows:
        write_impressions(database, row)
    with database.connect() as connection:
        for min_hour, limit, expected_rows in ((0, 100, rows), (6, 100, rows[5:]), (0, 3, rows[7:])):
            lists = sorted(read_user_lists(connection, "ann", min_hour * 3600, limit))
            assert [entry.request_id for entry in lists] == [row.request_id for row in expected_rows]
        block_counts = len(read_blocks(connection)), len(read_blocks(connection, 6 * 3600))
    assert block_counts == ((5, 3) if database.is_sqlite else (1, 1))


def test_buffer_is_bounded_and_flushed_on_exit(database, monkeypatch):
    monkeypatch.setattr(impression_log, "MAX_BUFFER_SIZE", 100)
    monkeypatch.setattr(impression_log, "MAX_TRANSACTION_SIZE", 45)
    log, dropped_count = ImpressionLog(database), get_dropped_count("buffer_full")

    async def serve_lists():
        async with log.run_writer():
            for index in range(7):
                add_list(log, str(index))
            await log.flush_buffer()
            add_list(log, "last")

    asyncio.run(serve_lists())
    assert get_user_ids(database) == ["0", "1", "2", "3", "4", "last"]
    assert get_dropped_count("buffer_full") == dropped_count + 2


def test_rows_are_retried_after_a_database_error_until_they_time_out(database):
    log, dropped_count = ImpressionLog(database), get_dropped_count("timeout")

    def rename_table(old_name, new_name):
        with database.write() as connection:
            connection.exec_driver_sql(f"ALTER TABLE {old_name} RENAME TO {new_name}")

    async def serve_lists():
        async with log.run_writer():
            rename_table("impressions", "renamed")
            add_list(log, "old", age_seconds=MAX_BUFFER_SECONDS + 1)
            add_list(log, "recent")
            await log.flush_buffer()
            rename_table("renamed", "impressions")

    asyncio.run(serve_lists())
    assert get_user_ids(database) == ["recent"]
    assert get_dropped_count("timeout") == dropped_count + 1


def test_export_has_one_row_for_each_list(database, tmp_path):
    assert export_impressions(database, tmp_path / "empty.parquet") == 0
    write_impressions(database, build_impression("=1+1", "a", "b", served_at=1_700_000_000.5, request_id="r", arm="x"))
    assert export_impressions(database, tmp_path / "lists.jsonl") == export_impressions(
        database, tmp_path / "lists.csv"
    )
    row = json.loads((tmp_path / "lists.jsonl").read_text())
    expected = {"timestamp": "2023-11-14T22:13:20.500Z", "request_id": "r", "item_ids": ["a", "b"], "arm": "x"}
    assert expected.items() <= row.items()
    assert not pl.read_csv(tmp_path / "lists.csv")["user_id"][0].startswith("=")


@pytest.mark.parametrize("create_database_url", ["postgres"], indirect=True)
def test_copy_from_sqlite_keeps_every_block_and_reuses_no_id(database, tmp_path):
    with closing(Database.open(Deployment(tmp_path / "source").settings)) as source:
        for user_id in ("ann", "ann", "ann", "erased"):
            write_impressions(source, build_impression(user_id, "a"))
        with source.write() as connection:
            users.erase_user(connection, "erased")
        copy_database(source, database)
    write_impressions(database, build_impression("ann", "a"))
    with database.connect() as connection:
        assert len(read_user_lists(connection, "ann", 0, 100)) == 4
        assert sorted(connection.scalars(select(schema.impressions.c.id))) == [1, 2, 3, 5]
