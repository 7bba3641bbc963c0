"""The interface of a constituent, and the data requirements that several constituents share."""

from abc import ABC, abstractmethod
from typing import ClassVar

from paretorec.ranking.scorers import Scorer
from paretorec_offline.dataset import Dataset


class Constituent(ABC):
    """A recommendation algorithm with fixed hyperparameters. Subclasses are frozen dataclasses."""

    decays: ClassVar[tuple[float, ...]] = ()
    """Values of the scorer's `weighting.decay` that validation also tries on timestamped data. They need no refit."""
    timed_decays: ClassVar[tuple[float, ...]] = ()
    """Like `decays`, but each is tried with `weighting.gap_seconds`, so that an entry also loses weight with time."""

    @property
    def cost(self) -> float:
        """The approximate scoring time relative to a sparse item-to-item matrix. Validation must justify it."""
        return 1

    def lacks(self, data: Dataset) -> str | None:
        """Return a description of the requirement that `data` does not meet, or None if it can be fitted."""
        return None

    @abstractmethod
    def fit(self, data: Dataset, seed: int) -> Scorer:
        """Return the scorer trained on `data`. The same `seed` must give the same scorer."""


def check_timestamps(data: Dataset) -> str | None:
    """Return the unmet requirement if `data` has no timestamps."""
    return None if data.has_timestamps else "events with timestamps"


def check_graded_likes(data: Dataset, power: float) -> str | None:
    """Return the unmet requirement if `power` is non-zero and all likes in `data` have the same strength."""
    return "ratings, counts or event types" if power and not data.has_graded_likes else None


def check_matrix_rank(data: Dataset, factor_count: int) -> str | None:
    """Return the unmet requirement if `factor_count` is near full rank, where factors only reconstruct the history."""
    if min(data.user_count, data.trained_item_count) > 2 * factor_count:
        return None
    return f"more than {2 * factor_count} users and items"
