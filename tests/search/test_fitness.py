import numpy as np
import pytest
import scipy.sparse as sp

from paretorec.ranking.arrays import CsrMatrix
from paretorec.ranking.candidates import PADDING_ITEM
from paretorec.ranking.front import Hybrid
from paretorec.ranking.pool import Pool
from paretorec.ranking.reranking import rank_pool
from paretorec.ranking.score_layout import split_genes
from paretorec.ranking.similarity import Similarity
from paretorec_offline.objectives.diversity import compute_pair_weights
from paretorec_offline.search.fitness import EvaluationBatch

ITEM_COUNT, DENSE_ITEM_COUNT = 1200, 500
COLUMN_COUNT, FIRST_SIGNAL_COLUMN = 3, 1
GENES = np.array(
    [[1, 0, 0, 0, 0], [2, -1, 4, 0, 0], [0] * 5, [1, 2, 0, 3, 0], [1, 2, 1, 0, 0.5], [2, 0, 1, 3, 0.7]], np.float32
)


def create_random_similarity(rng):
    sparse_part = sp.random_array((ITEM_COUNT, ITEM_COUNT), density=0.1, rng=rng).multiply(255).ceil().toarray()
    sparse_part[:DENSE_ITEM_COUNT, :DENSE_ITEM_COUNT] = 0
    dense_block = rng.integers(256, size=(DENSE_ITEM_COUNT, DENSE_ITEM_COUNT), dtype=np.uint8)
    return Similarity(dense_block, CsrMatrix.from_matrix(sparse_part))


@pytest.mark.parametrize(("pool_size", "list_length"), [(1001, 20), (256, 10), (64, 10), (7, 10), (300, 70)])
@pytest.mark.parametrize("distinct_score_count", [1, 3, 3000])
def test_kernel_metrics_match_the_lists_from_rank_pool(pool_size, list_length, distinct_score_count):
    rng = np.random.default_rng(pool_size + distinct_score_count)
    similarity, pair_weights = create_random_similarity(rng), compute_pair_weights(list_length)
    item_counts = [pool_size, pool_size - 1, pool_size // 2, 3, 0]
    items = np.full((len(item_counts), pool_size), PADDING_ITEM, np.int32)
    for row, item_count in zip(items, item_counts, strict=True):
        row[:item_count] = np.sort(rng.choice(ITEM_COUNT, item_count, replace=False))
    scores = rng.integers(distinct_score_count, size=(len(items), COLUMN_COUNT, pool_size), dtype=np.int16)
    utilities, discounts = rng.random((len(items), 2, pool_size), np.float32), rng.random((2, list_length))
    batch = EvaluationBatch(items, scores, utilities, discounts, pair_weights, similarity, FIRST_SIGNAL_COLUMN)

    metrics, lists = batch.evaluate_lists(GENES)

    assert np.array_equal(metrics, batch.evaluate_cases(GENES))
    hybrids = [Hybrid(*genes, FIRST_SIGNAL_COLUMN) for genes in zip(*split_genes(GENES, COLUMN_COUNT), strict=True)]
    for case, item_count in enumerate(item_counts):
        pool = Pool(items[case, :item_count], np.ascontiguousarray(scores[case, :, :item_count]), 0, True)
        for hybrid_index, hybrid in enumerate(hybrids):
            ranking = rank_pool(pool, hybrid, similarity, np.ones(item_count, bool), list_length).pool_indices
            length = len(ranking)
            assert lists[case, hybrid_index].tolist() == [
                *pool.items[ranking],
                *[PADDING_ITEM] * (list_length - length),
            ]
            cosines = [similarity.get_cosines(item, pool.items)[ranking] for item in pool.items[ranking]]
            distances = np.triu(1 - np.reshape(cosines, (length, length)), 1)
            diversity = ((distances + distances.T) * pair_weights[:length, :length]).sum()
            expected = [*(utilities[case][:, ranking] * discounts[:, :length]).sum(axis=1), diversity]
            assert metrics[case, hybrid_index] == pytest.approx(expected, rel=1e-4)
