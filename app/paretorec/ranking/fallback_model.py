"""The model that is served before the first training run: recent popularity, user neighbours and content."""

import numpy as np
import scipy.sparse as sp

from paretorec.ranking.arrays import Array
from paretorec.ranking.content import TfidfIndex
from paretorec.ranking.history import EventWeighting, Histories, Weighting
from paretorec.ranking.live.model import LiveModel
from paretorec.ranking.model import ItemFeatures, Model
from paretorec.ranking.scorer_builders import build_content_scorer, build_static_scorer, build_user_neighbour_scorer
from paretorec.ranking.scorers import Scorer
from paretorec.ranking.similarity import Similarity

_NEIGHBOUR_COUNT = 50
_HISTORY_WEIGHTING = Weighting(power=1, decay=0.9)
_RETRIEVAL_WEIGHTS = {"trending": 0.5, "together": 1.0, "content": 0.7}
"""Fixed values, because there is no validation data yet. The keys appear in explanations."""


def build_fallback_model(
    item_keys: Array,
    content: TfidfIndex,
    recent_histories: Histories,
    event_weighting: EventWeighting,
    repeats: bool,
    live: LiveModel,
) -> Model:
    """Build an unmeasured model from `recent_histories`, whose item indices refer to `item_keys` (int[items])."""
    item_count, is_positive = len(item_keys), recent_histories.strength > 0
    users, items = recent_histories.get_user_indices()[is_positive], recent_histories.items[is_positive]
    shape = max(len(recent_histories), 1), item_count
    likes = sp.csr_array((recent_histories.strength[is_positive], (users, items)), shape)
    smoothed_counts = np.bincount(items, minlength=item_count) + 0.1
    popularity = (smoothed_counts / smoothed_counts.sum()).astype(np.float32)
    # Normalise by history length, so that a bot is not every user's nearest neighbour.
    user_scales = np.maximum(np.diff(likes.indptr), 1) ** -0.5
    item_vectors = content.vectors.to_scipy()
    scorers: dict[str, Scorer] = {
        "trending": build_static_scorer(np.log(popularity)),
        "together": build_user_neighbour_scorer(likes, likes, _NEIGHBOUR_COUNT, _HISTORY_WEIGHTING, user_scales),
        "content": build_content_scorer(item_vectors, _NEIGHBOUR_COUNT, _HISTORY_WEIGHTING, min_token_frequency=1),
    }
    ranker_features = np.zeros((0, item_count), np.float32)
    model = Model(
        items=ItemFeatures(item_keys, item_count, content, popularity, ranker_features),
        available_mask=np.zeros(item_count, np.bool_),
        event_weighting=event_weighting,
        reference_time=np.nan,
        repeats=repeats,
        similarity=Similarity.create_empty(),
        scorers=scorers,
        retrieval_weights=np.array([_RETRIEVAL_WEIGHTS[name] for name in scorers], np.float32),
        live=live,
    )
    return model.add_unmeasured_front()
