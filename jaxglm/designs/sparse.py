"""A design that is mostly zeros: coded factors, or a sparse matrix, beside a few dense columns."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.designs.dense import Dense
from jaxglm.designs.design import Design
from jaxglm.linalg import epsilon, stored
from jaxglm.pytrees import Leaf, static


def _read(table: Array, index: Array) -> Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _add(table: Array, index: Array, values: Array) -> Array:
    return table.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


class Sparse(Design):
    """Every row has the same number of slots, each with one entry. An empty slot has the column `width`."""

    dense: Dense
    codes: Leaf
    """Shape (slots, n): the column of each entry."""
    values: Leaf | None
    """None if every entry is 1."""
    width: int = static()
    positions: tuple[int, ...] = static()
    """The columns that `dense` holds."""

    @property
    def _places(self) -> np.ndarray:
        return np.array(self.positions, np.int32)

    def _scaled(self, terms: Array, slot: Array | slice = slice(None)) -> Array:
        """Terms, with slots and rows on their first axes, times the entries."""
        if self.values is None:
            return terms
        values = self.values[slot]
        return terms * values.reshape(values.shape + (1,) * (terms.ndim - values.ndim))

    def _by_column(self, terms: Array) -> Array:
        """Add up terms of shape (slots, n, ...)."""
        terms = jnp.broadcast_to(terms, self.codes.shape + terms.shape[2:])
        return _add(jnp.zeros((self.width + 1, *terms.shape[2:]), terms.dtype), self.codes, terms)[:-1]

    def matvec(self, coef: Array) -> Array:
        table, slots = (
            jnp.pad(coef[0] if len(coef) == 1 else coef.T, [(0, 1), (0, 0)][: min(len(coef), 2)]),
            len(self.codes),
        )

        def add_slot(slot: Array, total: Array) -> Array:
            return total + self._scaled(_read(table, self.codes[slot]), slot)

        total = jnp.zeros(self.codes.shape[1:] + table.shape[1:], coef.dtype)
        total = lax.fori_loop(0, slots, add_slot, total, unroll=slots if slots <= 24 else 8)
        return total.reshape(-1, len(coef)).T + self.dense.matvec(coef[:, self._places])

    def rmatvec(self, values: Array) -> Array:
        values = stored(values)
        sums = self._by_column(self._scaled(values if len(values) == 1 else values.T[None]))
        return sums.reshape(self.width, -1).T.at[:, self._places].set(self.dense.rmatvec(values))

    def gram(self, weights: Array) -> Array:
        return self._gram(weights[0])[None] if len(weights) == 1 else lax.map(self._gram, weights)

    def _gram(self, weights: Array) -> Array:
        weights, slots, size = stored(weights), len(self.codes), self.width + 1
        codes, weighted = self.codes.astype(jnp.uint32), self._scaled(weights[None])

        def add_pairs(shift: Array, half: Array) -> Array:
            """Pair each slot with the one so many further on. Some shifts meet every pair twice."""
            terms = weighted * jnp.where((shift == 0) | (2 * shift == slots), 0.5, 1).astype(weights.dtype)
            terms = terms if self.values is None else terms * jnp.roll(self.values, shift, 0)
            return _add(half, codes * size + jnp.roll(codes, shift, 0), jnp.broadcast_to(terms, codes.shape))

        half = lax.fori_loop(0, slots // 2 + 1, add_pairs, jnp.zeros(size * size, weights.dtype))
        half, places = half.reshape(size, size)[:-1, :-1], self._places
        if len(places):
            cross = self._by_column(weighted[..., None] * self.dense.columns.T)
            half = half.at[:, places].set(cross.at[places].set(self.dense.gram(weights[None])[0] / 2))
        return half + half.T

    def squares(self, weights: Array, centres: Array) -> Array:
        values = 1 if self.values is None else self.values
        gaps = values - _read(jnp.pad(centres, (0, 1)), self.codes)
        total, present = weights.sum(), self._by_column(weights[None])
        absent = jnp.where(total - present > 1024 * epsilon(total) * total, total - present, 0)
        sums = self._by_column(weights * gaps**2) + absent * centres**2
        return sums.at[self._places].set(self.dense.squares(weights, centres[self._places]))

    def diagonal(self, weights: Array) -> Array:
        sums = self._by_column(self._scaled(self._scaled(weights[None])))
        return sums.at[self._places].set(self.dense.diagonal(weights))
