"""`paretorec evaluate`: runs a backtest, or each paper's experiment, on any dataset."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from paretorec_offline.cli.backtest import run_backtest_command
from paretorec_offline.cli.common import INPUT_FILE, create_console, json_option
from paretorec_offline.cli.data_io import open_progress_bar, parse_map_option

if TYPE_CHECKING:
    from paretorec_offline.evaluation.data_loader import ExperimentData

OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@click.group("evaluate")
def evaluate_group() -> None:
    """Run a backtest or a paper's experiment on an events file. Nothing is stored."""


def _parse_column_names(_context: click.Context, _parameter: click.Parameter, value: str | None) -> list[str] | None:
    return [name.strip() for name in value.split(",")] if value else None


def _validate_plot_path(_context: click.Context, _parameter: click.Parameter, path: Path | None) -> Path | None:
    """Reject an unusable `path` before the experiment starts, since it runs for minutes."""
    if path and path.suffix.lower() not in PLOT_SUFFIXES:
        raise click.BadParameter(f"the file name {path.name} must end in {', '.join(PLOT_SUFFIXES)}.")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"the directory {path.parent} does not exist.")
    return path


def _add_experiment_options(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with the argument and options that both experiments share."""
    column_list_arguments: dict[str, Any] = {"metavar": "a,b,c", "callback": _parse_column_names}
    options = [
        click.argument("events", type=INPUT_FILE),
        click.option("--items", type=INPUT_FILE, help="An items file: titles, categories, prices, release dates."),
        click.option("--columns", **column_list_arguments, help="Column names for an events file with no header."),
        click.option("--item-columns", **column_list_arguments, help="Column names for an items file with no header."),
        click.option(
            "--map",
            "mapping",
            metavar="THEIRS=ours",
            multiple=True,
            callback=parse_map_option,
            help="Map a source column to a field.",
        ),
        click.option("--seed", type=click.IntRange(0, 2**30), default=0, show_default=True, help="The first seed."),
        click.option("--seeds", type=click.IntRange(1, 100), default=1, show_default=True, help="Seeds to average."),
        click.option("--plot", type=OUTPUT_FILE, callback=_validate_plot_path, help="Save a plot to this file."),
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _load_input_files(
    events: Path,
    columns: list[str] | None,
    mapping: dict[str, str],
    items: Path | None,
    item_columns: list[str] | None,
    users: Path | None = None,
    user_columns: list[str] | None = None,
) -> ExperimentData:
    """Return the experiment's data, and print any warnings about skipped rows to stderr."""
    from paretorec.settings import load_settings
    from paretorec_offline.evaluation.data_loader import Source, load_experiment_data

    with warnings.catch_warnings(record=True) as caught_warnings:
        data = load_experiment_data(
            Source(events, columns, mapping),
            Source(items, item_columns) if items else None,
            Source(users, user_columns) if users else None,
            load_settings().get_training_settings(),
        )
    for warning in caught_warnings:
        click.echo(warning.message, err=True)
    return data


@evaluate_group.command("hybrids")
@_add_experiment_options
@click.option("--users", type=INPUT_FILE, help="A users file with attributes, which UAKNN requires.")
@click.option(
    "--user-columns",
    metavar="a,b,c",
    callback=_parse_column_names,
    help="Column names for a users file with no header.",
)
@click.option("--generations", type=click.IntRange(1), default=300, show_default=True, help="Generations per search.")
@click.option("--paper-only", is_flag=True, help="Omit the rows that use paretorec's extensions.")
def run_hybrids_experiment(
    seed: int, seeds: int, plot: Path | None, as_json: bool, generations: int, paper_only: bool, **file_options: Any
) -> None:
    """Ribeiro et al.: seven constituents, three baselines, and the Pareto-efficient hybrids and rankings."""
    from paretorec_offline.evaluation import plots, reports
    from paretorec_offline.evaluation.ribeiro.experiment import evaluate_hybrids

    with open_progress_bar() as report_progress:
        data = _load_input_files(**file_options)
        result = evaluate_hybrids(data, range(seed, seed + seeds), generations, paper_only, report_progress)
    click.echo(json.dumps(result)) if as_json else create_console().print(reports.format_hybrids_report(result))
    if plot:
        plots.plot_hybrids(result).savefig(plot)


@evaluate_group.command("gradient")
@_add_experiment_options
@click.option("--epochs", type=click.IntRange(1), default=50, show_default=True, help="Epochs per training run.")
@click.option(
    "--max-items",
    type=click.IntRange(2),
    default=5000,
    show_default=True,
    help="The number of most popular items to use.",
)
def run_gradient_experiment(
    seed: int, seeds: int, plot: Path | None, as_json: bool, epochs: int, max_items: int, **file_options: Any
) -> None:
    """Mitrevski et al.: plain SMSGDA, SMSGDA with an Adam step, and Adamize, each with a tuned learning rate."""
    from paretorec_offline.gradient import require_gradient_extra

    require_gradient_extra()
    from paretorec_offline.evaluation import plots, reports
    from paretorec_offline.evaluation.mitrevski.experiment import evaluate_gradient

    with open_progress_bar() as report_progress:
        dataset = _load_input_files(**file_options).dataset
        result = evaluate_gradient(dataset, range(seed, seed + seeds), epochs, max_items, report_progress)
    click.echo(json.dumps(result)) if as_json else create_console().print(reports.format_gradient_report(result))
    if plot:
        plots.plot_gradient(result).savefig(plot)


evaluate_group.add_command(run_backtest_command)

COMMANDS = [evaluate_group]
