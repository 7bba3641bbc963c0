"""Asks on a terminal before an import takes most of the catalogue off sale."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from paretorec.errors import ConfirmationRequired

if TYPE_CHECKING:
    from paretorec.schemas.import_options import ImportOptions


def run_with_confirmation[T](run_import: Callable[[ImportOptions], T], options: ImportOptions) -> T:
    """Return the result of `run_import`. After a prompt it runs again, so that no lock is held meanwhile."""
    try:
        return run_import(options)
    except ConfirmationRequired as error:
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            raise
        click.confirm(f"{error.details['warning']} Import anyway?", abort=True, err=True)
    return run_import(options.model_copy(update={"confirm": True}))
