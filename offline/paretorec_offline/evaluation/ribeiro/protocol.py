"""The protocol of Ribeiro et al., section 5.1: each relevant rating of a 1.4% probe is ranked among unrated items."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paretorec.errors import InvalidInput
from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec.ranking.history import Histories
from paretorec.ranking.scorers import Scorer
from paretorec.ranking.similarity import Similarity
from paretorec_offline.dataset import Dataset, invert_permutation
from paretorec_offline.evaluation.data_loader import ExperimentData
from paretorec_offline.objectives.accuracy import LateHits
from paretorec_offline.objectives.base import Outcomes
from paretorec_offline.objectives.diversity import compute_pair_weights, compute_similarity
from paretorec_offline.objectives.novelty import Novelty
from paretorec_offline.search.fitness import EvaluationBatch
from paretorec_offline.training.pools import split_user_batches

PROBE_SHARE = 0.014
NEGATIVE_SAMPLE_COUNT = 1000
LIST_LENGTH = 20
CUTOFFS = (1, 5, 10, 20)
METRIC_NAMES = [*(f"R@{cutoff}" for cutoff in CUTOFFS), "EPC@20", "EILD@20"]
MIN_CASES = 10
MAX_CASES = 5000


@dataclass(frozen=True)
class Ratings:
    """A dataset with a rating and a relevance label for each history entry."""

    data: Dataset
    stars: Array
    """float64[history entries], from 0 to 5."""
    relevant: Array
    """bool[history entries]"""
    is_explicit: bool

    @classmethod
    def from_experiment_data(cls, experiment_data: ExperimentData) -> Ratings:
        """Mark the highest ratings as relevant. Implicit amounts are converted to stars, and 4 or more is relevant."""
        data, is_rated = experiment_data.dataset, ~np.isnan(experiment_data.stars)
        if is_rated.mean() >= 0.5:
            stars = np.where(is_rated, experiment_data.stars, np.nanmean(experiment_data.stars))
            return cls(data, stars, stars >= min(5, stars.max()), is_explicit=True)
        strengths = data.histories.strength
        if data.has_graded_likes:
            stars = convert_amounts_to_stars(data.user_indices, strengths)
        else:
            stars = np.where(strengths > 0, 5.0, 0)
        return cls(data, stars, (stars >= 4) & (strengths > 0), is_explicit=False)


@dataclass(frozen=True)
class ProbeCases:
    """The training data, and for each case a user and the items to rank, exactly one of which is relevant."""

    data: Dataset
    """With paretorec's event weighting, in which one star is a dislike."""
    paper_data: Dataset
    """With the paper's weighting: an entry's strength is its rating, and every rating is implicit feedback."""
    user_indices: Array
    """int[cases]"""
    items: Array
    """int32[cases, items], ascending."""
    relevant: Array
    """bool[cases, items]"""

    @cached_property
    def similarity(self) -> Similarity:
        return compute_similarity(self.paper_data.build_entry_matrix(self.paper_data.histories.liked))

    @cached_property
    def utilities(self) -> Array:
        """float32[cases, 3, items]: each item's utility for accuracy, novelty and late hits."""
        empty_matrix = CsrMatrix.from_lists([], 0)
        novelty = Novelty().worth(self.data, Outcomes(empty_matrix, empty_matrix), self.items, LIST_LENGTH)
        return np.stack([self.relevant, novelty, self.relevant], axis=1, dtype=np.float32)

    def compute_scores(self, scorer: Scorer, data: Dataset) -> Array:
        """Return float32[cases, items] scores from the histories in `data`, standardised within each case."""
        scores = np.empty(self.items.shape, np.float32)
        for batch in split_user_batches(len(self.user_indices), data.item_count):
            item_scores, items = scorer.score(data.histories.take_users(self.user_indices[batch])), self.items[batch]
            is_covered = items < item_scores.shape[1]
            scores[batch] = np.take_along_axis(item_scores, items * is_covered, axis=1) * is_covered
        return standardise_scores(scores)

    def build_search_batch(self, scores: Array) -> EvaluationBatch:
        """Return a batch for accuracy (Eq. 11), EPC, late hits and EILD, on float32 scores[cases, columns, items]."""
        discounts = np.array(
            [LIST_LENGTH - np.arange(LIST_LENGTH), Novelty().discounts(LIST_LENGTH), LateHits().discounts(LIST_LENGTH)]
        )
        pair_weights = compute_pair_weights(LIST_LENGTH)
        return EvaluationBatch(self.items, scores, self.utilities, discounts, pair_weights, self.similarity)

    def build_report_batch(self, scores: Array) -> EvaluationBatch:
        """Return a batch that measures `METRIC_NAMES` on float32 `scores`[cases, columns, items]."""
        discounts = np.array(
            [*(np.arange(LIST_LENGTH) < cutoff for cutoff in CUTOFFS), Novelty().discounts(LIST_LENGTH)]
        )
        return replace(
            self.build_search_batch(scores), worth=self.utilities[:, [0] * len(CUTOFFS) + [1]], discounts=discounts
        )

    def evaluate_scores(self, scores: Array) -> Array:
        """Return float32[cases, `METRIC_NAMES`] for ranking by float `scores`[cases, items].

        The relevant item ranks last among ties, so that a constant score yields no hits.
        """
        tie_penalties = self.relevant * (np.abs(scores) + 1e-3) * 1e-6
        batch = self.build_report_batch((scores - tie_penalties).astype(np.float32)[:, None])
        return batch.evaluate_cases(np.ones((1, 1)))[:, 0]


def standardise_scores(scores: Array) -> Array:
    """Return float32[cases, items]: the z-scores of each row of `scores`, or zeros for a constant row."""
    centred_scores = scores - scores.mean(axis=1, keepdims=True, dtype=np.float64)
    deviations = centred_scores.std(axis=1, keepdims=True)
    return np.asarray(centred_scores / np.where(deviations > 0, deviations, 1), np.float32)


def convert_amounts_to_stars(user_indices: Array, amounts: Array) -> Array:
    """Return float64[entries]: five times the share of the same user's `amounts` that are smaller.

    `user_indices` is int[entries], ascending, and `amounts` is float[entries].
    """
    amount_ranks = np.unique(amounts, return_inverse=True)[1]
    sort_keys = user_indices * (amount_ranks.max() + 1) + amount_ranks
    smaller_counts = np.searchsorted(np.sort(sort_keys), sort_keys) - np.searchsorted(user_indices, user_indices)
    stars: Array = 5 * smaller_counts / np.bincount(user_indices)[user_indices]
    return stars


def split_ratings(ratings: Ratings, rng: np.random.Generator) -> tuple[ProbeCases, ProbeCases]:
    """Return the validation cases and the test cases. The validation probe is drawn from the test's training data."""
    training_mask = np.ones(len(ratings.stars), np.bool_)

    def hold_out_probe() -> ProbeCases:
        probe = rng.choice(np.flatnonzero(training_mask), round(PROBE_SHARE * training_mask.sum()), replace=False)
        training_mask[probe] = False
        return _build_probe_cases(ratings, training_mask, probe[ratings.relevant[probe]], rng)

    test_cases = hold_out_probe()
    return hold_out_probe(), test_cases


def _build_probe_cases(
    ratings: Ratings, training_mask: Array, entry_indices: Array, rng: np.random.Generator
) -> ProbeCases:
    full_data, histories = ratings.data, ratings.data.histories
    negative_count = min(NEGATIVE_SAMPLE_COUNT, full_data.item_count // 2)
    if negative_count < 2 * LIST_LENGTH:
        raise InvalidInput(
            f"Top-{LIST_LENGTH} lists need {4 * LIST_LENGTH} items, and the events have {full_data.item_count}."
        )
    unrated_counts = full_data.item_count - np.diff(histories.offsets)
    has_enough_negatives = unrated_counts[full_data.user_indices[entry_indices]] >= negative_count
    entry_indices = np.sort(entry_indices[has_enough_negatives][:MAX_CASES])
    if len(entry_indices) < MIN_CASES:
        raise InvalidInput(
            f"Too little data: the {PROBE_SHARE:.1%} probe gives {len(entry_indices)} cases, and the experiment needs "
            f"{MIN_CASES}. A case is a highest rating, or an item in a user's top 20% by amount, from a user with at "
            f"least {negative_count} unrated items."
        )
    user_indices = full_data.user_indices[entry_indices]
    items = np.empty((len(entry_indices), negative_count + 1), np.int32)
    items[:, 0] = histories.items[entry_indices]
    for case, user in enumerate(user_indices):
        rated_items = np.sort(histories.items[histories.offsets[user] : histories.offsets[user + 1]])
        # Sample indices among the unrated items, and shift each one past the rated items that precede it.
        samples = rng.choice(unrated_counts[user], negative_count, replace=False)
        items[case, 1:] = samples + np.searchsorted(rated_items - np.arange(len(rated_items)), samples, "right")

    data = replace(full_data, histories=_filter_entries(histories, training_mask))
    item_order = data.compute_popularity_order()
    data, items = data.reindex_items(item_order), invert_permutation(item_order)[items]
    # A user's least played item converts to 0 stars, but is still implicit feedback.
    stars = np.maximum(ratings.stars[training_mask], 1e-3).astype(np.float32)
    paper_data = replace(data, histories=replace(data.histories, strength=stars, liked=ratings.relevant[training_mask]))
    sorted_items = np.sort(items)
    return ProbeCases(data, paper_data, user_indices, sorted_items, sorted_items == items[:, :1])


def _filter_entries(histories: Histories, mask: Array) -> Histories:
    offsets = np.append(0, mask.cumsum())[histories.offsets]
    return histories.select_entries(offsets, mask, histories.user_features, histories.now, histories.request_times)
