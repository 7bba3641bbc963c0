import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from paretorec.ranking.front import Front
from paretorec.serving.priorities import resolve_priority
from paretorec.settings import OBJECTIVES
from paretorec.store.state import ANONYMOUS_USER

WEIGHT_LISTS = st.lists(st.floats(0, 100), min_size=5, max_size=5).filter(any)


@settings(max_examples=300)
@given(st.integers(0, 1000), WEIGHT_LISTS, st.integers(0, 4), st.floats(0.01, 100), st.sampled_from([0, 0.5, 0.9]))
def test_raising_a_weight_never_lowers_its_expected_value(seed, weights, raised_index, increment, keep):
    expected = np.random.default_rng(seed).integers(1, 30, (60, 5)) * [0.01, 0.03, 0.03, 7, 0.02]
    front = Front(list(OBJECTIVES), np.zeros((60, 3)), expected, 0 * expected)

    def get_selected_value(objective_weights):
        priority = dict(zip(OBJECTIVES, objective_weights, strict=True))
        selection = resolve_priority(front, None, None, ANONYMOUS_USER, 0, priority, {"accuracy": keep})
        return expected[selection.hybrid, raised_index]

    raised_weights = [weight + increment * (index == raised_index) for index, weight in enumerate(weights)]
    assert get_selected_value(raised_weights) >= get_selected_value(weights)
