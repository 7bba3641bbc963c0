"""Add detected charges, receipt times, repeated events and random user versions, and backfill existing rows."""

import secrets
import time

import sqlalchemy as sa
from alembic import op

from paretorec.policies.charges import is_charge
from paretorec.store.receipt_times import RECEIPT_STEP_SECONDS

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table_name, column_name in (("items", "is_charge"), ("items", "is_explicit"), ("imports", "undo_started")):
        op.add_column(table_name, sa.Column(column_name, sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("events", sa.Column("received_at", sa.Double()))
    op.add_column("state", sa.Column("removal_count", sa.BigInteger(), server_default="0", nullable=False))
    op.create_table(
        "repeated_events",
        sa.Column("import_id", sa.BigInteger(), nullable=False),
        sa.Column("first_id", sa.BigInteger(), nullable=False),
        sa.Column("last_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("import_id", "first_id"),
    )
    connection = op.get_bind()
    _flag_explicit_items(connection)
    _flag_charges(connection)
    _backfill_receipt_times(connection)
    _randomise_user_versions(connection)


def _flag_explicit_items(connection: sa.Connection) -> None:
    """Set `is_explicit` on items that have a catalogue field, or that an import of items may have listed."""
    connection.exec_driver_sql(
        """UPDATE items SET is_explicit = true
        WHERE title IS NOT NULL OR categories IS NOT NULL OR price IS NOT NULL OR released_at IS NOT NULL
            OR expires_at IS NOT NULL OR attributes IS NOT NULL
            OR (import_id IS NULL AND available AND EXISTS (SELECT 1 FROM imports WHERE kind = 'items'))"""
    )


def _flag_charges(connection: sa.Connection) -> None:
    """Set `is_charge` by running detection again: `likely_charges` in stored summaries can include products."""
    rows = connection.exec_driver_sql("SELECT key, item_id, sales_title, sales_price FROM items WHERE NOT is_explicit")
    if charge_keys := [{"key": key} for key, item_id, title, price in rows if is_charge(item_id, title, price)]:
        connection.execute(sa.text("UPDATE items SET is_charge = true WHERE key = :key"), charge_keys)


def _backfill_receipt_times(connection: sa.Connection) -> None:
    statement = """UPDATE events SET received_at = :now - :step * future.steps FROM (
        SELECT id, dense_rank() OVER (PARTITION BY user_key ORDER BY timestamp DESC) AS steps
        FROM events WHERE timestamp > :now
    ) AS future WHERE future.id = events.id"""
    connection.execute(sa.text(statement), {"now": time.time(), "step": RECEIPT_STEP_SECONDS})


def _randomise_user_versions(connection: sa.Connection) -> None:
    """Offset the versions of users and their pools by a random number, since diverged copies have equal counters."""
    offset = {"offset": secrets.randbits(62)}
    connection.execute(sa.text("UPDATE users SET version = version + :offset"), offset)
    connection.execute(sa.text("UPDATE pools SET user_version = user_version + :offset"), offset)
