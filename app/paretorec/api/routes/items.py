"""Routes for the item catalogue. The next list from any worker reflects every change."""

from typing import Annotated

from fastapi import Path
from sqlalchemy import Connection

from paretorec.api import errors
from paretorec.api.dependencies import Batch, ServiceDependency, create_router, validate_batch
from paretorec.auth import Access
from paretorec.schemas.fields import Id
from paretorec.schemas.records import Item, ItemFields, StoredItem, WriteResponse
from paretorec.store import items

router = create_router(Access.ADMIN, prefix="/v1/items", tags=["Items"])
ITEM_PATH = "/{item_id:id}"
ItemPathId = Annotated[Id, Path(description="Percent-encoded, like any URL path segment.", examples=["85123A"])]


@router.post("", responses=errors.document_errors(413))
async def merge_items(service: ServiceDependency, batch: Batch[Item]) -> WriteResponse:
    """Upsert the items atomically. An omitted field keeps its value, and a null clears it."""
    if records := await validate_batch(service, Item, batch):
        await service.run_write(
            lambda connection: items.merge_items(connection, [item.get_set_fields() for item in records])
        )
    return WriteResponse(stored=len(batch))


@router.get(ITEM_PATH, responses=errors.document_errors(404))
async def read_item(service: ServiceDependency, item_id: ItemPathId) -> StoredItem:
    """Return one item. A missing title or price is taken from its sales lines."""
    return await service.run_read(lambda connection: _read_stored_item(connection, item_id))


@router.put(ITEM_PATH, responses=errors.document_errors(413))
async def replace_item(service: ServiceDependency, item_id: ItemPathId, fields: ItemFields) -> StoredItem:
    """Create the item, or replace all its fields."""

    def write_item(connection: Connection) -> StoredItem:
        items.merge_items(connection, [fields.merge_path_id("item_id", item_id)], replace=True)
        return _read_stored_item(connection, item_id)

    return await service.run_write(write_item)


@router.patch(ITEM_PATH, responses=errors.document_errors(404, 413))
async def change_item(service: ServiceDependency, item_id: ItemPathId, fields: ItemFields) -> StoredItem:
    """Update the fields in the body, such as `available` when the item sells out."""

    def write_item(connection: Connection) -> StoredItem:
        # This locks the catalogue, so that no deletion can occur between the check and the update.
        items.increment_catalogue_version(connection)
        items.get_item(connection, item_id)
        items.merge_items(connection, [fields.merge_path_id("item_id", item_id)])
        return _read_stored_item(connection, item_id)

    return await service.run_write(write_item)


@router.delete(ITEM_PATH, status_code=204, responses=errors.document_errors(404))
async def delete_item(service: ServiceDependency, item_id: ItemPathId) -> None:
    """Remove the item from every list. Its events are kept, and later events do not restore it."""
    await service.run_write(lambda connection: items.delete_item(connection, item_id))


def _read_stored_item(connection: Connection, item_id: str) -> StoredItem:
    return StoredItem.model_validate(items.get_item(connection, item_id)._asdict())
