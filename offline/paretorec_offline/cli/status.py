"""`paretorec status`, which loads no numerical library."""

import json

import click

from paretorec_offline.cli.common import json_option, open_database


@click.command("status")
@json_option
def show_status(as_json: bool) -> None:
    """Show the record counts and the active generation."""
    from paretorec.store.state import read_summary

    with open_database() as (settings, database), database.read() as connection:
        summary = read_summary(connection) | {"home": str(settings.home), "database": database.url.get_backend_name()}
    if as_json:
        click.echo(json.dumps(summary))
        return
    for name, value in summary.items():
        formatted_value = f"{value:,}" if isinstance(value, int) else "none" if value is None else value
        click.echo(f"{name.replace('_', ' ').capitalize():12}{formatted_value}")
    if summary["generation"] is None:
        click.echo(f"\nNext: paretorec {'train' if summary['events'] else 'import events FILE'}")


COMMANDS = [show_status]
