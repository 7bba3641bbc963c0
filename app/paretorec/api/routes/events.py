"""Routes that store and read events."""

import time
from collections import Counter
from typing import Annotated

from fastapi import Query, Request, Response

from paretorec.api import errors
from paretorec.api.dependencies import (
    Batch,
    ServiceDependency,
    build_json_response,
    create_router,
    get_service,
    validate_batch,
)
from paretorec.auth import Access
from paretorec.schemas.fields import Id
from paretorec.schemas.records import Event, EventWriteResponse, StoredEvent
from paretorec.schemas.requests import ResultCount
from paretorec.settings import DEFAULT_EVENT_TYPES, Settings
from paretorec.store import events

MAX_REPORTED_TYPES = 10

router = create_router(Access.APPLICATION, tags=["Events"])
admin_router = create_router(Access.ADMIN, tags=["Events"])


@router.post("/v1/events", response_model=EventWriteResponse, responses=errors.document_errors(413))
async def add_events(request: Request, batch: Batch[Event]) -> Response:
    """Store the events atomically, creating unknown users and items. The next list from any worker reflects them."""
    service = get_service(request)
    records, now = await validate_batch(service, Event, batch), time.time()
    for event in records:
        if event.timestamp is None:
            vars(event)["timestamp"] = now
    stored_count = await service.event_writer.add_events([vars(event) for event in records])
    counts = {"stored": stored_count, "duplicates": len(batch) - stored_count}
    return build_json_response(counts | _count_unknown_types(service.settings, records))


def _count_unknown_types(settings: Settings, batch: list[Event]) -> dict[str, int]:
    """Return the event count by `unknown_type:NAME` for the types in `batch` that `settings` does not define."""
    # Most batches have only built-in types, and need no lookup in the settings.
    counts = Counter(event.type for event in batch if event.type and event.type not in DEFAULT_EVENT_TYPES)
    unknown_types = settings.find_unknown_event_types(counts) if counts else []
    return {f"unknown_type:{name}": counts[name] for name in unknown_types[:MAX_REPORTED_TYPES]}


@admin_router.get("/v1/events")
async def read_events(
    service: ServiceDependency,
    user_id: Annotated[Id, Query(examples=["17850"])],
    n: Annotated[ResultCount, Query()] = 50,
) -> list[StoredEvent]:
    """List a user's latest `n` events, newest first."""
    rows = await service.run_read(lambda connection: events.read_user_events(connection, user_id, n))
    return [StoredEvent(**row._asdict()) for row in rows]
