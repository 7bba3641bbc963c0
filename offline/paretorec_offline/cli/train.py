"""`paretorec train`."""

from typing import TYPE_CHECKING, Any

import click

from paretorec.errors import ParetorecError
from paretorec_offline.cli.common import create_console, open_database

if TYPE_CHECKING:
    from paretorec.settings import Settings
    from paretorec.store.database import Database


@click.command("train")
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), help="The same seed and data give the same front.")
@click.option(
    "--effort",
    type=click.Choice(["normal", "high"]),
    help="`high` adds a sequence network and a wider search, and takes minutes longer. Default: the `effort` setting.",
)
@click.option(
    "--gradient", is_flag=True, default=None, help="Also train Mult-VAE checkpoints by multi-gradient descent."
)
def train_model(**options: Any) -> None:
    """Train the constituents, search for the front, and activate the result."""
    with open_database() as (settings, database):
        run_training(settings, database, {name: value for name, value in options.items() if value is not None})


def run_training(settings: Settings, database: Database, options: dict[str, Any]) -> None:
    """Run a training job with progress bars, and print its summary. `options` override the training settings.

    Raise ParetorecError unless the new generation was activated.
    """
    from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

    from paretorec.serving.fronts import load_generation_metadata
    from paretorec.store import generations
    from paretorec_offline.cli.training_summary import print_summary
    from paretorec_offline.jobs.runner import run_training_job
    from paretorec_offline.jobs.subprocess_runner import TrainingProgress

    task_ids_by_stage: dict[str, TaskID] = {}
    progress_bars = Progress(
        TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn(), console=create_console(stderr=True)
    )

    def update_progress_bars(progress: TrainingProgress) -> None:
        if progress.stage not in task_ids_by_stage:
            for task_id in task_ids_by_stage.values():
                progress_bars.update(task_id, completed=1)
            task_ids_by_stage[progress.stage] = progress_bars.add_task(progress.stage, total=1)
        progress_bars.update(task_ids_by_stage[progress.stage], completed=progress.stage_fraction)

    with progress_bars:
        job = run_training_job(settings, database, options, update_progress_bars)
    if job.status != "succeeded":
        raise ParetorecError(job.error or f"Job {job.id} was cancelled. The active generation is unchanged.")
    with database.connect() as connection:
        report = generations.get_generation(connection, job.generation_id).report
    model = load_generation_metadata(database, job.generation_id).model
    basket_front = model.basket_model.fronts["hybrid"] if model.basket_model else None
    print_summary(job.generation_id, report, model.fronts["hybrid"], basket_front)
    if job.note:
        raise ParetorecError(job.note)


COMMANDS = [train_model]
