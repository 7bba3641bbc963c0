"""The route that reports on the lists served, and the events attributed to them."""

import time
from typing import Annotated

from fastapi import Query

from paretorec.analytics.report import build_report
from paretorec.api.dependencies import ServiceDependency, create_router
from paretorec.auth import Access
from paretorec.schemas.analytics import AnalyticsQuery, AnalyticsReport

router = create_router(Access.ADMIN, prefix="/v1/admin", tags=["Analytics"])


@router.get("/analytics")
async def read_analytics(service: ServiceDependency, query: Annotated[AnalyticsQuery, Query()]) -> AnalyticsReport:
    """Return lists, clicks, purchases and revenue: in total, over time, and by scenario, kind and priority."""

    def read_report() -> AnalyticsReport:
        with service.database.read() as connection:
            return build_report(connection, query, time.time())

    return await service.run_in_slow_executor(read_report)
