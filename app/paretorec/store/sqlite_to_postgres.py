"""Copies every table from a SQLite database to an empty Postgres database."""

from typing import Any

from sqlalchemy import Connection, Table, delete, func, select, text

from paretorec.errors import Conflict
from paretorec.store.database import Database
from paretorec.store.schema import metadata, state


def copy_database(source: Database, target: Database) -> dict[str, int]:
    """Copy a consistent snapshot of `source` to `target` in one transaction. Return the row counts by table name."""
    with source.read() as source_connection, target.write() as target_connection:
        for table in metadata.sorted_tables:
            target_connection.exec_driver_sql(f"LOCK TABLE {table.name} IN EXCLUSIVE MODE")
            if table is not state and target_connection.execute(select(table).limit(1)).first():
                raise Conflict(f"The target database already has rows in {table.name}. Copy into an empty one.")
        target_connection.execute(delete(state))
        row_counts = {
            table.name: _copy_table(source_connection, target_connection, table) for table in metadata.sorted_tables
        }
        target_connection.exec_driver_sql("ANALYZE")
    return row_counts


def _copy_table(source: Connection, target: Connection, table: Table) -> int:
    """Copy the rows of `table`, advance its sequence past them, and return their count."""
    column_names = ", ".join(f'"{column.name}"' for column in table.columns)
    driver_connection: Any = target.connection.driver_connection
    # The values need no conversion: Postgres parses SQLite's JSON text, and its 0 and 1 for booleans.
    with driver_connection.cursor() as cursor:
        with cursor.copy(f"COPY {table.name} ({column_names}) FROM STDIN") as copy:
            for row in source.exec_driver_sql(f"SELECT {column_names} FROM {table.name}"):
                copy.write_row(row)
        row_count: int = cursor.rowcount
    if (serial_column := table.autoincrement_column) is not None:
        sequence_name = func.pg_get_serial_sequence(table.name, serial_column.name)
        # Past deleted rows too, since keys are never reused and the rollups have counted those ids.
        last_id = source.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = :name"), {"name": table.name})
        target.execute(select(func.setval(sequence_name, func.greatest(func.max(serial_column), last_id or None))))
    return row_count
