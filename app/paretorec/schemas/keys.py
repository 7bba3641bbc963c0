"""The request and response models for named keys and browser tokens."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from paretorec.schemas.fields import Id, InputModel
from paretorec.schemas.times import IsoTime

MAX_TOKEN_LIFETIME_SECONDS = 86400
MAX_TOKEN_SCENARIOS = 20

KeyName = Annotated[str, StringConstraints(max_length=64, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]
KeyAccess = Literal["api", "admin"]


class KeyRequest(InputModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "storefront-1", "access": "api"}]})

    name: KeyName
    access: KeyAccess = "api"


class StoredKey(BaseModel):
    name: str = Field(examples=["storefront-1"])
    access: KeyAccess
    created_at: IsoTime
    revoked_at: IsoTime | None


class CreatedKey(StoredKey):
    key: str = Field(description="Returned only this once, since the database holds just its digest.")


class TokenRequest(InputModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user_id": "17850", "expires_in_seconds": 3600}]})

    user_id: Id
    expires_in_seconds: int = Field(3600, ge=1, le=MAX_TOKEN_LIFETIME_SECONDS)
    scenarios: list[Id] | None = Field(
        None, max_length=MAX_TOKEN_SCENARIOS, description="If given, every list must name one of these scenarios."
    )


class TokenResponse(BaseModel):
    token: str
    expires_at: IsoTime
