"""The quasi-likelihood of any variance function: the integral of `(y - mu) / variance(mu)` from y to the mean."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.families.snapshot import Snapshot

_STEPS = np.arange(-24, 25) / 8
_NODES = 1 / (1 + np.exp(math.pi * np.sinh(_STEPS)))
_NODE_WEIGHTS = math.pi / 8 * np.cosh(_STEPS) * _NODES * (1 - _NODES)


@jax.custom_jvp
def quasi_likelihood(variance: Snapshot, y: Array, mean: Array) -> Array:
    """By tanh-sinh quadrature, which copes with a variance that vanishes at y. Its derivatives need no integration."""

    def add_node(total: Array, node: Array) -> tuple[Array, None]:
        spread = variance.over_rows(y + node[0] * (mean - y))
        return total + jnp.where(spread > 0, node[0] * node[1] / spread, 0), None

    nodes = jnp.stack([_NODES, _NODE_WEIGHTS], 1).astype(y.dtype)
    area = lax.scan(add_node, jnp.zeros_like(mean), nodes)[0]
    return jnp.where(variance.over_rows(mean) > 0, -((y - mean) ** 2) * area, jnp.where(y == mean, 0, jnp.nan))


@quasi_likelihood.defjvp
def _quasi_likelihood_jvp(primals: tuple[Snapshot, Array, Array], tangents: Any) -> tuple[Array, Array]:
    # Only the slope in the mean is given. The score is built from it, and is then differentiated in everything.
    variance, y, mean = primals
    spread = variance.over_rows(mean)
    return quasi_likelihood(*primals), (y - mean) / jnp.where(spread > 0, spread, 1) * tangents[2]
