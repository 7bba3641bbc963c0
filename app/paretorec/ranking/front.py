"""The measured hybrids of a front, and the linear search that maps a priority to one of them (Ribeiro, Eq. 3)."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from paretorec.errors import InvalidInput
from paretorec.ranking.arrays import Array
from paretorec.ranking.exposure import Exposure


class Hybrid(NamedTuple):
    """The parameters that turn a pool into a ranked list."""

    weights: Array
    """float32[columns]: the weight of each score column of a pool."""
    diversification: float = 0
    """The weight of the penalty for similarity to higher-ranked items."""
    easing: float = 0
    """The fraction by which signal weights and diversification decrease from the first rank to the tenth.

    The most probable items rank first, so the remaining ones are displaced more easily. A signal weight that suits the
    first ranks would fill the last ranks with irrelevant items.
    """
    first_signal_column: int = 0
    """The index of the first column that `easing` applies to."""


@dataclass(frozen=True)
class Front:
    """The non-dominated hybrids in order of descending accuracy. A hybrid's id is its row index."""

    objectives: list[str]
    """Empty if the data was too small to measure any."""
    genes: Array
    """float32[hybrids, genes], in the order of `ScoreLayout.gene_names`."""
    expected: Array
    """float[hybrids, objectives]: the values measured on validation cases."""
    margins: Array
    """float[hybrids, objectives]: half the 95% interval of each value's difference from the most accurate hybrid's."""
    coverages: list[float] = field(default_factory=list)
    """Each hybrid's `Exposure.coverage`. Empty if the front was stored without them, or was not measured."""
    median_audiences: list[int] = field(default_factory=list)
    list_count: int = 0
    """The number of validation lists on which each hybrid was measured."""

    def get_exposure(self, hybrid_id: int) -> Exposure | None:
        """Return the exposure of the validation lists of `hybrid_id`, or None if it was not measured."""
        if not self.coverages:
            return None
        return Exposure(self.coverages[hybrid_id], self.median_audiences[hybrid_id], self.list_count)

    @cached_property
    def normalised(self) -> Array:
        """float[hybrids, objectives]: `expected`, min-max scaled for each objective."""
        value_ranges = np.ptp(self.expected, axis=0)
        scaled: Array = (self.expected - self.expected.min(axis=0)) / np.where(value_ranges > 0, value_ranges, 1)
        return scaled

    def get_implicit_priority(self, keep: Mapping[str, float] | None = None) -> dict[str, float]:
        """Return the weights that apply when no priority is set: accuracy alone, so that every trade-off is opt-in.

        A `keep` threshold on accuracy states how much of it may be traded, so all objectives then have equal weight.
        """
        is_trade_off_allowed = "accuracy" in (keep or {})
        return {name: 1 for name in self.objectives if is_trade_off_allowed or name == "accuracy"}

    def select_hybrid(
        self, priority: Mapping[str, float] | None = None, keep: Mapping[str, float] | None = None
    ) -> int:
        """Return the id of the hybrid that maximises `priority`, among those that satisfy `keep`.

        `keep` maps an objective to the minimum fraction of its best value. Objectives that the front lacks are
        ignored, so that a stored priority stays valid. Raise `InvalidInput` if no hybrid satisfies `keep`.
        """
        if priority is None:
            priority = self.get_implicit_priority(keep)
        weights = [priority.get(name, 0) for name in self.objectives]
        max_weight = max(weights, default=0) or 1
        scores = self.normalised.dot([weight / max_weight for weight in weights])
        if keep:
            best_values = self.expected.max(axis=0)
            tolerances = np.array([1 - keep.get(name, 0) for name in self.objectives])
            min_values = best_values - tolerances * np.abs(best_values)
            is_feasible = ((self.expected >= min_values) | (tolerances >= 1)).all(axis=1)
            if not is_feasible.any():
                thresholds = json.dumps(dict(keep), ensure_ascii=False)
                raise InvalidInput(f"No hybrid satisfies keep={thresholds}. Lower at least one threshold.", "keep")
            scores[~is_feasible] = -np.inf
        return int(scores.argmax())
