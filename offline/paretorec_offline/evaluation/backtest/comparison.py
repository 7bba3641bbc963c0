"""Compares the product's lists with the baselines' lists, and with the `expected` values of its own responses."""

from typing import Any

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.exposure import measure_exposure
from paretorec_offline.evaluation.backtest import metrics
from paretorec_offline.evaluation.backtest.baselines import BaselineLists
from paretorec_offline.evaluation.backtest.event_log import compute_listing_times
from paretorec_offline.evaluation.backtest.intervals import Estimate, estimate_change, estimate_mean
from paretorec_offline.evaluation.backtest.periods import MIN_USERS, Period
from paretorec_offline.evaluation.backtest.product import ProductLists
from paretorec_offline.objectives import OBJECTIVES
from paretorec_offline.objectives.attribute import Attribute
from paretorec_offline.objectives.diversity import DIVERSITY, compute_similarity

PRODUCT = "paretorec"


def compare_systems(test: Period, product_lists: Array, baselines: dict[str, BaselineLists]) -> dict[str, Any]:
    """Return the result's `systems`, the product and then the baselines by descending NDCG, and its `lead`."""
    data, cases = test.split.full, test.split.cases
    lists = {PRODUCT: product_lists} | {name: baseline.lists for name, baseline in baselines.items()}
    ndcg = {name: metrics.compute_ndcg(data, cases.outcomes, lists[name]) for name in lists}
    baseline_names = sorted(baselines, key=lambda name: -ndcg[name].mean())
    systems = {
        name: {
            "ndcg": estimate_mean(ndcg[name], cases.user_indices),
            "hit_rate": estimate_mean(metrics.compute_hits(data, cases.outcomes, lists[name]), cases.user_indices),
            **_describe_exposure(test, lists[name]),
            "parameters": baselines[name].parameters if name in baselines else None,
        }
        for name in (PRODUCT, *baseline_names)
    }
    best_name = baseline_names[0]
    difference = estimate_mean(ndcg[PRODUCT] - ndcg[best_name], cases.user_indices)
    lead = {
        "baseline": best_name,
        "difference": difference,
        "change": estimate_change(ndcg[PRODUCT], ndcg[best_name], cases.user_indices),
        "verdict": classify_difference(difference),
    }
    return {"systems": systems, "lead": lead}


def classify_difference(difference: Estimate) -> str:
    """Return "better" or "worse" if the interval of `difference` excludes 0, and otherwise "not significant"."""
    return "better" if difference["low"] > 0 else "worse" if difference["high"] < 0 else "not significant"


def compare_dial_ends(test: Period, product: ProductLists) -> dict[str, Any] | None:
    """Return the result's `dial`, or None if `expected` applied to too few users.

    As in training, only personalised lists count, and every user has equal weight.
    """
    case_indices = np.flatnonzero(~np.isnan(product.expected).any(axis=(0, 2)))
    users = test.split.cases.user_indices[case_indices]
    if (user_count := len(np.unique(users))) < MIN_USERS:
        return None
    weights, lists = 1 / np.bincount(users)[users], product.lists[:, case_indices]
    promised = np.average(product.expected[:, case_indices], axis=1, weights=weights).tolist()
    delivered = _compute_objective_values(test, product.objectives, case_indices, lists)

    def compare_objective(end: int, index: int) -> dict[str, Any]:
        value, reference = promised[end][index], promised[0][index]
        return {
            "expected": value,
            "delivered": estimate_mean(delivered[end, index], users, weights),
            "expected_change": (value - reference) / abs(reference) if reference else None,
            "delivered_change": estimate_change(delivered[end, index], delivered[0, index], users, weights),
        }

    ends = {
        priority: {
            "objectives": {name: compare_objective(end, index) for index, name in enumerate(product.objectives)},
            **_describe_exposure(test, lists[end]),
        }
        for end, priority in enumerate(product.objectives)
    }
    return {"visits": len(case_indices), "users": user_count, "ends": ends}


def _compute_objective_values(test: Period, names: list[str], case_indices: Array, lists: Array) -> Array:
    """Return float64[ends, objectives, cases] for int32[ends, cases, ranks] `lists`, as the live front does."""
    data, outcomes = test.split.full, test.split.cases.outcomes.take_cases(case_indices)

    def compute_values(name: str) -> list[Array]:
        if name == DIVERSITY:
            similarity = compute_similarity(test.split.past.build_similarity_features())
            return [metrics.compute_diversity(similarity, end_lists) for end_lists in lists]
        objective = OBJECTIVES.get(name) or Attribute(name)
        return [metrics.compute_objective(objective, data, outcomes, end_lists) for end_lists in lists]

    return np.stack(list(map(compute_values, names)), axis=1)


def _describe_exposure(test: Period, lists: Array) -> dict[str, float]:
    catalogue = test.split.full.catalogue
    is_listed = (compute_listing_times(catalogue) <= test.end_time) & ~catalogue.excluded
    return measure_exposure(lists, test.split.full.audience, int(is_listed.sum()))._asdict()
