"""The request models of experiments."""

from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from paretorec.errors import InvalidInput
from paretorec.schemas.experiment_reports import Allocation, Metric
from paretorec.schemas.fields import Id, InputModel, create_length_validator
from paretorec.schemas.limits import validate_attribute_value
from paretorec.schemas.requests import HistoryLength, Keep, ListFields

MAX_ARMS = 10
DEFAULT_MIN_ACCURACY = 0.9
EXAMPLE_ARMS: list[Any] = [
    {"name": "control"},
    {"name": "revenue", "priority": {"revenue": 1}, "keep": {"accuracy": 0.95}},
]

ExperimentName = Annotated[
    str,
    Field(
        pattern=r"^\w[\w .:+-]*$",
        max_length=100,
        description="Letters, digits, spaces and `_.:+-`.",
        examples=["more-revenue"],
    ),
]
ExperimentScenario = Annotated[
    Id | None, Field(description="Null covers the requests that name no scenario.", examples=[None])
]


class Arm(ListFields):
    model_config = ConfigDict(json_schema_extra={"examples": EXAMPLE_ARMS})

    name: Id
    share: Annotated[float, Field(ge=1e-6, le=1e6)] | None = Field(
        None, description="A weight, 1 by default. The control of an adaptive experiment gets 10% by default."
    )
    external: bool = Field(False, description="Its lists are empty, and the caller uses their own recommender.")
    _request_fields: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _keep_request_fields(cls, body: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        arm = handler(body)
        if isinstance(body, dict):  # as sent, since validation replaces times and short forms
            fields = {name: body[name] for name in body if name in ListFields.model_fields and body[name] is not None}
            arm._request_fields = validate_attribute_value(fields)
        if arm.external and arm._request_fields:
            names = ", ".join(arm._request_fields)
            raise InvalidInput(f"Arm {arm.name!r} is external, so it can have no request fields. Omit {names}.", "arms")
        return arm

    def get_request_fields(self) -> dict[str, Any]:
        return self._request_fields


class ExperimentDesign(InputModel):
    scenario: ExperimentScenario = None
    metric: Metric = Field("revenue_per_user", description="The metric that decides. All three are reported.")
    allocation: Allocation = "fixed"
    expected_users: Annotated[int, Field(ge=2, le=10**10)] | None = Field(
        None, description="The planned size. The intervals are narrowest near it, and valid at any size."
    )
    newcomer_max_history: HistoryLength | None = Field(
        None, description="Treat users who enrol with at most this many distinct items as a separate group."
    )
    arms: Annotated[list[Arm], Field(min_length=2, max_length=MAX_ARMS), create_length_validator(MAX_ARMS, "arms")] = (
        Field(description="The first is the control.")
    )

    @model_validator(mode="after")
    def _validate_arm_names(self) -> Self:
        names = [arm.name for arm in self.arms]
        if repeated_names := [name for name in names if names.count(name) > 1]:
            raise InvalidInput(f"Two arms are named {repeated_names[0]!r}. Give each its own name.", "arms")
        return self


class ExperimentDefinition(ExperimentDesign):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "more-revenue", "arms": EXAMPLE_ARMS}]})

    name: ExperimentName

    def to_stored(self) -> dict[str, Any]:
        """Return a JSON document that validates to an equal definition."""
        arms = [arm.model_dump(include={"name", "share", "external"}) | arm.get_request_fields() for arm in self.arms]
        return self.model_dump(exclude={"arms"}) | {"arms": arms}


class PlanRequest(ExperimentDesign):
    """The body that would start the experiment, optionally with figures that replace the measured ones."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"arms": EXAMPLE_ARMS}]})

    name: ExperimentName | None = None
    lift: Annotated[float, Field(gt=-1, le=1000)] | None = Field(
        None, description="The lift to detect in every arm: 0.05 is +5%. By default, what the front predicts."
    )
    users_per_day: Annotated[float, Field(ge=0.001, le=1e10)] | None = Field(None, description="New to the experiment.")
    baseline_rate: Annotated[float, Field(ge=1e-9, lt=1)] | None = Field(
        None, description="The present `conversion_rate` or `click_rate`."
    )

    @model_validator(mode="after")
    def _validate_baseline_rate(self) -> Self:
        if self.baseline_rate and self.metric == "revenue_per_user":
            raise InvalidInput("baseline_rate needs metric=conversion_rate or click_rate.", "baseline_rate")
        return self


class ProposalRequest(InputModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"count": 3, "keep": {"accuracy": 0.9}}]})

    scenario: ExperimentScenario = None
    count: int = Field(3, ge=1, lt=MAX_ARMS, description="The maximum number of arms besides the control.")
    keep: Keep = Field({"accuracy": DEFAULT_MIN_ACCURACY}, description="The floor for every proposed arm.")


class PromotionRequest(InputModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"arm": "revenue"}]})

    arm: Id | None = Field(None, description="By default the winner, or each group's winner.", examples=["revenue"])
    newcomer_arm: Id | None = Field(
        None, description="Newcomers get this arm's `priority` and `keep`. It needs `newcomer_max_history`."
    )
