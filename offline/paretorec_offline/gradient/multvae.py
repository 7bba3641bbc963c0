"""Mult-VAE (Liang et al., 2018) with a weighted likelihood per objective (Mitrevski et al., sections 5.1 and 5.4)."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.sparse import csr_array

from paretorec.ranking.arrays import Array
from paretorec.ranking.network import Network
from paretorec_offline.gradient import optimiser

HIDDEN_SIZE = 600
LATENT_SIZE = 200
DROPOUT_RATE = 0.5
BATCH_SIZE = 500
MAX_KL_WEIGHT = 0.3
MAX_INITIAL_LOSS_BATCHES = 10

OPTIMISER_FACTORIES: dict[str, Callable[[jax.Array, float], optax.GradientTransformation]] = {
    "SMSGDA": lambda initial_losses, rate: optimiser.smsgda(initial_losses, optax.sgd(rate)),
    "SMSGDA+Adam": lambda initial_losses, rate: optimiser.smsgda(initial_losses, optax.adam(rate)),
    "Adamize": lambda initial_losses, rate: optimiser.adamized_smsgda(initial_losses, optax.sgd(rate)),
}


class DenseLayer(NamedTuple):
    weight: jax.Array
    bias: jax.Array

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return inputs @ self.weight + self.bias


class Params(NamedTuple):
    encoder: DenseLayer
    mean: DenseLayer
    log_variance: DenseLayer
    decoder: DenseLayer
    output: DenseLayer


class LossWeights(NamedTuple):
    item_weights: Array
    """float32[objectives, items]: the weight of each item's log-likelihood."""
    kl_mask: Array
    """float32[objectives]: 1 where the loss includes the KL term, else 0."""

    @classmethod
    def from_objectives(cls, item_weights: Mapping[str, Array]) -> LossWeights:
        """Stack each objective's float[items] weights. As in the paper, only relevance includes the KL term."""
        kl_mask = [name == "relevance" for name in item_weights]
        return cls(np.array(list(item_weights.values()), np.float32), np.array(kl_mask, np.float32))


class Batch(NamedTuple):
    likes: Array
    """float32[users, items]"""
    inputs: Array
    """float32[users, items]: `likes` after L2 normalisation and dropout."""
    noise: Array
    """float32[users, LATENT_SIZE]"""
    kl_weight: float


def initialise_params(item_count: int, rng: np.random.Generator) -> Params:
    """Return Glorot-normal weights and zero biases."""

    def create_layer(input_size: int, output_size: int) -> DenseLayer:
        weight = rng.standard_normal((input_size, output_size), np.float32) * (2 / (input_size + output_size)) ** 0.5
        return DenseLayer(jnp.array(weight), jnp.zeros(output_size))

    return Params(
        encoder=create_layer(item_count, HIDDEN_SIZE),
        mean=create_layer(HIDDEN_SIZE, LATENT_SIZE),
        log_variance=create_layer(HIDDEN_SIZE, LATENT_SIZE),
        decoder=create_layer(LATENT_SIZE, HIDDEN_SIZE),
        output=create_layer(HIDDEN_SIZE, item_count),
    )


def run_forward_pass(
    params: Params, inputs: jax.typing.ArrayLike, noise: jax.typing.ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Return float32 log-probabilities[users, items], and the posterior's KL divergence[users] from the prior."""
    hidden = jnp.tanh(params.encoder(jnp.asarray(inputs)))
    mean, log_variance = params.mean(hidden), params.log_variance(hidden)
    logits = params.output(jnp.tanh(params.decoder(mean + noise * jnp.exp(log_variance / 2))))
    return jax.nn.log_softmax(logits), (jnp.exp(log_variance) + mean**2 - 1 - log_variance).sum(axis=1) / 2


@jax.jit
def compute_losses(params: Params, loss_weights: LossWeights, batch: Batch) -> jax.Array:
    """Return float32[objectives]: each objective's mean loss on `batch`."""
    log_probabilities, kl_divergences = run_forward_pass(params, batch.inputs, batch.noise)
    log_likelihoods = (log_probabilities * batch.likes).mean(axis=0)
    kl_terms = kl_divergences.mean() * batch.kl_weight * loss_weights.kl_mask
    return kl_terms - (log_likelihoods * loss_weights.item_weights).sum(axis=1)


def train_model(
    likes: csr_array,
    loss_weights: LossWeights,
    method: str,
    learning_rate: float,
    step_count: int,
    rng: np.random.Generator,
    pretrained_params: Params | None = None,
) -> Iterator[Params]:
    """Train on `likes`[users, items] with `OPTIMISER_FACTORIES[method]`, and yield the parameters after each step.

    The next step reuses their buffers, so the caller must copy any that it retains.
    """
    params = initialise_params(likes.shape[1], rng)
    sample_batches = _generate_batches(likes, min(count_steps_per_epoch(likes), MAX_INITIAL_LOSS_BATCHES), 0, rng)
    initial_losses = jnp.stack([compute_losses(params, loss_weights, batch) for batch in sample_batches]).mean(axis=0)
    params = params if pretrained_params is None else jax.tree.map(jnp.copy, pretrained_params)
    state = OPTIMISER_FACTORIES[method](initial_losses, learning_rate).init(params)
    for batch in _generate_batches(likes, step_count, MAX_KL_WEIGHT, rng):
        result = _run_training_step(method, params, state, initial_losses, learning_rate, loss_weights, batch)
        # Blocking keeps JAX's asynchronous dispatch from queueing every batch in memory.
        params, state = jax.block_until_ready(result)
        yield params


def export_network(params: Params) -> Network:
    """Return a NumPy copy of `params` for inference, which does not need the variance layer."""
    return Network(*(np.vstack(layer) for layer in (params.encoder, params.mean, params.decoder, params.output)))


def count_steps_per_epoch(likes: csr_array) -> int:
    """Return the number of batches of at most `BATCH_SIZE` users in `likes`[users, items]."""
    return -(-int(likes.shape[0]) // BATCH_SIZE)


@partial(jax.jit, static_argnames="method", donate_argnames=("params", "state"))
def _run_training_step(
    method: str,
    params: Params,
    state: optimiser.PyTree,
    initial_losses: jax.Array,
    learning_rate: float,
    loss_weights: LossWeights,
    batch: Batch,
) -> tuple[Params, optimiser.PyTree]:
    """Return the updated `params` and `state`. `learning_rate` is traced, so changing it does not recompile."""
    transformation = OPTIMISER_FACTORIES[method](initial_losses, learning_rate)
    return optimiser.step(transformation, compute_losses, params, state, loss_weights, batch)


def _generate_batches(
    likes: csr_array, step_count: int, max_kl_weight: float, rng: np.random.Generator
) -> Iterator[Batch]:
    """Yield shuffled batches of equal size, annealing the KL weight from 0. Dropout is applied before densifying."""
    steps_per_epoch = count_steps_per_epoch(likes)
    batch_size = likes.shape[0] // steps_per_epoch
    for step in range(step_count):
        if step % steps_per_epoch == 0:
            user_order = rng.permutation(likes.shape[0])
        batch_likes = likes[user_order[step % steps_per_epoch * batch_size :][:batch_size]].astype(np.float32)
        inputs, like_counts = batch_likes.copy(), np.diff(batch_likes.indptr)
        dropout_factors = (rng.random(batch_likes.nnz) >= DROPOUT_RATE) / (1 - DROPOUT_RATE)
        inputs.data *= dropout_factors / np.sqrt(np.repeat(like_counts, like_counts))
        noise = rng.standard_normal((batch_size, LATENT_SIZE), np.float32)
        yield Batch(batch_likes.toarray(), inputs.toarray(), noise, max_kl_weight * step / step_count)
