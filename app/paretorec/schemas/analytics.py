"""The request and the response of `GET /v1/admin/analytics`."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from paretorec.schemas.fields import Text

MAX_REPORT_DAYS = 366


class AnalyticsQuery(BaseModel):
    days: int = Field(7, ge=1, le=MAX_REPORT_DAYS, description="The number of UTC days, ending with today.")
    interval: Literal["day", "hour"] = Field("day", description="The length of each period in `by_time`.")
    scenario: Text | None = Field(None, description="Only this scenario's lists. Empty selects those that named none.")
    kind: Text | None = Field(None, description="Only lists of this kind.")


class AnalyticsFigures(BaseModel):
    lists: int = Field(examples=[12000])
    clicked_lists: int = Field(description="The lists with at least one click or purchase.", examples=[960])
    click_rate: float | None = Field(description="`clicked_lists` over `lists`. Null with no lists.", examples=[0.08])
    clicks: int = Field(description="Attributed events that show interest and are not purchases.", examples=[1210])
    purchases: int = Field(description="Attributed purchase events.", examples=[140])
    returns: int = Field(description="Return events that reverse those purchases.", examples=[6])
    revenue: float = Field(description="Of the attributed purchases, less their returns.", examples=[3120.5])
    fallback_share: float | None = Field(description="The fraction of lists with `source` fallback.", examples=[0.2])
    distinct_items: int = Field(description="The number of different items served.", examples=[420])
    coverage: float | None = Field(description="`distinct_items` over the report's `catalogue_size`.", examples=[0.7])


class PeriodFigures(AnalyticsFigures):
    start: datetime


class ScenarioFigures(AnalyticsFigures):
    scenario: str | None = Field(description="Null for the requests that named none.", examples=["home"])


class KindFigures(AnalyticsFigures):
    kind: str = Field(examples=["for-you"])


class PriorityFigures(AnalyticsFigures):
    priority: str | None = Field(
        description="As in a query string, or `other` for rare ones. Null for lists that use no priority.",
        examples=["accuracy:0.7,novelty:0.3"],
    )


class AnalyticsReport(BaseModel):
    start: datetime
    end: datetime
    lag_seconds: float = Field(description="The age of the oldest stored list that is not yet counted.", examples=[0.4])
    catalogue_size: int = Field(description="The items available now or served in this report.", examples=[600])
    totals: AnalyticsFigures
    by_time: list[PeriodFigures] = Field(description="Every period, oldest first. Events count in their list's period.")
    by_scenario: list[ScenarioFigures] = Field(description="Most lists first, as in the other breakdowns.")
    by_kind: list[KindFigures]
    by_priority: list[PriorityFigures]
