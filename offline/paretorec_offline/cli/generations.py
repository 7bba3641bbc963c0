"""`paretorec generations list`, `activate` and `prune`."""

import json
from datetime import UTC, datetime

import click

from paretorec_offline.cli.common import create_console, json_option, open_database


@click.group("generations")
def manage_generations() -> None:
    """List, activate or prune the generations that training produced."""


@manage_generations.command("list")
@json_option
def list_generations(as_json: bool) -> None:
    """List each generation's record counts and quality, newest first."""
    from rich import box
    from rich.table import Table

    from paretorec.store import generations

    with open_database() as (_, database), database.connect() as connection:
        rows = generations.list_generations(connection)
    if as_json:
        click.echo(json.dumps([generations.describe_generation(row) for row in rows]))
        return
    if not rows:
        click.echo("There are no generations yet. Run `paretorec train`.")
        return
    table = Table("id", "trained (UTC)", "events", "users", "items", "hybrids", "accuracy", box=box.SIMPLE)
    for row in rows:
        counts, quality = row.report["counts"], row.report["quality"]
        table.add_row(
            f"{row.id} active" if row.active else str(row.id),
            f"{datetime.fromtimestamp(row.created_at, UTC):%Y-%m-%d %H:%M}",
            *(f"{counts[name]:,}" for name in ("events", "users", "items")),
            *((str(quality["hybrids"]), f"{quality['best']['accuracy']:.4f}") if quality else ("1", "unmeasured")),
        )
    create_console().print(table)


@manage_generations.command("activate")
@click.argument("generation_id", type=click.IntRange(0, 2**63 - 1))
def activate_generation(generation_id: int) -> None:
    """Activate a generation. Running servers switch to it automatically."""
    from paretorec.store import generations
    from paretorec.store.activation import prepare_activation

    with open_database() as (settings, database):
        prepare_activation(database, generation_id, settings)
        generations.activate_generation(database, generation_id)
    click.echo(f"Generation {generation_id} is active.")


@manage_generations.command("prune")
@click.option("--keep", type=click.IntRange(0), required=True, help="The number of newest generations to keep.")
def prune_generations(keep: int) -> None:
    """Delete old generations. The active generation is always kept."""
    from paretorec.settings import load_settings
    from paretorec.store import artifact_cache, generations, space
    from paretorec.system.disk import HEADROOM_BYTES, get_free_bytes

    settings = load_settings()
    # Free disk space first, because opening the database writes to the disk.
    with space.release_reserve(settings):
        if settings.home.exists() and get_free_bytes(settings.home) < HEADROOM_BYTES:
            artifact_cache.delete_cached_arrays(settings.home)
        with open_database() as (_, database), database.lock("training", wait=False):
            deleted_ids = generations.prune_generations(database, keep)
            space.prepare_space_reclaim(database)
            space.shrink_database(database)
    click.echo(f"Deleted: {', '.join(map(str, deleted_ids)) or 'none'}.")


COMMANDS = [manage_generations]
