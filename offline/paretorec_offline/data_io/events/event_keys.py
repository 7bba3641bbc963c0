"""Maps the user and item ids of an import's events to the keys of their rows."""

from collections.abc import Iterator

import polars as pl
from sqlalchemy import Connection, select

from paretorec.store import imports, schema
from paretorec.store.chunks import CHUNK_ROW_COUNT
from paretorec.store.database import Database
from paretorec_offline.data_io.events.event_batches import ROW_COLUMN, EventBatches
from paretorec_offline.data_io.prefetch import prefetch


class EventKeys:
    """Items' keys are in memory, as the catalogue is. Users' keys are spooled with each batch that refers to them."""

    def __init__(self, events: EventBatches) -> None:
        self._events, self._item_keys = events, _create_key_frame("item", {})
        self._user_keys_by_batch, self._published_user_keys = (events.storage.create_spool() for _ in range(2))
        self._item_ids, self._scanned_row_count = pl.Series("item_id", dtype=pl.String), 0
        """The distinct item ids, as of when that many rows remained."""
        self.published_user_count = 0

    def read_published_keys(self, connection: Connection) -> None:
        """Look up the users and items that are already stored."""
        self.add_item_keys(imports.get_published_keys(connection, schema.items.c.item_id, self.find_new_item_ids()))
        if not connection.scalar(select(schema.users.c.key).limit(1)):
            return
        for users in self._iterate_users():
            key_frames = []
            for user_ids in _split_ids(users):
                keys = imports.get_published_keys(connection, schema.users.c.user_id, user_ids)
                key_frames.append(_create_key_frame("user", keys))
                if keys:
                    self._published_user_keys.append(self.published_user_count, key_frames[-1].select("user_key"))
                    self.published_user_count += len(keys)
            self._add_user_keys(users, pl.concat(key_frames))

    def drain_published_user_keys(self) -> Iterator[list[int]]:
        """Yield the keys that `read_published_keys` found, in batches. A key is repeated for each alias of its user."""
        return (frame["user_key"].to_list() for frame in self._published_user_keys.drain())

    def find_new_item_ids(self) -> list[str]:
        """Return the item ids of the remaining events that have no key yet."""
        if self._scanned_row_count != self._events.row_count:
            self._item_ids, self._scanned_row_count = self._item_ids.clear(), self._events.row_count
            for rows in self._events.iterate_columns("item_id"):
                # Adding "" copies the ids, which releases the text of the batch.
                self._item_ids = self._item_ids.append(rows["item_id"].unique()).unique() + ""
        return self._item_ids.filter(~self._item_ids.is_in(self._item_keys["item_id"].implode())).to_list()

    def add_item_keys(self, keys_by_id: dict[str, int]) -> None:
        self._item_keys = pl.concat([self._item_keys, _create_key_frame("item", keys_by_id)], rechunk=True)

    def count_new_users(self) -> int:
        return sum(users.filter(pl.col("user_key").is_null())["user_id"].n_unique() for users in self._iterate_users())

    def stage_new_users(self, database: Database, import_id: int) -> tuple[int, Iterator[list[int]]]:
        """Insert the users of the remaining events that have no key yet, and return their number.

        Also return the keys of all users of those events, in batches of ascending `user_id`.
        """
        new_count, affected_keys = 0, self._events.storage.create_spool()
        for index, users in enumerate(self._iterate_users()):
            new_users, key_frames = users.filter(pl.col("user_key").is_null()), [_create_key_frame("user", {})]
            for user_ids in _split_ids(new_users):
                new_count += len(user_ids)
                keys = imports.stage_records(database, import_id, schema.users.c.user_id, user_ids)
                key_frames.append(_create_key_frame("user", keys))
            self._add_user_keys(new_users, new_keys := pl.concat(key_frames))
            user_keys = pl.concat([users["user_key"].drop_nulls().unique(), new_keys["user_key"]])
            affected_keys.append(index, user_keys.to_frame())
        return new_count, (frame["user_key"].to_list() for frame in affected_keys.drain())

    def replace_item_ids(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows` with `item_key` instead of `item_id`. It is null for an item that has no key yet."""
        return rows.join(self._item_keys, "item_id", "left", maintain_order="left").drop("item_id")

    def replace_ids(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the batch `rows` with the nullable `user_key` and `item_key` instead of `user_id` and `item_id`."""
        return self.replace_item_ids(self._join_user_keys(rows).drop("user_id"))

    def _iterate_users(self) -> Iterator[pl.DataFrame]:
        """Yield partitions with one row for each user of each batch: `ROW_COLUMN`, `user_id` and `user_key`."""
        frames = (self._join_user_keys(rows.unique("user_id")) for rows in self._events.iterate_columns("user_id"))
        return self._events.iterate_partitions(prefetch(frames), "user_id")

    def _join_user_keys(self, rows: pl.DataFrame) -> pl.DataFrame:
        if (keys := self._events.read_for_batch(self._user_keys_by_batch, rows)) is None:
            return rows.with_columns(user_key=pl.lit(None, pl.Int64))
        return rows.join(keys.drop(ROW_COLUMN), "user_id", "left", maintain_order="left")

    def _add_user_keys(self, users: pl.DataFrame, keys: pl.DataFrame) -> None:
        self._events.distribute_by_batch(self._user_keys_by_batch, users.drop("user_key").join(keys, "user_id"))


def _split_ids(users: pl.DataFrame) -> Iterator[list[str]]:
    user_ids = users["user_id"].unique().sort()
    return (user_ids.slice(start, CHUNK_ROW_COUNT).to_list() for start in range(0, len(user_ids), CHUNK_ROW_COUNT))


def _create_key_frame(prefix: str, keys_by_id: dict[str, int]) -> pl.DataFrame:
    schema = {f"{prefix}_id": pl.String, f"{prefix}_key": pl.Int64}
    return pl.DataFrame([list(keys_by_id), list(keys_by_id.values())], schema, orient="col")
