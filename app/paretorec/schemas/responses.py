"""The response types of the routes that recommend.

The pipeline builds the TypedDicts directly and orjson serialises them with no validation. The same classes generate
the OpenAPI document. A `Result` is a response without the `request_id` that the route adds.
"""

from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import BaseModel, ConfigDict, Field, with_config

from paretorec.schemas.requests import KindName, Strategy

ValuesByName = dict[str, float]
PrioritySource = Literal["request", "experiment", "scenario", "user", "rule", "default"]

_CLOSED_SCHEMA = ConfigDict(extra="forbid")


@with_config(_CLOSED_SCHEMA)
class Reason(TypedDict):
    item_id: str
    title: str | None
    weight: Annotated[
        float, Field(description="The log-odds that the listed item would lose without this one in the history.")
    ]


@with_config(_CLOSED_SCHEMA)
class Explanation(TypedDict):
    shares: Annotated[ValuesByName, Field(description="The score's part from each scorer, signal and rule.")]
    because: list[Reason]


@with_config(_CLOSED_SCHEMA)
class RecommendedItem(TypedDict):
    item_id: Annotated[str, Field(examples=["85123A"])]
    score: Annotated[float, Field(description="Comparable only within one list.", examples=[2.31])]
    title: Annotated[str | None, Field(examples=["White hanging heart"])]
    price: Annotated[float | None, Field(examples=[2.95])]
    explanation: NotRequired[Annotated[Explanation | None, Field(description="Only with `explain`.")]]


@with_config(_CLOSED_SCHEMA)
class MeasuredHybrid(TypedDict):
    id: Annotated[int, Field(examples=[41])]
    expected: Annotated[
        ValuesByName,
        Field(
            description="An offline estimate for unfiltered, personalised lists of ten.",
            examples=[{"accuracy": 0.152, "novelty": 0.944, "diversity": 0.784}],
        ),
    ]


class SelectedHybrid(MeasuredHybrid):
    live: Annotated[
        bool, Field(description="Whether `id` is of the live front or of the trained one, as `live` in `/v1/front`.")
    ]


@with_config(_CLOSED_SCHEMA)
class ExperimentArm(TypedDict):
    name: Annotated[str, Field(examples=["more-revenue"])]
    arm: Annotated[str, Field(examples=["control"])]


@with_config(_CLOSED_SCHEMA)
class RecommendationResult(TypedDict):
    user_id: Annotated[str | None, Field(examples=["17850"])]
    kind: KindName
    scenario: Annotated[str | None, Field(examples=[None])]
    items: list[RecommendedItem]
    priority: Annotated[
        ValuesByName, Field(description="As applied, summing to 1.", examples=[{"accuracy": 0.7, "novelty": 0.3}])
    ]
    priority_source: PrioritySource
    keep: Annotated[ValuesByName, Field(examples=[{}])]
    rotation: NotRequired[Annotated[float, Field(description="As applied. Only if it is above 0 and there is a user.")]]
    strategy: Strategy
    hybrid: SelectedHybrid
    expected_applies: Annotated[
        bool, Field(description="Whether `expected` describes this list. If not, `notes` gives the reason.")
    ]
    source: Annotated[
        Literal["personalised", "fallback", "external"] | KindName,
        Field(
            description="`personalised` or, for another kind, its name. `fallback` if it had no data to rank by. "
            "`external` if an experiment assigns this user to the caller's own recommender."
        ),
    ]
    generation: Annotated[int | None, Field(description="Null before the first training run.", examples=[7])]
    notes: Annotated[list[str], Field(examples=[[]])]
    next_cursor: Annotated[str | None, Field(description="Null on the last page.")]
    experiment: NotRequired[Annotated[ExperimentArm, Field(description="Only for a user in a running experiment.")]]


class RecommendationResponse(RecommendationResult):
    request_id: Annotated[str, Field(description="Send it with the events that this list leads to.")]


@with_config(_CLOSED_SCHEMA)
class PageResponse(TypedDict):
    rows: list[RecommendationResponse]


@with_config(_CLOSED_SCHEMA)
class SimilarItemsResult(TypedDict):
    item_id: Annotated[str, Field(examples=["22423"])]
    user_id: Annotated[str | None, Field(examples=[None])]
    items: list[RecommendedItem]
    source: Annotated[
        Literal["similar", "fallback"], Field(description="`fallback` if no eligible item is similar to this one.")
    ]
    generation: Annotated[int | None, Field(examples=[7])]
    notes: Annotated[list[str], Field(examples=[[]])]


class SimilarItemsResponse(SimilarItemsResult):
    request_id: str


@with_config(_CLOSED_SCHEMA)
class Exposure(TypedDict):
    coverage: Annotated[
        float, Field(description="The fraction of the catalogue that is in at least one list.", examples=[0.31])
    ]
    median_audience: Annotated[
        int, Field(description="The median number of users, or baskets, that had a listed item.", examples=[412])
    ]
    list_count: Annotated[
        int, Field(description="The number of validation lists. Coverage grows with it.", examples=[6040])
    ]


class Hybrid(MeasuredHybrid):
    exposure: Annotated[Exposure | None, Field(description="Null if the generation did not measure it.")]
    exposure_change: Annotated[
        str | None,
        Field(
            description="`exposure` against the most accurate hybrid's, for display. Null if both are within 5%.",
            examples=["items 3.1 times rarer, 2.4 times as much of the catalogue"],
        ),
    ]
    weights: Annotated[ValuesByName, Field(examples=[{"ranker": 1.0, "rarity": 0.4}])]
    diversification: float
    easing: Annotated[
        float, Field(description="The fraction by which signals and diversification weaken from rank 1 to rank 10.")
    ]
    margins: Annotated[
        ValuesByName, Field(description="Half the 95% interval of each difference from the most accurate hybrid.")
    ]
    within_margin: Annotated[
        list[str], Field(description="The objectives on which that difference is within its margin.")
    ]


class DefaultHybrid(BaseModel):
    model_config = _CLOSED_SCHEMA

    id: int
    priority: ValuesByName
    keep: ValuesByName
    source: Literal["stored", "setting", "built-in"] = Field(
        description="The first that is set of: `/v1/admin/default-priority`, the `default_priority` setting, accuracy."
    )


class FrontResponse(BaseModel):
    model_config = _CLOSED_SCHEMA

    generation: int | None = Field(examples=[7])
    strategy: Strategy
    live: bool = Field(description="Whether this front was measured with live signals, which then apply to lists.")
    objectives: list[str] = Field(examples=[["accuracy", "novelty", "diversity"]])
    hybrids: list[Hybrid] = Field(description="The most accurate first.")
    default: DefaultHybrid = Field(description="The hybrid for a user who has no priority and matches no rule.")
    strategies: dict[str, list[Hybrid]] = Field(description="The other strategies, measured in the same way.")
    constituents: dict[str, ValuesByName] = Field(description="The objective values of each constituent alone.")
    constituent_exposure: dict[str, Exposure] = Field(description="The exposure of each constituent alone.")
    missing_objectives: dict[str, str] = Field(description="The data that each unavailable objective requires.")
    notes: list[str]
