"""The request models. Each field accepts both its JSON form and its query string form."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from paretorec.errors import InvalidInput
from paretorec.schemas.fields import (
    MAX_BATCH_ITEMS,
    MAX_CONDITIONS,
    MAX_LIST_LENGTH,
    MAX_N,
    Id,
    Ids,
    InputModel,
    create_length_validator,
    wrap_in_list,
)
from paretorec.schemas.rules import (
    AttributeConditions,
    AttributeValues,
    Boosts,
    ExclusionRules,
    Pins,
    format_attribute_value,
    parse_conditions,
)
from paretorec.settings import Priority, Share

DEFAULT_N = 10
DEFAULT_WINDOW_DAYS = 7.0
MAX_WINDOW_DAYS = 1_000_000
MAX_GROUP_LIMITS = 5
MAX_PAGE_ROWS = 20

FrontKind = Literal["for-you", "bought-together"]
"""The kinds of list that have a front of their own."""
KindName = Literal["for-you", "similar", "bought-together", "popular", "new", "recently-viewed"]
Strategy = Literal["hybrid", "gradient", "pareto-dominance", "pareto-svm"]


def _parse_named_numbers(value: Any) -> Any:
    """Return `a:1,b:2`, or a list of such strings, as a mapping. Return any other `value` unchanged."""
    strings = wrap_in_list(value)
    if not isinstance(strings, list) or not all(isinstance(string, str) for string in strings):
        return value
    numbers_by_name, entries = {}, ",".join(strings).split(",", MAX_CONDITIONS)
    if len(entries) > MAX_CONDITIONS:
        raise ValueError(f"give at most {MAX_CONDITIONS} entries")
    for entry in entries:
        name, _, number = entry.rpartition(":")
        if not (name := name.strip()):
            raise ValueError(f"write each entry as name:number, not {entry[:40]!r}")
        if name in numbers_by_name:
            raise ValueError(f"give {name[:40]!r} only once")
        numbers_by_name[name] = number
    return numbers_by_name if strings else {}


def _parse_repeats(value: Any) -> Any:
    for policy in (True, False, "only"):
        if format_attribute_value(value).lower() == format_attribute_value(policy):
            return policy
    raise ValueError("give true, false or only")


def _validate_name_encoding(values_by_name: dict[str, float]) -> dict[str, float]:
    for name in values_by_name:
        name.encode()  # raises for an unpaired surrogate, which no response or database row can hold
    return values_by_name


Weights = Annotated[
    Priority, AfterValidator(_validate_name_encoding), create_length_validator(MAX_CONDITIONS, "objectives")
]
KeepThresholds = Annotated[
    dict[str, Share], AfterValidator(_validate_name_encoding), create_length_validator(MAX_CONDITIONS, "objectives")
]
GroupLimits = Annotated[
    dict[Id, Annotated[int, Field(ge=1, le=MAX_N)]],
    Field(max_length=MAX_GROUP_LIMITS),
    create_length_validator(MAX_GROUP_LIMITS, "names"),
]
ResultCount = Annotated[int, Field(ge=1, le=MAX_N)]
Keep = Annotated[
    KeepThresholds | None, BeforeValidator(_parse_named_numbers, json_schema_input_type=str | KeepThresholds | None)
]
HistoryLength = Annotated[int, Field(ge=0, le=MAX_LIST_LENGTH)]
NonNegativeNumber = Annotated[float, Field(ge=0)]
Repeats = Annotated[
    bool | Literal["only"],
    BeforeValidator(_parse_repeats),
    WithJsonSchema({"enum": [True, False, "true", "false", "only"], "type": ["string", "boolean"]}),
]


class FilterOptions(InputModel):
    category: AttributeValues = Field((), description="Only items in any of these categories.")
    exclude: Ids = Field((), description="Items to exclude.")
    where: Annotated[
        AttributeConditions | None,
        BeforeValidator(parse_conditions, json_schema_input_type=list[str] | AttributeConditions | None),
    ] = Field(None, description="Conditions on attributes, as `brand:acme`. Values of one name are alternatives.")
    where_not: ExclusionRules = Field(
        None, description="Excludes the items that match any condition, as `brand:acme`. JSON also accepts timed rules."
    )
    min_price: NonNegativeNumber | None = Field(None, description="Items with no price are excluded.")
    max_price: NonNegativeNumber | None = Field(None, description="Items with no price are excluded.")
    max_age_days: NonNegativeNumber | None = Field(
        None, description="By `released_at`, or else by the item's first event."
    )
    max_per: Annotated[
        GroupLimits | None, BeforeValidator(_parse_named_numbers, json_schema_input_type=list[str] | GroupLimits | None)
    ] = Field(
        None, description="The maximum number of listed items with the same value, as `artist:2` or `category:3`."
    )

    @model_validator(mode="after")
    def _validate_price_range(self) -> Self:
        if self.min_price is not None and self.max_price is not None and self.min_price > self.max_price:
            raise InvalidInput(
                f"min_price={self.min_price:g} is above max_price={self.max_price:g}, so no item can match. Swap them.",
                "min_price",
            )
        return self


class SimilarItemsRequest(FilterOptions):
    item_id: Id = Field(examples=["85123A"])
    n: ResultCount = DEFAULT_N
    user_id: Id | None = Field(None, description="Excludes the items that this user has had.")


class RecommendationOptions(FilterOptions):
    kind: KindName = Field("for-you", description="The source of the list's candidates.")
    item_ids: Ids = Field((), description="The product or the cart that the list starts from. They are never listed.")
    window_days: Annotated[float, Field(gt=0, le=MAX_WINDOW_DAYS)] | None = Field(
        None, description=f"The period that `kind=popular` counts: {DEFAULT_WINDOW_DAYS:g} days by default."
    )
    boosts: Boosts = Field(None, description="Multiplies the odds of matching items, as `brand:acme:2`.")
    pins: Pins = Field(None, description="Lists items at fixed ranks, as `85123A:2`.")
    rotation: Share = Field(0, description="How strongly the items that this user was served and ignored give way.")
    n: ResultCount | None = Field(
        None, description=f"The list length: {DEFAULT_N} by default, or all the `candidates`."
    )
    priority: Annotated[
        Weights | None, BeforeValidator(_parse_named_numbers, json_schema_input_type=str | Weights | None)
    ] = Field(None, description="Weights of zero or more, at any scale, as `accuracy:0.7,novelty:0.3`.")
    keep: Keep = Field(
        None,
        description="Consider only hybrids that reach this fraction of the front's best value, as `accuracy:0.95`.",
    )
    strategy: Strategy = "hybrid"
    repeats: Repeats | None = Field(
        None, description="Whether consumed items may be listed: as in training by default. `only` is buy-again."
    )
    explain: bool = Field(
        False, description="Return the parts of each item's score, and the history items that contribute most."
    )


ScenarioName = Annotated[
    Id | None, Field(description="A stored set of fields. The request's fields win, and the filters of both apply.")
]
Cursor = Annotated[
    Annotated[str, Field(max_length=6000)] | None,
    Field(description="The `next_cursor` of the previous page. Send the other fields again with it."),
]
UserId = Annotated[Id | None, Field(description="Omit for an anonymous visitor.", examples=["17850"])]


class RecommendationQuery(RecommendationOptions):
    """The fields that a query string accepts."""

    user_id: UserId = None
    scenario: ScenarioName = None
    cursor: Cursor = None


class NewcomerPriority(InputModel):
    max_history: HistoryLength = Field(description="A newcomer has events on at most this many distinct items.")
    priority: Weights
    keep: KeepThresholds | None = None


class ListFields(RecommendationOptions):
    """The fields that describe a list for any user, which a scenario can store."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"n": 8, "boosts": [{"where": {"brand": ["acme"]}, "factor": 2}]}]}
    )

    history: Ids = Field(
        (), description="Items just consumed, oldest first. They extend the user's history, and are not stored."
    )
    candidates: Ids | None = Field(None, description="Rank these items only.")
    newcomers: NewcomerPriority | None = Field(
        None, description="For newcomers, replaces `priority` and `keep`, or else the default priority."
    )

    @property
    def item_count(self) -> int:
        """The list length: `n`, or else the number of distinct `candidates`, or else the default."""
        return self.n or len(set(self.candidates or ())) or DEFAULT_N

    def to_single_request(self, user_id: str | None = None) -> RecommendationRequest:
        """Return the request for `user_id` that sets the same list fields as this model."""
        names = self.model_fields_set & RecommendationRequest.model_fields.keys()
        values: dict[str, Any] = {name: getattr(self, name) for name in names} | {"user_id": user_id}
        return RecommendationRequest.model_construct(**values)


class RecommendationRequest(ListFields, RecommendationQuery):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"user_id": "17850", "n": 5, "priority": {"accuracy": 0.7, "novelty": 0.3}}]}
    )


class BatchRecommendationRequest(ListFields):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user_ids": ["17850", "13047"], "n": 5}]})

    user_ids: list[Id] = Field(max_length=MAX_LIST_LENGTH)
    scenario: ScenarioName = None

    def validate_size(self, request: RecommendationRequest) -> None:
        """Raise InvalidInput if the batch is too large when `request` applies to each of `user_ids`."""
        total_count = len(self.user_ids) * request.item_count
        max_count = MAX_BATCH_ITEMS // (10 if request.explain else 1)
        if total_count > max_count:
            raise InvalidInput(
                f"The length of user_ids times n is {total_count:,}, and may be at most {max_count:,}. "
                "Send smaller batches.",
                "user_ids",
            )


class PageRow(ListFields):
    scenario: ScenarioName = None
    cursor: Cursor = None


class PageRequest(InputModel):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"user_id": "17850", "rows": [{"n": 5}, {"kind": "new", "n": 5}]}]}
    )

    user_id: UserId = None
    rows: Annotated[
        list[PageRow],
        Field(min_length=1, max_length=MAX_PAGE_ROWS, fail_fast=True),
        create_length_validator(MAX_PAGE_ROWS, "rows"),
    ] = Field(description="The fields of each list. A row omits the items of the rows before it.")
