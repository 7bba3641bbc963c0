"""Loads an experiment's dataset directly from files, with no database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from paretorec.errors import InvalidInput
from paretorec.policies.exclusions import ItemExclusions
from paretorec.ranking.arrays import Array
from paretorec.ranking.history import EventWeighting
from paretorec.schemas.import_options import RecordKind
from paretorec.settings import TrainingSettings
from paretorec_offline.data_io.events.sales import detect_charges
from paretorec_offline.data_io.records.record_reader import read_records
from paretorec_offline.dataset import Dataset
from paretorec_offline.training.dataset_builder import EventColumns, ItemRecord, UserRecord, build_training_data

MOVIELENS_COLUMNS: dict[RecordKind, list[str]] = {
    "events": ["user_id", "item_id", "rating", "timestamp"],
    "items": ["item_id", "title", "categories"],
    "users": ["user_id", "gender", "age", "occupation", "zip"],
}


@dataclass(frozen=True)
class Source:
    """An input file, with the values of its `--columns` and `--map` options."""

    path: Path
    column_names: Sequence[str] | None = None
    column_mapping: Mapping[str, str] = field(default_factory=dict)

    def read_table(self, kind: RecordKind) -> pl.DataFrame:
        """Return the file's records."""
        return read_records(kind, self.path, self.resolve_column_names(kind), self.column_mapping)

    def resolve_column_names(self, kind: RecordKind) -> Sequence[str] | None:
        """Return `column_names`, which the `::`-delimited files of MovieLens do not need, since both papers use it."""
        with self.path.open("rb") as file:
            first_fields = file.readline(4096).removeprefix(b"\xef\xbb\xbf").split(b"::")
        is_movielens = len(first_fields) == len(MOVIELENS_COLUMNS[kind]) and first_fields[0].isdigit()
        return self.column_names or (MOVIELENS_COLUMNS[kind] if is_movielens else None)


@dataclass(frozen=True)
class ExperimentData:
    """An experiment's dataset, with the ratings of its history entries."""

    dataset: Dataset
    stars: Array
    """float64[history entries]: each entry's latest rating, rescaled to a maximum of 5, or NaN if it has none."""


def load_experiment_data(
    event_source: Source, item_source: Source | None, user_source: Source | None, settings: TrainingSettings
) -> ExperimentData:
    """Return the users and items that have events, with items indexed by descending popularity.

    Events on excluded items and on detected charges are dropped, by the same policy as in training.
    """
    events = event_source.read_table("events")
    items = item_source.read_table("items") if item_source else None
    events = events.filter(~pl.col("item_id").is_in(_find_excluded_ids(events, items, settings)))
    if events.is_empty():
        raise InvalidInput(
            f"{event_source.path.name}: every event is on an excluded item or a detected charge. "
            "Check the `exclude_items` and `include_items` settings."
        )
    key_columns = {f"{kind}_key": pl.col(f"{kind}_id").rank("dense").cast(pl.Int64) - 1 for kind in ("user", "item")}
    events = events.with_columns(**key_columns)

    user_records = _read_user_records(events, user_source)
    item_rows = events.unique("item_key").sort("item_key")
    item_fields = item_rows.with_columns(released_at=pl.lit(None, pl.Float64), categories=None, attributes=None)
    if item_source is not None and items is not None:
        item_fields = _align_rows(items, item_rows.select("item_id"), item_source.path)

    event_weighting = EventWeighting(settings.build_event_type_table())
    columns = EventColumns(
        events["user_key"].to_numpy(),
        events["item_key"].to_numpy(),
        event_weighting.encode_types(events["type"].to_list()),
        *(events[name].to_numpy() for name in ("value", "rating", "timestamp")),
    )
    # Neither experiment has attribute objectives. Event weights stay uncapped, unlike in training, because Ribeiro's
    # ratings come from the order of each user's play counts.
    settings = settings.model_copy(update={"attribute_objectives": []})
    item_records = _build_item_records(item_rows, item_fields)
    data = build_training_data(columns, item_records, user_records, event_weighting, settings)
    has_timestamps = events["timestamp"].drop_nulls().n_unique() > 1
    dataset = Dataset.from_events(data.events, data.user_features, data.catalogue, data.event_weighting, has_timestamps)
    stars = np.minimum(_find_latest_ratings(events, dataset) * 5 / data.event_weighting.rating_scale, 5)
    return ExperimentData(dataset.reindex_items(dataset.compute_popularity_order()), stars)


def _find_excluded_ids(events: pl.DataFrame, items: pl.DataFrame | None, settings: TrainingSettings) -> list[str]:
    """Return the excluded item ids in `events`. As on import, an item listed in `items` is never a charge."""
    item_rows = events.unique("item_id")
    listed_ids = set() if items is None else set(items["item_id"])
    charge_ids = {charge["item_id"] for charge in detect_charges(item_rows)} - listed_ids
    exclusions = ItemExclusions.from_settings(dict(settings))
    return [item_id for item_id in item_rows["item_id"] if exclusions.excludes_item(item_id, item_id in charge_ids)]


def _read_user_records(events: pl.DataFrame, source: Source | None) -> list[UserRecord]:
    user_ids = events.select("user_id").unique().sort("user_id")
    if source is None:
        return [UserRecord(key, None) for key in range(len(user_ids))]
    attributes = _align_rows(source.read_table("users"), user_ids, source.path)["attributes"].to_list()
    return [UserRecord(key, user_attributes) for key, user_attributes in enumerate(attributes)]


def _build_item_records(event_rows: pl.DataFrame, item_fields: pl.DataFrame) -> list[ItemRecord]:
    """Merge two tables with one row per item. `item_fields` takes precedence over the sales data in `event_rows`."""
    titles = item_fields["title"].fill_null(event_rows["title"])
    prices = item_fields["price"].fill_null(event_rows["price"])
    release_times = item_fields["released_at"]
    title_years = titles.str.extract(r"\(([12]\d{3})\)\s*$").str.to_date("%Y")
    # A suffix such as "(1995)" is a release year only if most titles have one, since a product name can also end so.
    if title_years.count() > len(title_years) / 2:
        release_times = release_times.fill_null(title_years.dt.epoch("s"))
    columns = event_rows["item_id"], titles, item_fields["categories"], item_fields["attributes"], prices, release_times
    rows = zip(*(column.to_list() for column in columns), strict=True)
    return [ItemRecord(key, *row) for key, row in enumerate(rows)]


def _find_latest_ratings(events: pl.DataFrame, dataset: Dataset) -> Array:
    """Return float64[history entries]: each entry's latest positive rating, or NaN."""
    key_names = ["user_key", "item_key"]
    ratings = events.filter(pl.col("rating") > 0).sort("timestamp", maintain_order=True).unique(key_names, keep="last")
    entries = pl.DataFrame({"user_key": dataset.user_indices, "item_key": dataset.histories.items.astype(np.int64)})
    return entries.join(ratings, key_names, "left", maintain_order="left")["rating"].to_numpy()


def _align_rows(table: pl.DataFrame, ids: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Return the last row of `table` for each id in the single column of `ids`, or nulls where there is none."""
    id_column = ids.columns[0]
    last_rows = table.select(id_column).with_row_index().unique(id_column, keep="last")
    row_indices = ids.join(last_rows, id_column, "left", maintain_order="left")["index"]
    if not row_indices.count():
        example_id = table[id_column][0]
        raise InvalidInput(f"{path.name}: none of its {id_column} values, such as {example_id!r}, has an event.")
    return table.select(pl.all().gather(row_indices))
