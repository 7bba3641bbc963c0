"""One backtest, from the input files to the result that docs/backtest.md describes."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec.settings import TrainingSettings
from paretorec.store.database import Database
from paretorec_offline.data_io.importer import import_file
from paretorec_offline.data_io.parsed_table import Progress
from paretorec_offline.data_io.summary import ImportSummary, format_names, format_skip_entry
from paretorec_offline.evaluation.backtest.baselines import run_baselines
from paretorec_offline.evaluation.backtest.comparison import compare_dial_ends, compare_systems
from paretorec_offline.evaluation.backtest.event_log import trim_log
from paretorec_offline.evaluation.backtest.periods import Period, format_time, split_periods
from paretorec_offline.evaluation.backtest.product import create_isolated_settings, run_product
from paretorec_offline.training.data_loader import load_training_data


@dataclass(frozen=True)
class BacktestOptions:
    """The options of the command. Times are Unix seconds."""

    cutoff: float | None
    end: float | None
    max_visits: int
    max_events: int


def run_backtest(
    files: dict[RecordKind, tuple[Path, ImportOptions]],
    options: BacktestOptions,
    settings: TrainingSettings,
    progress: Progress,
) -> dict[str, Any]:
    """Return the result for `files`, which has events and may have items. Only a temporary directory is written."""
    # The matrices of one list are small, so further BLAS threads would only spin.
    with threadpool_limits(1), TemporaryDirectory(prefix="paretorec-backtest-") as directory:
        log_settings, product_settings = (
            create_isolated_settings(settings, Path(directory, name)) for name in ("log", "product")
        )
        with closing(Database.open(log_settings)) as log:
            progress("read the files", 0)
            summaries = [import_file(log, kind, *file, settings=settings) for kind, file in files.items()]
            notes = [note for summary in summaries for note in _describe_import(summary, settings)]
            notes += trim_log(log, options.end, options.max_events)
            data = load_training_data(log, settings)
            validation, test = split_periods(data, settings, options.cutoff, options.max_visits)
            product = run_product(log, test, product_settings, progress)
        baselines = run_baselines(validation, test, settings, progress)
    progress("measure", 0)
    if not product.report.get("live"):
        notes.append("The training data was too small to validate live signals, so they had no ranker of their own.")
    return {
        "training": {
            "start": format_time(data.events.times.min()),
            **{name: product.report["counts"][name] for name in ("events", "users", "items")},
        },
        "validation": _describe_period(validation),
        "test": _describe_period(test),
        **compare_systems(test, product.lists[0], baselines),
        "dial": compare_dial_ends(test, product),
        "columns": {summary["kind"]: summary["columns"] for summary in summaries},
        "settings": settings.model_dump(mode="json"),
        # The import has already noted unknown event types.
        "notes": notes + [note for note in product.report["notes"] if not note.startswith("Unknown event types")],
    }


def _describe_import(summary: ImportSummary, settings: TrainingSettings) -> Iterator[str]:
    for entry in summary["skipped_by_reason"]:
        yield f"{summary['source']}: skipped {entry['count']:,}: {format_skip_entry(entry)}."
    yield from (f"{summary['source']}: {note}" for note in summary["notes"])
    charge_ids = {charge["item_id"] for charge in summary.get("likely_charges", ())} - set(settings.include_items)
    if charge_ids:
        yield f"Excluded as charges, unless they are in `include_items`: {format_names(sorted(charge_ids))}."


def _describe_period(period: Period) -> dict[str, Any]:
    cases = period.split.cases
    return {
        "start": format_time(period.start_time),
        "end": format_time(period.end_time),
        "visits": period.visit_count,
        "scored_visits": len(cases),
        "users": len(np.unique(cases.user_indices)),
        "first_visits": int(np.count_nonzero(np.diff(cases.histories.offsets) == 0)),
    }
