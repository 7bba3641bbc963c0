"""An autoencoder scorer, which serves a Mult-VAE checkpoint without JAX."""

from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec.ranking.history import Histories


@dataclass(frozen=True)
class Network:
    """Decodes the encoder's mean. Each layer is float32[inputs + 1, outputs], with the bias as its last row."""

    encoder: Array
    mean: Array
    decoder: Array
    output: Array

    def score(self, histories: Histories) -> Array:
        """Return float32[users, covered items], with a minimum of 0 in each row."""
        likes = CsrMatrix(histories.offsets, histories.items, histories.liked.astype(np.float32), 0)
        logits = self.compute_logits(likes)
        # Items that the network does not cover score 0, so 0 must be the minimum.
        scores: Array = logits - logits.min(axis=1, keepdims=True)
        return scores

    def compute_logits(self, likes: CsrMatrix) -> Array:
        """Return float32[users, covered items] from binary `likes` [users, items]. Uncovered items are ignored."""
        cumulative_counts = np.append(0, np.cumsum(likes.data * (likes.indices < len(self.encoder) - 1)))
        norms = np.sqrt(np.maximum(np.diff(cumulative_counts[likes.indptr]), 1), dtype=np.float32)
        hidden = np.tanh(likes.matmul(self.encoder[:-1]) / norms[:, None] + self.encoder[-1])
        return _apply_layer(self.output, np.tanh(_apply_layer(self.decoder, _apply_layer(self.mean, hidden))))


def _apply_layer(layer: Array, inputs: Array) -> Array:
    outputs: Array = inputs @ layer[:-1] + layer[-1]
    return outputs
