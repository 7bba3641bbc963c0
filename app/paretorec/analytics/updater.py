"""Adds new impressions and events to the rollups, in short steps.

A step reads without locks, and then commits its totals together with its `Progress`, provided that no other process
has committed a step meanwhile. So each row is counted once. To save work, processes leave the steps to whichever of
them committed one within `LEASE_SECONDS`.
"""

import secrets
import time
from collections.abc import Collection

from sqlalchemy import Connection, select

from paretorec.analytics.event_follower import AttributionChanges, EventFollower
from paretorec.analytics.progress import Progress
from paretorec.settings import Settings
from paretorec.store import attributions, event_changes, impressions, rollups, schema
from paretorec.store.database import Database
from paretorec.store.json_rows import fetch_rows
from paretorec.store.locking import lock_impressions
from paretorec.store.membership import is_in
from paretorec.store.rollups import DAY_SECONDS, Segment, Totals

LEASE_SECONDS = 3.0
MAX_STEP_IMPRESSIONS = 5000
MAX_CACHED_ITEM_KEYS = 200_000
CLEANUP_INTERVAL_SECONDS = 60


class RollupUpdater:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._database, self._retention_seconds = database, settings.impression_retention_days * DAY_SECONDS
        self._event_follower = EventFollower(settings)
        self._id = secrets.randbits(53)
        self._item_keys: dict[str, int] = {}
        self._cleanup_time = 0.0

    def run_step(self, now: float | None = None) -> bool:
        """Process a bounded number of rows, and delete expired ones. Return whether more rows are ready."""
        now = time.time() if now is None else now
        with self._database.connect() as connection:
            version, document = rollups.read_progress(connection)
            previous, progress = Progress.from_document(document), Progress.from_document(document)
            if previous.updater_id != self._id and abs(now - previous.updated_at) < LEASE_SECONDS:
                return False
            progress.add_checkpoint(now, event_changes.read_last_event_id(connection))
            row_count, list_totals = self._advance_impressions(connection, progress)
            changes, has_backlog = AttributionChanges([], []), row_count == MAX_STEP_IMPRESSIONS
            if not has_backlog:  # each late impression may rewind the events, so those wait
                changes = self._event_follower.find_next_changes(connection, progress, now)
                has_backlog = progress.cursor.last_id < progress.find_settled_event_id(now)
        if progress != previous or any(changes):
            progress.updater_id, progress.updated_at = self._id, now
            with self._database.write() as connection:
                lock_impressions(connection)
                if not rollups.write_progress(connection, version, progress.to_document()):
                    return False
                if row_count:
                    is_new = schema.impressions.c.id.between(previous.impression_id + 1, progress.impression_id)
                    rollups.count_experiment_lists(connection, is_new)
                rollups.add_totals(connection, list_totals + _apply_attribution_changes(connection, changes))
        return self._delete_expired_rows(progress.impression_id, now) or has_backlog

    def _advance_impressions(
        self, connection: Connection, progress: Progress
    ) -> tuple[int, list[tuple[Segment, Totals]]]:
        """Advance `progress` by one step. Return the number of impressions that it passed, and their totals."""
        after_id = progress.impression_id
        row_count, last_id, min_time = impressions.describe_next_rows(connection, after_id, MAX_STEP_IMPRESSIONS)
        if not row_count:
            return 0, []
        progress.impression_id = last_id
        progress.rewind_to_time(min_time)
        summaries = rollups.summarise_lists(connection, schema.impressions.c.id.between(after_id + 1, last_id))
        item_keys = self._load_item_keys(connection, set().union(*(summary.item_ids for summary in summaries)))
        return row_count, [
            (segment, Totals(list_count, fallback_count, item_bitmap=_build_item_bitmap(item_ids, item_keys)))
            for segment, list_count, fallback_count, item_ids in summaries
        ]

    def _load_item_keys(self, connection: Connection, item_ids: set[str]) -> dict[str, int]:
        """Return a mapping that has the key of each of `item_ids` that is in the catalogue."""
        if len(self._item_keys) > MAX_CACHED_ITEM_KEYS:
            self._item_keys.clear()
        if missing_ids := item_ids.difference(self._item_keys):
            statement = select(*schema.items.c["item_id", "key"])
            is_missing = is_in(connection, schema.items.c.item_id, missing_ids)
            self._item_keys.update(map(tuple, fetch_rows(connection, statement.where(is_missing))))
        return self._item_keys

    def _delete_expired_rows(self, last_impression_id: int, now: float) -> bool:
        """Delete one step's expired rows if a cleanup is due. Return whether more may remain."""
        if abs(now - self._cleanup_time) < CLEANUP_INTERVAL_SECONDS:
            return False
        with self._database.write() as connection:
            deleted_count = impressions.delete_expired_rows(
                connection, now - self._retention_seconds, last_impression_id, MAX_STEP_IMPRESSIONS
            )
            rollups.delete_old_hours(connection, now)
        if deleted_count < MAX_STEP_IMPRESSIONS:
            self._cleanup_time = now
        return deleted_count == MAX_STEP_IMPRESSIONS


def _build_item_bitmap(item_ids: Collection[str], item_keys: dict[str, int]) -> int:
    return rollups.build_bitmap(list(filter(None, map(item_keys.get, item_ids))))


def _apply_attribution_changes(connection: Connection, changes: AttributionChanges) -> list[tuple[Segment, Totals]]:
    """Store `changes`, update `experiment_lists`, and return the resulting differences in the totals.

    A list is clicked once however many events it has, so the affected lists are subtracted whole and added again.
    """
    if not (impression_ids := {row.impression_id for row in (*changes.removed, *changes.added)}):
        return []
    differences = []
    for segment, old_totals in rollups.summarise_attributions(connection, impression_ids):
        differences.append((segment, difference := Totals()))
        difference.add(old_totals, sign=-1)
    rollups.count_experiment_clicks(connection, impression_ids, sign=-1)
    attributions.replace_attributions(connection, [row.event_id for row in changes.removed], changes.added)
    rollups.count_experiment_clicks(connection, impression_ids, sign=1)
    return differences + rollups.summarise_attributions(connection, impression_ids)
