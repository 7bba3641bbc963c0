"""Initialisation and variation of hybrids' genes, which are in units of the ranker's log-odds."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from deap import tools

from paretorec.ranking.arrays import Array
from paretorec.ranking.model import Model
from paretorec.ranking.score_layout import CHANCE, DIVERSIFICATION, DOMINANCE, EASING, RANKER
from paretorec_offline.search.spea2 import Variation


@dataclass(frozen=True)
class Genome:
    """The search space. Every field is float32[genes]."""

    ranker_genes: Array
    """The hybrid that ranks by the ranker alone."""
    scales: Array
    """Each gene's typical magnitude."""
    lower_bounds: Array
    upper_bounds: Array
    trade_off_mask: Array
    """1 for the genes that trade accuracy for other objectives: the signals and diversification."""
    loss_limiting_mask: Array
    """1 for the genes that limit that loss of accuracy: `CHANCE` and `EASING`."""

    @classmethod
    def from_model(cls, model: Model) -> Genome:
        """Return the search space for the genes of `model.layout`."""
        layout, signals = model.layout, dict.fromkeys(model.items.signal_names, 1.0)
        scales = (
            dict.fromkeys(model.scorers, 0.03) | signals | {RANKER: 0.5, CHANCE: 4, DIVERSIFICATION: 25, EASING: 0.2}
        )
        non_negative_genes = dict.fromkeys([RANKER, CHANCE, DOMINANCE, DIVERSIFICATION, EASING], 0.0)
        upper_bounds = dict.fromkeys(layout.gene_names, 30.0) | {DIVERSIFICATION: 400, EASING: 0.9}
        return cls(
            ranker_genes=layout.build_genes({RANKER: 1}),
            scales=layout.build_genes(scales),
            lower_bounds=layout.build_genes(dict.fromkeys(layout.gene_names, -8.0) | non_negative_genes),
            upper_bounds=layout.build_genes(upper_bounds),
            trade_off_mask=layout.build_genes(signals | {DIVERSIFICATION: 1}),
            loss_limiting_mask=layout.build_genes({CHANCE: 1, EASING: 1}),
        )

    def build_variation(self) -> Variation:
        """Return blend crossover and Gaussian mutation, clipped to the gene bounds."""
        return Variation(
            crossover=partial(tools.cxBlend, alpha=0.3),
            mutation=partial(tools.mutGaussian, mu=0, sigma=(self.scales / 3).tolist(), indpb=0.2),
            crossover_rate=0.8,
            mutation_rate=0.6,
            lower_bounds=self.lower_bounds,
            upper_bounds=self.upper_bounds,
        )

    def create_initial_population(self, size: int, rng: np.random.Generator) -> Array:
        """Return float32[size, genes]: the ranker plus random weights on a random subset of the trade-off genes."""
        shape = size, len(self.scales)
        trade_off_strengths = np.linspace(0, 1.5, size)[:, None] * (rng.random(shape) < 0.5)
        strengths = self.loss_limiting_mask + self.trade_off_mask * trade_off_strengths
        return self._clip_genes(self.ranker_genes + self.scales * rng.exponential(size=shape) * strengths)

    def perturb_genes(self, genes: Array, rng: np.random.Generator) -> Array:
        """Return float32[hybrids, genes] close to `genes`.

        A few genes are zeroed, never the ranker's, because the best hybrid for a few objectives is sparse.
        """
        offsets = rng.normal(0, self.scales / 6, genes.shape) * (rng.random(genes.shape) < 0.2)
        factors = rng.lognormal(0, 0.12, genes.shape) * (rng.random(genes.shape) > 0.05 - self.ranker_genes)
        return self._clip_genes((genes + offsets) * factors)

    def rescale_trade_offs(self, genes: Array, rng: np.random.Generator) -> Array:
        """Return float32[hybrids, genes], with each hybrid's trade-off genes multiplied by one random factor.

        The floors on observed hits differ from those on predicted hits, and some of the results fall close to them.
        """
        return self._clip_genes(genes * np.exp(rng.uniform(-0.45, 0.55, (len(genes), 1)) * self.trade_off_mask))

    def _clip_genes(self, genes: Array) -> Array:
        return np.asarray(np.clip(genes, self.lower_bounds, self.upper_bounds), np.float32)
