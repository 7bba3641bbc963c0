"""Add experiments, their periods and enrolments, and the default fields."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    json_document = sa.JSON(none_as_null=True)
    op.add_column("state", sa.Column("default_fields", json_document))
    op.create_table(
        "experiments",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False, unique=True),
        sa.Column("scenario", sa.Text()),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("stopped_at", sa.Double()),
        sa.Column("reported_at", sa.Double(), nullable=False),
        sa.Column("update_due_at", sa.Double(), server_default="0", nullable=False),
        sa.Column("catalogue_version", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("definition", json_document, nullable=False),
        sa.Column("predictions", json_document, nullable=False),
        sa.Column("promotion", json_document),
        sa.Column("report", json_document, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "experiment_periods",
        sa.Column(
            "experiment_id", sa.BigInteger(), sa.ForeignKey("experiments.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("period", sa.Integer(), primary_key=True),
        sa.Column("shares", json_document, nullable=False),
    )
    op.create_table(
        "enrolments",
        sa.Column("experiment_id", sa.BigInteger(), primary_key=True),
        sa.Column("user_id", sa.Text(), primary_key=True),
        sa.Column("period", sa.Integer(), nullable=False),
        sa.Column("user_group", sa.Integer(), nullable=False),
        sa.Column("arm", sa.Integer(), nullable=False),
        sa.Column("enrolled_at", sa.Double(), nullable=False),
        sa.Column("after_event_id", sa.BigInteger(), nullable=False),
        sa.Column("user_version", sa.BigInteger()),
        sa.Column("revenue", sa.Double(), server_default="0", nullable=False),
        sa.Column("has_bought", sa.Integer(), server_default="0", nullable=False),
        sa.Column("prior_revenue", sa.Double(), server_default="0", nullable=False),
        sa.Column("prior_purchase_count", sa.Integer(), server_default="0", nullable=False),
        sa.Column("prior_event_count", sa.Integer(), server_default="0", nullable=False),
        sqlite_with_rowid=False,
    )
