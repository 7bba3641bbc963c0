"""The route that merges a guest into a user."""

from pydantic import BaseModel, ConfigDict, Field

from paretorec.api import errors
from paretorec.api.dependencies import ServiceDependency, create_router
from paretorec.auth import Access
from paretorec.errors import InvalidInput
from paretorec.schemas.fields import Id, InputModel
from paretorec.store import user_merges

router = create_router(Access.APPLICATION, tags=["Users"])


class UserMergeRequest(InputModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"source_user_id": "guest7", "target_user_id": "12583"}]})

    source_user_id: Id = Field(description="The guest, whose id becomes an alias of the target.")
    target_user_id: Id


class UserMergeResponse(BaseModel):
    user_id: str = Field(description="The user whom both ids now name.", examples=["12583"])
    moved_events: int = Field(description="0 if the merge is a repeat.")


@router.post("/v1/user-merges", responses=errors.document_errors(409, 413))
async def merge_guest(service: ServiceDependency, body: UserMergeRequest) -> UserMergeResponse:
    """Move a guest's events to a user atomically. From then on the guest's id names the user. Safe to repeat."""
    if body.source_user_id == body.target_user_id:
        raise InvalidInput("source_user_id and target_user_id must differ.", "target_user_id")
    result = await service.run_write(
        lambda connection: user_merges.merge_guest(connection, body.source_user_id, body.target_user_id)
    )
    return UserMergeResponse(**result._asdict())
