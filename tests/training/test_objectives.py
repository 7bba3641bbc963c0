from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

from paretorec.ranking.arrays import CsrMatrix
from paretorec.ranking.content import encode_user_attributes
from paretorec_offline.dataset import Dataset, ItemTable
from paretorec_offline.objectives import OBJECTIVES, diversity
from paretorec_offline.objectives.base import Outcomes
from paretorec_offline.objectives.diversity import compute_isolation_signal, compute_pair_weights, compute_similarity
from paretorec_offline.objectives.recency import compute_recency_weights
from support.arrays import DEFAULT_EVENT_WEIGHTING, Event, build_events

CATALOGUE = replace(ItemTable.from_item_count(3), prices=np.array([1.0, 10, np.nan]), released=np.array([0.0, 50, 100]))
USER_EVENTS = [[Event(0, value=50), 1], [Event(0, value=50)], [Event(0, value=50)], [2]]
DATA = Dataset.from_events(
    build_events(USER_EVENTS), encode_user_attributes([None] * 4), CATALOGUE, DEFAULT_EVENT_WEIGHTING, False
)
OUTCOMES = Outcomes(CsrMatrix.from_lists([[1, 2]], 3), CsrMatrix.from_matrix(np.array([[0, 2, 7]])))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("accuracy", (1 / np.log2(3)) / (1 + 1 / np.log2(3))),
        ("novelty", (0.25 + 0.85 * 0.75) / 1.85),
        ("revenue", 20),
        ("recency", (0.3 ** (8 / 3) + 0.3) / 2),
    ],
)
def test_objective_value_of_a_two_item_list(name, expected):
    objective = OBJECTIVES[name]
    item_values = objective.worth(DATA, OUTCOMES, np.array([[0, 1]]), 2)[0]
    assert item_values @ objective.discounts(2) == pytest.approx(expected)


def test_spend_signal_follows_spend_per_user_rather_than_price():
    bulk_order_data = replace(DATA, histories=DATA.histories.take_users(np.array([0, 1, 2] * 30)))
    spend = OBJECTIVES["revenue"].signals(bulk_order_data)["spend"]
    assert spend[0] > spend[1] > spend[2]


def test_newest_fifth_of_the_time_range_has_full_recency_weight():
    weights = compute_recency_weights(np.array([0, 0.5, 0.8, 1, np.nan]))
    assert weights == pytest.approx([0.0403, 0.3, 1, 1, 0.0403], abs=1e-4)


def test_pair_weights_sum_to_one_with_a_zero_diagonal():
    assert compute_pair_weights(10).sum() == pytest.approx(1)
    assert not compute_pair_weights(10).diagonal().any()


def build_dated_dataset(release_times):
    catalogue = replace(ItemTable.from_item_count(len(release_times)), released=release_times)
    return Dataset.from_events(
        build_events([list(range(len(release_times)))]),
        encode_user_attributes([None]),
        catalogue,
        DEFAULT_EVENT_WEIGHTING,
        False,
    )


@pytest.mark.parametrize("outlier_time", [0, 3e9])
def test_outlier_date_does_not_compress_recency_weights(outlier_time):
    data = build_dated_dataset(np.append(1.7e9 + np.arange(201) * 86400, outlier_time))
    weights = OBJECTIVES["recency"].signals(data)["recency"]
    assert weights[100] == pytest.approx(0.3)


def test_recency_is_unsupported_if_most_items_are_undated():
    data = build_dated_dataset(np.append(np.full(50, np.nan), [1.0, 2.0]))
    assert "released_at" in OBJECTIVES["recency"].lacks(data)


@pytest.mark.parametrize("dense_item_count", [10, 1000])
def test_isolation_signal_is_the_negated_similarity_to_the_nearest_items(monkeypatch, dense_item_count):
    monkeypatch.setattr(diversity, "MAX_DENSE_ITEMS", dense_item_count)
    interactions = (np.random.default_rng(0).random((40, 80)) < 0.3).astype(np.float32)
    normalised = interactions / np.sqrt(interactions.sum(axis=0))
    neighbour_sums = np.sort(normalised.T @ normalised)[:, -1 - diversity.ISOLATION_NEIGHBOUR_COUNT : -1].sum(axis=1)
    signal = compute_isolation_signal(compute_similarity(sp.csr_array(interactions)), 81) / 255
    assert signal == pytest.approx([*-neighbour_sums, 0, 0], abs=0.04)
