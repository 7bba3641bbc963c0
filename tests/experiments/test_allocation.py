"""Assignment, adaptive shares, proposed arms and planning."""

import numpy as np
import pytest

from paretorec.experiments import planning
from paretorec.experiments.allocation import MIN_SHARE, assign_arm, compute_initial_shares
from paretorec.experiments.planning import Baseline, Traffic
from paretorec.experiments.proposals import propose_priorities
from paretorec.ranking.front import Front
from support.experiment_simulation import Simulation


def test_assignment_follows_the_shares_and_is_independent_between_experiments():
    first, second = (
        np.array([assign_arm(salt, f"user-{index}", [0.2, 0, 0.8]) for index in range(10_000)]) for salt in "ab"
    )
    assert np.bincount(first) / 10_000 == pytest.approx([0.2, 0, 0.8], abs=0.015)
    assert 1 not in first
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_initial_shares():
    assert compute_initial_shares([None, 3], is_adaptive=False) == pytest.approx([0.25, 0.75])
    assert compute_initial_shares([None, None, 2], is_adaptive=True) == pytest.approx([0.1, 0.3, 0.6])
    assert compute_initial_shares([2, None, None], is_adaptive=True) == pytest.approx([0.5, 0.25, 0.25])


def test_adaptive_allocation_gains_60_percent_of_the_possible_gain():
    simulation = Simulation((0.03, 0.045, 0.06, 0.075), 24_000, 24, sigma=0, is_adaptive=True)
    assert simulation.measure_gains(15).mean() >= 0.6


def test_control_share_is_constant_and_a_harmful_arm_stays_stopped():
    simulation = Simulation((0.2, 0.0, 0.21, 0.3), 20_000, 20, sigma=0, is_adaptive=True)
    *_, (sample, _, _) = simulation.iterate_looks(0)
    assert sample.shares.sum(axis=1) == pytest.approx(1)
    assert sample.shares[:, 0] == pytest.approx(0.1)
    first_stopped_period = np.flatnonzero(sample.shares[:, 1] == 0)[0]
    assert not sample.shares[first_stopped_period:, 1].any()
    assert sample.shares[:, 2:].min() >= MIN_SHARE
    assert sample.shares[-1, 3] > 0.8


def test_control_gets_every_user_once_all_other_arms_are_harmful():
    *_, (sample, _, _) = Simulation((0.3, 0.05, 0.1), 10_000, 10, sigma=0, is_adaptive=True).iterate_looks(0)
    assert sample.shares[-1].tolist() == [1, 0, 0]


def test_proposed_priorities_select_distinct_hybrids_above_the_floor():
    expected = np.array([[1, 0, 0], [0.99, 0.01, 0], [0.95, 0.6, 0], [0.94, 0.5, 0.5], [0.92, 0, 0.7], [0.5, 1, 1]])
    front = Front(["accuracy", "novelty", "revenue"], np.zeros((6, 1)), expected, np.zeros_like(expected))
    priorities = propose_priorities(front, 0, {"accuracy": 0.9}, 5)
    assert sorted(front.select_hybrid(priority, {"accuracy": 0.9}) for priority in priorities) == [2, 3, 4]
    assert propose_priorities(front, 0, {"accuracy": 0.99}, 5) == []


def test_proposal_starts_with_most_revenue_even_if_another_hybrid_is_farther():
    expected = np.array([[1, 0, 0.5], [0.99, 0, 0.6], [0.9, 1, 0]])
    front = Front(["accuracy", "novelty", "revenue"], np.zeros((3, 1)), expected, np.zeros_like(expected))
    assert propose_priorities(front, 0, {}, 2) == [{"revenue": 1}, {"novelty": 1}]
    assert propose_priorities(front, 1, {}, 1) == [{"accuracy": 1}]


def test_planned_size_has_the_stated_power():
    baseline, shares = Baseline(0.05, 0.05 * 0.95), np.array([0.5, 0.5])
    user_count = planning.compute_required_users(baseline, shares, 1, 0.2)
    assert 0.75 <= Simulation((0.05, 0.06), user_count, 1, sigma=0).measure_winner_rate(200) <= 0.92
    assert planning.compute_detectable_lift(baseline, shares, 1, user_count) == pytest.approx(0.2, rel=1e-3)


def test_returning_users_do_not_count_as_new_traffic():
    assert Traffic.from_counts(2800, 1400, 28).predict_days(5600) == pytest.approx(56)
    assert Traffic.from_counts(2800, 1980, 28).predict_days(5600) == pytest.approx(112, rel=0.01)
    assert Traffic.from_counts(2800, 2800, 28).predict_days(2801) is None
    assert Traffic.from_counts(2800, 2800, 28).predict_days(2000) == 14
