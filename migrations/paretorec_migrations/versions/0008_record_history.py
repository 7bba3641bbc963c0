"""Add the staging table and the undo data of item and user imports. Earlier imports have no undo data."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("imports", sa.Column("history_row_count", sa.BigInteger()))
    op.create_table(
        "record_history",
        sa.Column("import_id", sa.BigInteger(), primary_key=True),
        sa.Column("record_id", sa.Text(), primary_key=True),
        sa.Column("seen_version", sa.BigInteger()),
        sa.Column("previous", sa.Text()),
        sa.Column("patch", sa.Text()),
        sa.Column("later_patch", sa.Text()),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "staged_records",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("record_id", sa.Text(), nullable=False),
        sa.Column("record_key", sa.BigInteger()),
        *(sa.Column(name, sa.Text()) for name in ("title", "categories", "attributes")),
        *(sa.Column(name, sa.Double()) for name in ("price", "released_at", "expires_at")),
        *(sa.Column(name, sa.Boolean()) for name in ("available", "is_explicit", "deleted", "is_retained")),
    )
