"""The `rollups` table, and the queries that summarise impressions and attributions for it."""

import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import astuple, dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import orjson
from sqlalchemy import BigInteger, ColumnElement, Connection, cast, delete, func, literal, select

from paretorec.store.database import build_upsert
from paretorec.store.impressions import add_experiment_lists
from paretorec.store.json_rows import fetch_rows
from paretorec.store.membership import is_in
from paretorec.store.schema import attributions, impressions, rollup_progress, rollups

HOUR_SECONDS, DAY_SECONDS = 3600, 86_400
MAX_HOURLY_DAYS = 14
"""Hourly rows are deleted after this many days. Daily rows are kept."""
MAX_ROWS_PER_PERIOD = 200
"""Once an hour or a day has this many rows, new priorities are grouped as `OTHER_PRIORITY`."""
OTHER_PRIORITY = "other"

_IS_OWN_LIST = impressions.c.source != "external"  # an external arm's list is served by the caller's recommender


class Segment(NamedTuple):
    start: int
    scenario: str
    kind: str
    priority: str


@dataclass(slots=True)
class Totals:
    lists: int = 0
    fallback_lists: int = 0
    clicked_lists: int = 0
    clicks: int = 0
    purchases: int = 0
    returns: int = 0
    revenue: float = 0.0
    item_bitmap: int = 0
    """Bit `items.key` is set for each item served."""

    def add(self, other: Totals, sign: int = 1) -> None:
        """Add the counts of `other` times `sign`, and include its items."""
        for name in COUNT_FIELDS:
            setattr(self, name, getattr(self, name) + sign * getattr(other, name))
        self.item_bitmap |= other.item_bitmap


COUNT_FIELDS = tuple(field.name for field in fields(Totals) if field.name != "item_bitmap")


class ListSummary(NamedTuple):
    segment: Segment
    list_count: int
    fallback_count: int
    item_ids: set[str]


def build_bitmap(keys: Collection[int]) -> int:
    """Return the integer in which exactly the bits `keys` are set."""
    indices = np.fromiter(keys, np.int64, len(keys))
    mask = np.zeros(indices.max(initial=0) + 1, np.bool_)
    mask[indices] = True
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def summarise_lists(connection: Connection, condition: ColumnElement[bool]) -> list[ListSummary]:
    """Return a summary for each hourly segment of the impressions that satisfy `condition`."""
    lists = select(*_build_segment_columns(connection), *impressions.c["source", "item_ids"])
    columns = lists.where(condition, _IS_OWN_LIST).subquery().c
    segment_columns = columns[Segment._fields]
    counts = func.count(), func.count().filter(columns.source == "fallback")
    statement = select(*segment_columns, *counts, func.aggregate_strings(columns.item_ids, ","))
    return [
        ListSummary(Segment(*segment), list_count, fallback_count, set().union(*orjson.loads(f"[{item_ids}]")))
        for *segment, list_count, fallback_count, item_ids in connection.execute(statement.group_by(*segment_columns))
    ]


def summarise_attributions(connection: Connection, impression_ids: Collection[int]) -> list[tuple[Segment, Totals]]:
    """Return the totals that the attributions of `impression_ids` contribute to each hourly segment."""
    lists = select(*_build_segment_columns(connection), attributions).join_from(
        attributions, impressions, attributions.c.impression_id == impressions.c.id
    )
    columns = lists.where(is_in(connection, impressions.c.id, impression_ids), _IS_OWN_LIST).subquery().c
    statement = select(
        *columns[Segment._fields],
        func.count(columns.impression_id.distinct()).filter(columns.action != "return"),
        *(func.count().filter(columns.action == action) for action in ("click", "purchase", "return")),
        func.sum(columns.revenue),
    )
    rows = fetch_rows(connection, statement.group_by(*columns[Segment._fields]))
    return [(Segment(*row[:4]), Totals(0, 0, *row[4:])) for row in rows]


def _build_segment_columns(connection: Connection) -> list[ColumnElement[Any]]:
    # A cast truncates on SQLite, and rounds on Postgres.
    seconds = impressions.c.served_at if connection.dialect.name == "sqlite" else func.floor(impressions.c.served_at)
    start = cast(seconds, BigInteger) // HOUR_SECONDS * HOUR_SECONDS
    return [start.label("start"), *(func.coalesce(impressions.c[name], "").label(name) for name in Segment._fields[1:])]


def count_experiment_lists(connection: Connection, condition: ColumnElement[bool]) -> None:
    """Add the impressions that satisfy `condition` to `experiment_lists.list_count`."""
    _add_experiment_counts(connection, condition, func.count(), literal(0))


def count_experiment_clicks(connection: Connection, impression_ids: Collection[int], sign: int) -> None:
    """Add `sign` to `experiment_lists.clicked_count` for each of `impression_ids` that has a click or a purchase."""
    clicks = select(attributions).where(attributions.c.impression_id == impressions.c.id)
    is_clicked = clicks.where(attributions.c.action != "return").exists()
    condition = is_in(connection, impressions.c.id, impression_ids) & is_clicked
    _add_experiment_counts(connection, condition, literal(0), func.count() * sign)


def _add_experiment_counts(connection: Connection, condition: ColumnElement[bool], *counts: ColumnElement[int]) -> None:
    columns = impressions.c["user_id", "experiment"]
    statement = select(*columns, *counts).where(condition, *(column.is_not(None) for column in columns))
    add_experiment_lists(connection, statement.group_by(*columns))


def add_totals(connection: Connection, changes: Iterable[tuple[Segment, Totals]]) -> None:
    """Add each of `changes`, whose segments are hourly, to the rows of its hour and its day."""
    periods: dict[tuple[int, int], dict[Segment, Totals]] = {}
    changed_rows: dict[tuple[int, Segment], Totals] = {}
    for hourly_segment, change in changes:
        for period_seconds in (HOUR_SECONDS, DAY_SECONDS):
            segment = hourly_segment._replace(start=hourly_segment.start // period_seconds * period_seconds)
            if (rows := periods.get((period_seconds, segment.start))) is None:
                rows = dict(read_totals(connection, period_seconds, segment.start, segment.start + 1))
                periods[period_seconds, segment.start] = rows
            if segment not in rows and len(rows) >= MAX_ROWS_PER_PERIOD and segment.priority:
                segment = segment._replace(priority=OTHER_PRIORITY)
            changed_rows[period_seconds, segment] = totals = rows.setdefault(segment, Totals())
            totals.add(change)
    if changed_rows:
        statement = build_upsert(connection.dialect.name, rollups)
        new_values = {field.name: statement.excluded[field.name] for field in fields(Totals)}
        statement = statement.on_conflict_do_update(index_elements=list(rollups.primary_key), set_=new_values)
        parameters = [_encode_row(*key, totals) for key, totals in changed_rows.items()]
        connection.execute(statement.returning(rollups.c.start), parameters)  # RETURNING makes it one statement


def _encode_row(period_seconds: int, segment: Segment, totals: Totals) -> dict[str, Any]:
    *counts, bitmap = astuple(totals)
    compressed_bitmap = zlib.compress(bitmap.to_bytes((bitmap.bit_length() + 7) // 8, "little"), 1)
    return dict(zip(rollups.c.keys(), (period_seconds, *segment, *counts, compressed_bitmap), strict=True))


def read_totals(
    connection: Connection, period_seconds: int, start: float, end: float, filters: Mapping[str, str] | None = None
) -> Iterable[tuple[Segment, Totals]]:
    """Yield the rows of length `period_seconds` that begin in `[start, end)`. `filters` has values by column name."""
    is_in_range = (rollups.c.period_seconds == period_seconds) & (rollups.c.start >= start) & (rollups.c.start < end)
    for _, *values, bitmap in connection.execute(select(rollups).where(is_in_range).filter_by(**(filters or {}))):
        totals = Totals(*values[4:])
        totals.item_bitmap = int.from_bytes(zlib.decompress(bitmap), "little")
        yield Segment(*values[:4]), totals


def delete_old_hours(connection: Connection, now: float) -> None:
    """Delete the hourly rows that are older than `MAX_HOURLY_DAYS`."""
    is_old = rollups.c.start < int(now) - (MAX_HOURLY_DAYS + 1) * DAY_SECONDS
    connection.execute(delete(rollups).where(rollups.c.period_seconds == HOUR_SECONDS, is_old))


def read_progress(connection: Connection) -> tuple[int, dict[str, Any]]:
    """Return the version and the document that `write_progress` stored, or 0 and an empty document."""
    row = connection.execute(select(*rollup_progress.c["version", "progress"])).first()
    return (row.version, row.progress) if row else (0, {})


def write_progress(connection: Connection, read_version: int, progress: dict[str, Any]) -> bool:
    """Store `progress`, unless another process has replaced `read_version`. Return whether it was stored."""
    values = {"version": read_version + 1, "progress": progress}
    statement = build_upsert(connection.dialect.name, rollup_progress).values(id=1, **values)
    is_current = rollup_progress.c.version == read_version
    statement = statement.on_conflict_do_update(index_elements=["id"], set_=values, where=is_current)
    return connection.scalar(statement.returning(rollup_progress.c.id)) is not None
