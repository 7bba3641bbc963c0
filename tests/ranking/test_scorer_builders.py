import numpy as np
import pytest
import scipy.sparse as sp

from paretorec.ranking.content import TfidfIndex
from paretorec.ranking.fallback_model import build_fallback_model
from paretorec.ranking.history import Weighting
from paretorec.ranking.live.model import LiveModel
from paretorec.ranking.pool import build_pools
from paretorec.ranking.scorer_builders import build_content_scorer, build_user_neighbour_scorer
from support.arrays import DEFAULT_EVENT_WEIGHTING, build_histories


@pytest.mark.parametrize(("user_scales", "expected"), [(None, [1.8, 2.4, 0]), (np.array([0.1, 1]), [1, 0, 2])])
def test_user_scales_determine_the_nearest_neighbour(user_scales, expected):
    likes = sp.csr_array(np.array([[3, 4, 0], [1, 0, 2]], np.float32))
    scorer = build_user_neighbour_scorer(likes, likes, 1, Weighting(), user_scales)
    assert scorer.score(build_histories([[0]]))[0] == pytest.approx(expected)


@pytest.mark.parametrize(("min_token_frequency", "expected"), [(1, [2, 1, 0]), (2, [1, 1, 0])])
def test_content_scorer_drops_tokens_below_the_minimum_frequency(min_token_frequency, expected):
    vectors = sp.csr_array(np.array([[1, 1, 0], [0, 1, 0], [0, 0, 1]], np.float32))
    scorer = build_content_scorer(vectors, 10, Weighting(), min_token_frequency)
    assert scorer.score(build_histories([[0]]))[0].tolist() == expected


def test_fallback_model_builds_a_pool_without_events_or_tokens():
    content = TfidfIndex.from_tokens([[]] * 3)
    model = build_fallback_model(
        np.arange(3), content, build_histories([]), DEFAULT_EVENT_WEIGHTING, False, LiveModel(100)
    )
    [pool] = build_pools(model, build_histories([[1]]), np.ones(3, np.bool_))
    assert pool.items.tolist() == [0, 2]
