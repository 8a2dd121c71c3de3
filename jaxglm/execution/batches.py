"""The program that fits a tile of groups side by side, as the lanes of a `vmap`."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.designs import Paired
from jaxglm.families.likelihood import Averager, Likelihood, Point
from jaxglm.model import Controls, Hints, Model
from jaxglm.objective import predictors
from jaxglm.programs import Effort, on_cpu, program
from jaxglm.pytrees import Tree, select
from jaxglm.rows import Rows, RowSource, State, Summary, Totals
from jaxglm.solvers.newton import NewtonState
from jaxglm.solvers.procedure import Estimate, estimate, from_basis, optimise

SHARED_BLOCK = 256
"""Lanes that share a design sum so many rows at a time, so that the values of them all stay in cache."""


class _Lane(RowSource):
    """A lane with rows of its own. The tile stops waiting once no more than `stragglers` lanes are running."""

    def __init__(self, rows: Rows, block: int | None, stragglers: Array) -> None:
        super().__init__(rows, block)
        self.stragglers = stragglers

    def iterate(self, advance: Callable[[State], State], state: State) -> State:
        allowed = self.stragglers if isinstance(state, NewtonState) else 0
        return lax.while_loop(
            lambda now: lax.psum(now.running.astype(jnp.int32), "lanes") > allowed,
            lambda now: select(now.running, advance(now), now),
            state,
        )


class _ChunkedLane(_Lane):
    """A lane whose rows are some of the tile's equal chunks, so that groups of every size share one program.

    The chunks are the same in every lane, so `vmap` works through them once. Each lane then picks out its own sums.
    """

    def __init__(self, chunks: Rows, owners: Array, stragglers: Array) -> None:
        super().__init__(chunks, None, stragglers)
        self.owners, self.lanes = owners, lax.axis_size("lanes")

    def _for_chunks(self, tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: lax.all_gather(leaf, "lanes").take(self.owners, 0, mode="clip"), tree)

    def _own(self, reduce: Callable[..., Array], tree: Tree) -> Tree:
        def of_leaf(leaf: Array) -> Array:
            return _own_entry(reduce(leaf, self.owners, self.lanes, indices_are_sorted=True), lax.axis_index("lanes"))

        return jax.tree.map(of_leaf, tree)

    def total(self, summary: Summary, *args: Any) -> Totals:
        axes = [None if isinstance(arg, Likelihood) else 0 for arg in args]
        spread = [arg if axis is None else self._for_chunks(arg) for arg, axis in zip(args, axes, strict=True)]
        sums, maxima = jax.vmap(summary, (0, *axes))(self.rows, *spread)
        return Totals(self._own(jax.ops.segment_sum, sums), self._own(jax.ops.segment_max, maxima))

    def start(self, family: Likelihood) -> Point:
        def of_chunk(chunk: Rows) -> Point:
            return family.start(chunk.y, chunk.offset, _ChunkAverager(chunk, self.owners, self.lanes))

        return self._own(jax.ops.segment_max, jax.vmap(of_chunk, axis_name="chunks")(self.rows))

    def rebase(self, basis: Array, cancellation: Array) -> None:
        self.rows = jax.vmap(Rows.rebased)(self.rows, self._for_chunks(basis))


@jax.custom_batching.custom_vmap
def _own_entry(entries: Array, index: Array) -> Array:
    """`entries[index]` for the index of a `vmap`'s own axis, which then needs no gather."""
    return entries[index]


@_own_entry.def_vmap
def _all_entries(_size: int, _batched: Any, entries: Array, _index: Array) -> tuple[Array, bool]:
    return entries, True


class _ChunkAverager(Averager):
    """Reduces over all the chunks that have the same owner as this one."""

    def __init__(self, chunk: Rows, owners: Array, lanes: int) -> None:
        super().__init__(chunk.weights, chunk.precision)
        self.owners, self.lanes = owners, lanes

    def _across(self, reduce: Callable[..., Array], value: Array) -> Array:
        reduced = reduce(lax.all_gather(value, "chunks"), self.owners, self.lanes, indices_are_sorted=True)
        return reduced.take(self.owners, 0, mode="clip")[lax.axis_index("chunks")]

    def mean(self, values: Array) -> Array:
        return self._across(jax.ops.segment_sum, super().mean(values))

    def max(self, values: Array) -> Array:
        return self._across(jax.ops.segment_max, super().max(values))


def _primed(source: RowSource, model: Model, controls: Controls, hints: Hints) -> Hints:
    """Start from a rough fit of the family's precursor. Over many responses that repays its compilation."""
    family, rows, size = model.family, source.rows, model.layout.uses.size
    simple = model.replace(family=family.precursor)
    rough = controls.replace(tol=jnp.full_like(controls.tol, 0.03), max_steps=jnp.minimum(controls.max_steps, 5))
    optimum = optimise(source, simple, rough, hints.replace(free=hints.free[:size], extra=hints.extra[:0]))
    params = from_basis(simple.family, optimum.basis and optimum.basis.matrix, optimum.state.trial)
    mean = family.link.inverse(predictors(rows, simple.family, params)[0])
    extra = family.extras_at(rows.y, mean, Averager(rows.weights, rows.precision))
    return hints.replace(coef=params[None], extra=jnp.where(jnp.isnan(hints.extra), extra, hints.extra))


def _fit_tile(
    axes: Any, rows: Rows, owners: Array | None, hints: Hints, model: Model, controls: Controls, stragglers: Array
) -> Estimate:
    """Fit a lane for each of `hints`. With `owners`, rows come in chunks; `axes` are those of rows and hints."""

    def fit_lane(own_rows: Rows, own_hints: Hints) -> Estimate:
        block = SHARED_BLOCK if axes[0] not in (0, None) and on_cpu() else None
        source = _Lane(own_rows, block, stragglers) if owners is None else _ChunkedLane(own_rows, owners, stragglers)
        if isinstance(own_rows.design, Paired) and model.family.precursor is not None and own_hints.coef is None:
            own_hints = _primed(copy.copy(source), model, controls, own_hints)
        return estimate(optimise(source, model, controls, own_hints), own_hints)

    return jax.vmap(fit_lane, axes, axis_name="lanes")(rows, hints)


@functools.cache
def tile_program(effort: Effort) -> Callable[..., Estimate]:
    """The program for a tile."""
    return program(_fit_tile, (0,), effort=effort, serial=True)
