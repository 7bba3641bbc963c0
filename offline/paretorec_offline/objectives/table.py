"""Tabulates the objectives of a training run, for a server's estimates of what a scenario's rules cost."""

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec.ranking.objective_table import MAX_ESTIMATED_RANKS, ObjectiveTable
from paretorec_offline.dataset import Dataset
from paretorec_offline.objectives.base import Objective, Outcomes
from paretorec_offline.objectives.diversity import compute_pair_weights


def build_objective_table(data: Dataset, objectives: dict[str, Objective]) -> ObjectiveTable:
    """Return the value of each item of `data` under each of `objectives`, and their weights on ranks."""
    no_items, all_items = CsrMatrix.from_lists([()], data.item_count), np.arange(data.item_count)[None]
    item_values, hit_objectives = {}, []
    for name, objective in objectives.items():
        if (values := objective.worth_if_taken(data)) is None:
            values = objective.worth(data, Outcomes(no_items, no_items), all_items, MAX_ESTIMATED_RANKS)[0]
        else:
            hit_objectives.append(name)
        item_values[name] = np.append(values, _find_default_value(data, objective, values)).astype(np.float32)
    discounts = {name: objective.discounts(MAX_ESTIMATED_RANKS) for name, objective in objectives.items()}
    return ObjectiveTable(item_values, discounts, hit_objectives, compute_pair_weights(MAX_ESTIMATED_RANKS))


def _find_default_value(data: Dataset, objective: Objective, values: Array) -> float:
    """Return the value for an item that is added after training: that of the item whose signal is closest to its."""
    if (signal := next(iter(objective.signals(data).values()), None)) is None:
        return float(np.median(values))
    return float(values[np.abs(signal[:-1] - signal[-1]).argmin()])
