"""Creates a server process's components and manages their lifetime. Its coroutines never block the event loop."""

import gc
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from sqlalchemy import Connection

from paretorec.analytics.updater import RollupUpdater
from paretorec.serving.event_writer import EventWriter
from paretorec.serving.executors import Executors, is_write_request
from paretorec.serving.experiments.report_updater import ReportUpdater
from paretorec.serving.periodic import run_periodically
from paretorec.serving.recommender import Recommender
from paretorec.serving.scheduler import RequestScheduler
from paretorec.settings import Settings
from paretorec.store.database import Database

POLL_INTERVAL_SECONDS = 1.0
EVENT_INTERVAL_SECONDS = 0.25


class Service:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings, self.database = settings, database
        self.recommender = Recommender(settings, database)
        self.event_writer = EventWriter(database)
        self.impression_log = self.recommender.impression_log
        self.executors = Executors(database.is_sqlite)
        self.scheduler = RequestScheduler(self.recommender, self.executors)
        self.report_updater = ReportUpdater(settings, database, self.recommender.enroller)
        self._is_gc_frozen = False

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        """Poll the store for changes while the context is open, and close every component on exit."""
        executors, updater = self.executors, RollupUpdater(self.settings, self.database)
        loops = (
            (executors.polling, self._poll_for_changes, POLL_INTERVAL_SECONDS, "poll the store for changes"),
            (executors.event_tail, self.recommender.follow_events, EVENT_INTERVAL_SECONDS, "read new events"),
            (executors.rollup, updater.run_step, POLL_INTERVAL_SECONDS, "update the analytics"),
        )
        try:
            async with AsyncExitStack() as stack:
                for executor, step, interval_seconds, description in loops:
                    run_step = partial(executor.run, step)
                    await stack.enter_async_context(run_periodically(run_step, interval_seconds, description))
                await stack.enter_async_context(self.impression_log.run_writer())
                await stack.enter_async_context(self.report_updater.run_updates())
                yield
        finally:
            self.executors.close()
            self.scheduler.close()
            self.event_writer.close()
            self.recommender.close()

    async def is_ready(self) -> bool:
        """Return whether a snapshot is loaded. Raise if the database cannot be read."""
        await self.scheduler.read_store_state()
        return self.recommender.snapshots.is_loaded

    async def run_in_slow_executor[T](self, function: Callable[[], T]) -> T:
        """Return the result of a slow `function`. Write requests have their own threads, so no read delays them."""
        executor = self.executors.slow_write if is_write_request.get() else self.executors.slow_read
        return await executor.run(function)

    async def run_read[T](self, function: Callable[[Connection], T]) -> T:
        """Return the result of `function`, called with a connection on a read thread."""

        def run_with_connection() -> T:
            with self.database.connect() as connection:
                return function(connection)

        return await self.executors.read.run(run_with_connection)

    async def run_write[T](self, function: Callable[[Connection], T]) -> T:
        """Return the result of `function`, called in one transaction, once that is durable."""

        def run_in_transaction() -> T:
            with self.database.write() as connection:
                return function(connection)

        return await self.executors.write.run(run_in_transaction)

    def _poll_for_changes(self) -> None:
        """Load changes in the background, so that on an idle server no request waits for them."""
        self.recommender.refresh_snapshot()
        if not self._is_gc_frozen:
            gc.freeze()  # otherwise each full collection traverses Numba's objects and stalls every request
            self._is_gc_frozen = True
