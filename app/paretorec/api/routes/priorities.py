"""Routes for stored priorities: one per user, and the operator's default."""

from typing import Annotated, Any

from fastapi import Body, Query
from pydantic import PlainValidator, TypeAdapter
from sqlalchemy import Connection

from paretorec.api import errors
from paretorec.api.dependencies import PathId, ServiceDependency, create_router
from paretorec.auth import Access
from paretorec.errors import Conflict, NotFound
from paretorec.schemas.records import DefaultPriority
from paretorec.schemas.requests import Weights
from paretorec.serving.priorities import get_default_priority, is_nested_priority, parse_stored_priority
from paretorec.store import generations, state, users

router = create_router(Access.APPLICATION, prefix="/v1/priorities", tags=["Priorities"])
admin_router = create_router(Access.ADMIN, prefix="/v1/admin/default-priority", tags=["Priorities"])
USER_PATH = "/{user_id:id}"
USER_PRIORITY_EXAMPLES = [{"accuracy": 0.5, "novelty": 0.5}, {"priority": {"novelty": 1}, "keep": {"accuracy": 0.9}}]
_WEIGHTS_ADAPTER = TypeAdapter[dict[str, float]](Weights)


def _validate_user_priority(body: Any) -> dict[str, Any]:
    """Validate against the one form that `body` has, since a union would report the errors of both."""
    if isinstance(body, dict) and is_nested_priority(body):
        return DefaultPriority.model_validate(body).model_dump(exclude_unset=True)
    return _WEIGHTS_ADAPTER.validate_python(body)


UserPriorityBody = Annotated[
    dict[str, Any],
    PlainValidator(_validate_user_priority, json_schema_input_type=Weights | DefaultPriority),
    Body(examples=USER_PRIORITY_EXAMPLES),
]
StoredPriority = dict[str, float] | dict[str, dict[str, float] | None]
ExpectedGeneration = Annotated[
    int | None, Query(description="Store nothing, and respond with 409, unless this generation is the active one.")
]


def _check_active_generation(connection: Connection, expected_id: int | None) -> None:
    if expected_id is not None and expected_id != generations.get_active_generation_id(connection):
        detail = f"Generation {expected_id} is not the active one, so nothing was saved. Review the active front first."
        raise Conflict(detail, "generation")


@router.get(USER_PATH, responses=errors.document_errors(404))
async def read_priority(service: ServiceDependency, user_id: PathId) -> StoredPriority:
    """Return the user's stored priority, in the form in which it was stored."""
    _, users_by_id = await service.run_read(lambda connection: state.read_state(connection, [user_id]))
    if user_id not in users_by_id or not (priority := users_by_id[user_id].priority):
        raise NotFound(f"User {user_id!r} has no stored priority. Set one with PUT on this path.", "user_id")
    return priority


@router.put(USER_PATH, responses=errors.document_errors(404, 409, 413))
async def set_priority(
    service: ServiceDependency,
    user_id: PathId,
    priority: UserPriorityBody,
    create: Annotated[bool, Query(description="If false, an unknown user gets 404 and is not created.")] = True,
    generation: ExpectedGeneration = None,
) -> StoredPriority:
    """Store flat weights, or `priority` with `keep`. They apply to requests with no priority, across retraining."""

    def store_priority(connection: Connection) -> None:
        if not create:
            users.get_user(connection, user_id, lock_row=True)
        users.set_priority(connection, user_id, priority)
        _check_active_generation(connection, generation)

    await service.run_in_slow_executor(lambda: service.recommender.validate_priority(*parse_stored_priority(priority)))
    await service.run_write(store_priority)
    return priority


@router.delete(USER_PATH, status_code=204)
async def clear_priority(service: ServiceDependency, user_id: PathId) -> None:
    """Delete the user's priority, so that the rules and the default apply."""
    await service.run_write(lambda connection: users.clear_priority(connection, user_id))


@admin_router.get("", responses=errors.document_errors(404))
async def read_default_priority(service: ServiceDependency) -> DefaultPriority:
    """Return the stored default priority, or else the `default_priority` setting."""
    store_state, _ = await service.run_read(state.read_state)
    priority, keep = get_default_priority(service.settings, store_state.default_priority)
    if priority is None:
        raise NotFound("No default priority is set, so the most accurate hybrid is served. Set one with PUT.")
    return DefaultPriority.model_validate({"priority": priority, "keep": keep})


@admin_router.put("", responses=errors.document_errors(409, 413))
async def set_default_priority(
    service: ServiceDependency, default: DefaultPriority, generation: ExpectedGeneration = None
) -> DefaultPriority:
    """Store the priority for users who have none and match no rule. It overrides the `default_priority` setting."""

    def store_default_priority(connection: Connection) -> None:
        # The update locks the row that activation updates, so the generation cannot change after the check.
        state.set_default_priority(connection, default.model_dump())
        _check_active_generation(connection, generation)

    await service.run_in_slow_executor(lambda: service.recommender.validate_priority(default.priority, default.keep))
    await service.run_write(store_default_priority)
    return default


@admin_router.delete("", status_code=204)
async def clear_default_priority(service: ServiceDependency) -> None:
    """Delete the stored default, so that the `default_priority` setting applies, or else the most accurate hybrid."""
    await service.run_write(lambda connection: state.set_default_priority(connection, None))
