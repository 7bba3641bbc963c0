"""An import of items or users is atomic, reports what it changes, and asks before it withdraws the catalogue."""

import os
import pty
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from sqlalchemy.exc import OperationalError

from paretorec.errors import ConfirmationRequired, InvalidInput
from paretorec.store import imports, items, schema, users
from paretorec.store.database import Database
from paretorec.store.sqlite_to_postgres import copy_database
from paretorec.store.user_merges import merge_guest
from paretorec_offline.cli import main
from paretorec_offline.cli.import_summary import format_import_summary
from paretorec_offline.data_io.importer import import_file
from paretorec_offline.data_io.merging import merge_import
from paretorec_offline.data_io.summary import remove_examples
from support.deployment import Deployment, wait_until
from support.postgres import count_lock_waits
from support.records import (
    build_event,
    call_before_publishing,
    count_rows,
    read_attributes,
    read_items,
    run_write,
    write_events,
)

sqlite_only = pytest.mark.parametrize("create_database_url", ["sqlite"], indirect=True)

# For each line of input, forks an import that commits that many transactions, and is killed just before the next.
# Polars starts its threads on first use, so that it may be loaded before the fork.
KILL_PROGRAM = """
import os, signal, sys
from sqlalchemy import Engine, event
from paretorec.schemas.import_options import ImportOptions
from paretorec.settings import load_settings
from paretorec.store import chunks
from paretorec.store.database import Database
from paretorec_offline.data_io import importer
from paretorec_offline.data_io.merging import merge_import

merge_import.MAX_BATCH_ROWS, chunks.MAX_LOCK_POLL_INTERVAL_SECONDS = 2, 0

@event.listens_for(Engine, "before_cursor_execute")
def count_commits(_connection, _cursor, statement, *_):
    global remaining_count
    remaining_count -= statement == "COMMIT"
    if remaining_count < 0:
        os.kill(os.getpid(), signal.SIGKILL)

for line in sys.stdin:
    remaining_count = int(line)
    if not (pid := os.fork()):
        importer.import_file(Database.open(load_settings()), "items", sys.argv[1], ImportOptions(complete=True))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
"""


def test_import_killed_before_any_commit_leaves_the_catalogue_whole(deployment, database, import_lines, write_file):
    import_lines("items", "id,price", "a,1", "b,2", "old,3")
    initial_items, path = read_items(database), write_file("id,price\na,100\nb,200\nnew,300", "catalogue.csv")
    final_items = {key: {"price": price, "available": True} for key, price in (("a", 100), ("b", 200), ("new", 300))}
    final_items["old"] = {"price": 3, "available": False}
    pipes, outcomes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}, []
    with subprocess.Popen([sys.executable, "-c", KILL_PROGRAM, path], env=deployment.env, **pipes) as process:
        while not outcomes or outcomes[-1][1] == initial_items:
            print(len(outcomes), file=process.stdin, flush=True)
            assert int(process.stdout.readline()) == -signal.SIGKILL
            outcomes.append((count_rows(database, schema.staged_records), read_items(database)))
            with database.lock("import"):
                imports.delete_unpublished_rows(database)
            assert read_items(database) == outcomes[-1][1]
            assert count_rows(database, schema.staged_records) == 0
            assert count_rows(database, schema.record_history) == (3 if outcomes[-1][1] == initial_items else 7)
    assert {staged_count for staged_count, _ in outcomes[:-1]} == {0, 2, 4}
    assert outcomes[-1][1] == final_items
    with database.connect() as connection:
        imports.undo_import(database, imports.list_imports(connection)[0].id)
    assert read_items(database) == initial_items


@pytest.mark.parametrize("kind", ["items", "users"])
def test_staged_values_are_invisible_and_merge_with_concurrent_writes(database, import_lines, monkeypatch, kind):
    merge_records, id_field = (items.merge_items, "item_id") if kind == "items" else (users.merge_users, "user_id")

    def write_concurrently():
        assert read_attributes(database, kind) == {"a": {"p": "1"}, "b": {"p": "1"}}
        run_write(database, merge_records, [{id_field: key, "attributes": {"p": "3", "q": "3"}} for key in "ac"])
        write_events(database, build_event("d", "d"))

    monkeypatch.setattr(merge_import, "MAX_BATCH_ROWS", 2)
    import_lines(kind, "id,p", "a,1", "b,1")
    summary = import_lines(
        kind, "id,p", *(f"{key},2" for key in "abcde"), progress=call_before_publishing(write_concurrently)
    )
    assert read_attributes(database, kind) == {key: {"p": "2"} | ({"q": "3"} if key in "ac" else {}) for key in "abcde"}
    imports.undo_import(database, summary["import_id"])
    assert read_attributes(database, kind) == {
        "a": {"p": "3", "q": "3"},
        "b": {"p": "1"},
        "c": {"p": "3", "q": "3"},
        "d": {},
    }


def test_erasures_and_merges_during_an_import_of_users_are_respected(database, import_lines):
    def write_concurrently():
        for user_id in ("erased", "erased-new"):
            run_write(database, users.erase_user, user_id)
        run_write(database, merge_guest, "guest", "user")
        run_write(database, merge_guest, "new-guest", "new-user")

    import_lines("users", "id,p", "erased,1", "guest,", "user,1")
    lines = "id,p,q", "erased,2,2", "erased-new,2,2", "guest,2,2", "new-guest,2,2", "new-user,3,"
    summary = import_lines("users", *lines, progress=call_before_publishing(write_concurrently))
    assert read_attributes(database) == {"user": {"p": "1", "q": "2"}, "new-user": {"p": "3", "q": "2"}}
    imports.undo_import(database, summary["import_id"])
    assert read_attributes(database) == {"user": {"p": "1"}, "new-user": {}}


class TestOnPostgres:
    @pytest.fixture
    def create_database_url(self, postgres):
        return postgres.create_database

    def test_publishing_waits_for_uncommitted_writes_and_merges_with_them(self, database, import_lines):
        import_lines("users", "id,p", "old,1")
        for user_id in ("old", "new"):
            with ThreadPoolExecutor() as executor:
                with database.write() as connection:
                    users.merge_users(connection, [{"user_id": user_id, "attributes": {"q": "3"}}])
                    future = executor.submit(import_lines, "users", "id,p", f"{user_id},2")
                    wait_until(lambda future=future: count_lock_waits(database) or future.done())
                future.result()
            assert read_attributes(database)[user_id] == {"p": "2", "q": "3"}

    def test_publishing_is_retried_after_a_deadlock(self, database, import_lines):
        """The import locks `old` and waits for `new`, whose writer then needs `old`. Postgres ends the first waiter."""
        import_lines("users", "id,p", "old,1")
        with ThreadPoolExecutor() as executor:
            # On a slow machine the import checks for a deadlock too early, and this writer is ended instead.
            with suppress(OperationalError), database.write() as connection:
                users.touch_users(connection, ["new"])
                future = executor.submit(import_lines, "users", "id,p", "old,2", "new,2")
                wait_until(lambda: count_lock_waits(database))
                users.touch_users(connection, ["old"])
            future.result()
        assert read_attributes(database) == {"old": {"p": "2"}, "new": {"p": "2"}}

    def test_import_into_sqlite_can_be_undone_after_a_copy_to_postgres(self, database, write_file, tmp_path):
        with closing(Database.open(Deployment(tmp_path / "sqlite").settings)) as source:
            summaries = [import_file(source, "items", write_file(f"id,price,p\na,{n},{n}\nb{n},1,")) for n in (1, 2)]
            copy_database(source, database)
        imports.undo_import(database, summaries[1]["import_id"])
        assert read_attributes(database, "items") == {"a": {"p": "1"}, "b1": {}}


@sqlite_only
def test_summary_counts_changes_by_field_and_stores_no_example(database, import_lines):
    import_lines("events", "user,item,price", "u,sold,4", "u,same,5")
    import_lines("items", "id,price,year,brand,size", *(f"i{index},2,2020,x,S" for index in range(4)))
    lines = "id,price,year,brand,size", "i0,200,2021,y,S", *(f"i{index},200,,x,S" for index in (1, 2, 3))
    summary = import_lines("items", *lines, "sold,400,,,", "same,5,,,", "new,1,,z,", dry_run=True)
    assert summary["changes"] == [
        {"field": "price", "count": 5, "examples": [{"id": f"i{n}", "before": 2, "after": 200} for n in range(3)]},
        {
            "field": "released_at",
            "count": 1,
            "examples": [{"id": "i0", "before": "2020-01-01T00:00:00Z", "after": "2021-01-01T00:00:00Z"}],
        },
        {"field": "attributes", "count": 1, "examples": []},
        {
            "field": "attributes",
            "attribute": "brand",
            "count": 1,
            "examples": [{"id": "i0", "before": "x", "after": "y"}],
        },
    ]
    text = "\n".join(format_import_summary(summary, []))
    assert "  price: 5 items\n    i0: 2.0 -> 200.0" in text
    assert '    brand: 1 item\n      i0: "x" -> "y"' in text
    assert import_lines("items", *lines)["changes"][1:] == summary["changes"][1:]
    with database.connect() as connection:
        stored_changes = imports.list_imports(connection)[0].summary["changes"]
    assert [tuple(change.values()) for change in stored_changes] == [
        ("price", 4),
        ("released_at", 1),
        ("attributes", 1),
    ]


@sqlite_only
def test_complete_needs_confirmation_to_take_most_items_off_sale(database, import_lines):
    import_lines("items", "id,available", "a,", "b,", "c,", "d,", "e,no")
    initial_items = read_items(database)
    assert not import_lines("items", "id", "a", "b", complete=True, dry_run=True)["needs_confirmation"]
    for lines in (("id", "a", "x", "y", "z"), ("id,available", "a,", "b,no", "c,no", "d,no")):
        summary = import_lines("items", *lines, complete=True, dry_run=True)
        assert summary["needs_confirmation"]
        assert "3 of the 4 available items" in summary["notes"][-1]
        with pytest.raises(ConfirmationRequired, match=r"3 of the 4 available items.*--confirm"):
            import_lines("items", *lines, complete=True)
    assert (read_items(database), count_rows(database, schema.imports)) == (initial_items, 1)
    summary = import_lines("items", "id", "a", complete=True, confirm=True)
    assert (summary["made_unavailable"], summary["changes"][0]["count"]) == (3, 3)


@sqlite_only
@pytest.mark.parametrize(("reply", "is_imported"), [("y", True), ("", False), (None, False)])
def test_command_prompts_only_on_a_terminal(
    database, deployment, import_lines, write_file, monkeypatch, capsys, reply, is_imported
):
    import_lines("items", "id", "a", "b", "c")
    for name, value in deployment.env.items():
        monkeypatch.setenv(name, value)
    controller, terminal = pty.openpty()
    with (
        os.fdopen(controller, "w") as keyboard,
        os.fdopen(terminal) as stdin,
        os.fdopen(os.dup(terminal), "w") as stderr,
    ):
        if reply is not None:
            print(reply, file=keyboard, flush=True)
            monkeypatch.setattr(sys, "stdin", stdin)
            monkeypatch.setattr(sys, "stderr", stderr)
        with pytest.raises(SystemExit) as exit_info:
            main(["import", "items", str(write_file("id\na")), "--complete"])
        monkeypatch.undo()
    assert exit_info.value.code == (0 if is_imported else 1)
    assert read_items(database)["b"]["available"] != is_imported
    assert ("add --confirm" in capsys.readouterr().err) == (reply is None)


@sqlite_only
def test_preview_has_parsed_values_or_else_raw_cells_and_is_not_stored(database, import_lines):
    def get_columns(preview):
        return [tuple(column.values()) for column in preview["columns"]]

    lines = "Report", "Kunde,,item,date,note", "u,1,a,15/01/2024,x", "v,2,b"
    with pytest.raises(InvalidInput) as exception_info:
        import_lines("events", *lines)
    preview = exception_info.value.details["preview"]
    assert (preview["missing_fields"], "user_id" in preview["targets"]) == (["user_id"], True)
    assert get_columns(preview)[::2] == [("Kunde", "ignored", ["u", "v"]), ("date", "timestamp", ["15/01/2024", ""])]
    columns = get_columns(
        import_lines("events", *lines[:3], map=["Kunde=user_id"], type="view", preview=True)["preview"]
    )
    assert columns[-3:] == [
        ("date", "timestamp", ["2024-01-15T00:00:00Z"]),
        ("note", "ignored", []),
        (None, "type", ["view"]),
    ]
    summary = import_lines("users", '{"id": "u", "age": 30}', '{"id": "v"}', preview=True)
    assert get_columns(summary["preview"]) == [("id", "user_id", ["u", "v"]), ("age", "attribute", [30, None])]
    assert "preview" not in remove_examples(summary)
