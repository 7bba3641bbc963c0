"""`paretorec evaluate backtest`."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from platformdirs import user_cache_path

from paretorec.system.kernel_directory import set_home_provider
from paretorec_offline.cli.common import INPUT_FILE, create_console, json_option, replace_unprintable
from paretorec_offline.cli.data_io import open_progress_bar

if TYPE_CHECKING:
    from paretorec.schemas.import_options import ImportOptions, RecordKind
    from paretorec_offline.data_io.parsed_table import Progress


def _convert_to_unix_time(_context: click.Context, _parameter: click.Parameter, time: datetime | None) -> float | None:
    return time.replace(tzinfo=UTC).timestamp() if time else None


_TIME_ARGUMENTS: dict[str, Any] = {"type": click.DateTime(), "metavar": "TIME", "callback": _convert_to_unix_time}


@click.command("backtest")
@click.argument("events", type=INPUT_FILE)
@click.option("--items", type=INPUT_FILE, help="An items file: titles, categories, prices, release dates.")
@click.option("--cutoff", **_TIME_ARGUMENTS, help="Where the replay starts. By default, at the last tenth of visits.")
@click.option("--end", **_TIME_ARGUMENTS, help="Ignore the events from this time on.")
@click.option("--visits", type=click.IntRange(50, 50_000), default=3000, show_default=True, help="Visits to score.")
@click.option(
    "--max-events", type=click.IntRange(1), default=2_000_000, show_default=True, help="Use only the latest events."
)
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), help="For training and for the sample of visits.")
@click.option("--effort", type=click.Choice(["normal", "high"]), help="As for `paretorec train`.")
@click.option("--columns", metavar="a,b,c", help="Name the columns of an events file with no header; _ ignores one.")
@click.option("--map", metavar="THEIRS=ours", multiple=True, help="Map a column of the events file to a field.")
@click.option("--type", help="Set the type of every event, such as purchase.")
@click.option("--sheet", help="The worksheet of the events file.")
@click.option("--item-columns", metavar="a,b,c", help="Like --columns, for the items file.")
@click.option("--item-map", metavar="THEIRS=ours", multiple=True, help="Like --map, for the items file.")
@click.option("--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark of both files.")
@click.option("--dates", type=click.Choice(["day-first", "month-first", "year-first"]), help="Their date order.")
@click.option("--encoding", help="Their encoding, unless it is UTF-8, UTF-16 or Windows-1252.")
@json_option
def run_backtest_command(
    cutoff: float | None,
    end: float | None,
    visits: int,
    max_events: int,
    seed: int | None,
    effort: str | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Train on the earlier events, replay the later ones, and compare the lists with tuned baselines.

    A TIME is in UTC, as 2011-11-01 or "2011-11-01 12:00:00".
    """
    from paretorec.settings import load_settings
    from paretorec_offline.evaluation.backtest.report import format_backtest_report
    from paretorec_offline.evaluation.backtest.runner import BacktestOptions, run_backtest

    overrides = {name: value for name, value in (("seed", seed), ("effort", effort)) if value is not None}
    settings = load_settings().get_training_settings(**overrides)
    # Kernels take minutes to compile, so they outlive the temporary home, but outside the user's own.
    set_home_provider(lambda: user_cache_path("paretorec"))
    files, options = _describe_files(**values), BacktestOptions(cutoff, end, visits, max_events)
    with _open_progress_report() as progress:
        result = run_backtest(files, options, settings, progress)
    if as_json:
        click.echo(json.dumps(result))
        return
    console = create_console()
    for section in format_backtest_report(result):
        console.print(replace_unprintable(section) if isinstance(section, str) else section)


def _describe_files(
    events: Path, items: Path | None, item_columns: str | None, item_map: tuple[str, ...], **values: Any
) -> dict[RecordKind, tuple[Path, ImportOptions]]:
    """Return each file with its import options. The items come first, so that none of them is taken for a charge."""
    from paretorec.schemas.import_options import ImportOptions
    from paretorec_offline.evaluation.data_loader import Source

    def describe_file(kind: RecordKind, path: Path, file_values: dict[str, Any]) -> tuple[Path, ImportOptions]:
        columns = file_values["columns"] or ",".join(Source(path).resolve_column_names(kind) or ())
        return path, ImportOptions.from_values(**file_values | {"columns": columns})

    files: dict[RecordKind, tuple[Path, ImportOptions]] = {}
    if items:
        item_values = values | {"columns": item_columns, "map": item_map, "type": None, "sheet": None}
        files["items"] = describe_file("items", items, item_values)
    return files | {"events": describe_file("events", events, values)}


@contextmanager
def _open_progress_report() -> Iterator[Progress]:
    """Yield a progress callback, which draws a bar on a terminal, and otherwise prints each stage once to stderr."""
    reported_stages = set()

    def print_stage(stage: str, _fraction: float) -> None:
        if stage not in reported_stages:
            reported_stages.add(stage)
            click.echo(f"{stage}...", err=True)

    with open_progress_bar() as draw_bar:
        yield draw_bar if sys.stderr.isatty() else print_stage
