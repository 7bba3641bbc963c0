"""Routes that upload a file of events, items or users, list imports, and undo one."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Path, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from paretorec.api import errors
from paretorec.api.dependencies import ServiceDependency, create_router
from paretorec.api.import_supervisor import run_import_job
from paretorec.api.uploads import MAX_UPLOAD_BYTES, receive_upload
from paretorec.auth import Access
from paretorec.schemas.fields import Id
from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec.serving.limiter import Limiter
from paretorec.store import imports

MAX_CONCURRENT_UPLOADS = 8
"""Counts uploads that are being received, queued or imported, which bounds their disk usage."""
IMPORT_QUEUE_TIMEOUT_SECONDS = 600
MAX_LISTED_IMPORTS = 100
MAX_SOURCE_NAME_LENGTH = 60
UPLOAD_REQUEST_BODY = {
    "description": f"The file, of {MAX_UPLOAD_BYTES >> 20} MB at most, in any format that `paretorec import` reads.",
    "required": True,
    "content": {
        "text/csv": {"schema": {"type": "string"}, "example": "user_id,item_id,value\n17850,85123A,6\n"},
        "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
    },
}

ImportId = Annotated[int, Path(ge=0, lt=2**53, examples=[3])]

router = create_router(Access.ADMIN, prefix="/v1/admin/imports", tags=["Imports"])


class UploadOptions(ImportOptions):
    """The options of `paretorec import`, and the file's name."""

    name: Id = Field("upload", description="The file's name in the list of imports.")


class ImportSummary(BaseModel):
    """The summary that `paretorec import --json` prints."""

    model_config = ConfigDict(extra="allow")

    import_id: int | None = Field(description="Null for a dry run.", examples=[3])
    kind: RecordKind
    source: str = Field(examples=["orders.csv"])
    dry_run: bool = Field(examples=[False])
    columns: dict[str, str] = Field(examples=[{"CustomerID": "user_id", "StockCode": "item_id"}])
    rows: int = Field(examples=[1000])
    stored: int = Field(examples=[998])
    already_stored: int
    skipped: int = Field(examples=[2])
    skipped_by_reason: list[dict[str, Any]] = Field(examples=[[{"reason": "no user_id", "count": 2, "lines": [7, 9]}]])
    notes: list[str] = Field(examples=[[]])


class Import(BaseModel):
    id: int = Field(examples=[3])
    kind: RecordKind
    source: str = Field(examples=["orders.csv"])
    status: Literal["published", "unfinished", "undoing", "undone"] = Field(
        description="`unfinished` is an import of items or users that an earlier version stored only in part."
    )
    can_undo: bool = Field(description="False once it is undone, or if its undo data has expired.")
    created_at: datetime
    stored: int = Field(examples=[998])
    skipped: int = Field(examples=[2])


class UndoResponse(BaseModel):
    removed: int = Field(description="The number of events, items or users removed.", examples=[998])
    restored: int | None = Field(
        None, description="How many items or users got their earlier values back, or voided events count again."
    )
    later_imports: list[int] = Field([], description="Newer imports that supplied the same records. Their data stays.")


def configure_app(app: FastAPI) -> None:
    app.state.upload_limiter = Limiter("upload", MAX_CONCURRENT_UPLOADS)
    # One child process at a time, since each holds a whole file in memory.
    app.state.import_limiter = Limiter("import", 1, timeout_seconds=IMPORT_QUEUE_TIMEOUT_SECONDS)


@router.post(
    "/{kind}", responses=errors.document_errors(408, 409, 413), openapi_extra={"requestBody": UPLOAD_REQUEST_BODY}
)
async def upload_file(
    request: Request, service: ServiceDependency, kind: RecordKind, options: Annotated[UploadOptions, Query()]
) -> ImportSummary:
    """Import a file as a job, and respond when the job has finished. Uploading the same file again adds nothing.

    With `complete`, a file that would take most of the available items off sale gets a 409 unless `confirm` is set.
    """
    options.validate_for_kind(kind)
    job_options = options.model_dump(exclude_defaults=True) | {"kind": kind, "name": _sanitise_name(options.name)}
    async with (
        request.app.state.upload_limiter.reserve(),
        receive_upload(request, service.settings.home) as file,
        request.app.state.import_limiter.reserve(),
    ):
        return ImportSummary(**await run_import_job(service, file, job_options))


@router.get("")
async def list_imports(service: ServiceDependency) -> list[Import]:
    """List the latest 100 imports, newest first, including those from the command line."""
    rows = await service.run_read(imports.list_imports)
    return [Import(**(row.summary | row._asdict())) for row in rows[:MAX_LISTED_IMPORTS]]


@router.post("/{import_id}/undo", responses=errors.document_errors(404, 409), response_model_exclude_defaults=True)
async def undo_import(service: ServiceDependency, import_id: ImportId) -> UndoResponse:
    """Remove the events that one import added, or restore the items or users that it changed."""
    result = await service.run_in_slow_executor(lambda: imports.undo_import(service.database, import_id))
    return UndoResponse(**result.to_document())


def _sanitise_name(name: str) -> str:
    """Return `name` truncated, and without path separators or control characters."""
    return re.sub(r"[^\w .()+-]", "_", name)[-MAX_SOURCE_NAME_LENGTH:].strip(". ") or "upload"
