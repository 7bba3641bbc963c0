"""Browser tokens: JSON Web Tokens that are signed for one issuing key, so that they are invalid once it is revoked."""

import hmac
from collections.abc import Iterable
from typing import NamedTuple

import jwt

ALGORITHM = "HS256"
TOKEN_PREFIX = b"eyJ"
"""The Base64 encoding of `{"`, with which every token's header starts."""


class Token(NamedTuple):
    user_id: str
    scenarios: list[str] | None
    """The scenarios of which each list must name one, or None for no such restriction."""


class UnknownIssuerError(jwt.InvalidTokenError):
    """The key that issued a token is not one of the signer's."""


class TokenSigner:
    """Signs and verifies the tokens of the keys with `key_digests`.

    Signing keys derive from the random `secret` too, or a token would let its holder guess a weak `api_key` offline.
    """

    def __init__(self, secret: str, key_digests: Iterable[str]) -> None:
        self._secret = secret.encode()
        self._signing_keys = dict(map(self._derive_signing_key, key_digests))

    def sign_token(self, key_digest: str, token: Token, expires_at: int) -> str:
        """Return `token` as a credential of the key with `key_digest`, valid until the Unix time `expires_at`."""
        key_id, signing_key = self._derive_signing_key(key_digest)
        claims = {"sub": token.user_id, "exp": expires_at, "scenarios": token.scenarios}
        return jwt.encode(claims, signing_key, headers={"kid": key_id})

    def verify_token(self, credential: bytes) -> Token:
        """Return the token that `credential` encodes, or raise a subclass of `jwt.InvalidTokenError`."""
        if (signing_key := self._signing_keys.get(jwt.get_unverified_header(credential).get("kid", ""))) is None:
            raise UnknownIssuerError
        claims = jwt.decode(credential, signing_key, options={"require": ["sub", "exp"]})
        return Token(claims["sub"], claims.get("scenarios"))

    def _derive_signing_key(self, key_digest: str) -> tuple[str, jwt.Key]:
        """Return the public id and the secret signing key for `key_digest`."""
        derived_bytes = hmac.digest(self._secret, key_digest.encode(), "sha512")
        return derived_bytes[:8].hex(), jwt.Key.from_secret(derived_bytes[32:], ALGORITHM)
