from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import minimize

from paretorec_offline.gradient import optimiser
from paretorec_offline.gradient.min_norm import solve_closed_form, solve_frank_wolfe, solve_min_norm

CENTRES = jnp.array([[1.0, 0, 0], [0, 1, 0], [0, 0, 1]])


def solve_with_scipy(gram):
    size = len(gram)
    simplex = {"bounds": [(0, 1)] * size, "constraints": {"type": "eq", "fun": lambda alpha: alpha.sum() - 1}}
    return minimize(lambda alpha: alpha @ gram @ alpha, np.full(size, 1 / size), method="SLSQP", tol=1e-13, **simplex).x


@pytest.mark.parametrize(
    ("solver", "gradient_count"),
    [(solve_closed_form, 2), (solve_frank_wolfe, 2), (solve_frank_wolfe, 3), (solve_frank_wolfe, 6)],
)
def test_solvers_match_scipy_at_any_scale(solver, gradient_count):
    rng, compiled_solver, is_on_boundary = np.random.default_rng(gradient_count), jax.jit(solver), []
    for _ in range(30):
        gradients = rng.normal(size=(gradient_count, 8)) + rng.normal(size=8) * rng.integers(3)
        gradients *= rng.uniform(0.3, 3, (gradient_count, 1))
        gram = gradients @ gradients.T
        expected = solve_with_scipy(gram / gram.max())
        is_on_boundary.append(expected.min() < 1e-6)
        assert compiled_solver(gram * 10.0 ** rng.integers(-12, 12)) == pytest.approx(expected, abs=1e-3)
    assert any(is_on_boundary)


@pytest.mark.parametrize("gram", [np.zeros((2, 2)), np.ones((2, 2)), np.zeros((3, 3)), np.ones((3, 3)), np.eye(1)])
def test_equal_or_zero_gradients_yield_weights_on_the_simplex(gram):
    alpha = solve_min_norm(jnp.array(gram))
    assert alpha.sum() == pytest.approx(1)
    assert alpha.min() >= 0


def compute_distance_losses(params, noise=0, scales=1):
    """Return three losses over a pytree, whose Pareto set is the triangle spanned by `CENTRES`."""
    return ((jnp.append(params["xy"], params["z"]) - CENTRES - noise) ** 2).sum(axis=1) * scales


def run_descent(create_optimiser, step_count, noise=0.0, scales=1.0):
    """Return float[steps, 3]: the parameters after each step."""
    params = {"xy": jnp.array([2.0, 1.7]), "z": jnp.array(2.1)}
    transformation = create_optimiser(compute_distance_losses(params, 0, scales))
    run_step = jax.jit(partial(optimiser.step, transformation, compute_distance_losses))
    state, trajectory = transformation.init(params), []
    for batch in np.random.default_rng(0).normal(size=(step_count, 3, 3)) * noise:
        params, state = run_step(params, state, batch, scales)
        trajectory.append(np.append(params["xy"], params["z"]))
    return np.array(trajectory)


def test_mgda_decreases_every_loss_and_converges_to_the_pareto_set():
    trajectory = run_descent(partial(optimiser.smsgda, then=optax.sgd(0.5)), 100)
    losses = ((trajectory[:, None] - np.array(CENTRES)) ** 2).sum(axis=2)
    assert (np.diff(losses, axis=0) < 1e-5).all()
    assert trajectory[-1].sum() == pytest.approx(1, abs=1e-3)
    assert trajectory[-1].min() > 0


def test_descent_is_invariant_to_loss_scale():
    create_optimiser = partial(optimiser.smsgda, then=optax.sgd(0.5))
    expected = run_descent(create_optimiser, 10)
    assert run_descent(create_optimiser, 10, scales=jnp.array([1e4, 1, 1e-3])) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "create_optimiser",
    [
        partial(optimiser.smsgda, then=optax.sgd(0.2)),
        partial(optimiser.smsgda, then=optax.adam(0.02)),
        partial(optimiser.adamized_smsgda, then=optax.sgd(0.02)),
    ],
)
def test_stochastic_descent_reaches_the_pareto_set(create_optimiser):
    assert run_descent(create_optimiser, 600, noise=0.1)[-1].sum() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("mix", [0, 0.3, 1])
def test_adamize_tracks_moments_for_each_objective(mix):
    adamize = optimiser.adamize(2, mix)
    state, first_moment, second_moment = adamize.init(jnp.zeros(4)), 0, 0
    for step, gradients in enumerate(np.random.default_rng(0).normal(size=(5, 2, 4)) * [[1], [30]], start=1):
        first_moment, second_moment = 0.9 * first_moment + 0.1 * gradients, 0.999 * second_moment + 0.001 * gradients**2
        adam_updates = first_moment / (1 - 0.9**step) / (np.sqrt(second_moment / (1 - 0.999**step)) + 1e-8)
        updates, state = adamize.update(list(jnp.array(gradients)), state)
        assert np.array(updates) == pytest.approx((1 - mix) * gradients + mix * adam_updates, rel=1e-3)
