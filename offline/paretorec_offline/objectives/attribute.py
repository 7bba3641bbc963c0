from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec_offline.dataset import Dataset
from paretorec_offline.objectives.base import Objective, Outcomes


@dataclass(frozen=True)
class Attribute(Objective):
    """The list's mean of a numeric item attribute, such as `margin`. A missing value is imputed with the median."""

    name: str

    def lacks(self, data: Dataset) -> str | None:
        is_missing = np.isnan(data.catalogue.numeric_attributes[self.name])
        return f"items with a numeric attribute `{self.name}`" if is_missing.all() else None

    def worth(self, data: Dataset, outcomes: Outcomes, items: Array, length: int) -> Array:
        values: Array = self._impute_values(data)[items]
        return values

    def signals(self, data: Dataset) -> dict[str, Array]:
        return {f"attribute:{self.name}": self._impute_values(data)}

    def _impute_values(self, data: Dataset) -> Array:
        """Return float64[items + 1]. The last value is for items that are added after training."""
        values = np.append(data.catalogue.numeric_attributes[self.name], np.nan)
        return np.where(np.isnan(values), np.nanmedian(values), values)
