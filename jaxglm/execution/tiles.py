"""Very many rows: a Python loop sends tiles of them through one compiled kernel."""

import collections
import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from jaxglm.designs import Combined, Dense
from jaxglm.execution.packing import Packed, added, packed, unpacked
from jaxglm.execution.sizes import spans
from jaxglm.execution.threads import in_parallel, serial_blas, worker_count
from jaxglm.families import Likelihood
from jaxglm.model import Controls, Hints, Model
from jaxglm.objective import Curvature
from jaxglm.programs import Effort, on_cpu, program
from jaxglm.pytrees import Leaf, Pytree, static
from jaxglm.rows import Rows, RowSource, State, Summary, Totals, metric_gram
from jaxglm.solvers.procedure import Estimate, estimate, optimise

_SHARE = 64
"""How many tiles a thread takes at a time."""
_VALUES_IN_FLIGHT = 1 << 23
"""How many totals a thread may have waiting to be added."""
_MOST_FORMED = 1000
"""The most sparse columns that a tile may expand."""
Flat = tuple[list[Any], Any]
"""A tile's leaves and structure."""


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


def _is_mostly_products(tile: Rows, args: Any) -> bool:
    """Whether matrix products outweigh the likelihood."""
    costly = any(isinstance(arg, Likelihood) and arg.row_cost * arg.width > 1 for arg in args)
    return isinstance(tile.design, Dense) and len(tile.design.columns) > 28 and not costly


def tile_total(summary: Summary, tile: Rows, rebasing: Rebasing | None, args: Any) -> Packed:
    """`summary(rows, *args)` over a tile."""

    def of_block(rows: Rows) -> Totals:
        return summary(rows if rebasing is None else rebasing(rows), *args)

    is_blocked = on_cpu() and isinstance(tile.design, Dense) and not _is_mostly_products(tile, args)  # to stay in cache
    block = len(tile.y) // max(len(tile.y) // 2048, 1) if is_blocked else None
    return packed(RowSource(tile, block).total(of_block))


def _flat_tile_total(summary: Summary, structures: tuple[Any, Any], tile: list[Array], shared: list[Array]) -> Packed:
    """Lists enter a program several times faster than our own pytrees, which Python must take apart."""
    return tile_total(summary, structures[0].unflatten(tile), *structures[1].unflatten(shared))


@functools.cache
def _kernel(effort: Effort) -> Callable[..., Packed]:
    return program(_flat_tile_total, (0, 1), effort=effort, serial=True)


def _ahead(parts: Iterable[Packed]) -> Iterator[Packed]:
    """The same parts, with the next few already sent, so that JAX never waits for Python."""
    sent: collections.deque[Packed] = collections.deque()
    for part in parts:
        sent.append(part)
        if len(sent) > min(8, _VALUES_IN_FLIGHT // part.values.size):
            yield sent.popleft()
    yield from sent


class Tiles(RowSource):
    """Rows in tiles of a few shapes. Sums are taken on every core and added up in a fixed order."""

    is_stepwise = True
    effort: Effort | None = None
    """None chooses for each kind of pass."""

    def __init__(self, tiles: list[Rows], start_rows: Rows, samples: Iterable["Tiles"] = ()) -> None:
        """`samples` may be a generator: it is read once, and only by a solver that wants them."""
        super().__init__(start_rows)
        self.tiles, self._samples = tiles, samples
        self._flat = list(map(jax.tree.flatten, tiles))
        self.dense = isinstance(tiles[0].design, Dense)
        self.rebasing: Rebasing | None = None

    def samples(self) -> Iterator[RowSource]:
        return (sample.rebased(self.rebasing) for sample in self._samples)

    def rebased(self, rebasing: Rebasing | None) -> Self:
        """The same rows in another basis."""
        rebased = copy.copy(self)
        rebased.rebasing = rebasing
        return rebased

    def parts(self, tiles: list[Flat], summary: Summary, args: Any) -> Iterator[Packed]:
        """Totals that add up to those of some tiles."""
        # A wide Hessian's time is in XLA's library, and gains nothing from the slower compiler.
        is_quick = _is_mostly_products(self.tiles[0], args) and not any(arg is Curvature.NONE for arg in args)
        kernel = _kernel(self.effort or (Effort.QUICK if is_quick else Effort.FULL))
        shared, structure = jax.tree.flatten((self.rebasing, args))
        shared = shared if len(tiles) < 16 else jax.device_put(shared)

        def of_share(span: slice) -> Any:
            return added(_ahead(kernel(summary, (own, structure), leaves, shared) for leaves, own in tiles[span]))

        rounds = worker_count() * -(-len(tiles) // (worker_count() * _SHARE))
        return in_parallel(of_share, spans(len(tiles), -(-len(tiles) // rounds)))

    def total(self, summary: Summary, *args: Any) -> Totals:
        return unpacked(self.parts(self._flat, summary, args))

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

    @classmethod
    def of_few(cls, rows: Rows, effort: Effort) -> Self:
        """One small tile."""
        source = cls([rows], rows.replace(design=None))
        source.effort, source.has_cheap_hessian = effort, True
        return source

    def fit(self, model: Model, controls: Controls, hints: Hints) -> Estimate:
        """The fit to these rows."""
        with serial_blas(len(hints.free)):
            return estimate(optimise(self, model, controls, hints), hints)

    def iterate(self, advance: Callable[[State], State], state: State) -> State:
        while state.running:
            state = advance(state)
        return state
