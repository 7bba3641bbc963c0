"""A later export takes back the lines of orders that were refunded, cancelled or failed."""

import pytest
from sqlalchemy import select

from paretorec.store import schema, users
from paretorec.store.imports import undo_import
from paretorec_offline.data_io.exports.exporter import read_stored_records
from paretorec_offline.data_io.importer import import_file
from support.records import build_event, call_before_publishing, count_rows, run_write, write_events

HEADER = "order_id,email,order_status,date,sku,quantity"
NOON = 1705320000.0

on_sqlite_only = pytest.mark.parametrize("create_database_url", ["sqlite"], indirect=True)


def format_orders(first_status):
    return [
        HEADER,
        f"1,ann@example.com,{first_status},2024-01-15 12:00,a,2",
        "1,,,,b,1",
        "2,bob@example.com,paid,2024-01-16 12:00,a,1",
    ]


def count_events(database):
    return len(read_stored_records(database, "events"))


def read_versions(database):
    with database.connect() as connection:
        return dict(connection.execute(select(*schema.users.c["user_id", "version"])).all())


def test_refund_is_previewed_applied_once_and_undone(database, import_lines):
    import_lines("events", *format_orders("paid"))
    versions = read_versions(database)
    assert import_lines("events", *format_orders("refunded"), dry_run=True)["voided"] == 2
    assert count_events(database) == 3

    first = import_lines("events", *format_orders("refunded"))
    assert (first["stored"], first["already_stored"], first["skipped"], first["voided"]) == (0, 1, 2, 2)
    assert read_stored_records(database, "events")["user_id"].to_list() == ["bob@example.com"]
    assert {name for name, version in read_versions(database).items() if version != versions[name]} == {
        "ann@example.com"
    }

    second = import_lines("events", *format_orders("refunded"))
    assert second["voided"] == 0
    older = import_lines("events", *format_orders("paid"))
    assert (older["stored"], count_events(database)) == (0, 1)
    assert "stay voided" in older["notes"][0]

    assert undo_import(database, first["import_id"]).restored == 0
    versions = read_versions(database)
    assert undo_import(database, second["import_id"]).restored == 2
    assert count_events(database) == 3
    assert read_versions(database)["ann@example.com"] != versions["ann@example.com"]
    assert count_rows(database, schema.void_claims) == 0


@on_sqlite_only
def test_interrupted_import_voids_nothing(database, import_lines):
    def interrupt():
        raise KeyboardInterrupt

    import_lines("events", *format_orders("paid"))
    with pytest.raises(KeyboardInterrupt):
        import_lines("events", *format_orders("refunded"), progress=call_before_publishing(interrupt))
    assert count_events(database) == 3
    import_lines("events", "user,item", "u,a")
    assert (count_events(database), count_rows(database, schema.void_claims)) == (4, 0)


def test_failed_order_counts_again_once_it_is_paid(database, import_lines):
    counts = []
    for status in ("pending", "failed", "completed"):
        import_id = import_lines("events", *format_orders(status))["import_id"]
        counts.append(count_events(database))
    undo_import(database, import_id)
    assert [*counts, count_events(database)] == [3, 1, 3, 1]


def test_export_of_refunds_alone_voids_only_their_orders(database, import_lines):
    write_events(
        database,
        build_event("ann@example.com", "a", type="purchase", basket_id="1", event_id="e", timestamp=NOON + 5),
        build_event("ann@example.com", "a", type="purchase", basket_id="7", timestamp=NOON),
        build_event("ann@example.com", "a", type="view", timestamp=NOON),
    )
    assert import_lines("events", *format_orders("cancelled")[:2])["voided"] == 1
    assert write_events(database, build_event("ann@example.com", "a", event_id="e")) == [False]
    assert read_stored_records(database, "events")["basket_id"].to_list() == ["7", None]


@on_sqlite_only
def test_line_without_an_order_number_voids_one_event(database, import_lines):
    header, line = "user,item,date,status", "u,a,2024-01-15,"
    import_lines("events", header, line, line, line)
    assert [import_lines("events", header, f"{line}refunded")["voided"] for _ in range(2)] == [1, 0]
    assert import_lines("events", header, line, line, line)["stored"] == 0
    assert count_events(database) == 2


@on_sqlite_only
@pytest.mark.parametrize(
    "exports",
    [
        ["1:paid", "1:cancelled", "2:paid"],
        ["1:paid", "1:cancelled 2:paid", "1:paid 2:paid"],
        ["1:pending 2:paid", "1:failed 2:paid"],
    ],
)
def test_order_is_not_confused_with_its_identical_replacement(database, import_lines, exports):
    for export in exports:
        import_lines("events", HEADER, *(f"{order.replace(':', ',u,')},2024-01-15,a,1" for order in export.split()))
    assert read_stored_records(database, "events")["basket_id"].to_list() == ["2"]


@on_sqlite_only
def test_failed_attempt_does_not_void_the_successful_one(database, import_lines):
    lines = [HEADER, "1,u,failed,2024-01-15,a,1", "1,u,paid,2024-01-15,a,1"]
    assert [import_lines("events", *lines)["voided"] for _ in range(2)] == [0, 0]
    assert count_events(database) == 1


@on_sqlite_only
def test_refund_in_another_file_of_the_import_skips_the_purchase(database, write_file):
    paths = [write_file("\n".join(format_orders(status)), f"{status}.csv") for status in ("paid", "refunded")]
    summary = import_file(database, "events", paths)
    assert (summary["rows"], summary["stored"], summary["skipped"]) == (6, 1, 4)


def test_voided_events_go_with_their_import_or_user(database, import_lines):
    import_id = import_lines("events", *format_orders("paid"))["import_id"]
    refund_id = import_lines("events", *format_orders("refunded")[:2])["import_id"]
    undo_import(database, import_id)
    assert undo_import(database, refund_id).restored == count_rows(database, schema.events) == 0

    import_lines("events", *format_orders("paid"))
    import_lines("events", *format_orders("refunded"))
    run_write(database, users.erase_user, "ann@example.com")
    assert count_rows(database, schema.events) == 1
