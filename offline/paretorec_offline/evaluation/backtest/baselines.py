"""The baselines: each is tuned on the validation period, refitted at the cutoff, and run on the test period's cases.

Like the product's scorers, a fitted baseline reads the user's whole history up to each visit.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.candidates import PADDING_ITEM
from paretorec.ranking.history import Histories
from paretorec.ranking.live.state import HALF_LIVES_SECONDS
from paretorec.ranking.scorers import Scorer
from paretorec.ranking.top_k import find_top_k_indices
from paretorec.settings import TrainingSettings
from paretorec_offline.constituents import CONSTITUENTS
from paretorec_offline.constituents.base import Constituent
from paretorec_offline.constituents.ease import Ease
from paretorec_offline.constituents.item_knn import ItemKnn
from paretorec_offline.constituents.top_pop import TopPop
from paretorec_offline.constituents.trending import Trending
from paretorec_offline.constituents.wrmf import Wrmf
from paretorec_offline.data_io.parsed_table import Progress
from paretorec_offline.evaluation.backtest.event_log import compute_listing_times
from paretorec_offline.evaluation.backtest.metrics import compute_ndcg
from paretorec_offline.evaluation.backtest.periods import Period
from paretorec_offline.training.live.replay import Replay
from paretorec_offline.training.pools import split_user_batches
from paretorec_offline.training.validation import LIST_LENGTH
from paretorec_offline.training.variants import ScorerVariant, apply_decay

LIVE_TRENDING = "live trending"
STAGE = "tune the baselines"
HISTORY_DECAYS = (0.95, 0.85, 0.6)
"""Tried for every constituent that supports a decay, beside none."""
SEARCH_GRIDS: dict[str, list[Constituent]] = {
    "popularity": [TopPop(), *map(Trending, (0.3, 0.08, 0.02, 0.005))],
    "item kNN": [*CONSTITUENTS["WIKNN"], *map(ItemKnn, (20, 100, 400))],
    "ALS": [*CONSTITUENTS["WRMF"], Wrmf(32, confidence=2, ridge=10), Wrmf(128, confidence=5, ridge=40)],
    "EASE": [*CONSTITUENTS["EASE"], *map(Ease, (30, 800, 3000))],
    "buy again": CONSTITUENTS["repurchase"],
}


@dataclass(frozen=True)
class BaselineLists:
    lists: Array
    """int32[cases, LIST_LENGTH], padded with `PADDING_ITEM`."""
    parameters: str
    """What validation selected."""


def run_baselines(
    validation: Period, test: Period, settings: TrainingSettings, progress: Progress
) -> dict[str, BaselineLists]:
    """Return the lists for the cases of `test`, by baseline. Nothing is selected on those cases."""
    progress(STAGE, 0)
    trending_lists = list_trending_items(validation, settings.live_window_size)
    scale = int(np.argmax([_measure_accuracy(validation, lists) for lists in trending_lists]))
    test_trending = list_trending_items(test, settings.live_window_size)[scale]
    baselines = {LIVE_TRENDING: BaselineLists(test_trending, f"half_life_seconds={HALF_LIVES_SECONDS[scale]:.0f}")}
    for index, name in enumerate(SEARCH_GRIDS):
        accuracies = {
            variant: _measure_accuracy(validation, list_scored_items(validation, scorer, trending_lists[scale]))
            for variant, scorer in _fit_search_grid(name, validation, test, settings.seed)
        }
        if accuracies:
            best = max(accuracies, key=accuracies.__getitem__)
            scorer = apply_decay(best.constituent.fit(test.split.past, settings.seed), best.decay)
            baselines[name] = BaselineLists(list_scored_items(test, scorer, test_trending), str(best))
        progress(STAGE, (index + 1) / len(SEARCH_GRIDS))
    return baselines


def list_trending_items(period: Period, window_size: int) -> Array:
    """Return int32[half-lives, cases, LIST_LENGTH]: the items with the most users just before each case."""
    histories, eligibility = period.split.cases.histories, _Eligibility(period)
    lists = np.empty((len(HALF_LIVES_SECONDS), len(histories), LIST_LENGTH), np.int32)
    for case, window in Replay(period.data, window_size).iterate_windows(histories.request_times):
        is_eligible = eligibility.build_mask(histories.take_users(np.array([case])))
        counts = window.read_counts(period.split.past.catalogue.keys) * is_eligible
        undecayed_list = _rank_items(counts[-1], [])
        lists[:, case] = [_rank_items(scale_counts, undecayed_list) for scale_counts in counts]
    return lists


def list_scored_items(period: Period, scorer: Scorer, fallback_lists: Array) -> Array:
    """Return int32[cases, LIST_LENGTH]: the best items by `scorer`, completed from `fallback_lists` of that shape."""
    histories, eligibility = period.split.cases.histories, _Eligibility(period)
    lists = np.empty_like(fallback_lists)
    for cases in split_user_batches(len(histories), period.split.past.item_count):
        scores = scorer.score(batch := histories.take_users(cases))
        scores = np.where(eligibility.build_mask(batch)[:, : scores.shape[1]], scores, np.float32(0))
        lists[cases] = list(map(_rank_items, scores, fallback_lists[cases].tolist(), strict=True))
    return lists


class _Eligibility:
    """The product's rules for what a list may hold, applied to a period's cases."""

    def __init__(self, period: Period) -> None:
        catalogue, self._repeats = period.split.past.catalogue, period.split.past.repeats
        self._listing_times = np.where(catalogue.excluded, np.inf, compute_listing_times(catalogue))

    def build_mask(self, histories: Histories) -> Array:
        """Return bool[users, items]: the items that are listed at the request's time, unless the history hides them."""
        mask: Array = self._listing_times < histories.request_times[:, None]
        is_hidden = histories.get_excluded_mask(self._repeats)
        mask[histories.get_user_indices()[is_hidden], histories.items[is_hidden]] = False
        return mask


def _rank_items(scores: Array, fallback_items: list[int]) -> list[int]:
    """Return a list of the items with positive float32 `scores`, best first, then `fallback_items`, then padding."""
    items = find_top_k_indices(scores, LIST_LENGTH)
    items = items[np.argsort(-scores[items], kind="stable")]
    ranked_items = dict.fromkeys([*items[scores[items] > 0].tolist(), *fallback_items])
    return [*ranked_items, *[PADDING_ITEM] * LIST_LENGTH][:LIST_LENGTH]


def _fit_search_grid(name: str, validation: Period, test: Period, seed: int) -> Iterator[tuple[ScorerVariant, Scorer]]:
    """Yield each variant of the baseline `name` that the data supports, fitted on the events before `validation`."""
    for constituent in dict.fromkeys(SEARCH_GRIDS[name]):
        if not (constituent.lacks(validation.split.past) or constituent.lacks(test.split.past)):
            scorer = constituent.fit(validation.split.past, seed)
            for decay in (None, *(HISTORY_DECAYS if constituent.decays else ())):
                yield ScorerVariant(name, constituent, decay), apply_decay(scorer, decay)


def _measure_accuracy(period: Period, lists: Array) -> float:
    return float(compute_ndcg(period.split.full, period.split.cases.outcomes, lists).mean())
