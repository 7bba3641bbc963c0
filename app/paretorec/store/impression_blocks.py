"""The blocks that divide the index of impressions by user.

SQLite writes every page that a transaction changed, twice. In one index by user, nearly each new impression would be on
a page of its own, which costs more than all the rest of logging. So the index starts with `block`, new rows go to the
newest block's few pages, and a lookup probes each block of its period. Postgres defers its writes, so has one block.

A block is named by the highest `impressions.id` at its creation.
"""

from functools import cache

import orjson
from sqlalchemy import Connection, Executable, bindparam, func, select

from paretorec.store.json_rows import select_as_json
from paretorec.store.schema import impressions

BLOCK_ROW_COUNT = 32_768
MAX_DISORDER_SECONDS = 1200
"""How much later than a row an earlier id can have been served. It covers `MAX_BUFFER_SECONDS` and clock skew."""
NEWEST_FIRST = impressions.c.block.desc(), impressions.c.served_at.desc()
"""The order of one user's impressions in the index."""

_NEWEST_BLOCK = select(func.max(impressions.c.block).label("block"))
_NEWEST_BLOCK_AND_ID = select(_NEWEST_BLOCK.scalar_subquery(), select(func.max(impressions.c.id)).scalar_subquery())


def choose_block(connection: Connection) -> int:
    """Return the block for new impressions."""
    block, last_id = (int(value or 0) for value in connection.execute(_NEWEST_BLOCK_AND_ID).one())
    return last_id if connection.dialect.name == "sqlite" and last_id - block >= BLOCK_ROW_COUNT else block


def read_blocks(connection: Connection, min_time: float = 0.0) -> list[int]:
    """Return the blocks that may hold impressions served since `min_time`."""
    parameters = {"min_time": min_time - MAX_DISORDER_SECONDS}
    document = connection.execute(_build_block_query(connection.dialect.name), parameters).scalar_one()
    return [block for (block,) in orjson.loads(document) if block is not None]


@cache
def _build_block_query(dialect: str) -> Executable:
    blocks = _NEWEST_BLOCK.cte("blocks", recursive=True)
    previous_block = _NEWEST_BLOCK.where(impressions.c.block < blocks.c.block).correlate(blocks)
    previous_rows = select(impressions.c.served_at).where(impressions.c.id <= blocks.c.block).correlate(blocks)
    previous_time = previous_rows.order_by(impressions.c.id.desc()).limit(1).scalar_subquery()
    step = select(previous_block.scalar_subquery()).select_from(blocks).where(previous_time >= bindparam("min_time"))
    return select_as_json(dialect, select(blocks.union_all(step)))
