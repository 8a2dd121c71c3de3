"""A design held as a plain array."""

import jax.numpy as jnp
from jax import Array

from jaxglm.designs.design import Design
from jaxglm.linalg import dot, stored
from jaxglm.pytrees import Leaf


class Dense(Design):
    """X transposed, shape (p, n), so that work along the rows vectorises."""

    columns: Leaf

    def matvec(self, coef: Array) -> Array:
        if len(coef) <= 2:  # XLA's matrix-vector kernel beats its matrix-matrix one on so few vectors
            return jnp.stack([dot(vector, self.columns) for vector in coef])
        return dot(coef, self.columns)

    def rmatvec(self, values: Array) -> Array:
        return dot(self.columns, values[0])[None] if len(values) == 1 else dot(values, self.columns.T)

    def gram(self, weights: Array) -> Array:
        (size, rows), weights = self.columns.shape, stored(weights)

        def panel(first: int, stop: int) -> Array:
            weighted = (weights[:, None] * self.columns[first:stop]).reshape(-1, rows)
            return dot(weighted, self.columns[:stop].T).reshape(-1, stop - first, stop)

        # Panels that end at the diagonal skip up to half the work.
        panels = min(size // 24, 2 + size // 100, 8)
        if panels < 2:
            return panel(0, size)
        cuts = [0, *(size - size // panels // 12 * 12 * later for later in range(panels - 1, 0, -1))]
        gram = panel(0, cuts[1])
        for first, stop in zip(cuts[1:], [*cuts[2:], size], strict=True):
            lower = panel(first, stop)
            gram = jnp.concatenate([jnp.concatenate([gram, lower[..., :first].mT], 2), lower], 1)
        return gram

    def central_sums(self, weights: Array, centres: Array) -> Array:
        centred = self.columns - centres[:, None]
        return jnp.stack([dot(centred, weights), dot(centred**2, weights)])

    def diagonal(self, weights: Array) -> Array:
        return dot(self.columns**2, weights)
