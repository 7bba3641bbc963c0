"""Computes an experiment's results, and its next shares, from its users' totals."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from paretorec.experiments import statistics
from paretorec.experiments.allocation import adapt_shares
from paretorec.experiments.decision import describe_decision, make_decision
from paretorec.experiments.statistics import Comparison, Sample
from paretorec.ranking.arrays import Array
from paretorec.schemas.experiment_reports import GroupName, Metric
from paretorec.schemas.experiments import ExperimentDefinition
from paretorec.store.experiments import Shares
from paretorec.store.outcomes import Outcomes

DEFAULT_PLANNED_USERS = 10_000
"""Where the intervals are narrowest if `expected_users` is omitted. At a tenth or ten times it they differ by 15%."""
MIN_SHARE_CHANGE = 0.02
"""A smaller change of every share starts no new period, which bounds the number of periods."""
MAX_HISTORY_POINTS = 100


class Analysis(NamedTuple):
    results: dict[str, Any]
    """The fields of `Results`, with `arms` and `groups`."""
    new_shares: Shares | None
    """The shares of a new period, or None if the current one continues."""


def build_sample(outcomes: Outcomes, metric: Metric, shares: Array) -> Sample:
    """Return `metric` with its covariate, uncapped. `shares` is float64[periods, groups, arms]."""
    if metric == "revenue_per_user":
        values, covariates = outcomes.revenue, outcomes.prior_revenue
    elif metric == "conversion_rate":
        values, covariates = outcomes.has_bought, np.log1p(outcomes.prior_purchase_count)
    else:
        values = outcomes.clicked_count / np.maximum(outcomes.list_count, 1)
        covariates = np.log1p(outcomes.prior_event_count)
    # Each group has its own shares, so each pair of a period and a group is a period to the statistics.
    periods = (outcomes.period * shares.shape[1] + outcomes.user_group).astype(np.int64)
    flat_shares, arms = shares.reshape(-1, shares.shape[2]), outcomes.arm.astype(np.int64)
    return Sample(flat_shares, periods, arms, values, covariates, outcomes.user_count)


def cap_revenue(sample: Sample, metric: Metric) -> Sample:
    """Return `sample` with its outliers capped if `metric` is revenue. The rates are bounded already."""
    return statistics.cap_outliers(sample) if metric == "revenue_per_user" else sample


def analyse_experiment(
    definition: ExperimentDefinition, outcomes: Outcomes, share_history: Sequence[Shares]
) -> Analysis:
    """Return the results for all users and for each group. `share_history` is indexed by period."""
    shares = np.array(share_history)
    samples = {metric: build_sample(outcomes, metric, shares) for metric in get_args(Metric)}
    group_count = shares.shape[1]
    group_samples = [samples]
    if group_count > 1:
        masks = (outcomes.user_group == group for group in range(group_count))
        group_samples = [{metric: sample.take_rows(mask) for metric, sample in samples.items()} for mask in masks]
    groups = [
        _analyse_group(definition, each, shares[0, group], shares[-1, group], group_count)
        for group, each in enumerate(group_samples)
    ]
    results: dict[str, Any] = groups[0][0] | {"groups": []}
    new_shares = np.array([next_shares for _, next_shares in groups])
    if group_count > 1:
        mean_shares = np.average(new_shares, axis=0, weights=[max(each["users"], 1) for each, _ in groups])
        results, _ = _analyse_group(definition, samples, shares[0, 0], mean_shares, 1, is_adaptable=False)
        results["groups"] = [each | {"name": name} for name, (each, _) in zip(get_args(GroupName), groups, strict=True)]
    return Analysis(results, None if np.array_equal(new_shares, shares[-1]) else new_shares.tolist())


def _analyse_group(
    definition: ExperimentDefinition,
    samples: dict[Metric, Sample],
    initial_shares: Array,
    shares: Array,
    group_count: int,
    is_adaptable: bool = True,
) -> tuple[dict[str, Any], Array]:
    """Return the results of one of `group_count` groups, and its next shares. Each array is float64[arms]."""
    planned_users = initial_shares * (definition.expected_users or DEFAULT_PLANNED_USERS) / group_count
    capped_samples = {metric: cap_revenue(sample, metric) for metric, sample in samples.items()}
    comparisons_by_metric = {
        metric: statistics.compare_with_control(sample, planned_users, statistics.ALPHA / group_count)
        for metric, sample in capped_samples.items()
    }
    sample, comparisons = capped_samples[definition.metric], comparisons_by_metric[definition.metric]
    user_count, p_value = int(sample.counts.sum()), statistics.compute_sample_ratio_p_value(sample)
    decision = make_decision(comparisons, p_value, user_count >= (definition.expected_users or math.inf) / group_count)
    if is_adaptable and definition.allocation == "adaptive" and decision.name != "invalid":
        # A constant seed, so that the same data gives the same shares.
        new_shares = adapt_shares(sample, comparisons, shares, np.random.default_rng(0))
        if np.abs(new_shares - shares).max() >= MIN_SHARE_CHANGE or ((new_shares == 0) != (shares == 0)).any():
            shares = new_shares
    names = [arm.name for arm in definition.arms]
    arms: list[dict[str, Any]] = [
        {"name": name, "users": int(count), "share": share, "metrics": {}}
        for name, count, share in zip(names, sample.count_users(), shares.tolist(), strict=True)
    ]
    for metric, metric_comparisons in comparisons_by_metric.items():
        means = samples[metric].compute_means().tolist()
        for arm, mean, (lift, lower, upper) in zip(arms, means, [Comparison(), *metric_comparisons], strict=True):
            interval = None if lift is None else [lower, upper]
            arm["metrics"][metric] = {"mean": mean, "lift": lift, "lift_interval": interval}
    results = {
        "users": user_count,
        "decision": decision.name,
        "winner": None if decision.winner is None else names[decision.winner],
        "verdict": describe_decision(decision, comparisons, names, definition.metric, user_count),
        "sample_ratio_p_value": p_value,
        "arms": arms,
    }
    return results, shares


def extend_history(
    history: Sequence[dict[str, Any]], results: dict[str, Any], metric: Metric, elapsed_seconds: float, now: float
) -> list[dict[str, Any]]:
    """Return `history` with a point for `results`, thinned to the last point in each of about 100 equal intervals."""
    arms = [arm | {"metrics": {metric: arm["metrics"][metric]}} for arm in results["arms"]]
    # A power of two, so that intervals merge in pairs as the experiment ages.
    interval_seconds = 2 ** math.ceil(math.log2(max(elapsed_seconds / MAX_HISTORY_POINTS, 1)))
    points = [*history, {"time": now, "arms": arms}]
    return list({point["time"] // interval_seconds: point for point in points}.values())
