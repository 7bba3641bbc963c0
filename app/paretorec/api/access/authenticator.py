"""Verifies keys and tokens against an in-memory copy of `api_keys`, so that no request needs a query of its own."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

import jwt
from fastapi import HTTPException, Request

from paretorec.api.access.tokens import TOKEN_PREFIX, Token, TokenSigner, UnknownIssuerError
from paretorec.auth import Access, Keys
from paretorec.serving.periodic import run_periodically
from paretorec.serving.request_batcher import MAX_QUEUE_LENGTH, RequestBatcher
from paretorec.store import api_keys
from paretorec.store.database import Database

POLL_INTERVAL_SECONDS = 0.5
MIN_RELOAD_INTERVAL_SECONDS = 0.1
"""An unknown key may have been created on another replica, so it waits for a reload. All that wait share one."""
ACCESS_LEVELS = {"api": Access.APPLICATION, "admin": Access.ADMIN}


def get_credential(request: Request) -> bytes:
    """Return the bearer key or token of `request`, which is empty if it has none."""
    header: bytes = next((value for name, value in request.scope["headers"] if name == b"authorization"), b"")
    scheme, _, credential = header.partition(b" ")
    return credential.strip() if scheme.lower() == b"bearer" else b""


class Authenticator:
    """Accepts `configured_keys`, the active named keys in `database`, and the tokens that any of them issued."""

    def __init__(self, configured_keys: Keys, database: Database) -> None:
        self._configured_keys, self._database = configured_keys, database
        self._access_by_digest: dict[str, str] = {}
        self._signer: TokenSigner | None = None
        self._next_reload_time = 0.0
        self._reload_batcher = RequestBatcher(self._load_keys, "key", MAX_QUEUE_LENGTH)

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        """Poll for created and revoked keys while the context is open."""
        with closing(self._reload_batcher):
            async with run_periodically(self.reload_keys, POLL_INTERVAL_SECONDS, "poll the store for keys"):
                yield

    async def authenticate(self, credential: bytes) -> Access | Token:
        """Return the access level of a key, or the content of a token. Raise 401 if `credential` is neither."""
        if access := self._configured_keys.get_access_level(credential):
            return access
        if credential.startswith(TOKEN_PREFIX):
            return await self._verify_token(credential)
        if credential.startswith(api_keys.KEY_PREFIX.encode()):
            if (digest := api_keys.compute_digest(credential)) not in self._access_by_digest:
                await self.reload_keys()
            if access_name := self._access_by_digest.get(digest):
                return ACCESS_LEVELS[access_name]
        raise _build_unauthorised_error(
            "Send a valid key as `Authorization: Bearer KEY`. `paretorec keys` prints the keys."
        )

    async def issue_token(self, key: bytes, token: Token, expires_at: int) -> str:
        """Return a credential for `token` that is valid until the Unix time `expires_at`, or until `key` is revoked."""
        signer = self._signer or await self.reload_keys()
        return signer.sign_token(api_keys.compute_digest(key), token, expires_at)

    async def reload_keys(self) -> TokenSigner:
        """Wait for a reload that starts after this call, and return its signer."""
        return await self._reload_batcher.submit(None)

    async def _verify_token(self, credential: bytes) -> Token:
        try:
            with suppress(UnknownIssuerError):
                if self._signer:
                    return self._signer.verify_token(credential)
            return (await self.reload_keys()).verify_token(credential)
        except jwt.ExpiredSignatureError:
            raise _build_unauthorised_error("The token has expired. Request another with POST /v1/tokens.") from None
        except jwt.InvalidTokenError:
            raise _build_unauthorised_error("The token is invalid, or the key that issued it was revoked.") from None

    def _load_keys(self, waiters: list[None]) -> list[TokenSigner]:
        time.sleep(max(0, self._next_reload_time - time.monotonic()))
        self._next_reload_time = time.monotonic() + MIN_RELOAD_INTERVAL_SECONDS
        with self._database.connect() as connection:
            secret, access_by_digest = api_keys.read_active_keys(connection)
        keys = self._configured_keys
        configured_digests = [api_keys.compute_digest(key.encode()) for key in (keys.api, keys.admin)]
        signer = TokenSigner(secret, [*configured_digests, *access_by_digest])
        self._access_by_digest, self._signer = access_by_digest, signer
        return [signer] * len(waiters)


def _build_unauthorised_error(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
