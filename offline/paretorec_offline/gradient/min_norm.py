"""Finds the minimum-norm point in the convex hull of several gradients (Mitrevski et al., section 3.2).

Every solver takes their Gram matrix, float[gradients, gradients], and returns convex weights, float[gradients].
"""

import jax
import jax.numpy as jnp
import numpy as np

MAX_ITERATIONS = 1000
STEP_SIZE_TOLERANCE = 1e-6

_SolverState = tuple[jax.Array, jax.Array, jax.Array]
"""The weights, the last step size and the iteration count."""


def solve_min_norm(gram: jax.Array) -> jax.Array:
    """Return the `alpha` on the simplex that minimises `alpha @ gram @ alpha`."""
    return solve_closed_form(gram) if len(gram) == 2 else solve_frank_wolfe(gram)


def solve_closed_form(gram: jax.Array) -> jax.Array:
    """Return the weights of the point nearest the origin on the segment between two gradients."""
    first_weight = _compute_step_size(gram[1, 1] - gram[0, 1], gram[0, 0] - 2 * gram[0, 1] + gram[1, 1], 1.0)
    return jnp.stack([first_weight, 1 - first_weight])


def solve_frank_wolfe(gram: jax.Array) -> jax.Array:
    """Return the weights by pairwise Frank-Wolfe, which moves weight from the worst active gradient to the best.

    Standard Frank-Wolfe can only scale a weight down, so it converges slowly when an optimal weight is zero.
    """

    def should_continue(state: _SolverState) -> jax.Array:
        _, last_step_size, iteration = state
        return (last_step_size > STEP_SIZE_TOLERANCE) & (iteration < MAX_ITERATIONS)

    def run_iteration(state: _SolverState) -> _SolverState:
        alpha, _, iteration = state
        slopes = (gram * alpha).sum(axis=1)
        target, source = jnp.argmin(slopes), jnp.argmax(jnp.where(alpha > 0, slopes, -jnp.inf))
        curvature = gram[target, target] - 2 * gram[target, source] + gram[source, source]
        step_size = _compute_step_size(slopes[source] - slopes[target], curvature, alpha[source])
        # A step that zeroes a tiny weight is short, but does not indicate convergence.
        reported_step_size = jnp.where(step_size < alpha[source], step_size, 1)
        return alpha.at[target].add(step_size).at[source].add(-step_size), reported_step_size, iteration + 1

    initial_state = jnp.full(len(gram), 1 / len(gram), gram.dtype), jnp.ones((), gram.dtype), jnp.zeros((), int)
    return jax.lax.while_loop(should_continue, run_iteration, initial_state)[0]


def _compute_step_size(descent: jax.Array, curvature: jax.Array, max_step_size: jax.Array | float) -> jax.Array:
    """Return the t in [0, max_step_size] that minimises `curvature * t**2 - 2 * descent * t`."""
    return jnp.clip(descent / jnp.maximum(curvature, np.finfo(curvature.dtype).tiny), 0, max_step_size)
