"""A design that is mostly zeros: coded factors, or a sparse matrix, beside a few dense columns."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.designs.dense import Dense
from jaxglm.designs.design import Design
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

    def _scaled(self, terms: Array, slot: Array) -> Array:
        """Terms, with rows on their first axis, times one slot's entries."""
        return terms if self.values is None else terms * self.values[slot].reshape(-1, *[1] * (terms.ndim - 1))

    def _by_column(self, terms: Callable[[Array], Array]) -> Array:
        """Add up each slot's terms. A real loop stops XLA from redoing the work behind them for every slot."""
        like = jax.eval_shape(terms, 0)
        empty = jnp.zeros((self.width + 1, *like.shape[1:]), like.dtype)
        return lax.fori_loop(0, len(self.codes), lambda slot, sums: _add(sums, self.codes[slot], terms(slot)), empty)[
            :-1
        ]

    def thin(self) -> "Sparse":
        return self.replace(dense=Dense(self.dense.columns[:0]), positions=())

    def matvec(self, coef: Array) -> Array:
        table = jnp.pad(coef[0], (0, 1)) if len(coef) == 1 else jnp.pad(coef.T, [(0, 1), (0, 0)])
        slots = len(self.codes)

        def add_slot(slot: Array, total: Array) -> Array:
            return total + self._scaled(_read(table, self.codes[slot]), slot)

        total = jnp.zeros(self.codes.shape[1:] + table.shape[1:], coef.dtype)
        total = lax.fori_loop(0, slots, add_slot, total, unroll=slots if slots <= 2 else 1)
        return total.reshape(-1, len(coef)).T + self.dense.matvec(coef[:, self._places])

    def rmatvec(self, values: Array) -> Array:
        by_row = values[0] if len(values) == 1 else values.T
        sums = self._by_column(functools.partial(self._scaled, by_row))
        return sums.reshape(self.width, -1).T.at[:, self._places].set(self.dense.rmatvec(values))

    def gram(self, weights: Array) -> Array:
        return self._gram(weights[0])[None] if len(weights) == 1 else lax.map(self._gram, weights)

    def _gram(self, weights: Array) -> Array:
        size, places = self.width + 1, self._places
        pairs = jnp.array(np.triu_indices(len(self.codes), 1), jnp.int32)

        def add_pair(number: Array, half: Array) -> Array:
            first, second = pairs[:, number]
            cells = self.codes[first].astype(jnp.uint32) * size + self.codes[second]
            return _add(half, cells, self._scaled(self._scaled(weights, first), second))

        half = jnp.zeros(size * size, weights.dtype)
        half = lax.fori_loop(0, pairs.shape[1], add_pair, half) if pairs.size else half
        half = half.reshape(size, size)[:-1, :-1] + jnp.diag(self.thin().diagonal(weights) / 2)
        if len(places):
            cross = self._by_column(functools.partial(self._scaled, (weights * self.dense.columns).T))
            half = half.at[:, places].set(cross.at[places].set(self.dense.gram(weights[None])[0] / 2))
        return half + half.T

    def central_sums(self, weights: Array, centres: Array) -> Array:
        padded, ones, counted = jnp.pad(centres, (0, 1)), jnp.ones_like(weights), (weights > 0).astype(weights.dtype)

        def terms(slot: Array) -> Array:
            centred = self._scaled(ones, slot) - _read(padded, self.codes[slot])
            return jnp.stack([counted, weights, weights * centred, weights * centred**2], 1)

        entries, present, *sums = self._by_column(terms).T
        absent = jnp.where(entries < counted.sum(), weights.sum() - present, 0)  # counts have no rounding error
        totals = jnp.stack(sums) + absent * jnp.stack([-centres, centres**2])
        return totals.at[:, self._places].set(self.dense.central_sums(weights, centres[self._places]))

    def diagonal(self, weights: Array) -> Array:
        sums = self._by_column(lambda slot: self._scaled(self._scaled(weights, slot), slot))
        return sums.at[self._places].set(self.dense.diagonal(weights))
