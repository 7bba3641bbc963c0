"""Routes that summarise the stored data, for the whole deployment and for one user."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, Field
from sqlalchemy import Connection

from paretorec.api.dependencies import ServiceDependency, create_router
from paretorec.api.uploads import MAX_UPLOAD_BYTES
from paretorec.auth import Access
from paretorec.dashboard import NOTICE_FILE
from paretorec.schemas.fields import Id
from paretorec.schemas.records import StoredEvent
from paretorec.serving.priorities import Weights, parse_stored_priority
from paretorec.store import events, state, users

router = create_router(Access.ADMIN, prefix="/v1/admin", tags=["Overview"])
MAX_PROFILE_EVENTS = 30


class Overview(BaseModel):
    events: int = Field(examples=[50000])
    users: int = Field(examples=[2000])
    items: int = Field(examples=[600])
    generation: int | None = Field(description="The active generation's id.", examples=[7])
    trained_at: datetime | None
    needs_worker: bool = Field(description="Whether jobs wait for a `paretorec worker`.", examples=[False])
    max_upload_bytes: int = Field(examples=[MAX_UPLOAD_BYTES])
    notice: str | None = Field(description=f"The text of `{NOTICE_FILE}` in the home directory.", examples=[None])


class Profile(BaseModel):
    user_id: str | None = Field(description="Null if `user_id` was omitted and no event exists.", examples=["17850"])
    known: bool
    attributes: dict[str, Any] = Field(default={}, examples=[{"country": "France"}])
    priority: Weights | None = Field(
        default=None, description="The user's stored priority.", examples=[{"accuracy": 1, "novelty": 1}]
    )
    keep: Weights | None = Field(
        default=None, description="The thresholds stored with `priority`.", examples=[{"accuracy": 0.9}]
    )
    events: list[StoredEvent] = Field(default=[], description=f"The latest {MAX_PROFILE_EVENTS} events, newest first.")


@router.get("/overview")
async def read_overview(service: ServiceDependency) -> Overview:
    """Return the counts that `paretorec status` prints."""

    def build_overview() -> Overview:
        notice_path = service.settings.home / NOTICE_FILE
        with service.database.read() as connection:
            return Overview(
                **state.read_summary(connection),
                needs_worker=not service.database.is_sqlite,
                max_upload_bytes=MAX_UPLOAD_BYTES,
                notice=notice_path.read_text("utf-8-sig", "replace").strip() if notice_path.is_file() else None,
            )

    return await service.run_in_slow_executor(build_overview)


@router.get("/profile")
async def read_profile(
    service: ServiceDependency,
    user_id: Annotated[Id | None, Query(description="Omit it to sample a random user.", examples=["17850"])] = None,
) -> Profile:
    """Return a user's attributes, priority and latest events. A `user_id` with no exact match is retried trimmed."""

    def build_profile(connection: Connection) -> Profile:
        resolved_id = user_id or users.sample_user_id(connection)
        if resolved_id is None:
            return Profile(user_id=None, known=False)
        # A pasted id often has whitespace around it, but so may a stored one: an exact match takes precedence.
        trimmed_id = resolved_id.strip() or resolved_id
        users_by_id = state.read_state(connection, {resolved_id, trimmed_id})[1]
        resolved_id = resolved_id if resolved_id in users_by_id else trimmed_id
        if not (user := users_by_id.get(resolved_id)):
            return Profile(user_id=resolved_id, known=False)
        rows = events.read_user_events(connection, resolved_id, MAX_PROFILE_EVENTS)
        latest_events = [StoredEvent(**row._asdict()) for row in rows]
        priority, keep = parse_stored_priority(user.priority) if user.priority else (None, None)
        return Profile(
            user_id=resolved_id,
            known=True,
            attributes=user.attributes or {},
            priority=priority,
            keep=keep,
            events=latest_events,
        )

    return await service.run_read(build_profile)
