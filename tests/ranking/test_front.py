import numpy as np
import pytest

from paretorec.errors import InvalidInput
from paretorec.ranking.front import Front

OBJECTIVE_VALUES = np.array([[0.2, 800], [0.198, 820], [0.19, 900], [0.15, 950]])
FRONT = Front(["accuracy", "revenue"], np.zeros((4, 3)), OBJECTIVE_VALUES, np.zeros((4, 2)))


def test_priority_weights_normalised_objectives_at_any_scale():
    assert FRONT.select_hybrid({"accuracy": 1}) == 0
    assert FRONT.select_hybrid({"revenue": 1}) == 3
    assert [FRONT.select_hybrid({"accuracy": scale, "revenue": scale}) for scale in (1e-300, 1, 1e308)] == [2, 2, 2]


def test_keep_restricts_the_feasible_hybrids():
    assert FRONT.select_hybrid({"revenue": 1}, {"accuracy": 0.9}) == 2
    with pytest.raises(InvalidInput, match=r'No hybrid satisfies keep=\{"accuracy": 1, "revenue": 1\}'):
        FRONT.select_hybrid({"revenue": 1}, {"accuracy": 1, "revenue": 1})


def test_default_priority_selects_the_most_accurate_hybrid():
    assert FRONT.select_hybrid() == FRONT.select_hybrid(keep={}) == 0


def test_keep_without_priority_trades_accuracy_only_with_an_accuracy_threshold():
    assert FRONT.select_hybrid(keep={"accuracy": 0.98}) == 1
    assert FRONT.select_hybrid(keep={"revenue": 0.86}) == 1
    assert FRONT.select_hybrid(keep={"revenue": 0.5}) == 0
