"""The effects of an import on the store."""

import sqlite3
import threading
import time
import tomllib
from contextlib import closing

import pytest
from sqlalchemy import select

from paretorec.errors import Conflict, InvalidInput, NotFound
from paretorec.settings import TrainingSettings
from paretorec.store import imports, items, schema, users
from paretorec.store.database import Database
from paretorec_offline.data_io import bulk_sql
from paretorec_offline.data_io.exports.exporter import read_stored_records
from paretorec_offline.data_io.importer import import_file
from paretorec_offline.demo.shop import simulate_shop
from support.deployment import Deployment, wait_until
from support.records import build_event, call_before_publishing, count_rows, write_events


def get_user_item_pairs(database):
    return [user + item for user, item in read_stored_records(database, "events").select("user_id", "item_id").rows()]


def get_stored_ids(database, kind):
    return sorted(read_stored_records(database, kind)[:, 0])


def write_event(database, user_id, item_id, **fields):
    write_events(database, build_event(user_id, item_id, **fields))


def test_events_are_stored_verbatim_in_file_order(database, import_lines):
    summary = import_lines("events", "user,item,event,qty,time,note", "z,b, Purchase,2,9,x", "a,a,,,,x", ",a,,,,x")
    assert read_stored_records(database, "events").rows() == [
        ("z", "b", "purchase", None, 2.0, 9.0, None, None, None, None),
        ("a", "a", None, None, None, None, None, None, None, None),
    ]
    assert summary["columns"]["qty"] == "value"
    assert summary["columns"]["note"] == "ignored"
    assert [summary[name] for name in ("rows", "stored", "skipped", "new_users", "new_items")] == [3, 2, 1, 2, 2]


def test_overlapping_export_adds_only_new_events(database, import_lines):
    assert import_lines("events", "user,item,time", "u,a,1", "u,a,1", "u,b,")["stored"] == 3
    assert import_lines("events", "user,item,time", "u,a,1", "u,a,1", "u,b,")["stored"] == 0
    summary = import_lines("events", "time;item;user", "1;a;u", "2;a;u", "1.0;a;u", "1;a;v", "1;a;u", ";b;u")
    assert (summary["stored"], summary["already_stored"]) == (3, 3)
    assert read_stored_records(database, "events")["timestamp"].to_list() == [1, 1, None, 2, 1, 1]
    assert import_lines("events", "user,item,time", "u,a,1", type="Cart")["stored"] == 1


def get_prices_and_baskets(database):
    return read_stored_records(database, "events").select("price", "basket_id").rows()


def test_price_and_basket_are_stored_with_each_line(database, import_lines):
    import_lines("events", "InvoiceNo,user,item,UnitPrice", "007,u,a,2", "007,u,a,4", "C8,u,a,-1", ",u,b,")
    assert get_prices_and_baskets(database) == [(2, "007"), (4, "007"), (-1, "C8"), (None, None)]
    assert read_stored_records(database, "items")["price"].to_list() == [3, None]


def test_invalid_basket_id_keeps_its_row(database, import_lines):
    summary = import_lines("events", "order_id,user,item", "9.78031E+12,u,a", "1,u,b", f"{'x' * 256},u,c")
    assert (summary["stored"], summary["skipped"]) == (3, 0)
    assert get_prices_and_baskets(database) == [(None, None), (None, "1"), (None, None)]
    assert "rounded number, such as '9.78031E+12' (line 2)" in summary["notes"][0]
    with database.connect() as connection:
        (stored_import,) = imports.list_imports(connection)
    assert stored_import.summary["notes"] == [
        "Kept rows without their basket_id: basket_id was saved as a rounded number (line 2).",
        "Kept rows without their basket_id: basket_id is longer than 255 characters (line 4).",
    ]


def test_price_and_basket_do_not_identify_an_event(database, import_lines):
    lines = "user,item,time,order_id,price", "u,a,1,x,2", "u,b,1,x,3"
    first_id = import_lines("events", *lines, map=["order_id=ignored", "price=ignored"])["import_id"]
    summary = import_lines("events", *lines, dry_run=True)
    assert summary["stored"] == 0
    assert "have no price or basket_id" in summary["notes"][0]
    imports.undo_import(database, first_id)
    import_lines("events", *lines)
    summary = import_lines("events", "user,item,time,order_id,price", "u,a,1,y,9")
    assert (summary["stored"], summary["notes"]) == (0, [])
    assert get_prices_and_baskets(database) == [(2, "x"), (3, "x")]


def test_small_file_is_deduplicated_against_a_large_table(import_lines):
    import_lines("events", "user,item,time", *(f"u,a,{timestamp}" for timestamp in range(100)))
    assert import_lines("events", "user,item,time", "u,a,98", "u,a,99", "u,a,100")["stored"] == 1


def test_event_id_determines_identity(database, import_lines):
    write_event(database, "u", "a", event_id="1")
    assert import_lines("events", "user,item,event_id", "v,b,1", "u,a,2", "u,a,")["stored"] == 2
    assert import_lines("events", "user,item,event_id", "u,a,", "u,a,2", "u,a,1")["stored"] == 0
    assert get_user_item_pairs(database) == ["ua"] * 3
    assert get_stored_ids(database, "users") == ["u"]


def test_dry_run_gives_the_same_summary_and_stores_nothing(database, import_lines):
    for kind in ("events", "items", "users"):
        dry_run_summary = import_lines(kind, "user,item", f"{kind},{kind}", dry_run=True)
        assert kind not in get_stored_ids(database, kind)
        summary = import_lines(kind, "user,item", f"{kind},{kind}")
        assert dry_run_summary | {"dry_run": False, "import_id": summary["import_id"]} == summary
        assert summary["stored"] == 1
    assert count_rows(database, schema.imports) == 3


def test_import_is_published_atomically_and_changes_versions(database, import_lines):
    def get_versions():
        with database.connect() as connection:
            user_version = connection.scalar(select(schema.users.c.version).where(schema.users.c.user_id == "u"))
            return user_version, connection.scalar(select(schema.state.c.catalogue_version))

    def assert_nothing_is_published():
        assert count_rows(database, schema.events) == 3
        assert (
            get_user_item_pairs(database),
            get_stored_ids(database, "users"),
            get_stored_ids(database, "items"),
        ) == (["ua"], ["u"], ["a"])
        assert read_stored_records(database, "items")["price"].to_list() == [None]
        staged_versions.extend(get_versions())

    def get_changed_items(since_version):
        with database.connect() as connection:
            return [
                (row.item_id, row.price, row.deleted) for row in items.read_changed_items(connection, since_version)
            ]

    staged_versions = []
    write_event(database, "u", "a")
    summary = import_lines(
        "events", "user,item,price", "u,b,", "v,a,2", progress=call_before_publishing(assert_nothing_is_published)
    )
    assert get_changed_items(staged_versions[1]) == [("a", 2, False), ("b", None, False)]
    published_versions = get_versions()
    imports.undo_import(database, summary["import_id"])
    assert get_changed_items(published_versions[1]) == [("a", None, False), ("b", None, True)]
    assert len({staged_versions[0], published_versions[0], get_versions()[0]}) == 3


def test_sales_lines_do_not_override_explicit_fields(database, import_lines):
    import_lines("items", "id,title,price", "a,Explicit,", "b,,5")
    import_lines("events", "user,item,description,price", "u,a,Sold A,1", "u,b,Sold B,2")
    second_summary = import_lines("events", "user,item,price", "v,a,100")
    assert read_stored_records(database, "items").select("title", "price").rows() == [("Explicit", 100), ("Sold B", 5)]
    imports.undo_import(database, second_summary["import_id"])
    assert read_stored_records(database, "items").select("title", "price").rows() == [("Explicit", 1), ("Sold B", 5)]


def test_summary_suggests_settings_for_detected_charges(import_lines):
    titles = {"POST": "", 'x\\"🙂': "Bank Charges", "C2": "Next Day Carriage", "1": "Baby Carriage", "2": "Coffee"}
    summary = import_lines(
        "events", "user\titem\ttitle\tprice", *(f"u\t{key}\t{title}\t1" for key, title in titles.items())
    )
    for key, name in (("suggested_setting", "exclude_items"), ("include_setting", "include_items")):
        assert tomllib.loads(summary[key]) == {name: ["C2", "POST", 'x\\"🙂']}


def test_unknown_event_types_are_named_in_the_notes(import_lines):
    lines = "user,item,type", "u,a,purchase", "u,a,Poke", "u,a,nudge", "u,a,"
    (note,) = import_lines("events", *lines, dry_run=True)["notes"]
    assert note.startswith("Unknown event types count as views: 'nudge', 'poke'.")
    settings = TrainingSettings(event_types={"poke": {"weight": 1}, "nudge": {"weight": 1}})
    assert import_lines("events", *lines, settings=settings)["notes"] == []
    (note,) = import_lines("events", "user,item,type", *(f"u,a,type-{index}" for index in range(100)))["notes"]
    assert "and 90 more" in note


def test_undo_keeps_records_that_other_sources_reference(database, import_lines):
    first_import_id = import_lines("events", "user,item", "u,a", "v,b", "w,c", "x,d")["import_id"]
    second_import_id = import_lines("events", "user,item", "u,b")["import_id"]
    import_lines("items", "id", "c")
    import_lines("users", "id", "w")
    write_event(database, "x", "d")
    assert imports.undo_import(database, first_import_id).removed == 4
    assert get_user_item_pairs(database) == ["ub", "xd"]
    assert (get_stored_ids(database, "users"), get_stored_ids(database, "items")) == (["u", "w", "x"], ["b", "c", "d"])
    imports.undo_import(database, second_import_id)
    assert (get_stored_ids(database, "users"), get_stored_ids(database, "items")) == (["w", "x"], ["c", "d"])
    assert (count_rows(database, schema.events), count_rows(database, schema.users)) == (1, 2)

    for import_id, error in ((first_import_id, Conflict), (99, NotFound)):
        with pytest.raises(error):
            imports.undo_import(database, import_id)


def test_event_written_during_undo_keeps_its_item(database, import_lines, monkeypatch):
    import_id, reassign_ownership = (
        import_lines("events", "user,item", "u,a")["import_id"],
        imports._reassign_import_ownership,
    )

    def reassign_then_write(*arguments):
        reassign_ownership(*arguments)
        monkeypatch.undo()
        write_event(database, "v", "a")

    monkeypatch.setattr(imports, "_reassign_import_ownership", reassign_then_write)
    imports.undo_import(database, import_id)
    assert (get_user_item_pairs(database), get_stored_ids(database, "items")) == (["va"], ["a"])


def test_event_restores_items_deleted_by_undo_but_not_by_an_operator(database, import_lines):
    import_id = import_lines("events", "user,item", "u,a", "u,b")["import_id"]
    with database.write() as connection:
        items.delete_item(connection, "b")
    imports.undo_import(database, import_id)
    assert import_lines("events", "user,item", "u,a", "u,b")["new_items"] == 1
    assert get_stored_ids(database, "items") == ["a"]


def test_concurrent_writes_take_precedence_over_staged_rows(database, import_lines):
    def write_concurrently(stage, fraction):
        if (stage, fraction) == ("Storing", 1):
            with database.write() as connection:
                users.erase_user(connection, "erased")
            write_event(database, "w", "c", event_id="2")

    import_lines("events", "user,item,event_id", "erased,a,1", "u,a,2", "u,b,3", progress=write_concurrently)
    assert get_user_item_pairs(database) == ["ub", "wc"]
    assert count_rows(database, schema.events) == 2


def test_writes_before_staging_take_precedence(database, import_lines, monkeypatch):
    def write_then_append(*arguments, append=bulk_sql.append_events):
        write_event(database, "w", "c", event_id="2")
        with database.write() as connection:
            users.erase_user(connection, "erased")
        append(*arguments)

    monkeypatch.setattr(bulk_sql, "append_events", write_then_append)
    import_lines("events", "user,item,event_id", "u,b,3", "erased,a,1", "u,a,2", "u,d,")
    assert get_user_item_pairs(database) == ["wc", "ub", "ud"]
    assert count_rows(database, schema.events) == 3


def test_failed_import_is_deleted_except_for_reassigned_rows(database, import_lines):
    def interrupt_import():
        write_event(database, "u", "a")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_lines("events", "user,item,price", "u,a,1", "v,b,2", progress=call_before_publishing(interrupt_import))
    assert get_user_item_pairs(database) == ["ua"]
    imports.delete_unpublished_rows(database)
    tables = (schema.events, schema.users, schema.items, schema.sales, schema.imports)
    assert [count_rows(database, table) for table in tables] == [1, 1, 1, 0, 0]


@pytest.fixture(scope="module")
def large_events_path(tmp_path_factory):
    return simulate_shop(5000, 500, 200_000).write_files(tmp_path_factory.mktemp("shop"), "parquet")["events"]


def test_killed_import_publishes_nothing_and_can_be_retried(deployment, database, large_events_path, monkeypatch):
    # The import blocks before publishing, so that the kill cannot come too late.
    script = deployment.home / "sitecustomize.py"
    script.write_text(
        "import time\nfrom paretorec.store import imports\nimports.publish_import = lambda *_: time.sleep(600)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(deployment.home))
    with deployment.start("import", "events", large_events_path) as process:
        wait_until(lambda: count_rows(database, schema.events))
        process.kill()
    assert (get_user_item_pairs(database), get_stored_ids(database, "users"), get_stored_ids(database, "items")) == (
        [],
        [],
        [],
    )
    assert (
        import_file(database, "events", large_events_path)["stored"] == count_rows(database, schema.events) == 200_000
    )


def test_large_sqlite_import_does_not_starve_writers(tmp_path, large_events_path, monkeypatch):
    monkeypatch.setattr(bulk_sql, "TARGET_TRANSACTION_SECONDS", 0.01)
    monkeypatch.setattr(bulk_sql, "WRITE_BATCH_SIZE", 10_000)
    with closing(Database.open(Deployment(tmp_path).settings)) as database:
        import_thread = threading.Thread(target=import_file, args=(database, "events", large_events_path))
        import_thread.start()
        observed_max_ids = set()
        with closing(sqlite3.connect(tmp_path / "paretorec.db", timeout=60, isolation_level=None)) as writer:
            while import_thread.is_alive():
                writer.execute("BEGIN IMMEDIATE")
                observed_max_ids.add(writer.execute("SELECT max(id) FROM events").fetchone()[0])
                writer.execute("COMMIT")
                time.sleep(0.005)
    assert len(observed_max_ids - {None, 200_000}) >= 3


def test_items_and_users_merge_with_stored_records(database, import_lines):
    import_lines("items", "id,title,price,brand,size", "a,Mug,3,Acme,S", "b,Pot,4,,")
    summary = import_lines("items", "id,price,size", "a,,M", "b,4,", "c,1,", "c,2,")
    assert (summary["stored"], summary["new_items"]) == (2, 1)
    assert read_stored_records(database, "items").select("title", "price", "attributes").rows() == [
        ("Mug", 3, '{"brand":"Acme","size":"M"}'),
        ("Pot", 4, None),
        (None, 2, None),
    ]
    import_lines("users", "id,zip", "u,02460")
    import_lines("users", '{"user_id": "u", "age": 30}')
    assert read_stored_records(database, "users").rows() == [("u", '{"zip":"02460","age":30}')]
    assert import_lines("users", "id,zip", "u,02460")["stored"] == 0


def test_complete_catalogue_determines_availability(database, import_lines):
    def get_available_ids():
        return read_stored_records(database, "items").filter("available")["item_id"].to_list()

    import_lines("items", "id", "a", "b", "c")
    assert import_lines("items", "id,available", "a,", "c,no", complete=True, confirm=True)["made_unavailable"] == 1
    assert get_available_ids() == ["a"]
    with pytest.raises(InvalidInput, match=r"available is not true or false, such as 'ask' \(line 2\)"):
        import_lines("items", "id,available", "a,ask", "b,1", complete=True)
    assert get_available_ids() == ["a"]
    import_lines("items", "id", "b", complete=True, confirm=True)
    assert get_available_ids() == ["b"]
