"""Builds pools: each user's few hundred candidates, with every score column that a hybrid can weight.

Training builds them for batches of users. Serving builds one when the stored pool is stale or insufficient.
"""

import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.audience_map import compute_log_sum
from paretorec.ranking.candidates import PADDING_ITEM, POOL_SIZE, Candidates, retrieve_candidates
from paretorec.ranking.dominance import count_dominated_items
from paretorec.ranking.history import Histories
from paretorec.ranking.live.history_summary import SUMMARY_ENTRY, HistorySummary, summarise_histories
from paretorec.ranking.model import Model
from paretorec.ranking.ranker import Ranker, log_softmax
from paretorec.ranking.score_layout import ScoreLayout

SCORE_SCALE = 1000
"""Scores are stored as int16 thousandths."""
MAX_SCORE = 32
"""The scale of the columns that are fractions, so that they span the positive range of int16."""

_HEADER = struct.Struct("<II???x")
"""The candidate count, `history_length`, `personalised`, whether `_EXPIRY` is last, and whether `history` is set."""
_SUMMARY_HEADER = struct.Struct("<dI")
"""Follows the scores: the `last_event_time` of `history`, and the count of the entries after it."""
_EXPIRY = struct.Struct("<d")


@dataclass(frozen=True)
class Pool:
    """One user's candidates and their scores."""

    items: Array
    """int32[candidates], ascending."""
    scores: Array
    """int16[columns, candidates], in the order of `ScoreLayout.column_names`."""
    history_length: int
    personalised: bool
    expires_at: float = np.inf
    """When an item that browsing excludes becomes eligible again, so that the pool must be rebuilt."""
    history: HistorySummary | None = None
    """Set in a user's pool if the model has live signals."""
    retrieved_pool: Pool | None = None
    """The pool before live signals were applied to it, for explanations. It is not serialised."""

    def to_bytes(self) -> bytes:
        """Serialise the pool. The result is stored in the database and in Redis, so its layout must not change."""
        expiry = _EXPIRY.pack(self.expires_at) if self.expires_at < np.inf else b""
        summary = b""
        if self.history is not None:
            entries, last_event_time = self.history
            summary = _SUMMARY_HEADER.pack(last_event_time, len(entries)) + entries.tobytes()
        header = _HEADER.pack(len(self.items), self.history_length, self.personalised, bool(expiry), bool(summary))
        return header + self.items.astype("<i4").tobytes() + self.scores.astype("<i2").tobytes() + summary + expiry

    @classmethod
    def from_bytes(cls, data: bytes, column_count: int) -> Pool:
        """Deserialise `data` from `to_bytes`, given the `column_count` of the model's layout."""
        size, history_length, personalised, _, has_summary = _HEADER.unpack_from(data)
        buffer = bytearray(data)  # Numba would compile every kernel again for read-only arrays
        items = np.frombuffer(buffer, "<i4", size, _HEADER.size)
        scores = np.frombuffer(buffer, "<i2", column_count * size, _HEADER.size + items.nbytes)
        history, offset = None, _HEADER.size + items.nbytes + scores.nbytes
        if has_summary:
            last_event_time, entry_count = _SUMMARY_HEADER.unpack_from(data, offset)
            entries = np.frombuffer(buffer, SUMMARY_ENTRY, entry_count, offset + _SUMMARY_HEADER.size)
            history = HistorySummary(entries, last_event_time)
        expires_at = _read_expiry_time(data)
        return cls(items, scores.reshape(column_count, size), history_length, personalised, expires_at, history)


def is_pool_current(serialized_pool: bytes) -> bool:
    """Return whether the `expires_at` of `serialized_pool` is in the future."""
    return time.time() < _read_expiry_time(serialized_pool)


def _read_expiry_time(serialized_pool: bytes) -> float:
    has_expiry = _HEADER.unpack_from(serialized_pool)[3]
    return float(_EXPIRY.unpack(serialized_pool[-_EXPIRY.size :])[0]) if has_expiry else np.inf


def build_pools(
    model: Model, histories: Histories, eligible: Array, repeats: bool = False, size: int = POOL_SIZE
) -> list[Pool]:
    """Return a pool of up to `size` candidates for each user of `histories`.

    `eligible` is bool[items] or bool[users, items]. The items of `histories.get_excluded_mask(repeats)` are omitted.
    """
    candidates = retrieve_candidates(model, histories, eligible, repeats, size)
    scores = compute_pool_scores(model, candidates, model.ranker)
    pool_sizes = (candidates.items != PADDING_ITEM).sum(axis=1).tolist()
    history_lengths = np.diff(histories.offsets).tolist()
    personalised = (candidates.personalised | candidates.by_attributes).tolist()
    expiry_times = histories.find_expiry_times(repeats).tolist()
    summaries = summarise_histories(histories, model.items.keys, repeats) if model.live else None
    return [
        Pool(
            candidates.items[user, :pool_size],
            np.ascontiguousarray(scores[user, :, :pool_size]),
            history_lengths[user],
            personalised[user],
            expiry_times[user],
            summaries[user] if summaries else None,
        )
        for user, pool_size in enumerate(pool_sizes)
    ]


def compute_pool_scores(model: Model, candidates: Candidates, ranker: Ranker | None) -> Array:
    """Return int16[users, columns, candidates]: the scores of `model.layout.column_names`, times `SCORE_SCALE`.

    If `ranker` is None, the retrieval scores replace its logits.
    """
    layout, (user_count, size) = model.layout, candidates.items.shape
    is_candidate = candidates.items != PADDING_ITEM
    scores = np.zeros((user_count, layout.column_count, size), np.float32)
    if size:
        items, logits = candidates.indexable_items, candidates.retrieval_scores
        if ranker is not None:
            logits = np.where(candidates.personalised[:, None], _compute_logits(model, candidates, ranker), logits)
        log_probabilities = log_softmax(np.where(is_candidate, logits, -1e9))
        scores[:, layout.scorer_columns] = candidates.features[:, layout.scorer_columns]
        scores[:, layout.ranker_column] = log_probabilities + np.log(POOL_SIZE)
        scores[:, layout.chance_column] = MAX_SCORE * np.exp(log_probabilities)
        if ranker is not None:
            pool_recall = ranker.predict_pool_recall(candidates.features, log_probabilities)
            scores[:, layout.chance_column] *= np.where(candidates.personalised, pool_recall, 1)[:, None]
        if model.items.signal_names:
            scores[:, layout.signal_columns] = model.items.signals[:, items].swapaxes(0, 1)
    quantised: Array = np.rint(np.clip(scores * SCORE_SCALE, -32767, 32767)).astype(np.int16)
    fill_dominance_column(candidates.items, quantised, layout, model.dominance_columns)
    return quantised


def fill_dominance_column(items: Array, scores: Array, layout: ScoreLayout, columns: Sequence[int] | None) -> None:
    """Set the dominance column of int16 `scores`[users, columns, candidates] from `columns`, or all scorers if None.

    `items` is padded int32[users, candidates].
    """
    dimensions = layout.scorer_columns if columns is None else list(columns)
    dominance_scale = MAX_SCORE * SCORE_SCALE / max(items.shape[1], 1)
    for user, pool_size in enumerate((items != PADDING_ITEM).sum(axis=1).tolist()):
        scorer_scores = np.ascontiguousarray(scores[user, dimensions, :pool_size])
        scores[user, layout.dominance_column, :pool_size] = count_dominated_items(scorer_scores) * dominance_scale


def _compute_logits(model: Model, candidates: Candidates, ranker: Ranker) -> Array:
    """Return float32[users, candidates]: the logits of `ranker`, adjusted for cold-start items."""
    logits, items = ranker.compute_logits(candidates.features), candidates.indexable_items
    if model.items.cold_start_index is None:
        logits += model.items.log_odds_penalties[items]
        return logits
    # A cold-start item keeps its odds against the trained items, which were calibrated on retrieval scores.
    is_cold_start = items >= model.items.trained_item_count
    for user in np.flatnonzero(is_cold_start.any(axis=1)):
        scores, is_trained = candidates.retrieval_scores[user], candidates.items[user] < model.items.trained_item_count
        offset = compute_log_sum(logits[user, is_trained]) - compute_log_sum(scores[is_trained])
        np.add(scores, offset, out=logits[user], where=is_cold_start[user])
    return logits
