"""The sequence network in JAX, and its training. `paretorec.ranking.recurrent` serves the same function."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from paretorec_offline.gradient.sequence_batches import (
    BATCH_SIZE,
    GROUP_COUNT,
    STREAM_COUNT,
    Batch,
    Sequences,
    iterate_batches,
)

VECTOR_SIZE = 64
STATE_SIZE = 64
EXPANSION_SIZE = 128
LAYER_COUNT = 2
LEARNING_RATE = 0.01
WARMUP_STEPS = 30
MAX_STEPS = 6000
MIN_EVALUATION_INTERVAL, MAX_EVALUATION_INTERVAL = 20, 500
"""In steps. Between these, the held-out loss is evaluated once for each epoch."""
MAX_EVALUATIONS_WITHOUT_IMPROVEMENT = 3
HOLDOUT_SHARE = 0.1
MAX_HOLDOUT_BATCHES = 16
FINE_TUNING_SHARE = 0.25
"""The steps of fine-tuning, as a share of those of pretraining."""


class Layer(NamedTuple):
    """The fields of `RecurrentLayer`."""

    decay: Any
    decay_bias: Any
    value: Any
    gate: Any
    output: Any
    expansion: Any
    contraction: Any


class Params(NamedTuple):
    """The fields of `RecurrentNetwork`, except that `item_biases` omits the log of the sampling probabilities.

    A sampled softmax subtracts that term from the logits, so leaving it out of the biases is the whole correction.
    """

    item_vectors: Any
    item_biases: Any
    context_vectors: Any
    output_scales: Any
    layers: list[Layer]


def initialise_params(item_count: int, context_count: int, rng: np.random.Generator) -> Params:
    """Return random float32 NumPy parameters."""

    def sample_matrix(row_count: int, column_count: int, deviation: float) -> Any:
        return rng.normal(0, deviation, (row_count, column_count)).astype(np.float32)

    layers = [
        Layer(
            decay=sample_matrix(VECTOR_SIZE, STATE_SIZE, VECTOR_SIZE**-0.5),
            decay_bias=np.linspace(-1, 4, STATE_SIZE, dtype=np.float32),  # time constants from 1 to 50 entries
            value=sample_matrix(VECTOR_SIZE, STATE_SIZE, VECTOR_SIZE**-0.5),
            gate=sample_matrix(VECTOR_SIZE, STATE_SIZE, VECTOR_SIZE**-0.5),
            output=sample_matrix(STATE_SIZE, VECTOR_SIZE, 0.3 * STATE_SIZE**-0.5),
            expansion=sample_matrix(VECTOR_SIZE, EXPANSION_SIZE, VECTOR_SIZE**-0.5),
            contraction=sample_matrix(EXPANSION_SIZE, VECTOR_SIZE, 0.3 * EXPANSION_SIZE**-0.5),
        )
        for _ in range(LAYER_COUNT)
    ]
    return Params(
        item_vectors=sample_matrix(item_count, VECTOR_SIZE, 0.1),
        item_biases=np.zeros(item_count, np.float32),
        context_vectors=sample_matrix(context_count, VECTOR_SIZE, 0.03),
        output_scales=np.full(VECTOR_SIZE, 0.5, np.float32),
        layers=layers,
    )


def choose_regularisation(entries_per_item: float) -> tuple[float, float]:
    """Return the weight decay and the dropout rate. With those of dense data, sparse data overfits in one epoch."""
    weight_decay = float(np.clip(10 / entries_per_item, 0.05, 1))
    return weight_decay, max(weight_decay / 2, 0.125)


def pretrain_params(
    params: Params, sequences: Sequences, rng: np.random.Generator, report_progress: Callable[[float], None]
) -> tuple[Params, int]:
    """Train at a constant rate until the loss of held-out users stops falling, or for `MAX_STEPS`.

    Return the NumPy parameters with the lowest such loss, and their step count. `sequences` needs two users or more.
    """
    item_count, user_indices = len(params.item_biases), rng.permutation(len(sequences.offsets) - 1)
    holdout_size = min(HOLDOUT_SHARE * len(sequences.items), MAX_HOLDOUT_BATCHES * BATCH_SIZE)
    holdout_user_count = max(int(np.searchsorted(np.diff(sequences.offsets)[user_indices].cumsum(), holdout_size)), 1)
    holdout_users, training_users = np.split(user_indices, [holdout_user_count])
    holdout = list(
        islice(iterate_batches(sequences, holdout_users, item_count, rng), int(holdout_size / BATCH_SIZE) + 1)
    )
    interval = int(np.clip(len(sequences.items) // BATCH_SIZE, MIN_EVALUATION_INTERVAL, MAX_EVALUATION_INTERVAL))

    best_params, best_step, best_loss = params, 0, np.inf
    for step, step_params in enumerate(_run_steps(params, sequences, training_users, np.ones(MAX_STEPS), rng), 1):
        if (MAX_STEPS - step) % interval:
            continue
        report_progress(step / MAX_STEPS)
        if (loss := _evaluate_loss(step_params, holdout)) < best_loss:
            best_params, best_step, best_loss = step_params, step, loss
        elif step - best_step >= MAX_EVALUATIONS_WITHOUT_IMPROVEMENT * interval:
            break
    return jax.tree.map(np.array, best_params), best_step


def fine_tune_params(params: Params, sequences: Sequences, pretraining_steps: int, rng: np.random.Generator) -> Params:
    """Return NumPy parameters trained further on all of `sequences`, with a learning rate that falls to 0."""
    user_indices = np.arange(len(sequences.offsets) - 1)
    step_count = max(int(FINE_TUNING_SHARE * pretraining_steps), WARMUP_STEPS)
    for step_params in _run_steps(params, sequences, user_indices, np.linspace(1, 0, step_count, endpoint=False), rng):
        params = step_params
    numpy_params: Params = jax.tree.map(np.array, params)
    return numpy_params


def encode_entries(
    params: Params, states: Any, item_vectors: Any, contexts: Any, is_continued: Any
) -> tuple[jax.Array, jax.Array]:
    """Return each entry's vector, whose products with the item vectors predict the next item, and the final states.

    `states` is float32[layers, streams, `STATE_SIZE`], `item_vectors` is float32[entries, `VECTOR_SIZE`], and the other
    arguments are those of `Batch`.
    """

    def advance_state(state: jax.Array, step_inputs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        state = step_inputs[0] * state + step_inputs[1]
        return state, state

    # The gradient of this product is faster on a CPU than that of indexing, which is a scatter.
    context_vectors = jax.nn.one_hot(contexts, len(params.context_vectors)).sum(axis=1) @ params.context_vectors
    vectors, final_states = _normalise(item_vectors + context_vectors), []
    for layer, state in zip(params.layers, states, strict=True):
        normalised, step_shape = _normalise(vectors), (-1, *state.shape)
        decays = jax.nn.sigmoid(normalised @ layer.decay + layer.decay_bias)
        factors, terms = decays * is_continued[:, None], (1 - decays) * (normalised @ layer.value)
        state, step_states = jax.lax.scan(
            advance_state, state, (factors.reshape(step_shape), terms.reshape(step_shape))
        )
        vectors += (
            _normalise(step_states.reshape(terms.shape)) * jax.nn.sigmoid(normalised @ layer.gate)
        ) @ layer.output
        vectors += jax.nn.relu(_normalise(vectors) @ layer.expansion) @ layer.contraction
        final_states.append(state)
    return _normalise(vectors) * params.output_scales, jnp.stack(final_states)


def _normalise(vectors: jax.Array) -> jax.Array:
    return vectors * jax.lax.rsqrt(jnp.square(vectors).mean(axis=-1, keepdims=True) + 1e-6)


@jax.jit
def _compute_loss(params: Params, states: Any, batch: Batch, input_scales: Any) -> tuple[jax.Array, jax.Array]:
    """Return the sampled softmax loss of `batch`, and the final states. `input_scales` multiplies the item vectors."""
    inputs = params.item_vectors[batch.items] * input_scales
    vectors, states = encode_entries(params, states, inputs, batch.contexts, batch.is_continued)
    target_logits = (vectors * params.item_vectors[batch.targets]).sum(axis=1) + params.item_biases[batch.targets]
    group_vectors = vectors.reshape(GROUP_COUNT, -1, vectors.shape[1])
    negative_logits = jnp.einsum("gev,gnv->gen", group_vectors, params.item_vectors[batch.negatives])
    margins = negative_logits + params.item_biases[batch.negatives][:, None] - target_logits.reshape(GROUP_COUNT, -1, 1)
    negative_odds = jnp.where(batch.is_negative, jnp.exp(jnp.minimum(margins, 30)), 0).sum(axis=2)
    return (jnp.log1p(negative_odds.ravel()) * batch.has_target).mean(), states


def _evaluate_loss(params: Params, batches: list[Batch]) -> float:
    total_loss, states = 0.0, _create_states()
    for batch in batches:
        loss, states = _compute_loss(params, states, batch, 1.0)
        total_loss += float(loss)
    return total_loss


def _create_states() -> jax.Array:
    return jnp.zeros((LAYER_COUNT, STREAM_COUNT, STATE_SIZE), jnp.float32)


def _label_params(params: Params) -> Params:
    layer_labels = jax.tree.map(lambda array: "muon" if array.ndim == 2 else "adam", params.layers)
    return Params("adam", "adam", "adam", "adam", layer_labels)


def _build_optimiser(weight_decay: Any) -> Any:
    # Muon's orthogonalised updates train the layers' matrices in fewer steps than Adam's. They do not suit embeddings.
    optimisers = {
        "muon": optax.contrib.muon(LEARNING_RATE, weight_decay=weight_decay),
        "adam": optax.adamw(LEARNING_RATE, b2=0.98, weight_decay=weight_decay),
    }
    return optax.partition(optimisers, _label_params)


def _run_steps(
    params: Params, sequences: Sequences, user_indices: Any, rate_factors: Any, rng: np.random.Generator
) -> Iterator[Params]:
    """Yield the parameters after each step on `user_indices`. `rate_factors` (float[steps]) scales the rate."""
    item_count = len(params.item_biases)
    weight_decay, dropout_rate = choose_regularisation(len(sequences.items) / item_count)
    optimiser_state, states = _build_optimiser(weight_decay).init(params), _create_states()
    batches = iterate_batches(sequences, user_indices, item_count, rng)
    for step, (rate_factor, batch) in enumerate(zip(rate_factors, batches, strict=False), 1):
        # NumPy's generator is several times faster on a CPU than that of JAX.
        is_kept = np.frombuffer(rng.bytes(BATCH_SIZE * VECTOR_SIZE), np.uint8) >= int(256 * dropout_rate)
        rates = np.array([rate_factor * min(step / WARMUP_STEPS, 1), weight_decay, dropout_rate], np.float32)
        jax.block_until_ready(states)  # so that queued batches cannot accumulate in memory
        params, optimiser_state, states = _run_step(params, optimiser_state, states, batch, is_kept, rates)
        yield params


@jax.jit
def _run_step(
    params: Params, optimiser_state: Any, states: Any, batch: Batch, is_kept: Any, rates: Any
) -> tuple[Params, Any, jax.Array]:
    rate_factor, weight_decay, dropout_rate = rates
    input_scales = is_kept.reshape(BATCH_SIZE, -1) / (1 - dropout_rate)
    gradients, states = jax.grad(_compute_loss, has_aux=True)(params, states, batch, input_scales)
    updates, optimiser_state = _build_optimiser(weight_decay).update(gradients, optimiser_state, params)
    return optax.apply_updates(params, optax.tree.scale(rate_factor, updates)), optimiser_state, states
