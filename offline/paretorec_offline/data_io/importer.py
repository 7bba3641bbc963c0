"""The entry point of an import: validate every source, and then store the records."""

from collections.abc import Sequence
from pathlib import Path

from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec.settings import TrainingSettings
from paretorec.store import imports
from paretorec.store.database import Database
from paretorec_offline.data_io.events.event_import import import_events
from paretorec_offline.data_io.merging.merge_import import import_items_or_users
from paretorec_offline.data_io.parsed_table import Progress, ignore_progress
from paretorec_offline.data_io.readers.sources import Source
from paretorec_offline.data_io.records.record_preview import build_record_preview
from paretorec_offline.data_io.records.record_reader import ValidatedRecords, validate_sources
from paretorec_offline.data_io.records.source_report import format_source_names
from paretorec_offline.data_io.summary import ImportSummary, format_names
from paretorec_offline.data_io.temporary_storage import TemporaryStorage

MAX_COUNTED_TYPES = 100_000
"""Bounds the memory for a column that was mistaken for the type, and has a distinct value in each row."""


def import_file(
    database: Database,
    kind: RecordKind,
    path: Source | str | list[Source],
    options: ImportOptions | None = None,
    *,
    settings: TrainingSettings | None = None,
    source_name: str | None = None,
    temporary_directory: Path | None = None,
    progress: Progress = ignore_progress,
) -> ImportSummary:
    """Import the records of `kind` from `path`, and return the summary that docs/importing.md describes.

    `path` is a source or a list of them, and a string is always a path. `settings` defines the known event types, which
    default to the built-in ones. `source_name` replaces the name of a single source in the summary and in error
    messages. `temporary_directory`, by default the system's, holds the events that do not fit in memory.
    """
    sources = path if isinstance(path, list) else [Path(path) if isinstance(path, str) else path]
    names, options = [source_name] if source_name else _name_sources(sources), options or ImportOptions()
    options.validate_for_kind(kind)
    with TemporaryStorage(temporary_directory) as storage:
        records = validate_sources(kind, list(zip(names, sources, strict=True)), options, storage, progress)
        if kind == "events":
            _note_unknown_event_types(records, settings or TrainingSettings())
        return _store_records(database, kind, records, format_source_names(names), options, progress)


def _name_sources(sources: Sequence[Source]) -> list[str]:
    """Return the name of each of `sources`: without its directory, unless the names would not be distinct."""
    names = [source.name or str(source) for source in sources]
    if len(set(names)) == len(names):
        return names
    return [str(source) if isinstance(source, Path) else source.name for source in sources]


def _store_records(
    database: Database,
    kind: RecordKind,
    records: ValidatedRecords,
    source_name: str,
    options: ImportOptions,
    progress: Progress,
) -> ImportSummary:
    table = records.table
    valid_count = records.events.row_count + records.overlap_count if kind == "events" else len(table.rows)
    skipped_count = sum(entry["count"] for entry in table.skipped)
    summary: ImportSummary = {
        "kind": kind,
        "source": source_name.encode(errors="replace").decode(),
        "dry_run": options.dry_run,
        "columns": table.column_targets,
        "rows": valid_count + skipped_count,
        "skipped": skipped_count,
        "skipped_by_reason": table.skipped,
        "notes": table.notes,
    }
    progress("Comparing", 0)
    with database.lock("import"):
        if not options.dry_run:
            imports.delete_unpublished_rows(database)
        if kind == "events":
            import_id = import_events(database, records, summary, progress)
        else:
            import_id = import_items_or_users(database, table, summary, options, progress)
    preview = {"preview": build_record_preview(kind, table)} if options.preview else {}
    return {"import_id": import_id} | summary | preview


def _note_unknown_event_types(records: ValidatedRecords, settings: TrainingSettings) -> None:
    types: set[str | None] = set()
    for rows in records.events.iterate_columns("type"):
        if len(types) > MAX_COUNTED_TYPES:
            break
        types.update(rows["type"].unique())
    if unknown_types := settings.find_unknown_event_types(types):
        records.table.notes.append(
            f"Unknown event types count as views: {format_names(unknown_types)}. "
            "Define them in the event_types setting to set their weights."
        )
