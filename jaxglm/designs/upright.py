"""A design that reads the caller's matrix where it lies."""

import jax.numpy as jnp
from jax import Array

from jaxglm.designs.design import Design
from jaxglm.linalg import dot, stored
from jaxglm.pytrees import static


class Upright(Design):
    """X with rows on its first axis, after an optional intercept that is not stored."""

    matrix: Array
    intercept: bool = static()

    def _after(self, first: Array, rest: Array) -> Array:
        return jnp.concatenate([first[..., None], rest], -1) if self.intercept else rest

    def matvec(self, coef: Array) -> Array:
        slopes = coef[:, self.intercept :]
        products = dot(self.matrix, slopes[0])[None] if len(coef) == 1 else dot(slopes, self.matrix.T)
        return products + coef[:, :1] if self.intercept else products

    def rmatvec(self, values: Array) -> Array:
        return self._after(
            values.sum(-1), dot(values[0], self.matrix)[None] if len(values) == 1 else dot(values, self.matrix)
        )

    def gram(self, weights: Array) -> Array:
        weights = stored(weights)
        inner = jnp.stack([dot((own[:, None] * self.matrix).T, self.matrix) for own in weights])
        if not self.intercept:
            return inner
        border = self.rmatvec(weights)
        return jnp.concatenate([border[:, None], self._after(border[:, 1:], inner)], 1)

    def central_sums(self, weights: Array, centres: Array) -> Array:
        centred, first = self.matrix - centres[self.intercept :], 1 - centres[0]
        return jnp.stack([self._after(weights.sum() * first**k, dot(weights, centred**k)) for k in (1, 2)])
