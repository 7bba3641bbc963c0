"""The response models of experiments."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from paretorec.schemas.times import IsoTime

Metric = Literal["revenue_per_user", "conversion_rate", "click_rate"]
Allocation = Literal["fixed", "adaptive"]
DecisionName = Literal["collecting", "winner", "no-difference", "invalid"]
GroupName = Literal["newcomers", "regulars"]


class MetricResult(BaseModel):
    mean: float = Field(description="The plain mean over the arm's users, with no cap or adjustment.", examples=[1.42])
    lift: float | None = Field(
        description="Relative to the control: 0.1 is +10%. Null for the control, or while its mean is not positive.",
        examples=[1.18],
    )
    lift_interval: tuple[float, float] | None = Field(
        description="Holds with 95% confidence for all arms and all looks together.", examples=[(0.35, 2.01)]
    )


class ArmResult(BaseModel):
    name: str = Field(examples=["revenue"])
    users: int = Field(examples=[21307])
    share: float = Field(description="The share of new users. It is 0 once adaptive allocation has stopped the arm.")
    metrics: dict[Metric, MetricResult]


class Results(BaseModel):
    users: int
    decision: DecisionName
    winner: str | None = Field(description="The control wins if every other arm is worse.", examples=["revenue"])
    verdict: str = Field(description="The decision in one sentence.")
    sample_ratio_p_value: float = Field(description="Below 0.001 the decision is `invalid`.", examples=[0.41])


class GroupResults(Results):
    name: GroupName
    arms: list[ArmResult]


class HistoryPoint(BaseModel):
    time: IsoTime
    arms: list[ArmResult] = Field(description="With the experiment's own metric only.")


class OfflinePrediction(BaseModel):
    generation: int = Field(description="The generation that was active at the start.", examples=[7])
    expected: dict[str, float] = Field(description="The objectives of the hybrid that the arm selected on its front.")
    lift: float | None = Field(
        description="Over the control's hybrid: in revenue for `revenue_per_user`, and otherwise in accuracy."
    )
    exposure_change: str | None = Field(
        None,
        description="The change of audience and coverage from the control's hybrid, for display.",
        examples=["items 3.1 times rarer, 2.4 times as much of the catalogue"],
    )


class ArmReport(ArmResult):
    external: bool
    fields: dict[str, Any] = Field(description="The arm's request fields.", examples=[{"priority": {"revenue": 1}}])
    offline: OfflinePrediction | None = Field(description="Null if the front does not describe the arm.")


class Promotion(BaseModel):
    arm: str = Field(examples=["revenue"])
    newcomer_arm: str | None = Field(description="The arm whose priority newcomers get, if it is another.")
    promoted_at: IsoTime


class ExperimentSummary(Results):
    name: str = Field(examples=["more-revenue"])
    status: Literal["running", "stopped", "promoted"]
    scenario: str | None
    metric: Metric
    allocation: Allocation
    expected_users: int | None
    newcomer_max_history: int | None
    started_at: IsoTime
    stopped_at: IsoTime | None
    updated_at: IsoTime = Field(description="The results include the events that were stored before this time.")
    promotion: Promotion | None
    arms: list[ArmReport] = Field(description="The first is the control.")


class ExperimentReport(ExperimentSummary):
    groups: list[GroupResults] = Field(description="Empty without `newcomer_max_history`.")
    history: list[HistoryPoint] = Field(description="The cumulative results at up to about 100 times, oldest first.")


class ArmPlan(BaseModel):
    name: str = Field(examples=["revenue"])
    offline: OfflinePrediction | None
    lift: float | None = Field(description="The lift to detect: the request's, or else the offline prediction.")
    users: int | None = Field(description="The users needed, over all arms, for 80% power.", examples=[50000])
    days: float | None = Field(description="Null if the users are unknown, or would take over a year to arrive.")


class ExperimentPlan(BaseModel):
    feasible: bool = Field(description="Whether the highest of the arms' lifts can be detected within a year.")
    verdict: str = Field(description="The plan in one sentence.")
    expected_users: int | None = Field(description="For the arm with the highest lift. Send it when you start.")
    days: float | None
    baseline_mean: float | None = Field(description="The metric's mean over recent users.")
    users_in_30_days: int | None
    detectable_lift_in_30_days: float | None
    arms: list[ArmPlan] = Field(description="Each arm after the control.")
    notes: list[str]


class ArmProposal(BaseModel):
    arms: list[dict[str, Any]] = Field(
        description="The `arms` of a new experiment. The first is the control, which changes nothing.",
        examples=[[{"name": "control"}, {"name": "revenue", "priority": {"revenue": 1}, "keep": {"accuracy": 0.9}}]],
    )
    offline: list[OfflinePrediction | None] = Field(description="For each of `arms`.")
