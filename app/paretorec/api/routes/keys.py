"""Routes for named keys and browser tokens."""

import math
import time
from typing import Annotated

from fastapi import Path, Request

from paretorec.api import errors
from paretorec.api.access.authenticator import get_credential
from paretorec.api.access.tokens import Token
from paretorec.api.dependencies import ServiceDependency, create_router, get_authenticator
from paretorec.auth import Access
from paretorec.schemas.keys import CreatedKey, KeyName, KeyRequest, StoredKey, TokenRequest, TokenResponse
from paretorec.store import api_keys

router = create_router(Access.APPLICATION, tags=["Keys"])
admin_router = create_router(Access.ADMIN, prefix="/v1/admin/keys", tags=["Keys"])


@router.post("/v1/tokens", responses=errors.document_errors(413))
async def create_token(request: Request, body: TokenRequest) -> TokenResponse:
    """Return a bearer token for one user's lists, priority and events. Revoking the caller's key invalidates it."""
    token, expires_at = Token(body.user_id, body.scenarios), math.ceil(time.time()) + body.expires_in_seconds
    credential = await get_authenticator(request).issue_token(get_credential(request), token, expires_at)
    return TokenResponse(token=credential, expires_at=expires_at)


@admin_router.post("", status_code=201, responses=errors.document_errors(409, 413))
async def create_key(service: ServiceDependency, body: KeyRequest) -> CreatedKey:
    """Create a named key, which every replica accepts at once."""
    key, row = await service.run_write(lambda connection: api_keys.create_key(connection, body.name, body.access))
    return CreatedKey(key=key, **row._asdict())


@admin_router.get("")
async def list_keys(service: ServiceDependency) -> list[StoredKey]:
    """List the named keys, oldest first, including the revoked ones."""
    return [StoredKey(**row._asdict()) for row in await service.run_read(api_keys.list_keys)]


@admin_router.delete("/{name}", status_code=204, responses=errors.document_errors(404))
async def revoke_key(
    request: Request, service: ServiceDependency, name: Annotated[KeyName, Path(examples=["backend-2027"])]
) -> None:
    """Revoke a key and the tokens that it issued. Every replica rejects them within a second."""
    await service.run_write(lambda connection: api_keys.revoke_key(connection, name))
    await get_authenticator(request).reload_keys()
