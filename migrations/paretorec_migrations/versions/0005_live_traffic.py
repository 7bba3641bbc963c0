"""Add the change log of events, events' prices and baskets, scenarios, named keys and user aliases."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.alter_column("state", "removal_count", new_column_name="event_revision")
    op.add_column("state", sa.Column("configuration_version", sa.BigInteger(), server_default="0", nullable=False))
    op.add_column("state", sa.Column("token_secret", sa.Text()))
    op.execute(sa.text("UPDATE state SET token_secret = :secret").bindparams(secret=secrets.token_hex(32)))
    op.add_column("imports", sa.Column("after_event_id", sa.BigInteger(), server_default="0", nullable=False))
    op.add_column("events", sa.Column("price", sa.Double()))
    op.add_column("events", sa.Column("basket_id", sa.Text()))
    op.create_table(
        "event_changes",
        sa.Column("revision", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("after_event_id", sa.BigInteger()),
        sa.Column("user_keys", sa.JSON(none_as_null=True), nullable=False),
    )
    op.create_table(
        "scenarios",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("fields", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "api_keys",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("access", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False, unique=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double()),
    )
    op.create_table(
        "user_aliases",
        sa.Column("alias", sa.Text(), primary_key=True),
        sa.Column("user_key", sa.BigInteger(), sa.ForeignKey("users.key", ondelete="CASCADE"), nullable=False),
        sa.Column("former_key", sa.BigInteger(), nullable=False),
    )
    op.create_index("ix_user_aliases_user_key", "user_aliases", ["user_key"])
    op.create_index("ix_user_aliases_former_key", "user_aliases", ["former_key"])
