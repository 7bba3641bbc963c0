"""Create the initial schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "events",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("user_key", sa.BigInteger(), nullable=False),
        sa.Column("item_key", sa.BigInteger(), nullable=False),
        sa.Column("type", sa.Text()),
        sa.Column("rating", sa.Double()),
        sa.Column("value", sa.Double()),
        sa.Column("timestamp", sa.Double()),
        sa.Column("event_id", sa.Text()),
        sa.Column("request_id", sa.Text()),
        sa.Column("import_id", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "ix_events_event_id",
        "events",
        ["event_id"],
        unique=True,
        sqlite_where=sa.text("event_id IS NOT NULL"),
        postgresql_where=sa.text("event_id IS NOT NULL"),
    )
    op.create_index(op.f("ix_events_user_key"), "events", ["user_key"])
    op.create_table(
        "generations",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("report", sa.JSON()),
        sa.Column("manifest", sa.JSON()),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "imports",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("summary", sa.JSON()),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "items",
        sa.Column("key", SERIAL, nullable=False),
        sa.Column("item_id", sa.Text(), nullable=False),
        sa.Column("title", sa.Text()),
        sa.Column("categories", sa.JSON()),
        sa.Column("price", sa.Double()),
        sa.Column("released_at", sa.Double()),
        sa.Column("expires_at", sa.Double()),
        sa.Column("available", sa.Boolean(), server_default=sa.true(), nullable=False),
        sa.Column("attributes", sa.JSON()),
        sa.Column("sales_title", sa.Text()),
        sa.Column("sales_price", sa.Double()),
        sa.Column("deleted", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("version", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("import_id", sa.BigInteger()),
        sa.PrimaryKeyConstraint("key"),
        sa.UniqueConstraint("item_id"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_items_version"), "items", ["version"])
    op.create_table(
        "jobs",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("options", sa.JSON()),
        sa.Column("stage", sa.Text()),
        sa.Column("progress", sa.Double(), server_default="0", nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("note", sa.Text()),
        sa.Column("cancel_requested", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("generation_id", sa.BigInteger()),
        sa.Column("scheduled_for", sa.Double()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("started_at", sa.Double()),
        sa.Column("finished_at", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("scheduled_for"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_jobs_status"), "jobs", ["status"])
    op.create_table(
        "sales",
        sa.Column("item_key", sa.BigInteger(), nullable=False),
        sa.Column("import_id", sa.BigInteger(), nullable=False),
        sa.Column("title", sa.Text()),
        sa.Column("price", sa.Double()),
        sa.PrimaryKeyConstraint("item_key", "import_id"),
    )
    op.create_index(op.f("ix_sales_import_id"), "sales", ["import_id"])
    op.create_table(
        "state",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("generation_id", sa.BigInteger()),
        sa.Column("catalogue_version", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("default_priority", sa.JSON()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "users",
        sa.Column("key", SERIAL, nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("attributes", sa.JSON()),
        sa.Column("priority", sa.JSON()),
        sa.Column("version", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("import_id", sa.BigInteger()),
        sa.PrimaryKeyConstraint("key"),
        sa.UniqueConstraint("user_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "arrays",
        sa.Column("generation_id", SERIAL, nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("part", sa.Integer(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["generation_id"], ["generations.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("generation_id", "digest", "part"),
    )
    op.create_table(
        "pools",
        sa.Column("generation_id", SERIAL, nullable=False),
        sa.Column("user_key", SERIAL, nullable=False),
        sa.Column("user_version", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["generation_id"], ["generations.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["user_key"], ["users.key"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("generation_id", "user_key"),
    )
    op.create_index(op.f("ix_pools_user_key"), "pools", ["user_key"])
    if op.get_bind().dialect.name == "postgresql":
        # These columns barely compress, and attempting compression doubles the time that Postgres takes to store them.
        op.execute("ALTER TABLE arrays ALTER data SET STORAGE EXTERNAL")
        op.execute("ALTER TABLE pools ALTER data SET STORAGE EXTERNAL")
    op.execute("INSERT INTO state (id) VALUES (1)")
