"""Alembic revisions. `paretorec.store.database` applies them when it opens a database."""
