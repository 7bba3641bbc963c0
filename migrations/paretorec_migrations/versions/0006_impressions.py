"""Add the impression log, attributions and the analytics rollups."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "impressions",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("served_at", sa.Double(), nullable=False),
        sa.Column("request_id", sa.Text(), nullable=False, unique=True),
        sa.Column("user_id", sa.Text()),
        sa.Column("scenario", sa.Text()),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("priority", sa.Text()),
        sa.Column("generation", sa.BigInteger()),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("experiment", sa.Text()),
        sa.Column("arm", sa.Text()),
        sa.Column("item_ids", sa.Text(), nullable=False),
        sa.Column("block", sa.BigInteger(), server_default="0", nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_impressions_user_id", "impressions", ["block", "user_id", "served_at"])
    op.create_table(
        "erasures",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("erased_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_erasures_erased_at", "erasures", ["erased_at"])
    op.create_table(
        "attributions",
        sa.Column(
            "event_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True, autoincrement=False
        ),
        sa.Column("impression_id", sa.BigInteger(), nullable=False),
        sa.Column("item_key", sa.BigInteger(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("quantity", sa.Double(), nullable=False),
        sa.Column("revenue", sa.Double(), nullable=False),
    )
    op.create_index("ix_attributions_impression_id", "attributions", ["impression_id"])
    op.create_table(
        "experiment_lists",
        sa.Column("user_id", sa.Text(), primary_key=True),
        sa.Column("experiment", sa.Text(), primary_key=True),
        sa.Column("list_count", sa.BigInteger(), nullable=False),
        sa.Column("clicked_count", sa.BigInteger(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rollups",
        sa.Column("period_seconds", sa.Integer(), primary_key=True),
        sa.Column("start", sa.BigInteger(), primary_key=True),
        sa.Column("scenario", sa.Text(), primary_key=True),
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("priority", sa.Text(), primary_key=True),
        sa.Column("lists", sa.BigInteger(), nullable=False),
        sa.Column("fallback_lists", sa.BigInteger(), nullable=False),
        sa.Column("clicked_lists", sa.BigInteger(), nullable=False),
        sa.Column("clicks", sa.BigInteger(), nullable=False),
        sa.Column("purchases", sa.BigInteger(), nullable=False),
        sa.Column("returns", sa.BigInteger(), nullable=False),
        sa.Column("revenue", sa.Double(), nullable=False),
        sa.Column("item_bitmap", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "rollup_progress",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("progress", sa.JSON(none_as_null=True), nullable=False),
    )
