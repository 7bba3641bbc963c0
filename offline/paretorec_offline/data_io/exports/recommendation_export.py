"""Exports every user's recommendations as a table with one row for each listed item."""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import polars as pl
from sqlalchemy import func, select

from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.recommender import Recommender
from paretorec.store.database import Database
from paretorec.store.schema import is_published, users
from paretorec_offline.data_io.parsed_table import Progress, ignore_progress
from paretorec_offline.data_io.table_writer import write_batches

SCHEMA = pl.Schema(
    {
        "user_id": pl.String,
        "rank": pl.Int64,
        "item_id": pl.String,
        "score": pl.Float64,
        "title": pl.String,
        "source": pl.String,
    }
)
USER_BATCH_SIZE = 1000


def export_recommendations(
    recommender: Recommender, request: RecommendationRequest, path: Path, progress: Progress = ignore_progress
) -> int:
    """Write the response to `request` for every user to `path`, and return the number of users."""
    user_count = 0

    def iterate_frames() -> Iterator[pl.DataFrame]:
        nonlocal user_count
        with recommender.database.connect() as connection:
            expected_count = connection.scalar(select(func.count()).select_from(users).where(is_published(users)))
            last_key = connection.scalar(select(func.max(users.c.key))) or 0
        yield SCHEMA.to_frame()
        responses = recommender.recommend_for_users(request, _iterate_user_ids(recommender.database, last_key))
        for batch in batched(responses, USER_BATCH_SIZE, strict=False):
            user_count += len(batch)
            progress("Ranking", min(user_count / (expected_count or 1), 1))
            rows = [
                (response["user_id"], rank, item["item_id"], item["score"], item["title"], response["source"])
                for response in batch
                for rank, item in enumerate(response["items"], 1)
            ]
            yield pl.DataFrame(rows, SCHEMA, orient="row")

    write_batches(iterate_frames(), path)
    return user_count


def _iterate_user_ids(database: Database, last_key: int) -> Iterator[str]:
    """Yield the id of each user up to `last_key`. No transaction stays open, since ranking everyone can take hours."""
    statement = select(users.c.key, users.c.user_id).where(is_published(users), users.c.key <= last_key)
    statement, previous_key = statement.order_by(users.c.key).limit(USER_BATCH_SIZE), 0
    while True:
        with database.connect() as connection:
            rows = connection.execute(statement.where(users.c.key > previous_key)).all()
        if not rows:
            return
        yield from (row.user_id for row in rows)
        previous_key = rows[-1].key
