"""Options and resources shared by the commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from paretorec.errors import Unavailable

if TYPE_CHECKING:
    from rich.console import Console

    from paretorec.settings import Settings
    from paretorec.store.database import Database

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def create_console(stderr: bool = False) -> Console:
    """Return a console with markup disabled, so that users' titles and ids are printed literally."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextmanager
def open_database() -> Iterator[tuple[Settings, Database]]:
    """Yield the settings and their open database. Convert an operational database error into Unavailable."""
    from sqlalchemy.exc import OperationalError

    from paretorec.settings import load_settings
    from paretorec.store.database import Database

    settings = load_settings()
    try:
        database = Database.open(settings)
        try:
            yield settings, database
        finally:
            database.close()
    except OperationalError as error:
        raise Unavailable(f"The database failed: {error.orig}") from error


def replace_unprintable(text: str) -> str:
    """Return `text` with spaces for unprintable characters, so that a file cannot inject terminal escape sequences."""
    return "".join(character if character.isprintable() else " " for character in text)
