"""The `paretorec import` and `paretorec export` commands."""

import gc
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from paretorec_offline.cli.common import create_console, json_option, open_database, replace_unprintable
from paretorec_offline.cli.import_confirmation import run_with_confirmation
from paretorec_offline.cli.import_summary import format_count, format_import_summary, format_undo_result
from paretorec_offline.cli.recommend import add_request_options, build_request, open_recommender

if TYPE_CHECKING:
    from paretorec.schemas.import_options import RecordKind
    from paretorec_offline.data_io.parsed_table import Progress
    from paretorec_offline.data_io.readers.sources import Source

RECORD_KINDS: tuple[RecordKind, ...] = ("events", "items", "users")
SOURCES_HELP = (
    "A SOURCE is a file of delimited text, JSON, Parquet or xlsx, optionally gzipped; a zip archive or a directory of "
    "such files; - for standard input; or the URL of a database, with --query. Several sources make one import."
)
output_file_argument = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))


@click.group("import")
def import_group() -> None:
    """Load events, items or users from files or a database."""


@click.group("export")
def export_group() -> None:
    """Write records to a .csv, .tsv, .jsonl, .json, .parquet or .xlsx file; add .gz to compress it."""


def parse_map_option(
    _context: click.Context, _parameter: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, str]:
    """Return the target field by source column. A click callback for `--map`."""
    from paretorec.schemas.import_options import parse_column_mapping

    return parse_column_mapping(assignments)


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector in the block, and then freeze the surviving objects.

    An import creates few reference cycles, and scanning for them, mostly at exit, takes a tenth of its time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _parse_sources(arguments: tuple[str, ...], query: str | None) -> list[Source]:
    """Return the source that each of `arguments` names. No error quotes a URL, since it may contain a password."""
    from paretorec_offline.data_io.readers.query import QuerySource
    from paretorec_offline.data_io.readers.sources import StreamSource

    if query is not None:
        if len(arguments) > 1:
            raise click.UsageError("--query takes exactly one SOURCE, the URL of a database.")
        return [QuerySource(arguments[0], query)]
    if arguments.count("-") > 1:
        raise click.UsageError("Standard input can be read only once. Pass - once.")
    for argument in arguments:
        if argument != "-" and not os.path.exists(argument):  # noqa: PTH110, since `Path("")` exists
            if re.search(r"://|password=|:.*@", argument):
                raise click.UsageError("A URL must name a database, and needs --query SQL. Download a file first.")
            raise click.BadParameter(f"File {click.format_filename(argument)!r} does not exist.", param_hint="SOURCE")
    return [StreamSource("standard input", sys.stdin.buffer) if name == "-" else Path(name) for name in arguments]


def _add_import_command(kind: RecordKind) -> click.Command:
    @import_group.command(kind, help=f"Import {kind} from files or a database.\n\n{SOURCES_HELP}")
    @click.argument("arguments", metavar="SOURCE...", nargs=-1, required=True)
    @click.option("--query", metavar="SQL", help="The SELECT to run, if SOURCE is the URL of a database.")
    @click.option("--columns", metavar="a,b,c", help="Name the columns of a file with no header; _ ignores one.")
    @click.option("--map", metavar="THEIRS=ours", multiple=True, help="Map a source column to a field.")
    @click.option("--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark, if it is ambiguous.")
    @click.option("--dates", type=click.Choice(["day-first", "month-first", "year-first"]), help="Date order.")
    @click.option("--encoding", help="The text encoding, unless it is UTF-8, UTF-16 or Windows-1252.")
    @click.option("--sheet", help="The worksheet to read.")
    @click.option("--dry-run", is_flag=True, help="Report what would happen, and store nothing.")
    @json_option
    @_disable_garbage_collection()
    def import_records(arguments: tuple[str, ...], query: str | None, as_json: bool, **option_values: Any) -> None:
        from paretorec.schemas.import_options import ImportOptions
        from paretorec_offline.data_io.importer import import_file

        options, sources = ImportOptions.from_values(**option_values), _parse_sources(arguments, query)
        with open_database() as (settings, database):

            def run_import(options: ImportOptions) -> dict[str, Any]:
                with open_progress_bar() as progress:
                    return import_file(
                        database,
                        kind,
                        sources,
                        options,
                        settings=settings,
                        temporary_directory=settings.home,
                        progress=progress,
                    )

            is_repeatable = not any(name == "-" or Path(name).is_fifo() for name in arguments)
            summary = run_with_confirmation(run_import, options) if is_repeatable else run_import(options)
        click.echo(
            json.dumps(summary) if as_json else "\n".join(format_import_summary(summary, settings.include_items))
        )

    return import_records


_import_commands = {kind: _add_import_command(kind) for kind in RECORD_KINDS}
click.option("--type", help="Set the type of every event, such as purchase.")(_import_commands["events"])
click.option("--complete", is_flag=True, help="Mark every item that the file does not list as unavailable.")(
    _import_commands["items"]
)
click.option("--confirm", is_flag=True, help="Let --complete take most of the catalogue off sale, without asking.")(
    _import_commands["items"]
)


@contextmanager
def open_progress_bar() -> Iterator[Progress]:
    """Yield a progress callback, which draws a bar on stderr if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _stage, _fraction: None
        return
    from rich.progress import Progress

    with Progress(console=create_console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda stage, fraction: bar.update(task, description=stage, completed=fraction)


@import_group.command("undo")
@click.argument("import_id", type=click.IntRange(1, 2**63 - 1))
@json_option
def undo_import(import_id: int, as_json: bool) -> None:
    """Revert one import, except for what another import or an HTTP write also supplied."""
    from paretorec.store import imports

    with open_database() as (_, database):
        result = imports.undo_import(database, import_id)
    click.echo(json.dumps({"import_id": import_id} | result.to_document()) if as_json else format_undo_result(result))


@import_group.command("list")
@json_option
def list_imports(as_json: bool) -> None:
    """Show past imports, newest first."""
    from rich.table import Table

    from paretorec.store import imports

    with open_database() as (_, database), database.connect() as connection:
        rows = imports.list_imports(connection)
    if as_json:
        click.echo(json.dumps([row._asdict() for row in rows]))
        return
    table = Table("id", "when (UTC)", "kind", "file", "stored", "skipped", "status", box=None)
    for row in rows:
        created_at = time.strftime("%Y-%m-%d %H:%M", time.gmtime(row.created_at))
        counts = (f"{row.summary[name]:,}" for name in ("stored", "skipped"))
        status = f"{row.status}, no undo data" if row.status == "published" and not row.can_undo else row.status
        table.add_row(str(row.id), created_at, row.kind, replace_unprintable(row.source), *counts, status)
    create_console().print(table if rows else "Nothing has been imported yet.")


def _add_export_command(kind: RecordKind) -> None:
    @export_group.command(kind, help=f"Export all {kind}, in a form that imports back to the same data.")
    @output_file_argument
    def export_to_file(file: Path) -> None:
        from paretorec_offline.data_io.exports.exporter import export_records

        with open_database() as (_, database):
            row_count = export_records(database, kind, file)
        click.echo(f"Wrote {format_count(row_count, kind)} to {click.format_filename(file)}.")


for _kind in RECORD_KINDS:
    _add_export_command(_kind)


@export_group.command("impressions")
@output_file_argument
def export_impression_log(file: Path) -> None:
    """Export the lists that the API served within the retention period, with one row for each list."""
    from paretorec_offline.data_io.exports.impression_export import export_impressions

    with open_database() as (_, database):
        row_count = export_impressions(database, file)
    click.echo(f"Wrote {format_count(row_count, 'impressions')} to {click.format_filename(file)}.")


@export_group.command("recommendations")
@output_file_argument
@add_request_options
def export_recommendation_lists(file: Path, **options: Any) -> None:
    """Export every user's recommendations as the API would return them, with one row for each item."""
    from paretorec_offline.data_io.exports.recommendation_export import export_recommendations

    request = build_request(options)
    with open_recommender() as recommender, open_progress_bar() as progress:
        list_count = export_recommendations(recommender, request, file, progress)
    click.echo(f"Wrote {format_count(list_count, 'lists')} to {click.format_filename(file)}.")


COMMANDS = [import_group, export_group]
