"""Routes that store users' attributes and erase users."""

import asyncio

from sqlalchemy import Connection

from paretorec.api import errors
from paretorec.api.dependencies import Batch, PathId, ServiceDependency, create_router, validate_batch
from paretorec.api.uploads import remove_orphaned_uploads
from paretorec.auth import Access
from paretorec.schemas.records import StoredUser, User, UserFields, WriteResponse
from paretorec.serving.impression_log import FLUSH_TIMEOUT_SECONDS
from paretorec.store import users

router = create_router(Access.ADMIN, prefix="/v1/users", tags=["Users"])
USER_PATH = "/{user_id:id}"


@router.post("", responses=errors.document_errors(413))
async def merge_users(service: ServiceDependency, batch: Batch[User]) -> WriteResponse:
    """Upsert the users atomically. An omitted attribute keeps its value, and a null removes it."""
    records = await validate_batch(service, User, batch)
    await service.run_write(
        lambda connection: users.merge_users(connection, [user.get_set_fields() for user in records])
    )
    return WriteResponse(stored=len(batch))


@router.get(USER_PATH, responses=errors.document_errors(404))
async def read_user(service: ServiceDependency, user_id: PathId) -> StoredUser:
    """Return one user's attributes."""
    return await service.run_read(lambda connection: _read_stored_user(connection, user_id))


@router.put(USER_PATH, responses=errors.document_errors(413))
async def replace_user(service: ServiceDependency, user_id: PathId, fields: UserFields) -> StoredUser:
    """Create the user, or replace all their attributes. Their events and priority are kept."""

    def write_user(connection: Connection) -> StoredUser:
        users.merge_users(connection, [fields.merge_path_id("user_id", user_id)], replace=True)
        return _read_stored_user(connection, user_id)

    return await service.run_write(write_user)


@router.patch(USER_PATH, responses=errors.document_errors(404, 413))
async def change_user(service: ServiceDependency, user_id: PathId, fields: UserFields) -> StoredUser:
    """Update the attributes in the body."""

    def write_user(connection: Connection) -> StoredUser:
        users.get_user(connection, user_id, lock_row=True)
        users.merge_users(connection, [fields.merge_path_id("user_id", user_id)])
        return _read_stored_user(connection, user_id)

    return await service.run_write(write_user)


@router.delete(USER_PATH, status_code=204, responses=errors.document_errors(404))
async def erase_user(service: ServiceDependency, user_id: PathId) -> None:
    """Erase the user's events, impressions, attributes, priority and pools."""
    await asyncio.to_thread(remove_orphaned_uploads, service.settings.home)
    await service.impression_log.flush_buffer(
        FLUSH_TIMEOUT_SECONDS
    )  # so that a list served just now counts as stored data
    if not await service.run_write(lambda connection: users.erase_user(connection, user_id)):
        raise users.build_not_found_error(user_id)


def _read_stored_user(connection: Connection, user_id: str) -> StoredUser:
    return StoredUser.model_validate(users.get_user(connection, user_id)._asdict())
