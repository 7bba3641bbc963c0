"""The requests and responses that evaluate a scenario's fields before they are stored."""

from pydantic import BaseModel, ConfigDict, Field

from paretorec.schemas.fields import Ids, InputModel
from paretorec.schemas.requests import ListFields, UserId
from paretorec.schemas.responses import RecommendationResult


class ScenarioDraft(InputModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"fields": {"n": 8, "boosts": ["brand:acme:2"]}}]})

    fields: ListFields = Field(description="The body that would store the scenario.")


class PreviewRequest(ScenarioDraft):
    user_id: UserId = None
    item_ids: Ids = Field((), description="The product or the cart, as a request that names the scenario would send.")


class ScenarioPreview(BaseModel):
    with_rules: RecommendationResult
    without_rules: RecommendationResult = Field(description="Without `boosts`, `pins` and `where_not`.")


class ObjectiveChange(BaseModel):
    change: float | None = Field(
        description="Relative to the lists without rules: -0.1 is 10% less. Null if those are worth nothing.",
        examples=[-0.04],
    )
    margin: float | None = Field(
        description="The 95% margin that sampling users causes. It excludes the model's error.", examples=[0.01]
    )


class RuleEstimate(BaseModel):
    user_count: int = Field(description="The size of the sample.", examples=[100])
    changed_slot_share: float = Field(description="The share of ranks that hold another item.", examples=[0.6])
    replaced_item_share: float = Field(description="The share of items that leave their list.", examples=[0.2])
    objectives: dict[str, ObjectiveChange] = Field(description="Model estimates, and not measurements.")
    notes: list[str] = Field(examples=[[]])
