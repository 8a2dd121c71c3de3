"""Many traced rows, summed a block at a time without a copy of the design."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.designs import Combined, Upright
from jaxglm.linalg import dot, epsilon
from jaxglm.rows import Rows, RowSource, Summary, Totals, metric_gram, total_by_blocks


class InPlace(RowSource):
    """Rows with an `Upright` design."""

    def __init__(self, rows: Rows, block: int) -> None:
        super().__init__(rows, min(block, len(rows.y)))
        self.basis: Array | None = None
        self.stride = 1

    def _block(self, number: Array) -> Rows:
        """The last block overlaps the one before, whose rows it gives no weight."""
        design, count = self.rows.design, len(self.rows.y)
        assert isinstance(design, Upright)
        first = jnp.minimum(number * self.block, count - self.block)
        own = first + jnp.arange(self.block, dtype=first.dtype) >= number * self.block
        rows = jax.tree.map(
            lambda leaf: lax.dynamic_slice_in_dim(leaf, first, self.block, -1), self.rows.replace(design=None)
        )
        matrix = lax.dynamic_slice_in_dim(design.matrix, first, self.block)
        rows = rows.replace(weights=rows.weights * own, metric=rows.metric * own)
        if self.basis is None:
            return rows.replace(design=design.replace(matrix=matrix))
        slopes = self.basis[:, design.intercept :]

        def form(_: Array, plain: Array) -> Array:
            return dot(plain, slopes[design.intercept :]) + slopes[0] * design.intercept

        matrix = lax.fori_loop(0, self.formed.astype(int), form, matrix)  # unlike a branch, no trips copy nothing
        return rows.replace(design=Combined(design.replace(matrix=matrix), self.remaining))

    def total(self, summary: Summary, *args: Any) -> Totals:
        count = -(-len(self.rows.y) // (self.block * self.stride))
        return total_by_blocks(lambda number: summary(self._block(number * self.stride), *args), count)

    def thinned(self, rows: int) -> "InPlace":
        """Evenly spaced blocks with about so many rows, and weights that still sum to 1."""
        thinned, count = copy.copy(self), len(self.rows.y)
        thinned.stride = max(min(count // rows, count // (8 * self.block)), 1)
        weights = self.rows.weights * (jnp.arange(count) // self.block % thinned.stride == 0)
        thinned.rows = self.rows.replace(weights=weights / jnp.where(weights.any(), weights.sum(), 1))
        return thinned

    def unblocked(self) -> RowSource:
        """For products with vectors, which need no blocks. It is accurate only where the basis is not `formed`."""
        assert self.basis is not None
        return RowSource(self.rows.replace(design=Combined(self.rows.design, self.basis)))

    def gram(self, basis: Array, cancellation: Array) -> Array:
        rebased = copy.copy(self)
        rebased.rebase(basis, cancellation)
        return rebased.total(metric_gram).sums

    def rebase(self, basis: Array, cancellation: Array) -> None:
        """Only columns that cancel badly are worth forming. A basis leaves the intercept as it is, or drops it."""
        assert isinstance(self.rows.design, Upright)
        self.basis, self.formed = basis, cancellation.max() > epsilon(basis) ** -0.2
        kept = jnp.eye(len(basis), dtype=basis.dtype).at[0, 0].set(basis[0, 0] if self.rows.design.intercept else 1)
        self.remaining = jnp.where(self.formed, kept, basis)
