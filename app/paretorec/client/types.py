"""The types of request and response bodies. At run time every TypedDict is a plain dict."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Literal, NotRequired, Required, TypedDict

Weights = Mapping[str, float]
NamedValues = dict[str, float]
"""A number for each objective or score column, keyed by its name."""
Timestamp = date | str | float
"""A datetime (UTC if naive), an ISO 8601 string, or Unix seconds."""
AttributeValue = str | float | bool
KeyAccess = Literal["api", "admin"]
Strategy = Literal["hybrid", "gradient", "pareto-dominance", "pareto-svm"]
FrontKind = Literal["for-you", "bought-together"]
Kind = Literal["for-you", "similar", "bought-together", "popular", "new", "recently-viewed"]
Conditions = Mapping[str, AttributeValue | Sequence[AttributeValue]]


class MatchingRule(TypedDict, total=False):
    where: Conditions
    item_ids: Sequence[str]
    starts_at: Timestamp | None
    ends_at: Timestamp | None


class Boost(MatchingRule):
    factor: float


class Pin(TypedDict):
    item_id: str
    rank: int
    starts_at: NotRequired[Timestamp | None]
    ends_at: NotRequired[Timestamp | None]


class FilterOptions(TypedDict, total=False):
    category: Sequence[str]
    exclude: Sequence[str]
    where: Conditions
    where_not: Conditions | Sequence[MatchingRule]
    min_price: float
    max_price: float
    max_age_days: float
    max_per: Mapping[str, int]


class NewcomerPriority(TypedDict):
    max_history: int
    priority: Weights
    keep: NotRequired[Weights | None]


class ListFields(FilterOptions, total=False):
    """The fields that a scenario can store."""

    kind: Kind
    item_ids: Sequence[str]
    window_days: float
    boosts: Sequence[Boost]
    pins: Sequence[Pin]
    rotation: float
    n: int
    priority: Weights
    keep: Weights
    strategy: Strategy
    repeats: bool | Literal["only"]
    explain: bool
    history: Sequence[str]
    candidates: Sequence[str]
    newcomers: NewcomerPriority


class RecommendationOptions(ListFields, total=False):
    scenario: str


class PageRow(RecommendationOptions, total=False):
    cursor: str | None


class StoredScenario(TypedDict):
    name: str
    fields: ListFields
    updated_at: str


class Event(TypedDict, total=False):
    user_id: Required[str]
    item_id: Required[str]
    type: str | None
    rating: float | None
    value: float | None
    timestamp: Timestamp | None
    event_id: str | None
    request_id: str | None
    price: float | None
    basket_id: str | None


class ItemFields(TypedDict, total=False):
    title: str | None
    categories: Sequence[str] | None
    price: float | None
    released_at: Timestamp | None
    expires_at: Timestamp | None
    available: bool
    attributes: Mapping[str, Any] | None


class Item(ItemFields):
    item_id: str


class User(TypedDict):
    user_id: str
    attributes: NotRequired[Mapping[str, Any] | None]


class EventWriteResponse(TypedDict):
    """Also has an `unknown_type:NAME` count for each event type that the server does not know."""

    stored: int
    duplicates: int


class StoredEvent(TypedDict):
    item_id: str
    title: str | None
    type: str | None
    rating: float | None
    value: float | None
    timestamp: str | None
    event_id: str | None
    request_id: str | None
    price: float | None
    basket_id: str | None


class StoredItem(TypedDict):
    item_id: str
    title: str | None
    categories: list[str]
    price: float | None
    released_at: str | None
    expires_at: str | None
    available: bool
    attributes: dict[str, Any]


class TokenResponse(TypedDict):
    token: str
    expires_at: str


class StoredKey(TypedDict):
    name: str
    access: KeyAccess
    created_at: str
    revoked_at: str | None


class CreatedKey(StoredKey):
    key: str


class UserMergeResponse(TypedDict):
    user_id: str
    moved_events: int


class StoredUser(TypedDict):
    user_id: str
    attributes: dict[str, Any]


class Reason(TypedDict):
    item_id: str
    title: str | None
    weight: float


class Explanation(TypedDict):
    shares: NamedValues
    because: list[Reason]


class Listed(TypedDict):
    """One item of a recommendation or similar-items response."""

    item_id: str
    score: float
    title: str | None
    price: float | None
    explanation: NotRequired[Explanation]


class MeasuredHybrid(TypedDict):
    id: int
    expected: NamedValues


class SelectedHybrid(MeasuredHybrid):
    live: bool


class ExperimentArm(TypedDict):
    name: str
    arm: str


class Recommendations(TypedDict):
    user_id: str | None
    kind: Kind
    scenario: str | None
    items: list[Listed]
    priority: NamedValues
    rotation: NotRequired[float]
    priority_source: Literal["request", "experiment", "scenario", "user", "rule", "default"]
    keep: NamedValues
    strategy: Strategy
    hybrid: SelectedHybrid
    expected_applies: bool
    source: Literal["personalised", "fallback", "external"] | Kind
    generation: int | None
    notes: list[str]
    next_cursor: str | None
    experiment: NotRequired[ExperimentArm]
    request_id: str


class SimilarItemsResponse(TypedDict):
    item_id: str
    user_id: str | None
    items: list[Listed]
    source: Literal["similar", "fallback"]
    generation: int | None
    notes: list[str]
    request_id: str


class Exposure(TypedDict):
    coverage: float
    median_audience: int
    list_count: int


class Hybrid(MeasuredHybrid):
    exposure: Exposure | None
    exposure_change: str | None
    weights: NamedValues
    diversification: float
    easing: float
    margins: NamedValues
    within_margin: list[str]


class DefaultHybrid(TypedDict):
    id: int
    priority: NamedValues
    keep: NamedValues
    source: Literal["stored", "setting", "built-in"]


class Front(TypedDict):
    generation: int | None
    strategy: Strategy
    live: bool
    objectives: list[str]
    hybrids: list[Hybrid]
    default: DefaultHybrid
    strategies: dict[str, list[Hybrid]]
    constituents: dict[str, NamedValues]
    constituent_exposure: dict[str, Exposure]
    missing_objectives: dict[str, str]
    notes: list[str]


RecordKind = Literal["events", "items", "users"]


class ImportOptions(TypedDict, total=False):
    """The options of `paretorec import`. `name` is the file's name in the list of imports."""

    name: str
    dry_run: bool
    preview: bool
    columns: Sequence[str]
    map: Mapping[str, str]
    type: str
    complete: bool
    confirm: bool
    decimal: Literal["point", "comma"]
    dates: Literal["day-first", "month-first", "year-first"]
    encoding: str
    sheet: str


class Import(TypedDict):
    id: int
    kind: RecordKind
    source: str
    status: Literal["published", "unfinished", "undoing", "undone"]
    can_undo: bool
    created_at: str
    stored: int
    skipped: int


class UndoResponse(TypedDict):
    removed: int
    restored: NotRequired[int]
    later_imports: NotRequired[list[int]]


class Job(TypedDict):
    id: int
    kind: Literal["training", "import"]
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    origin: Literal["api", "schedule", "shell"]
    options: dict[str, Any]
    stage: str | None
    progress: float
    error: str | None
    note: str | None
    result: dict[str, Any] | None
    cancel_requested: bool
    generation: int | None
    created_at: str
    started_at: str | None
    finished_at: str | None


class Generation(TypedDict):
    id: int
    active: bool
    created_at: str
    seconds: float
    settings: dict[str, Any]
    counts: dict[str, int]
    measured: bool
    quality: dict[str, Any]
    constituents: dict[str, str]
    left_out: dict[str, str]
    notes: list[str]


class AnalyticsFigures(TypedDict):
    lists: int
    clicked_lists: int
    click_rate: float | None
    clicks: int
    purchases: int
    returns: int
    revenue: float
    fallback_share: float | None
    distinct_items: int
    coverage: float | None


class PeriodFigures(AnalyticsFigures):
    start: str


class ScenarioFigures(AnalyticsFigures):
    scenario: str | None


class KindFigures(AnalyticsFigures):
    kind: str


class PriorityFigures(AnalyticsFigures):
    priority: str | None


class AnalyticsReport(TypedDict):
    start: str
    end: str
    lag_seconds: float
    catalogue_size: int
    totals: AnalyticsFigures
    by_time: list[PeriodFigures]
    by_scenario: list[ScenarioFigures]
    by_kind: list[KindFigures]
    by_priority: list[PriorityFigures]


Metric = Literal["revenue_per_user", "conversion_rate", "click_rate"]
Decision = Literal["collecting", "winner", "no-difference", "invalid"]


class Arm(ListFields):
    name: str
    share: NotRequired[float]
    external: NotRequired[bool]


class ExperimentOptions(TypedDict, total=False):
    scenario: str | None
    metric: Metric
    allocation: Literal["fixed", "adaptive"]
    expected_users: int | None
    newcomer_max_history: int | None


class PlanOptions(ExperimentOptions, total=False):
    lift: float
    users_per_day: float
    baseline_rate: float


class MetricResult(TypedDict):
    mean: float
    lift: float | None
    lift_interval: list[float] | None


class ArmResult(TypedDict):
    name: str
    users: int
    share: float
    metrics: dict[Metric, MetricResult]


class OfflinePrediction(TypedDict):
    generation: int
    expected: NamedValues
    lift: float | None
    exposure_change: str | None


class ArmReport(ArmResult):
    external: bool
    fields: ListFields
    offline: OfflinePrediction | None


class GroupResults(TypedDict):
    name: Literal["newcomers", "regulars"]
    users: int
    decision: Decision
    winner: str | None
    verdict: str
    sample_ratio_p_value: float
    arms: list[ArmResult]


class HistoryPoint(TypedDict):
    time: str
    arms: list[ArmResult]


class Promotion(TypedDict):
    arm: str
    newcomer_arm: str | None
    promoted_at: str


class ExperimentSummary(TypedDict):
    name: str
    status: Literal["running", "stopped", "promoted"]
    scenario: str | None
    metric: Metric
    allocation: Literal["fixed", "adaptive"]
    expected_users: int | None
    newcomer_max_history: int | None
    started_at: str
    stopped_at: str | None
    updated_at: str
    promotion: Promotion | None
    users: int
    decision: Decision
    winner: str | None
    verdict: str
    sample_ratio_p_value: float
    arms: list[ArmReport]


class ExperimentReport(ExperimentSummary):
    groups: list[GroupResults]
    history: list[HistoryPoint]


class ArmPlan(TypedDict):
    name: str
    offline: OfflinePrediction | None
    lift: float | None
    users: int | None
    days: float | None


class ExperimentPlan(TypedDict):
    feasible: bool
    verdict: str
    expected_users: int | None
    days: float | None
    baseline_mean: float | None
    users_in_30_days: int | None
    detectable_lift_in_30_days: float | None
    arms: list[ArmPlan]
    notes: list[str]


class ArmProposal(TypedDict):
    arms: list[Arm]
    offline: list[OfflinePrediction | None]
