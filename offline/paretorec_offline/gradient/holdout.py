"""Evaluates a checkpoint on held-out users, by masking part of their likes (Mitrevski et al., section 5.3)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from paretorec.errors import InvalidInput
from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec.ranking.network import Network
from paretorec_offline.dataset import Dataset
from paretorec_offline.objectives import OBJECTIVES
from paretorec_offline.objectives.accuracy import Hits
from paretorec_offline.objectives.base import Outcomes, gather_row_values

LIST_LENGTH = 20
MASKED_SHARE = 0.2
MIN_USERS = 20


class Recall(Hits):
    """Eq. 5: the number of hits, divided by the maximum possible number."""

    def discounts(self, length: int) -> Array:
        return np.ones(length)

    def worth(self, data: Dataset, outcomes: Outcomes, items: Array, length: int) -> Array:
        max_hit_counts = np.clip(np.diff(outcomes.relevant.indptr), 1, length)
        utilities: Array = gather_row_values(outcomes.relevant, items) / max_hit_counts[:, None]
        return utilities


METRICS = {"relevance": Recall(), "revenue": OBJECTIVES["revenue"], "recency": OBJECTIVES["recency"]}


def select_usable_likes(data: Dataset, max_items: int) -> tuple[Array, Any]:
    """Return int64[users] indices and float32 CSR likes[users, items], over the `max_items` most popular items.

    Only users with at least two likes are included, so that one like can be masked.
    """
    likes = data.build_entry_matrix(data.histories.liked, max_items)
    user_indices = np.flatnonzero(np.diff(likes.indptr) > 1)
    if len(user_indices) < MIN_USERS:
        raise InvalidInput(
            f"Gradient training requires {MIN_USERS} users with at least two liked items, "
            f"but the data has {len(user_indices)}.",
            "gradient",
        )
    return user_indices, likes[user_indices]


@dataclass(frozen=True)
class Holdout:
    """Held-out users' likes, split into the network's inputs and the outcomes to predict."""

    data: Dataset
    input_likes: CsrMatrix
    """float32[users, items]: the likes that are not masked."""
    outcomes: Outcomes

    @classmethod
    def from_likes(cls, data: Dataset, likes: Any, quantities: Any, rng: np.random.Generator) -> Holdout:
        """Mask a random share of each user's likes. `likes` and purchased `quantities` are CSR[users, items]."""
        matrix = CsrMatrix.from_matrix(likes)
        like_counts = np.diff(matrix.indptr)
        rows = np.repeat(np.arange(len(matrix)), like_counts)
        random_ranks = np.lexsort((rng.random(len(rows)), rows)) - matrix.indptr[rows]
        is_masked = random_ranks < np.maximum(1, np.rint(MASKED_SHARE * like_counts))[rows]
        relevant = sp.csr_array((matrix.data[is_masked], (rows[is_masked], matrix.indices[is_masked])), likes.shape)
        outcomes = Outcomes(CsrMatrix.from_matrix(relevant), CsrMatrix.from_matrix(relevant * quantities))
        return cls(data, CsrMatrix.from_matrix(likes - relevant), outcomes)

    def evaluate_network(self, network: Network, objective_names: Sequence[str]) -> Array:
        """Return float64[objectives]: the mean metrics of the top-20 lists, or zeros if `network` has diverged."""
        logits = network.compute_logits(self.input_likes)
        if not np.isfinite(logits).all():
            return np.zeros(len(objective_names))
        logits[self.input_likes.to_scipy().nonzero()] = -np.inf
        length = min(LIST_LENGTH, logits.shape[1])
        top_items = np.argpartition(-logits, length - 1)[:, :length]  # unsorted, as no metric here depends on rank
        return np.array(
            [
                (metric.worth(self.data, self.outcomes, top_items, length) @ metric.discounts(length)).mean()
                for metric in (METRICS[name] for name in objective_names)
            ]
        )
