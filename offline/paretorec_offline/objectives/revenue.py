from dataclasses import replace

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec_offline.dataset import Dataset
from paretorec_offline.objectives.base import Objective, Outcomes, gather_row_values

MAX_SPEND_QUANTILE = 0.99
PRIOR_USER_COUNT = 3
"""Each item's mean spend is smoothed toward an estimate from its price with this many pseudo-users."""


class Revenue(Objective):
    """The user's held-out spend on the listed items, winsorised so that one bulk order cannot dominate."""

    def lacks(self, data: Dataset) -> str | None:
        if not _get_prices(data).any():
            return "items with a `price`, or sales lines that have one"
        if not _compute_entry_spend(data).any():
            return "events that buy a priced item, such as those of type `purchase`"
        return None

    def discounts(self, length: int) -> Array:
        return np.ones(length)

    def worth(self, data: Dataset, outcomes: Outcomes, items: Array, length: int) -> Array:
        if outcomes.spend is None:
            spend = replace(outcomes.bought, data=outcomes.bought.data * _get_prices(data)[outcomes.bought.indices])
        else:
            spend = replace(outcomes.spend, data=outcomes.spend.data * ~data.catalogue.excluded[outcomes.spend.indices])
        return gather_row_values(replace(spend, data=_winsorise_spend(spend.data)), items)

    def worth_if_taken(self, data: Dataset) -> Array:
        """Return float64[items]: the mean spend per user. Price is a biased proxy: expensive items sell less."""
        prices, items = _get_prices(data), data.histories.items
        spend = _winsorise_spend(_compute_entry_spend(data))
        prior_spend = np.minimum(prices * spend.sum() / prices[items].sum(), spend.max())
        total_spend = np.bincount(items, spend, data.item_count)
        mean_spend: Array = (total_spend + PRIOR_USER_COUNT * prior_spend) / (data.audience + PRIOR_USER_COUNT)
        return mean_spend

    def signals(self, data: Dataset) -> dict[str, Array]:
        mean_spend = self.worth_if_taken(data)
        median_spend = np.median(mean_spend[mean_spend > 0])
        return {"spend": np.log(np.append(mean_spend, median_spend) + 0.05 * median_spend)}


def _get_prices(data: Dataset) -> Array:
    """Return float64[items]: the catalogue's price, or else the mean price paid. It is 0 for an excluded item."""
    prices = np.nan_to_num(data.catalogue.prices).clip(0)
    if data.paid_prices is not None:
        items, item_count = data.histories.items, data.item_count
        buyer_counts = np.bincount(items, data.paid_prices > 0, item_count).clip(1)
        prices = np.where(prices > 0, prices, np.bincount(items, data.paid_prices, item_count) / buyer_counts)
    return np.where(data.catalogue.excluded, 0, prices)


def _compute_entry_spend(data: Dataset) -> Array:
    items = data.histories.items
    prices = (
        _get_prices(data)[items] if data.paid_prices is None else data.paid_prices * ~data.catalogue.excluded[items]
    )
    spend: Array = data.histories.bought * prices
    return spend


def _winsorise_spend(spend: Array) -> Array:
    winsorised: Array = np.minimum(spend, np.quantile(spend[spend > 0], MAX_SPEND_QUANTILE)) if spend.any() else spend
    return winsorised
