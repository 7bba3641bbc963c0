"""The interface of an objective that is a sum over the items of a list."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec_offline.dataset import Dataset


@dataclass(frozen=True)
class Outcomes:
    """The held-out events of each validation case."""

    relevant: CsrMatrix
    """[cases, items]: 1 for each liked item."""
    bought: CsrMatrix
    """[cases, items]: the purchased units."""
    spend: CsrMatrix | None = None
    """[cases, items]: the amount paid, or None if no event has a price."""

    def take_cases(self, case_indices: Array) -> Outcomes:
        """Return the outcomes of the cases at `case_indices` (int[cases])."""
        spend = None if self.spend is None else self.spend.take_rows(case_indices)
        return Outcomes(self.relevant.take_rows(case_indices), self.bought.take_rows(case_indices), spend)


class Objective(ABC):
    """A list metric to maximise: the sum over ranks of the item's `worth` times the rank's discount."""

    def lacks(self, data: Dataset) -> str | None:
        """Return a description of the requirement that `data` does not meet, or None if it can be measured."""
        return None

    def discounts(self, length: int) -> Array:
        """Return float64[length]: the weight of each rank in a list of `length` items."""
        return np.full(length, 1 / length)

    @abstractmethod
    def worth(self, data: Dataset, outcomes: Outcomes, items: Array, length: int) -> Array:
        """Return float[cases, candidates]: the value of `items` (int[cases, candidates]) in a list of `length`."""

    def worth_if_taken(self, data: Dataset) -> Array | None:
        """Return float[items]: each item's value given a hit, on any scale. None if `worth` ignores `outcomes`."""
        return None

    def signals(self, data: Dataset) -> dict[str, Array]:
        """Return the signals that hybrids can weight to increase this objective, by name.

        Each is float[items + 1]. The last value is for items that are added after training.
        """
        return {}


def gather_row_values(matrix: CsrMatrix, columns: Array) -> Array:
    """Return float32[rows, k]: the values of each row of `matrix` at that row of `columns` (int[rows, k])."""
    rows = np.repeat(np.arange(len(columns)), columns.shape[1])
    return np.asarray(matrix.to_scipy()[rows, columns.ravel()]).reshape(columns.shape)
