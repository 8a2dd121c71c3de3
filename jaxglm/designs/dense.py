"""A design held as a plain array."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.designs.design import Design
from jaxglm.linalg import dot, stored
from jaxglm.programs import on_cpu
from jaxglm.pytrees import Leaf


def _transposed(matrix: Array) -> Array:
    """A copy. Left to the product, a transposition takes a path that is up to three times slower."""
    return lax.optimization_barrier(matrix.T.ravel()).reshape(matrix.shape[::-1])


def _panels(columns: Array, weights: Array) -> list[Array]:
    """The Gram matrices from the diagonal down, a few columns at a time. XLA's kernels take columns in eights."""
    size, rows = columns.shape
    width = 8 if size < 16 else 16 * (1 + size // 160)
    starts = range(0, size - 4 if size > 32 and size % width != 1 else size, width)  # a sliver joins the panel before

    def panel(first: int, stop: int) -> Array:
        weighted = (weights[:, None] * columns[first:stop]).reshape(-1, rows)
        if first == size - 1:
            return dot(weighted, columns[first])[None, :, None]
        return dot(columns[first:], _transposed(weighted)).reshape(size - first, len(weights), -1)

    return list(map(panel, starts, [*starts[1:], size]))


def _symmetric(panels: list[Array]) -> Array:
    """The whole matrices, from panels of shape (rows from the diagonal down, K, columns)."""
    gram, size = panels[-1].swapaxes(0, 1), len(panels[0])
    gram = jnp.pad(gram, [(0, 0), *[(size - gram.shape[1], 0)] * 2])
    for panel in panels[:-1]:
        corner, width = size - len(panel), panel.shape[2]
        gram = lax.dynamic_update_slice(gram, panel.swapaxes(0, 1), (0, corner, corner))
        gram = lax.dynamic_update_slice(gram, jnp.moveaxis(panel[width:], 0, -1), (0, corner, corner + width))
    return gram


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
        if not (on_cpu() and size):
            return dot(weights[:, None] * self.columns, self.columns.T)
        count = round(rows / (1024 if size <= 28 else 512))  # so that a block stays in cache
        if count <= 2:
            return _symmetric(_panels(self.columns, weights))
        block = -(-rows // (8 * count)) * 8
        count = -(-rows // block)

        @jax.jit
        def of_block(number: Array) -> list[Array]:
            first = jnp.minimum(number * block, rows - block)  # the last block overlaps the one before
            columns, own = (lax.dynamic_slice_in_dim(array, first, block, 1) for array in (self.columns, weights))
            return _panels(columns, jnp.where(first + jnp.arange(block) >= number * block, own, 0))

        def add_block(number: Array, panels: list[Array]) -> list[Array]:
            return jax.tree.map(jnp.add, panels, of_block(number))

        return _symmetric(lax.fori_loop(0, count, add_block, jax.tree.map(jnp.zeros_like, of_block.eval_shape(0))))

    def central_sums(self, weights: Array, centres: Array) -> Array:
        centred = self.columns - centres[:, None]
        return jnp.stack([dot(centred, weights), dot(centred**2, weights)])

    def diagonal(self, weights: Array) -> Array:
        return dot(self.columns**2, weights)
