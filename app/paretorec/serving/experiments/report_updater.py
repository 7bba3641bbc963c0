"""Updates the running experiments' reports and shares on one thread, periodically and on request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from paretorec.experiments import reports
from paretorec.serving.experiments.enroller import Enroller
from paretorec.serving.periodic import run_periodically
from paretorec.serving.request_batcher import RequestBatcher
from paretorec.settings import Settings
from paretorec.store.database import Database

POLL_INTERVAL_SECONDS = 0.5
REQUEST_TIMEOUT_SECONDS = 1.5
"""A request waits this long for a new report, and then gets the stored one."""
MAX_USERS_ON_REQUEST = 200_000
"""The report of a larger experiment is updated only periodically."""


class ReportUpdater:
    def __init__(self, settings: Settings, database: Database, enroller: Enroller) -> None:
        self._settings, self._database, self._enroller = settings, database, enroller
        self._batcher = RequestBatcher(self._update_reports, "experiment")

    @asynccontextmanager
    async def run_updates(self) -> AsyncIterator[None]:
        """Update the reports that are due while the context is open."""
        with closing(self._batcher):
            async with run_periodically(
                self._update_due_reports, POLL_INTERVAL_SECONDS, "update an experiment's report"
            ):
                yield

    async def request_update(self, name: str, user_count: int) -> None:
        """Wait briefly for a report of the experiment `name` that includes every event stored so far. Never raises."""
        if user_count <= MAX_USERS_ON_REQUEST:
            with suppress(Exception):
                await asyncio.wait_for(self._batcher.submit(name), REQUEST_TIMEOUT_SECONDS)

    async def _update_due_reports(self) -> None:
        if self._enroller.has_experiments():
            await self._batcher.submit(None)

    def _update_reports(self, requests: list[str | None]) -> list[None]:
        """Update the report of each named experiment. None stands for those that are due."""
        names = [name for name in requests if name is not None]
        if None in requests:
            names += reports.claim_due_experiments(self._database)
        for name in dict.fromkeys(names):
            reports.update_report(self._settings, self._database, name)
        return [None] * len(requests)
