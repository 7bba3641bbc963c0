"""The API key and the admin key: from the settings, or else generated once and stored in the home directory."""

import hmac
import json
import os
import secrets
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from filelock import FileLock

from paretorec.errors import InvalidInput
from paretorec.settings import Settings

KEYS_FILE_NAME = "keys.json"


class Access(IntEnum):
    """Access levels. Each includes the permissions of the lower ones."""

    PUBLIC = 0
    APPLICATION = 1
    ADMIN = 2


@dataclass(frozen=True)
class Keys:
    api: str = field(repr=False)
    admin: str = field(repr=False)

    @classmethod
    def from_settings(cls, settings: Settings) -> Keys:
        """Return the keys in `settings`, with a generated key for each one that is unset."""
        configured_keys = {"api": settings.api_key, "admin": settings.admin_key}
        values = {name: key.get_secret_value().strip() if key else "" for name, key in configured_keys.items()}
        keys = cls(**{name: value or _load_or_generate_keys(settings.home)[name] for name, value in values.items()})
        if keys.api == keys.admin:
            raise InvalidInput("api_key and admin_key must differ, or every application could erase users.")
        return keys

    def get_access_level(self, key: bytes) -> Access:
        """Return the level that `key` grants, which is PUBLIC for an unknown key. Comparisons take constant time."""
        if hmac.compare_digest(key, self.api.encode()):
            return Access.APPLICATION
        return Access.ADMIN if hmac.compare_digest(key, self.admin.encode()) else Access.PUBLIC


def _load_or_generate_keys(home: Path) -> dict[str, str]:
    """Return the `api` and `admin` keys stored in `home`, generating both on first use."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = home / KEYS_FILE_NAME
    with FileLock(home / "keys.lock"):
        if not path.exists():
            temporary_path = path.with_suffix(".new")
            with open(temporary_path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                json.dump({name: f"{name}_{secrets.token_urlsafe(24)}" for name in ("api", "admin")}, file)
            temporary_path.replace(path)
        try:
            stored_keys = json.loads(path.read_text())
            return {name: stored_keys[name] for name in ("api", "admin")}
        except ValueError, KeyError, TypeError:
            raise InvalidInput(f"{path} is damaged. Delete it to generate new keys.") from None
