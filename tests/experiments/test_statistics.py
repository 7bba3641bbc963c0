"""The statistics against tea-tasting, two public experiments, and simulations with a known truth."""

import math
from datetime import datetime

import numpy as np
import polars as pl
import pytest
import tea_tasting
from hypothesis import given
from hypothesis import strategies as st

from paretorec.experiments import statistics
from paretorec.experiments.decision import Decision, describe_decision, make_decision
from paretorec.experiments.statistics import Comparison, Sample, cap_outliers, compare_with_control, estimate_means
from support.experiment_simulation import Simulation, build_sample, measure_cuped_saving


def compute_z_score(sample):
    arm, control = estimate_means(sample, 1)
    return (arm.mean - control.mean) / math.sqrt(arm.variance + control.variance)


@pytest.mark.parametrize("covariate", [None, "before"])
def test_fixed_horizon_figures_agree_with_tea_tasting(covariate):
    rng = np.random.default_rng(1)
    arms, before = rng.integers(2, size=40_000), rng.gamma(1, 10, 40_000)
    after = (rng.random(40_000) < 0.3 + 0.02 * arms) * (before + rng.gamma(2, 3, 40_000))
    experiment = tea_tasting.Experiment(mean=tea_tasting.Mean("after", covariate), ratio=tea_tasting.SampleRatio())
    expected = experiment.analyze(pl.DataFrame({"variant": arms, "after": after, "before": before}))

    sample = build_sample(arms, after, before if covariate else None)
    arm, control = estimate_means(sample, 1)
    assert (arm.mean, control.mean) == pytest.approx((expected["mean"].treatment, expected["mean"].control))
    assert compute_z_score(sample) == pytest.approx(expected["mean"].statistic, rel=1e-4)
    lift, *interval = statistics.compute_lift_interval(arm, control, 1.96)
    assert lift == pytest.approx(expected["mean"].rel_effect_size)
    expected_interval = [expected["mean"].rel_effect_size_ci_lower, expected["mean"].rel_effect_size_ci_upper]
    assert interval == pytest.approx(expected_interval, abs=2e-4)
    # tea-tasting applies a continuity correction.
    assert statistics.compute_sample_ratio_p_value(sample) == pytest.approx(expected["ratio"].pvalue, abs=0.005)


def test_critical_value_at_the_planned_size():
    assert statistics.compute_critical_value(1, 0.05) == pytest.approx(3.04, abs=0.005)


def test_hillstrom_email_lifts_spend_and_cuped_gains_nothing(real_data):
    rows = pl.read_csv(real_data / "hillstrom" / "hillstrom.csv.gz", infer_schema_length=None)
    rows = rows.filter(pl.col("segment") != "Womens E-Mail")
    arms = rows["segment"] == "Mens E-Mail"
    sample = build_sample(arms, rows["spend"])
    assert sample.compute_means() == pytest.approx([0.653, 1.423], abs=0.0005)
    assert compute_z_score(sample) == pytest.approx(5.3, abs=0.05)
    assert compute_z_score(build_sample(arms, rows["spend"], rows["history"])) == pytest.approx(5.3, abs=0.05)


def test_cookie_cats_retention_falls_and_its_sample_ratio_passes(real_data):
    rows = pl.read_csv(real_data / "cookie-cats" / "cookie_cats.csv.gz")
    sample = build_sample(rows["version"] == "gate_40", rows["retention_7"])
    assert sample.compute_means() == pytest.approx([0.1902, 0.1820], abs=0.00005)
    assert compute_z_score(sample) == pytest.approx(-3.16, abs=0.01)
    p_value = statistics.compute_sample_ratio_p_value(sample)
    assert p_value == pytest.approx(0.0086, abs=0.0001)
    assert make_decision(compare_with_control(sample, [45_000] * 2), p_value, True) == Decision("winner", 0)


def test_cuped_saves_users_on_online_retail(real_data):
    assert measure_cuped_saving(real_data, datetime(2011, 9, 1)) == pytest.approx(0.41, abs=0.01)


@pytest.mark.parametrize(
    ("simulation", "run_count"),
    [(Simulation((0.03, 0.03), 15_000), 200), (Simulation((0.1, 0.1), 600, sigma=2.5, weights=(9, 1)), 100)],
    ids=["large", "small-and-unequal"],
)
@pytest.mark.slow
def test_identical_arms_rarely_have_a_winner_in_30_looks(simulation, run_count):
    assert simulation.measure_winner_rate(run_count) <= 0.05


def test_intervals_cover_a_planted_lift_at_every_look():
    simulation = Simulation((0.03, 0.06), 15_000, 10, returning_share=0.1)
    assert simulation.measure_coverage(100) >= 0.95
    assert simulation.measure_winner_rate(20) >= 0.5


def test_intervals_cover_planted_lifts_under_adaptive_shares_and_drift():
    simulation = Simulation((0.02, 0.03, 0.04), 24_000, 10, sigma=0, is_adaptive=True, drift=6)
    assert simulation.measure_coverage(60) >= 0.95
    *_, (sample, comparisons, _) = simulation.iterate_looks(0)
    plain_means = sample.compute_means()
    assert plain_means[1] / plain_means[0] - 1 < 0.2 < comparisons[0].lift  # the true lift is 0.5


def test_one_bulk_order_changes_the_mean_but_not_the_lift():
    arms, values = np.arange(4000) % 2, (np.arange(4000) < 80) * 10.0
    values[1] = 1e6
    sample = build_sample(arms, values)
    assert sample.compute_means()[1] > 500
    assert compare_with_control(cap_outliers(sample), [2000] * 2)[0].lift == pytest.approx(0)


def test_an_arm_without_buyers_loses_on_either_side():
    arms = np.arange(4000) % 2
    for buying_arm in (0, 1):
        comparisons = compare_with_control(
            build_sample(arms, (arms == buying_arm) & (np.arange(4000) < 100)), [2000] * 2
        )
        decision = make_decision(comparisons, 1, False)
        assert decision == Decision("winner", buying_arm)
        assert describe_decision(decision, comparisons, "ab", "conversion_rate", 4000).startswith(
            repr("ab"[buying_arm])
        )


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-50, 50), st.integers(0, 9), st.integers(1, 40)), max_size=30))
def test_repeated_rows_equal_separate_users_and_intervals_hold_their_estimate(rows):
    arms, values, covariates, counts = np.array(rows, np.int64).reshape(-1, 4).T
    grouped = Sample(np.full((1, 3), 1 / 3), 0 * arms, arms, 1.0 * values, 1.0 * covariates, 1.0 * counts)
    separate = build_sample(*(np.repeat(column, counts) for column in (arms, values, covariates)), shares=[1] * 3)
    results = (compare_with_control(cap_outliers(sample), [100] * 3) for sample in (grouped, separate))
    for comparison, expected in zip(*results, strict=True):
        assert comparison.lower == pytest.approx(expected.lower, abs=1e-6)
        assert -1 <= comparison.lower <= (comparison.lower if comparison.lift is None else comparison.lift)
        assert comparison.lift is None or comparison.lift <= comparison.upper < math.inf


@pytest.mark.parametrize(
    ("intervals", "p_value", "is_complete", "expected"),
    [
        ([(0.1, 0.3), (0.05, 0.9)], 0.5, False, Decision("winner", 2)),
        ([(0.1, 0.3)], 0.0009, False, Decision("invalid")),
        ([(-0.3, -0.1), (-0.2, 0.2)], 0.5, False, Decision("collecting")),
        ([(-0.3, -0.1), (-0.2, 0.2)], 0.5, True, Decision("no-difference")),
        ([(-0.01, 0.01)], 0.5, False, Decision("no-difference")),
        ([(-1, math.inf)], 0.5, True, Decision("collecting")),
    ],
)
def test_decision(intervals, p_value, is_complete, expected):
    comparisons = [Comparison((lower + upper) / 2, lower, upper) for lower, upper in intervals]
    assert make_decision(comparisons, p_value, is_complete) == expected
