"""Evaluates hybrids by ranking each validation pool with the same kernels that serving uses."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array, kernel
from paretorec.ranking.candidates import PADDING_ITEM
from paretorec.ranking.reranking import compute_weighted_sum, select_next_item
from paretorec.ranking.score_layout import split_genes
from paretorec.ranking.similarity import SIMILARITY_SCALE, Similarity, fill_similarity_row
from paretorec.system.cpu import get_cpu_count

CASES_PER_TASK = 250
LANE_COUNT = 64


@dataclass(frozen=True)
class EvaluationBatch:
    """A pool for each validation case, and each pool item's utility under each metric."""

    items: Array
    """int32[cases, pool size], ascending, padded with `PADDING_ITEM`."""
    scores: Array
    """[cases, columns, pool size]: int16 scaled by `SCORE_SCALE`, or float32."""
    worth: Array
    """float32[cases, metrics, pool size], as `Objective.worth` returns it."""
    discounts: Array
    """float[metrics, ranks]. The number of ranks is the list length."""
    pair_weights: Array
    """float[ranks, ranks]: the weight of each pair's distance in the diversity metric."""
    similarity: Similarity
    first_signal_column: int = 0
    """Easing applies to the score columns from this one on."""

    def evaluate_cases(self, genes: Array) -> Array:
        """Return float32[cases, hybrids, metrics + 1], with diversity last.

        `genes` is float[hybrids, genes], or float[hybrids, columns] for hybrids with no diversification or easing.
        """
        return self._run_kernel(genes, 0)[0]

    def evaluate_lists(self, genes: Array) -> tuple[Array, Array]:
        """Return the result of `evaluate_cases`, and the lists: int32[cases, hybrids, ranks], padded."""
        return self._run_kernel(genes, self.discounts.shape[1])

    def _run_kernel(self, genes: Array, recorded_rank_count: int) -> tuple[Array, Array]:
        results = np.zeros((len(self.items), len(genes), len(self.discounts) + 1), np.float32)
        lists = np.full((len(self.items), len(genes), recorded_rank_count), PADDING_ITEM, np.int32)
        shared_arguments = (
            *split_genes(genes, self.scores.shape[1]),
            self.first_signal_column,
            self.discounts.astype(np.float32),
            np.tril(self.pair_weights + self.pair_weights.T).astype(np.float32),
            self.similarity.arrays,
        )

        def run_task(start: int) -> None:
            cases = slice(start, start + CASES_PER_TASK)
            items, scores, utilities = self.items[cases], self.scores[cases], self.worth[cases]
            _evaluate_pools(items, scores, utilities, *shared_arguments, results[cases], lists[cases])

        with ThreadPoolExecutor(get_cpu_count()) as thread_pool:
            list(thread_pool.map(run_task, range(0, len(results), CASES_PER_TASK)))
        return results, lists

    def evaluate_mean(self, genes: Array) -> Array:
        """Return float64[hybrids, metrics + 1]: the mean of `evaluate_cases` over the cases."""
        means: Array = self.evaluate_cases(genes).mean(axis=0, dtype=np.float64)
        return means


@kernel
def _evaluate_pools(
    pool_items: Array,
    scores: Array,
    utilities: Array,
    weights: Array,
    diversifications: Array,
    easings: Array,
    first_signal_column: int,
    discounts: Array,
    pair_weights: Array,
    similarity: tuple[Array, Array, Array, Array],
    results: Array,
    lists: Array,
) -> None:
    """Fill `results`[cases, hybrids, metrics + 1] and `lists`[cases, hybrids, ranks], which may have 0 ranks.

    `pair_weights` is lower triangular.
    """
    pool_size, column_count, max_list_length = pool_items.shape[1], scores.shape[1], discounts.shape[1]
    # Padded to a multiple of `LANE_COUNT`, so that no vectorised loop has a remainder.
    score_grid = np.empty((pool_size // LANE_COUNT + (pool_size % LANE_COUNT > 0), LANE_COUNT), np.float32)
    base_scores, pool_scores = score_grid.ravel(), np.zeros((column_count, score_grid.size), np.float32)
    signal_scores, overlaps = np.empty_like(base_scores), np.empty_like(base_scores)
    score_buffer, index_buffer = np.empty_like(base_scores), np.empty(score_grid.size, np.uint32)
    lane_maxima, ranking = np.empty(LANE_COUNT, np.float32), np.zeros(max_list_length, np.uint32)
    # The extra row stays zero, and serves as the previous item's similarities at the first rank.
    similarity_rows, is_row_filled = np.zeros((pool_size + 1, score_grid.size), np.uint8), np.empty(pool_size, np.bool_)
    # Cases are the outer loop, so that a pool stays in the CPU cache and each similarity row is filled once.
    for case in range(len(pool_items)):
        items, item_count = pool_items[case], int(np.searchsorted(pool_items[case], PADDING_ITEM))
        for column in range(column_count):
            for pool_index in range(pool_size):
                pool_scores[column, pool_index] = scores[case, column, pool_index]
        is_row_filled[:], list_length = False, min(max_list_length, item_count)
        for hybrid in range(len(weights) if item_count else 0):
            diversification, easing = diversifications[hybrid], easings[hybrid]
            first_eased_column = first_signal_column if easing != 0 else column_count
            compute_weighted_sum(pool_scores, weights[hybrid], 0, first_eased_column, base_scores)
            base_scores[item_count:], distance = -np.inf, np.float32(0)
            if diversification == 0 and easing == 0:
                _select_top_k(score_grid, list_length, lane_maxima, index_buffer, score_buffer, ranking)
                for rank in range(list_length):
                    index_buffer[rank] = items[ranking[rank]]
                distance = _sum_pair_distances(similarity, index_buffer, list_length, pair_weights)
            else:
                compute_weighted_sum(pool_scores, weights[hybrid], first_eased_column, column_count, signal_scores)
                overlaps[:], selected = 0, pool_size
                for rank in range(list_length):
                    previous_row = similarity_rows[selected]
                    selected = select_next_item(
                        base_scores, signal_scores, overlaps, previous_row, diversification, easing, rank, score_buffer
                    )
                    ranking[rank] = selected
                    if not is_row_filled[selected]:
                        fill_similarity_row(similarity, items[selected], items, similarity_rows[selected])
                        is_row_filled[selected] = True
                    for earlier_rank in range(rank):
                        pair_distance = np.float32(SIMILARITY_SCALE - similarity_rows[ranking[earlier_rank], selected])
                        distance += pair_weights[rank, earlier_rank] * pair_distance
            for metric in range(len(discounts)):
                total = np.float32(0)
                for rank in range(list_length):
                    total += discounts[metric, rank] * utilities[case, metric, ranking[rank]]
                results[case, hybrid, metric] = total
            results[case, hybrid, -1] = distance / SIMILARITY_SCALE
            for rank in range(min(list_length, lists.shape[2])):
                lists[case, hybrid, rank] = items[ranking[rank]]


@kernel
def _select_top_k(
    score_grid: Array, k: int, lane_maxima: Array, candidate_indices: Array, candidate_scores: Array, ranking: Array
) -> None:
    """Fill `ranking` as `select_next_item` would with no diversification or easing, without a pass for each rank.

    At least `k` scores reach the `k`-th highest lane maximum of `score_grid`, and few more do, so only those are
    sorted. The other three arrays are scratch buffers.
    """
    lane_maxima[:] = -np.inf
    for row in range(len(score_grid)):
        for lane in range(LANE_COUNT):
            score = score_grid[row, lane]
            lane_maxima[lane] = score if score > lane_maxima[lane] else lane_maxima[lane]
    threshold = np.float32(-np.inf)
    for lane in range(LANE_COUNT):
        lane_rank = np.int32(0)
        for other_lane in range(LANE_COUNT):
            lane_rank = np.int32(lane_rank + (lane_maxima[other_lane] >= lane_maxima[lane]))
        threshold = max(threshold, lane_maxima[lane] if lane_rank >= k else threshold)
    candidate_count = np.uint64(0)
    for lane in range(LANE_COUNT):
        if lane_maxima[lane] >= threshold:
            for row in range(len(score_grid)):
                score = score_grid[row, lane]
                candidate_indices[candidate_count], candidate_scores[candidate_count] = row * LANE_COUNT + lane, score
                candidate_count += np.uint64(score >= threshold)
    for candidate in range(candidate_count):
        rank, score, pool_index = np.int32(0), candidate_scores[candidate], candidate_indices[candidate]
        for other in range(candidate_count):
            is_tied_above = (candidate_scores[other] == score) & (candidate_indices[other] < pool_index)
            rank = np.int32(rank + ((candidate_scores[other] > score) | is_tied_above))
        if rank < k:
            ranking[rank] = pool_index


@kernel
def _sum_pair_distances(
    similarity: tuple[Array, Array, Array, Array], ranked_items: Array, list_length: int, pair_weights: Array
) -> np.float32:
    """Return the weighted sum of a list's pairwise distances, scaled by `SIMILARITY_SCALE`.

    Looking up only the list's pairs is cheaper than `fill_similarity_row` when the ranking does not depend on them.
    """
    dense_block, indptr, indices, values = similarity
    total = np.float32(0)
    for earlier_rank in range(list_length):
        earlier_item = ranked_items[earlier_rank]
        for rank in range(earlier_rank + 1, list_length):
            item, pair_similarity = ranked_items[rank], np.float32(0)
            if earlier_item < len(dense_block) and item < len(dense_block):
                pair_similarity = np.float32(dense_block[earlier_item, item])
            elif earlier_item < len(indptr) - 1:
                row_start, row_end = indptr[earlier_item], indptr[earlier_item + 1]
                entry = row_start + np.searchsorted(indices[row_start:row_end], item)
                if entry < row_end and indices[entry] == item:
                    pair_similarity = values[entry]
            total += pair_weights[rank, earlier_rank] * (np.float32(SIMILARITY_SCALE) - pair_similarity)
    return total
