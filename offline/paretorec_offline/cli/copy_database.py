"""`paretorec copy-from-sqlite`."""

from contextlib import closing
from pathlib import Path

import click

from paretorec.errors import InvalidInput
from paretorec_offline.cli.common import open_database


@click.command("copy-from-sqlite")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def copy_from_sqlite(file: Path) -> None:
    """Migrate to Postgres: copy a whole paretorec.db into the empty database that the settings name."""
    from sqlalchemy import URL
    from sqlalchemy.exc import DatabaseError

    from paretorec.store.database import REVISION, Database
    from paretorec.store.sqlite_to_postgres import copy_database

    with open_database() as (_, target), closing(Database(URL.create("sqlite", database=str(file)))) as source:
        if target.is_sqlite:
            raise InvalidInput(
                "The target is SQLite. Set PARETOREC_DATABASE_URL to the Postgres database to copy into."
            )
        try:
            revision = source.get_revision()
        except DatabaseError as error:
            raise InvalidInput(f"{file} cannot be read as SQLite: {error.orig}.") from None
        if revision != REVISION:
            raise InvalidInput(
                f"{file} has schema revision {revision}, but this release needs {REVISION}. "
                "If it is older, run `paretorec status` on it to migrate it."
            )
        row_counts = copy_database(source, target)
    click.echo(
        "Copied {events:,} events, {users:,} users, {items:,} items and {generations} generations.".format(**row_counts)
    )


COMMANDS = [copy_from_sqlite]
