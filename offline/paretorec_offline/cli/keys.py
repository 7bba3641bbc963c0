"""`paretorec keys`, and its subcommands `create`, `list` and `revoke`."""

import json

import click

from paretorec_offline.cli.common import create_console, json_option, open_database


def _validate_key_name(_context: click.Context, _parameter: click.Parameter, name: str) -> str:
    from pydantic import TypeAdapter, ValidationError

    from paretorec.schemas.keys import KeyName

    try:
        return TypeAdapter[str](KeyName).validate_python(name)
    except ValidationError:
        raise click.BadParameter("use up to 64 letters, digits and ._- and start with a letter or digit") from None


name_argument = click.argument("name", callback=_validate_key_name)


@click.group("keys", invoke_without_command=True)
@json_option
@click.pass_context
def manage_keys(context: click.Context, as_json: bool) -> None:
    """Print the API key and the admin key, generating them if the settings have none. Or manage named keys."""
    if context.invoked_subcommand:
        return
    from paretorec.auth import Keys
    from paretorec.settings import load_settings

    keys = Keys.from_settings(load_settings())
    if as_json:
        click.echo(json.dumps({"api_key": keys.api, "admin_key": keys.admin}))
    else:
        click.echo(f"PARETOREC_API_KEY={keys.api}\nPARETOREC_ADMIN_KEY={keys.admin}")


@manage_keys.command("create")
@name_argument
@click.option("--admin", "is_admin", is_flag=True, help="Give the key admin access instead of API access.")
@json_option
def create_key(name: str, is_admin: bool, as_json: bool) -> None:
    """Create a key that every replica accepts, and print it. It cannot be shown again."""
    from paretorec.schemas.keys import CreatedKey
    from paretorec.store import api_keys

    with open_database() as (_, database), database.write() as connection:
        key, row = api_keys.create_key(connection, name, "admin" if is_admin else "api")
    click.echo(CreatedKey(key=key, **row._asdict()).model_dump_json() if as_json else key)


@manage_keys.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List the named keys, oldest first, including the revoked ones."""
    from rich import box
    from rich.table import Table

    from paretorec.schemas.keys import StoredKey
    from paretorec.store import api_keys

    with open_database() as (_, database), database.connect() as connection:
        keys = [StoredKey(**row._asdict()).model_dump() for row in api_keys.list_keys(connection)]
    if as_json:
        click.echo(json.dumps(keys))
        return
    if not keys:
        click.echo("There are no named keys. Create one with `paretorec keys create NAME`.")
        return
    table = Table("name", "access", "created (UTC)", "revoked (UTC)", box=box.SIMPLE)
    table.columns[0].overflow = "fold"  # `revoke` needs the whole name
    for key in keys:
        times = ((key[field] or "")[:16].replace("T", " ") for field in ("created_at", "revoked_at"))
        table.add_row(key["name"], key["access"], *times)
    create_console().print(table)


@manage_keys.command("revoke")
@name_argument
def revoke_key(name: str) -> None:
    """Revoke a named key and the tokens that it issued."""
    from paretorec.store import api_keys

    with open_database() as (_, database), database.write() as connection:
        api_keys.revoke_key(connection, name)
    click.echo(f"Revoked {name}. Running servers reject it within a second.")


COMMANDS = [manage_keys]
