"""The request and response models for events, items and users. Their limits come from `limits`."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from paretorec.errors import InvalidInput
from paretorec.schemas import limits
from paretorec.schemas.fields import MAX_LIST_LENGTH, Id, InputModel, Text, wrap_in_list
from paretorec.schemas.requests import KeepThresholds, Weights
from paretorec.schemas.times import EventTime, ExpiryTime, IsoTime, ReleaseTime


def _create_number_constraint(field: str) -> Any:
    """Return the bounds of `field` as a `Field`, which unlike a validator appears in the OpenAPI document."""
    valid_range = limits.RANGES[field]
    return Field(ge=valid_range.minimum, le=valid_range.maximum)


def _create_example_config(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


Rating = Annotated[float, _create_number_constraint("rating")]
EventValue = Annotated[float, _create_number_constraint("value")]
Price = Annotated[float, _create_number_constraint("price")]
Attributes = Annotated[
    dict[Id, Annotated[Any, AfterValidator(limits.validate_attribute_value)]],
    Field(max_length=limits.MAX_ATTRIBUTES, description="When merging, a null removes an attribute."),
]


class Record(InputModel):
    def get_set_fields(self) -> dict[str, Any]:
        """Return only the fields that the request set, since the others keep their stored values."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def merge_path_id(self, field: str, path_id: str) -> dict[str, Any]:
        """Return the set fields with `field` set to `path_id`. Raise InvalidInput if the body has a different id."""
        if getattr(self, field) not in (None, path_id):
            raise InvalidInput(f"The body's {field} differs from the path's. Omit {field} from the body.", field)
        return self.get_set_fields() | {field: path_id}


class Event(Record):
    model_config = _create_example_config(
        user_id="17850", item_id="85123A", type="purchase", value=6, price=2.55, basket_id="536365", event_id="536365-1"
    )

    user_id: Id
    item_id: Id
    type: Annotated[Id, AfterValidator(limits.normalise_event_type)] | None = None
    rating: Rating | None = None
    value: EventValue | None = Field(None, description="A play count or quantity. A negative value is a return.")
    timestamp: EventTime | None = Field(None, description="Defaults to the current time.")
    event_id: Id | None = Field(None, description="Makes a retry safe: a second event with this id adds nothing.")
    request_id: Id | None = Field(None, description="The id of the response that recommended the item.")
    price: Price | None = Field(None, description="The unit price paid. Without it, revenue uses the item's price.")
    basket_id: Id | None = Field(
        None, description="The order that this line belongs to. Without it, purchases that share a time are a basket."
    )


class ItemFields(Record):
    model_config = _create_example_config(title="White hanging heart", categories=["Lighting"], price=2.95)

    item_id: Id | None = None
    title: Text | None = None
    categories: Annotated[list[Id], Field(max_length=MAX_LIST_LENGTH), BeforeValidator(wrap_in_list)] | None = None
    price: Price | None = None
    released_at: ReleaseTime | None = None
    expires_at: ExpiryTime | None = None
    available: bool = True
    attributes: Attributes | None = None


class Item(ItemFields):
    model_config = _create_example_config(
        item_id="85123A", title="White hanging heart", price=2.95, attributes={"brand": "acme"}
    )

    item_id: Id


class UserFields(Record):
    model_config = _create_example_config(attributes={"country": "France"})

    user_id: Id | None = None
    attributes: Attributes | None = None


class User(UserFields):
    model_config = _create_example_config(user_id="17850", attributes={"country": "France"})

    user_id: Id


class DefaultPriority(InputModel):
    model_config = _create_example_config(priority={"accuracy": 0.7, "novelty": 0.3}, keep={"accuracy": 0.9})

    priority: Weights
    keep: KeepThresholds | None = None


class WriteResponse(BaseModel):
    stored: int = Field(examples=[1])


class EventWriteResponse(WriteResponse):
    """Also has a field `unknown_type:NAME` for each of up to ten event types that are unknown, and so count as views.

    It holds the number of such events. Every field is a count, so that a client can sum the responses of its batches.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, int]

    duplicates: int = Field(description="Events whose `event_id` was already stored.")


class StoredEvent(BaseModel):
    item_id: str = Field(examples=["85123A"])
    title: str | None
    type: str | None
    rating: float | None
    value: float | None
    timestamp: IsoTime | None
    event_id: str | None
    request_id: str | None
    price: float | None
    basket_id: str | None


class StoredItem(BaseModel):
    item_id: str = Field(examples=["85123A"])
    title: str | None
    categories: Annotated[list[str], BeforeValidator(lambda value: value or [])]
    price: float | None
    released_at: IsoTime | None
    expires_at: IsoTime | None
    available: bool
    attributes: Annotated[dict[str, Any], BeforeValidator(lambda value: value or {})]


class StoredUser(BaseModel):
    user_id: str = Field(examples=["17850"])
    attributes: Annotated[dict[str, Any], BeforeValidator(lambda value: value or {})]
