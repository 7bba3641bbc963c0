"""The order of a pool's score columns and of a hybrid's genes. Stored pools and fronts depend on it."""

from collections.abc import Iterable, Mapping

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.front import Hybrid

RANKER, CHANCE, DOMINANCE = "ranker", "chance", "dominance"
DIVERSIFICATION, EASING = "diversification", "easing"
RERANKING_GENES = (DIVERSIFICATION, EASING)


class ScoreLayout:
    """The indices of the score columns and genes of one model.

    Columns are the scorers, `RANKER`, `CHANCE`, the signals and `DOMINANCE`. `CHANCE` is `RANKER` as a probability,
    so that a hybrid can retain a near-certain hit. Genes are one weight for each column, followed by `RERANKING_GENES`.
    """

    def __init__(self, scorer_names: Iterable[str], signal_names: Iterable[str]) -> None:
        scorer_names = list(scorer_names)
        self.column_names = [*scorer_names, RANKER, CHANCE, *signal_names, DOMINANCE]
        self.gene_names = [*self.column_names, *RERANKING_GENES]
        self.column_count = len(self.column_names)
        self.ranker_column = len(scorer_names)
        self.chance_column = self.ranker_column + 1
        self.dominance_column = self.column_count - 1
        self.scorer_columns = slice(0, self.ranker_column)
        self.signal_columns = slice(self.chance_column + 1, self.dominance_column)

    def build_genes(self, values_by_name: Mapping[str, float]) -> Array:
        """Return float32[genes], with 0 for each gene that `values_by_name` omits."""
        return np.array([values_by_name.get(name, 0) for name in self.gene_names], np.float32)

    def build_hybrid(self, genes: Array) -> Hybrid:
        """Return the hybrid that `genes` (float32[genes]) encodes."""
        diversification, easing = genes[self.column_count :]
        return Hybrid(genes[: self.column_count], diversification, easing, self.signal_columns.start)


def split_genes(genes: Array, column_count: int) -> tuple[Array, Array, Array]:
    """Split [hybrids, genes] into float32 weights[hybrids, columns], diversification[hybrids] and easing[hybrids].

    `genes` may hold the `column_count` weights alone, in which case diversification and easing are 0.
    """
    missing_count = column_count + len(RERANKING_GENES) - genes.shape[1]
    padded = np.pad(np.asarray(genes, np.float32), ((0, 0), (0, missing_count)))
    diversification, easing = np.ascontiguousarray(padded[:, column_count:].T)
    return np.ascontiguousarray(padded[:, :column_count]), diversification, easing
