"""A resolved request, which the pipeline's stages read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from paretorec.ranking.arrays import Array
from paretorec.ranking.front import Front
from paretorec.ranking.score_layout import ScoreLayout
from paretorec.schemas.requests import RecommendationRequest
from paretorec.schemas.responses import PrioritySource
from paretorec.serving.model.snapshot import Snapshot
from paretorec.serving.pipeline.boosts import Boosts
from paretorec.serving.pipeline.filters import ItemFilter
from paretorec.serving.pipeline.kinds import Kind
from paretorec.serving.pipeline.pins import PagePins
from paretorec.serving.pipeline.queries import SourceQuery
from paretorec.serving.pipeline.rotation import Rotation
from paretorec.settings import Settings


class RecommendationContext(NamedTuple):
    """A resolved request for one user's list."""

    request: RecommendationRequest
    """With the fields of its stored layers merged in. Stages read filters from `item_filter`, never from here."""
    snapshot: Snapshot
    kind: Kind
    layout: ScoreLayout
    """The columns of the kind's pools."""
    query: SourceQuery
    item_filter: ItemFilter
    item_count: int
    user_id: str | None
    served_keys: Array
    """int64[served items]: the store keys of the items on earlier pages."""
    front: Front
    settings: Settings
    default_priority: dict[str, Any] | None
    """The default priority that was stored through the API, or None."""
    priority_source: PrioritySource | None
    """The source of the stored layer that set `request.priority`, or None if none did."""
    boosts: Boosts | None
    boost_queries: Sequence[SourceQuery]
    """For each boost, the query for the best of the items that it favours."""
    pins: PagePins | None
    rotation: Rotation | None = None
    """Set by the retrieve stage, since it needs the user's impressions."""
