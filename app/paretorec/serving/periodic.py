"""Runs a server's background steps for as long as it serves."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

BACKLOG_INTERVAL_SECONDS = 0.05
"""The pause between steps while work is waiting, in which other writers can take SQLite's lock."""

logger = logging.getLogger(__name__)


@asynccontextmanager
async def run_periodically(
    run_step: Callable[[], Awaitable[object]], interval_seconds: float, description: str
) -> AsyncIterator[None]:
    """Repeat `run_step` while the context is open, sooner if it returns True for a backlog.

    The first of consecutive failures is logged with `description`.
    """

    async def repeat_step() -> None:
        is_failing = False
        while True:
            try:
                has_backlog, is_failing = await run_step() is True, False
            except Exception as error:
                if not is_failing:
                    logger.warning("Could not %s, and will retry: %s", description, type(error).__name__)
                has_backlog, is_failing = False, True
            await asyncio.sleep(BACKLOG_INTERVAL_SECONDS if has_backlog else interval_seconds)

    task = asyncio.create_task(repeat_step())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
