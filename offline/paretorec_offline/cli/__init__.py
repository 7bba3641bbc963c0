"""The `paretorec` command.

Each command module lists its `COMMANDS`. All are imported at start-up, so they import slow libraries inside functions.
"""

import importlib
import pkgutil
from pathlib import Path
from typing import Any

import click

from paretorec.errors import ParetorecError
from paretorec.system.cpu import limit_native_threads
from paretorec.system.kernel_directory import set_home_provider
from paretorec_offline.cli.common import replace_unprintable
from paretorec_offline.system_libraries import explain_missing_openmp

DEFERRED_MODULES = {"front_table", "training_summary"}
"""Not imported at start-up: they define no command, and load numerical libraries."""


def _load_home_setting() -> Path:
    from paretorec.settings import load_settings

    return load_settings().home


class RootGroup(click.Group):
    """Configures the process before any command, and reports a ParetorecError without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        limit_native_threads()
        set_home_provider(_load_home_setting)
        try:
            with explain_missing_openmp():
                return super().invoke(ctx)
        except ParetorecError as error:
            # A message can quote a file's cells, which must not reach the terminal as escape sequences.
            raise click.ClickException("\n".join(map(replace_unprintable, str(error).split("\n")))) from error


@click.group(cls=RootGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="paretorec")
def main() -> None:
    """Recommendations with measured trade-offs between accuracy, novelty, diversity, revenue and recency."""


def _register_commands() -> None:
    for module_info in pkgutil.iter_modules(__path__):
        if module_info.name not in DEFERRED_MODULES:
            module = importlib.import_module(f"{__name__}.{module_info.name}")
            for command in getattr(module, "COMMANDS", ()):
                main.add_command(command)


_register_commands()
