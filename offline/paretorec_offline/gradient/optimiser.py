"""Multi-gradient descent for any model and any vector of losses, as Optax transformations.

    optimiser = smsgda(initial_losses, optax.sgd(0.1))
    state = optimiser.init(params)
    for batch in batches:
        params, state = step(optimiser, losses, params, state, batch)

Until `common_descent` combines them, the updates are a list with one gradient for each objective. Stepping on
mini-batches is SMSGDA, and stepping on the full dataset is MGDA. Section numbers refer to Mitrevski et al.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from paretorec_offline.gradient.min_norm import solve_min_norm

PyTree = Any


def gradients(losses: Callable[..., jax.Array], params: PyTree, *batch: Any) -> list[PyTree]:
    """Return one gradient for each element of `losses(params, *batch)`, float[objectives], from one forward pass."""
    values, run_backward_pass = jax.vjp(lambda params: losses(params, *batch), params)
    return [run_backward_pass(one_hot)[0] for one_hot in jnp.eye(len(values), dtype=values.dtype)]


def step(
    optimiser: optax.GradientTransformation,
    losses: Callable[..., jax.Array],
    params: PyTree,
    state: PyTree,
    *batch: Any,
) -> tuple[PyTree, PyTree]:
    """Return the parameters and the optimiser's state after one update on `losses(params, *batch)`."""
    updates, state = optimiser.update(gradients(losses, params, *batch), state, params)
    return optax.apply_updates(params, updates), state


def smsgda(initial_losses: jax.Array, then: optax.GradientTransformation) -> optax.GradientTransformation:
    """Return an optimiser that passes the common descent vector of the normalised gradients to `then`.

    `initial_losses` is float[objectives], of the untrained model. See sections 3.3 and 3.4.
    """
    return optax.chain(normalise(initial_losses), common_descent(), then)


def adamized_smsgda(
    initial_losses: jax.Array, then: optax.GradientTransformation, mix: float = 1.0
) -> optax.GradientTransformation:
    """Return `smsgda` with `adamize` applied to each gradient before they are combined (section 4)."""
    return optax.chain(normalise(initial_losses), adamize(len(initial_losses), mix), common_descent(), then)


def normalise(initial_losses: jax.Array) -> optax.GradientTransformation:
    """Divide each gradient by its entry in `initial_losses`, so that no objective dominates through its scale."""
    scales = jnp.where(initial_losses == 0, 1, 1 / jnp.abs(initial_losses))
    return optax.stateless(
        lambda updates, _: [optax.tree.scale(scale, gradient) for scale, gradient in zip(scales, updates, strict=True)]
    )


def adamize(objectives: int, mix: float = 1.0, b1: float = 0.9, b2: float = 0.999) -> optax.GradientTransformation:
    """Interpolate each of `objectives` gradients toward its Adam direction by `mix`, with separate moment estimates."""
    adam = optax.scale_by_adam(b1, b2)

    def transform_updates(updates: list[PyTree], state: PyTree, params: PyTree = None) -> tuple[list[PyTree], PyTree]:
        adam_updates, state = adam.update(updates, state)
        return jax.tree.map(lambda raw, scaled: (1 - mix) * raw + mix * scaled, updates, adam_updates), state

    return optax.GradientTransformation(lambda params: adam.init([params] * objectives), transform_updates)


def common_descent() -> optax.GradientTransformation:
    """Reduce the gradients to their minimum-norm convex combination (Eq. 2), which raises no loss to first order."""

    def combine_gradients(updates: list[PyTree], _: PyTree) -> PyTree:
        indices = range(len(updates))
        dot_products = {(i, j): optax.tree.vdot(updates[i], updates[j]) for i in indices for j in indices[i:]}
        alpha = solve_min_norm(jnp.array([[dot_products[min(i, j), max(i, j)] for j in indices] for i in indices]))
        return jax.tree.map(
            lambda *leaves: sum(weight * leaf for weight, leaf in zip(alpha, leaves, strict=True)), *updates
        )

    return optax.stateless(combine_gradients)
