"""`paretorec experiments`: propose, plan, start, list, report, stop, promote, undo and delete."""

import json
from typing import IO, TYPE_CHECKING, Any

import click

from paretorec.errors import InvalidInput
from paretorec_offline.cli.common import create_console, json_option, open_database, replace_unprintable
from paretorec_offline.cli.recommend import open_recommender

if TYPE_CHECKING:
    from pydantic import BaseModel

    from paretorec.schemas.experiment_reports import ArmResult, Metric
    from paretorec.store.database import Record

name_argument = click.argument("name")
file_argument = click.argument("file", type=click.File("rb"))


@click.group("experiments")
def manage_experiments() -> None:
    """Compare priorities, or any request fields, on live traffic."""


@manage_experiments.command("propose")
@click.option("--scenario", help="By default, the requests that name no scenario.")
@click.option("--count", type=int, help="The maximum number of arms besides the control. Default: 3.")
@click.option("--keep", help="The floor for every arm. Default: accuracy:0.9.")
def propose_arms(**options: Any) -> None:
    """Print a definition with well-spread arms from the front, for `plan` and `start`."""
    from paretorec.schemas.experiments import ProposalRequest
    from paretorec.serving.experiments import designs

    request = _build_model(ProposalRequest, None, options)
    with open_recommender() as recommender:
        proposal = designs.propose_arms(recommender, request)
    click.echo(json.dumps({"scenario": request.scenario, "arms": proposal.arms}, indent=2))


@manage_experiments.command("plan")
@file_argument
@click.option("--lift", type=float, help="The lift to detect: 0.05 is +5%. By default, what the front predicts.")
@click.option("--users-per-day", type=float, help="By default, the present traffic.")
@json_option
def plan_experiment(file: IO[bytes], as_json: bool, **options: Any) -> None:
    """Print the users and days that the JSON definition in FILE needs. `-` reads standard input."""
    from paretorec.schemas.experiments import PlanRequest
    from paretorec.serving.experiments import designs

    request = _build_model(PlanRequest, file, options)
    with open_recommender() as recommender:
        plan = designs.plan_experiment(recommender, request)
    if as_json:
        click.echo(plan.model_dump_json())
        return
    rows = [
        [arm.name, _format_value(arm.lift, "+.1%"), _format_value(arm.users, ","), _format_value(arm.days, ".1f")]
        for arm in plan.arms
    ]
    _print_table(["arm", "lift", "users", "days"], rows)
    click.echo("\n".join([plan.verdict, *plan.notes]))


@manage_experiments.command("start")
@name_argument
@file_argument
def start_experiment(name: str, file: IO[bytes]) -> None:
    """Start the experiment NAME from the JSON definition in FILE. `-` reads standard input."""
    from paretorec.schemas.experiments import ExperimentDefinition
    from paretorec.serving.experiments import designs

    definition = _build_model(ExperimentDefinition, file, {"name": name})
    with open_recommender() as recommender:
        designs.start_experiment(recommender, definition)
    click.echo(f"Experiment {name!r} is running. Each user is enrolled by their next list.")


@manage_experiments.command("list")
@json_option
def list_experiments(as_json: bool) -> None:
    """List the experiments, newest first."""
    from paretorec.experiments.reports import describe_experiment
    from paretorec.store import experiments

    with open_database() as (_, database), database.connect() as connection:
        reports = [describe_experiment(row) for row in experiments.list_experiments(connection)]
    if as_json:
        click.echo(json.dumps([report.model_dump(mode="json", exclude={"groups", "history"}) for report in reports]))
    elif not reports:
        click.echo("There are no experiments yet. Run `paretorec experiments propose`.")
    else:
        rows = [
            [each.name, each.scenario or "-", each.status, f"{each.users:,}", each.decision, each.winner or "-"]
            for each in reports
        ]
        _print_table(["name", "scenario", "status", "users", "decision", "winner"], rows)


@manage_experiments.command("report")
@name_argument
@json_option
def show_report(name: str, as_json: bool) -> None:
    """Print an experiment's current results."""
    from paretorec.experiments.reports import update_report
    from paretorec.store import experiments

    with open_database() as (settings, database):
        update_report(settings, database, name)
        with database.connect() as connection:
            _print_report(experiments.get_experiment(connection, name), as_json)


@manage_experiments.command("stop")
@name_argument
@json_option
def stop_experiment(name: str, as_json: bool) -> None:
    """Stop an experiment, and print its final results."""
    from paretorec.experiments import lifecycle

    with open_database() as (settings, database):
        _print_report(lifecycle.stop_experiment(settings, database, name), as_json)


@manage_experiments.command("promote")
@name_argument
@click.option("--arm", help="By default the winner, or each group's winner.")
@click.option("--newcomer-arm", help="The arm whose priority newcomers get.")
def promote_arm(name: str, **options: Any) -> None:
    """Stop an experiment, and make an arm its scenario or the default."""
    from paretorec.experiments import lifecycle
    from paretorec.schemas.experiments import PromotionRequest
    from paretorec.store.experiments import describe_target

    request = _build_model(PromotionRequest, None, options)
    with open_database() as (settings, database):
        row = lifecycle.promote_arm(settings, database, name, request)
    arm, newcomer_arm = row.promotion["arm"], row.promotion["newcomer_arm"]
    suffix = f", with {newcomer_arm!r} for newcomers" if newcomer_arm else ""
    click.echo(f"Arm {arm!r} is now {describe_target(row.scenario)}{suffix}. `paretorec experiments undo` reverts it.")


@manage_experiments.command("undo")
@name_argument
def undo_promotion(name: str) -> None:
    """Restore what an experiment's promotion replaced."""
    from paretorec.experiments import lifecycle

    with open_database() as (_, database):
        lifecycle.undo_promotion(database, name)
    click.echo(f"The promotion of experiment {name!r} is undone.")


@manage_experiments.command("delete")
@name_argument
def delete_experiment(name: str) -> None:
    """Delete an experiment that has ended, with its report and enrolments."""
    from paretorec.store import experiments

    with open_database() as (_, database):
        experiments.delete_experiment(database, name)
    click.echo(f"Deleted experiment {name!r}.")


def _build_model[Model: BaseModel](model: type[Model], file: IO[bytes] | None, options: dict[str, Any]) -> Model:
    """Validate the JSON object in `file`, if any, with the `options` that were given."""
    from pydantic import ValidationError

    try:
        fields = json.load(file) if file else {}
        if not isinstance(fields, dict):
            raise InvalidInput("FILE must hold a JSON object with `arms`.")
        return model.model_validate(fields | {name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        details = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()[:5])
        raise InvalidInput("; ".join(details)) from None
    except ValueError as error:
        raise InvalidInput(f"FILE is not valid JSON: {error}") from None


def _print_report(experiment: Record, as_json: bool) -> None:
    from paretorec.experiments.reports import describe_experiment

    report = describe_experiment(experiment)
    if as_json:
        click.echo(report.model_dump_json())
        return
    header = ["arm", "users", "share", report.metric, "lift", "95% interval"]
    rows = [
        [*_format_arm(arm, report.metric), _format_value(arm.offline.lift if arm.offline and index else None, "+.1%")]
        for index, arm in enumerate(report.arms)
    ]
    click.echo(f"Experiment {report.name!r} is {report.status}. {report.verdict}")
    _print_table([*header, "offline"], rows)
    for group in report.groups:
        click.echo(f"{group.name.title()}: {group.verdict}")
        _print_table(header, [_format_arm(arm, report.metric) for arm in group.arms])


def _format_arm(arm: ArmResult, metric: Metric) -> list[str]:
    result = arm.metrics[metric]
    interval = "{:+.1%} to {:+.1%}".format(*result.lift_interval) if result.lift_interval else "-"
    lift = _format_value(result.lift, "+.1%")
    return [arm.name, f"{arm.users:,}", f"{arm.share:.0%}", f"{result.mean:.4g}", lift, interval]


def _format_value(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(*header, box=box.SIMPLE)
    for row in rows:
        table.add_row(*map(replace_unprintable, row))
    create_console().print(table)


COMMANDS = [manage_experiments]
