"""SQL `IN` matches the expected rows and uses indexes, for any number of values."""

import re

import pytest
from sqlalchemy import event, select

from paretorec.store import events, items, schema, state, user_history
from paretorec.store.membership import MAX_ARRAY_LENGTH, is_in
from support.records import build_event

SPECIAL_IDS = ["NULL", "null", "007", "7", "{a,b}", '"', "\\", "'", "a\nb", " ", "日本", "%s", "[1]"]
ROW_COUNT = 50_000


@pytest.mark.parametrize("padding_count", [0, MAX_ARRAY_LENGTH, 70_000])
def test_is_in_matches_exactly_the_given_values(database, padding_count):
    def select_matches(column, values):
        return sorted(connection.scalars(select(column).where(is_in(connection, column, values))))

    columns = schema.items.c
    with database.write() as connection:
        keys = items.ensure_items(connection, [*SPECIAL_IDS, "excluded"])
        expected_keys = sorted(keys[item_id] for item_id in SPECIAL_IDS)
        unknown_ids = [f"unknown-{index}" for index in range(padding_count)]
        assert select_matches(columns.item_id, [*SPECIAL_IDS, *SPECIAL_IDS, *unknown_ids]) == sorted(SPECIAL_IDS)
        assert select_matches(columns.key, {*expected_keys, *range(2**40, 2**40 + padding_count)}) == expected_keys
        assert select_matches(columns.item_id, unknown_ids) == []


def populate_tables(connection):
    numbers_cte = f"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {ROW_COUNT})"
    for table, values in (
        ("users (user_id)", "'user-' || n"),
        ("user_aliases (alias, user_key, former_key)", "'guest-' || n, n, -n"),
        ("items (item_id)", "'item-' || n"),
        ("events (user_key, item_key, event_id, import_id)", "n, n, 'event-' || n, 1"),
    ):
        connection.exec_driver_sql(f"{numbers_cte} INSERT INTO {table} SELECT {values} FROM numbers")
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql("ANALYZE")


def test_membership_queries_use_indexes_and_constant_sql(database):
    def record_statement(_connection, _cursor, statement, parameters, _context, _is_many):
        if re.search(r"json_each|json_array_elements|= ANY", statement):
            statements.append((statement, parameters))

    statements = []
    with database.write() as connection:
        populate_tables(connection)
        event.listen(connection, "before_cursor_execute", record_statement)
        for numbers in ([1], range(2, 12)):
            state.read_state(connection, [f"user-{number}" for number in numbers])
            user_history.read_pools_or_events(connection, numbers, 10, 1)
            items.merge_items(connection, [{"item_id": f"item-{number}"} for number in numbers])
            events.add_events(
                connection, [build_event("u", "item-1", event_id=f"event-{number}") for number in numbers]
            )
        event_ids = [f"event-{number}" for number in range(MAX_ARRAY_LENGTH + 1)]
        connection.execute(select(schema.events).where(is_in(connection, schema.events.c.event_id, event_ids)))
        event.remove(connection, "before_cursor_execute", record_statement)

        sql_texts = [statement for statement, _ in statements]
        assert len(sql_texts) == 15
        assert sql_texts[:7] == sql_texts[7:14]
        explain = "EXPLAIN QUERY PLAN" if database.is_sqlite else "EXPLAIN"
        for statement, parameters in statements:
            plan = "\n".join(row[-1] for row in connection.exec_driver_sql(f"{explain} {statement}", parameters))
            assert not re.search(r"(SCAN|Seq Scan on) (users|user_aliases|items|events)\b", plan), (
                f"{statement}\n{plan}"
            )
