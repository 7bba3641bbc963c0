"""Plots the papers' figures from an experiment's result."""

from itertools import combinations, cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

METRIC_LABELS = {"relevance": "Recall@20", "revenue": "Revenue@20", "recency": "Recency@20"}


def plot_hybrids(result: dict[str, Any]) -> Figure:
    """Return Fig. 3 of Ribeiro et al. for each set of constituents: the first seed's front, on its test cases."""
    fronts = result["fronts"]
    figure = Figure(figsize=(6.5 * len(fronts), 5), layout="constrained")
    subplots = figure.subplots(1, len(fronts), squeeze=False, sharex=True, sharey=True)[0]
    for axes, (title, front) in zip(subplots, fronts.items(), strict=True):
        scatter = axes.scatter(front["R@10"], front["EPC@20"], c=front["EILD@20"], s=12)
        for marker, (name, index) in zip(cycle("os^vDph"), front["chosen"].items()):
            axes.plot(front["R@10"][index], front["EPC@20"][index], f"r{marker}", fillstyle="none", ms=10, label=name)
        axes.set(title=title, xlabel="Recall@10", ylabel="EPC@20")
        axes.legend(loc="lower left")
        figure.colorbar(scatter, label="EILD@20")
    return figure


def plot_gradient(result: dict[str, Any]) -> Figure:
    """Return Fig. 1 and 2 of Mitrevski et al.: every seed's fronts, projected onto each pair of objectives."""
    projections = [
        (title, comparison, objective_pair)
        for title, comparison in result["combinations"].items()
        for objective_pair in combinations(range(len(comparison["objectives"])), 2)
    ]
    row_count, column_count = -(-len(projections) // 3), min(len(projections), 3)
    figure = Figure(figsize=(5 * column_count, 4 * row_count), layout="constrained")
    subplots = figure.subplots(row_count, column_count, squeeze=False).flat
    for axes, (title, comparison, (y_index, x_index)) in zip(subplots, projections, strict=True):
        for marker, (method, summary) in zip("x^o", comparison["methods"].items(), strict=True):
            points = np.concatenate(summary["fronts"])
            axes.plot(points[:, x_index], points[:, y_index], marker, label=method, alpha=0.7)
        labels = [METRIC_LABELS[name] for name in comparison["objectives"]]
        axes.set(title=title, xlabel=labels[x_index], ylabel=labels[y_index])
        axes.legend()
    return figure
