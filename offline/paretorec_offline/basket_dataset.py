"""Baskets as a `Dataset`, with one history for each basket, so that constituents and objectives apply unchanged."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from paretorec.durations import SECONDS_PER_DAY
from paretorec.ranking.arrays import Array, compute_offsets
from paretorec_offline.constituents.matrices import scale_columns
from paretorec_offline.dataset import Dataset

MIN_ENTRY_WEIGHT = 0.01
"""An entry that has decayed below this is dropped. Its products weigh less than 0.0001."""
CONTENT_SIMILARITY_SHARE = 0.6
"""The weight of content in the similarity of two items. Variants of one product share words, but few baskets."""
MAX_TOKEN_FREQUENCY = 1000
"""A token of more items than this identifies no variants, and would cost time quadratic in their number."""


@dataclass(frozen=True, kw_only=True)
class BasketDataset(Dataset):
    """Histories that are baskets, oldest first, over the item indices of the main model."""

    owners: Array
    """int64[baskets]: the user of each basket."""
    indexed_item_count: int
    """The main model's `trained_item_count`. Both models must agree on which items are cold-start items."""
    half_life_days: float = np.inf
    """The age at which a co-occurrence in `matrix` counts half."""

    @cached_property
    def trained_item_count(self) -> int:
        return self.indexed_item_count

    @property
    def has_user_timelines(self) -> bool:
        return False

    def matrix(self, power: float = 0, head: int | None = None) -> Any:
        """Return SciPy CSR float32[baskets, trained items up to `head`], decayed by age. Quantities are ignored."""
        ages = np.nan_to_num(self.histories.now[0] - self.histories.times).clip(0) / SECONDS_PER_DAY
        weights = 0.5 ** (ages / self.half_life_days / 2)  # the square root, since a co-occurrence is a product
        return self.build_entry_matrix(np.where(weights >= MIN_ENTRY_WEIGHT, weights, 0), head)

    def build_similarity_features(self) -> Any:
        """Return each item's baskets and content tokens, scaled so that its cosines are a weighted mean of both."""
        tokens = self.catalogue.content.vectors.to_scipy()[: self.trained_item_count]
        frequencies = np.bincount(tokens.indices)
        tokens = tokens[:, np.flatnonzero((frequencies > 0) & (frequencies <= MAX_TOKEN_FREQUENCY))]
        parts = [
            scale_columns(super().build_similarity_features(), 0.5) * (1 - CONTENT_SIMILARITY_SHARE) ** 0.5,
            scale_columns(tokens.T, 0.5) * CONTENT_SIMILARITY_SHARE**0.5,
        ]
        return sp.vstack(parts, format="csr", dtype=np.float32)

    def merge_by_owner(self) -> BasketDataset:
        """Return one history for each user, which holds their latest entry for each item, oldest first."""
        histories = self.histories
        pair_keys = self.owners[self.user_indices] << 32 | histories.items
        entries = len(pair_keys) - 1 - np.unique(pair_keys[::-1], return_index=True)[1]
        entries = entries[np.lexsort((entries, pair_keys[entries] >> 32))]
        owners, entry_counts = np.unique(pair_keys[entries] >> 32, return_counts=True)
        now, no_features = histories.now[: len(owners)], histories.user_features.take_rows(np.arange(len(owners)))
        merged = histories.select_entries(compute_offsets(entry_counts), entries, no_features, now, now)
        return replace(self, histories=merged, owners=owners, paid_prices=None)
