"""Training on JAX: the multi-gradient method (Mitrevski et al.), and the sequence network.

`min_norm`, `optimiser`, `multvae` and `recurrent` require the `gradient` extra.
"""

from importlib.util import find_spec

from paretorec.errors import InvalidInput


def require_gradient_extra(feature: str = "Gradient training", field: str = "gradient") -> None:
    """Raise `InvalidInput` for `field`, naming `feature`, unless JAX and Optax are installed."""
    if not (find_spec("jax") and find_spec("optax")):
        raise InvalidInput(
            f"{feature} requires JAX and Optax. Install the `gradient` extra: pip install '.[gradient]'", field
        )
