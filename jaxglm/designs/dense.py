"""A design held as a plain array."""

import jax.numpy as jnp
from jax import Array

from jaxglm.designs.design import Design
from jaxglm.linalg import dot


class Dense(Design):
    """X transposed, shape (p, n), so that work along the rows vectorises."""

    columns: Array

    def matvec(self, coef: Array) -> Array:
        if len(coef) <= 2:  # XLA's matrix-vector kernel beats its matrix-matrix one on so few vectors
            return jnp.stack([dot(vector, self.columns) for vector in coef])
        return dot(coef, self.columns)

    def rmatvec(self, values: Array) -> Array:
        return dot(self.columns, values[0])[None] if len(values) == 1 else dot(values, self.columns.T)

    def gram(self, weights: Array) -> Array:
        size, rows = self.columns.shape
        weighted = (weights[:, None] * self.columns).reshape(-1, rows)
        return dot(weighted, self.columns.T).reshape(-1, size, size)

    def squares(self, weights: Array, centres: Array) -> Array:
        return dot((self.columns - centres[:, None]) ** 2, weights)
