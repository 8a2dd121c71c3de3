"""A dense design that many fits share."""

import jax.numpy as jnp
from jax import Array

from jaxglm.designs.dense import Dense
from jaxglm.linalg import dot, triangle_positions


class Paired(Dense):
    """It multiplies every pair of columns once, so that the Gram matrices of a whole `vmap` are a single product."""

    def rmatvec(self, values: Array) -> Array:
        return dot(values, self.columns.T)

    def gram(self, weights: Array) -> Array:
        columns = self.columns
        pairs = jnp.concatenate([columns[: j + 1] * columns[j] for j in range(len(columns))])
        return dot(weights, pairs.T)[:, triangle_positions(len(columns))]
