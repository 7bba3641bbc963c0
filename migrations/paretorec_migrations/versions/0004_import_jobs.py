"""Add the columns of import jobs. Every existing job is a training job."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("kind", sa.Text(), server_default="training", nullable=False))
    op.add_column("jobs", sa.Column("result", sa.JSON(none_as_null=True)))
    op.add_column("jobs", sa.Column("heartbeat_at", sa.Double()))
