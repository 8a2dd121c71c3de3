"""Numbers that users fix, and unconstrained scales for those that are estimated."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def checked(name: str, value: Any, valid: Callable[[Any], Any], requirement: str) -> Any:
    """A scalar setting as a float, or None. An invalid one is refused, or under a trace becomes NaN."""
    if value is None:
        return None
    if np.shape(value) != () or isinstance(value, str):
        raise ValueError(f"{name} must be a single number, not {value!r}")
    if isinstance(value, jax.core.Tracer):
        return jnp.where(valid(value), value, jnp.nan)
    if not valid(float(value)):
        raise ValueError(f"{name} must be {requirement}, not {value}")
    return float(value)


def vanishing(free: Array) -> Array:
    """A parameter that is zero or more, such as `1 / theta`, from an unconstrained one.

    It is even in its argument, so an optimum on the boundary at zero is an ordinary optimum to the solver.
    """
    return jnp.sinh(free) ** 2


def vanishing_start(value: Array) -> Array:
    """The inverse of `vanishing`."""
    return jnp.arcsinh(jnp.sqrt(value))


def reciprocal_or_infinity(value: Array) -> Array:
    """`1 / value`, infinite where the value cannot be told from zero."""
    zero = value < 50 * jnp.finfo(value.dtype).eps
    return jnp.where(zero, jnp.inf, 1 / jnp.where(zero, 1, value))
