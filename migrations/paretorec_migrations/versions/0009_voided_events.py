"""Add the state of an event whose order was refunded or cancelled, and the imports' claims that set it."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("events", sa.Column("void_state", sa.Integer()))
    op.create_table(
        "void_claims",
        sa.Column("event_key", sa.BigInteger(), primary_key=True),
        sa.Column("import_id", sa.BigInteger(), primary_key=True, index=True),
        sa.Column("item_key", sa.BigInteger(), nullable=False),
        sa.Column("void_state", sa.Integer()),
    )
