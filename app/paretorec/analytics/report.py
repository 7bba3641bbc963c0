"""Builds the analytics report from the rollups, so its cost does not depend on the number of impressions or users."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Connection, select

from paretorec.analytics.progress import Progress
from paretorec.errors import InvalidInput
from paretorec.schemas.analytics import AnalyticsQuery, AnalyticsReport
from paretorec.store import impressions, rollups
from paretorec.store.json_rows import fetch_rows
from paretorec.store.rollups import DAY_SECONDS, HOUR_SECONDS, MAX_HOURLY_DAYS, Segment, Totals
from paretorec.store.schema import is_published, items


def build_report(connection: Connection, query: AnalyticsQuery, now: float) -> AnalyticsReport:
    """Return the report for `query`, whose last day is that of `now`."""
    if query.interval == "hour" and query.days > MAX_HOURLY_DAYS:
        raise InvalidInput(
            f"Hourly totals are kept for {MAX_HOURLY_DAYS} days, and days={query.days}. Lower it or use interval=day.",
            "days",
        )
    period_seconds = HOUR_SECONDS if query.interval == "hour" else DAY_SECONDS
    start = (int(now) // DAY_SECONDS + 1 - query.days) * DAY_SECONDS
    end = (int(now) // period_seconds + 1) * period_seconds
    filters = query.model_dump(include={"scenario", "kind"}, exclude_none=True)

    groups: dict[str, dict[Any, Totals]] = {name: defaultdict(Totals) for name in Segment._fields}
    for segment, row_totals in rollups.read_totals(connection, period_seconds, start, end, filters):
        for name, value in zip(Segment._fields, segment, strict=True):
            groups[name][value].add(row_totals)
    totals = Totals()
    for kind_totals in groups["kind"].values():
        totals.add(kind_totals)
    catalogue_size = (totals.item_bitmap | _read_available_items(connection, now)).bit_count()

    def build_breakdown(name: str) -> list[dict[str, Any]]:
        entries = sorted(groups[name].items(), key=lambda entry: (-entry[1].lists, entry[0]))
        return [{name: value or None, **_compute_figures(group, catalogue_size)} for value, group in entries]

    return AnalyticsReport.model_validate(
        {
            "start": start,
            "end": end,
            "lag_seconds": read_lag_seconds(connection, now),
            "catalogue_size": catalogue_size,
            "totals": _compute_figures(totals, catalogue_size),
            "by_time": [
                {"start": period_start, **_compute_figures(groups["start"][period_start], catalogue_size)}
                for period_start in range(start, end, period_seconds)
            ],
            **{f"by_{name}": build_breakdown(name) for name in ("scenario", "kind", "priority")},
        }
    )


def read_lag_seconds(connection: Connection, now: float) -> float:
    """Return the age of the oldest stored impression that the rollups do not include, or 0 if there is none."""
    progress = Progress.from_document(rollups.read_progress(connection)[1])
    served_at = impressions.read_next_time(connection, progress.impression_id)
    return 0.0 if served_at is None else round(max(now - served_at, 0.0), 3)


def _read_available_items(connection: Connection, now: float) -> int:
    """Return the bitmap of the items that a list could include at `now`."""
    is_current = items.c.expires_at.is_(None) | (items.c.expires_at > now)
    statement = select(items.c.key).where(items.c.available, ~items.c.deleted, ~items.c.is_charge, is_current)
    return rollups.build_bitmap([key for (key,) in fetch_rows(connection, statement.where(is_published(items)))])


def _compute_figures(totals: Totals, catalogue_size: int) -> dict[str, Any]:
    distinct_items = totals.item_bitmap.bit_count()
    return {name: getattr(totals, name) for name in rollups.COUNT_FIELDS} | {
        "revenue": round(totals.revenue, 6) + 0.0,  # adding 0.0 turns -0.0 into 0.0
        "click_rate": totals.clicked_lists / totals.lists if totals.lists else None,
        "fallback_share": totals.fallback_lists / totals.lists if totals.lists else None,
        "distinct_items": distinct_items,
        "coverage": distinct_items / catalogue_size if catalogue_size else None,
    }
