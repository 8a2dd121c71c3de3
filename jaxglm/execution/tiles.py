"""Very many rows: a Python loop sends tiles of them through one compiled kernel."""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxglm.designs import Combined, Dense
from jaxglm.execution.threads import in_parallel, serial_blas, spans, worker_count
from jaxglm.families import Likelihood
from jaxglm.model import Controls, Hints, Model
from jaxglm.programs import Effort, program
from jaxglm.pytrees import Leaf, Pytree, static
from jaxglm.rows import Rows, RowSource, State, Summary, Totals, metric_gram
from jaxglm.solvers.procedure import Estimate, estimate, optimise

_SHARE = 5
"""How many tiles a thread takes at a time."""
_MOST_FORMED = 1000
"""The most sparse columns that a tile may expand."""


class Rebasing(Pytree):
    """A change of basis that is applied to each tile as it is read."""

    basis: Leaf
    delicate: Leaf | None
    formed: bool = static()

    @classmethod
    def of(cls, basis: Array, cancellation: Array, dense: bool) -> "Rebasing":
        """Forming the new columns costs as much as a dense Hessian, on every pass. Mild combinations do without."""
        delicate = np.flatnonzero(np.asarray(cancellation) > np.finfo(basis.dtype).eps ** -0.2)
        if dense or not len(delicate):
            return cls(basis, None, bool(len(delicate)))
        batch = 4 if len(delicate) <= 4 else 16
        return cls(basis, np.resize(delicate, (-(-len(delicate) // batch), batch)), False)

    def __call__(self, rows: Rows) -> Rows:
        if self.formed:
            return rows.rebased(self.basis)
        return rows.replace(design=Combined(rows.design, self.basis, self.delicate))


class Packed(Pytree):
    """Totals as two vectors, since each array that leaves JAX costs time under Python's lock."""

    sums: Array
    maxima: Array
    structure: Any = static()
    shapes: tuple[tuple[int, ...], ...] = static()


def tile_total(summary: Summary, tile: Rows, rebasing: Rebasing | None, args: Any) -> Packed:
    """`summary(rows, *args)` over a tile."""
    totals = summary(tile if rebasing is None else rebasing(tile), *args)
    shapes = tuple(leaf.shape for leaf in jax.tree.leaves(totals))
    return Packed(ravel_pytree(totals.sums)[0], ravel_pytree(totals.maxima)[0], jax.tree.structure(totals), shapes)


@functools.cache
def _kernel(effort: Effort) -> Callable[..., Packed]:
    return program(tile_total, (0,), effort=effort, serial=True)


def added(parts: Iterable[Packed]) -> Packed | None:
    """The parts' totals, added up in order on the host. None if there are none."""
    total: Any = None
    for part in parts:
        sums, maxima = np.asarray(part.sums), np.asarray(part.maxima)
        if total is not None:
            sums, maxima = total.sums + sums, np.maximum(total.maxima, maxima)
        total = part.replace(sums=sums, maxima=maxima)
    return total


def unpacked(parts: Iterable[Packed]) -> Totals:
    """The same, in the form that the summary gave."""
    part = added(parts)
    assert part is not None
    sums, maxima = part.sums, part.maxima
    ends = np.cumsum([math.prod(shape) for shape in part.shapes])
    leaves = np.split(np.concatenate([sums, maxima], dtype=sums.dtype), ends[:-1])
    return jax.tree.unflatten(part.structure, map(np.reshape, leaves, part.shapes))


class Tiles(RowSource):
    """Rows in tiles of a few shapes. Sums are taken on every core and added up in a fixed order."""

    is_stepwise = True

    def __init__(self, tiles: list[Rows], start_rows: Rows, samples: Iterable["Tiles"] = ()) -> None:
        """`samples` may be a generator: it is read once, and only by a solver that wants them."""
        super().__init__(start_rows, 0)
        self.tiles, self._samples = tiles, samples
        self.dense = isinstance(tiles[0].design, Dense)
        self.rebasing: Rebasing | None = None

    def samples(self) -> Iterator[RowSource]:
        return (sample.rebased(self.rebasing) for sample in self._samples)

    def rebased(self, rebasing: Rebasing | None) -> Self:
        """The same rows in another basis."""
        rebased = copy.copy(self)
        rebased.rebasing = rebasing
        return rebased

    def parts(self, tiles: list[Rows], summary: Summary, args: Any) -> Iterator[Packed]:
        """The totals of each of some tiles."""
        costly = any(isinstance(arg, Likelihood) and arg.row_cost * arg.width > 1 for arg in args)
        kernel = _kernel(
            Effort[__import__("os").environ.get("EF") or ("FULL" if costly or not self.dense else "QUICK")]
        )
        args = args if len(tiles) < 16 else jax.device_put(args)

        def of_share(span: slice) -> list[Packed]:
            return jax.block_until_ready([kernel(summary, tile, self.rebasing, args) for tile in tiles[span]])

        rounds = worker_count() * -(-len(tiles) // (worker_count() * _SHARE))
        for share in in_parallel(of_share, spans(len(tiles), -(-len(tiles) // rounds))):
            yield from share

    def total(self, summary: Summary, *args: Any) -> Totals:
        return unpacked(self.parts(self.tiles, summary, args))

    def gram(self, basis: Array, cancellation: Array) -> Array:
        return self.rebased(Rebasing.of(basis, cancellation, self.dense)).total(metric_gram).sums

    def rebase(self, basis: Array, cancellation: Array) -> None:
        # Past half the digits, only formed columns give every pass the same rounding errors.
        extreme = np.max(cancellation) > np.finfo(basis.dtype).eps ** -0.5
        if extreme and not self.dense and len(basis) > _MOST_FORMED:
            raise ValueError(
                f"column {np.argmax(cancellation)} of the design is so nearly constant, or a combination of others, "
                f"that a sparse fit in {basis.dtype} cannot resolve it; centre it, or drop it"
            )
        self.rebasing = Rebasing.of(basis, cancellation, self.dense or extreme)

    def fit(self, model: Model, controls: Controls, hints: Hints) -> Estimate:
        """The fit to these rows, as a batch of one."""
        with serial_blas(len(hints.free)):
            found = estimate(optimise(self, model, controls, hints), hints)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], found)

    def iterate(self, advance: Callable[[State], State], state: State) -> State:
        while state.running:
            state = advance(state)
        return state
