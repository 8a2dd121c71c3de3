"""Rows of data, and the interface through which every sum over them is taken."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.designs import Dense, Design
from jaxglm.families.likelihood import Averager, Likelihood, Point
from jaxglm.programs import bookkeeping, on_cpu
from jaxglm.pytrees import Leaf, Pytree


class Rows(Pytree):
    """Every leaf has rows on its last axis. Padding repeats a real row, with weight zero."""

    design: Design
    y: Leaf
    weights: Leaf
    """These sum to 1 over the whole fit."""
    offset: Leaf
    """Shape (width, n)."""
    precision: Leaf | None = None
    """The prior weights as given, for a family that `needs_precision`."""
    metric: Leaf | None = None
    """The weights under which columns are made orthonormal. They sum to 1."""

    def rebased(self, basis: Array) -> Self:
        """The same rows with the design `X @ basis`."""
        kind = type(self.design) if isinstance(self.design, Dense) else Dense
        return self.replace(design=kind(self.design.matvec(basis.T)))


class Totals(NamedTuple):
    """A summary of some rows: a pytree of sums and a pytree of maxima."""

    sums: Any
    maxima: Any = ()

    def merged(self, other: "Totals") -> "Totals":
        """The summary of both sets of rows."""
        return Totals(
            jax.tree.map(jnp.add, self.sums, other.sums), jax.tree.map(jnp.maximum, self.maxima, other.maxima)
        )


class Looping(Protocol):
    """The state of an iteration."""

    @property
    def running(self) -> Array: ...


State = TypeVar("State", bound=Looping)
Summary = Callable[..., Totals]


def block_size(columns: int) -> int:
    """How many rows to sum at a time: few enough that a second read finds them in a CPU's cache."""
    if not on_cpu():
        return 1 << 20
    # Columns that lie a power of two apart would evict each other.
    return min(max(2 ** int(np.log2(600_000 / columns)), 2048), 1 << 14) + 64


def no_totals(shapes: Totals) -> Totals:
    """The summary of no rows."""
    return Totals(
        jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes.sums),
        jax.tree.map(lambda leaf: np.full(leaf.shape, -np.inf, leaf.dtype), shapes.maxima),
    )


def total_by_blocks(of_block: Callable[[Array], Totals], count: Leaf) -> Totals:
    """The summaries of blocks 0 to `count - 1`, merged."""
    traced = jax.jit(of_block)  # once, for the shapes and for the loop
    empty = no_totals(traced.eval_shape(jnp.int32(0)))
    return lax.fori_loop(jnp.int32(0), jnp.int32(count), lambda number, total: total.merged(traced(number)), empty)


@bookkeeping
def _start(rows: Rows, family: Likelihood) -> Point:
    return family.start(rows.y, rows.offset, Averager(rows.weights, rows.precision))


def metric_gram(rows: Rows, basis: Array | None = None) -> Totals:
    """The Gram matrix under the metric, of the design or of its product with a basis."""
    assert rows.metric is not None
    return Totals((rows if basis is None else rows.rebased(basis)).design.gram(rows.metric[None])[0])


class RowSource:
    """All the rows of one fit. This one holds them in a single array, and can be traced."""

    is_stepwise = False
    """Whether Python drives the passes, and may choose what each computes."""
    has_cheap_hessian = False
    """Whether a pass costs about the same with one or without, as when the rows are few or come from a file."""

    def __init__(self, rows: Rows, block: int | None = None) -> None:
        self.rows = rows
        self.block = block or rows.y.shape[-1]

    def samples(self) -> Iterable["RowSource"]:
        """Subsets of the rows, smallest first, where there are so many that a warm start pays."""
        return []

    def total(self, summary: Summary, *args: Any) -> Totals:
        """`summary(rows, *args)` over every row."""
        count, remainder = divmod(self.rows.y.shape[-1], self.block)
        if remainder or count < 4:
            return summary(self.rows, *args)

        def of_block(number: Array) -> Totals:
            first = number * self.block
            rows = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, first, self.block, -1), self.rows)
            return summary(rows, *args)

        return total_by_blocks(of_block, count)

    def start(self, family: Likelihood) -> Point:
        """The family's own start."""
        return _start(self.rows, family)

    def gram(self, basis: Array, cancellation: Array) -> Array:
        """The Gram matrix of `X @ basis` under the metric. See `rebase`."""
        return self.total(metric_gram, basis).sums

    def rebase(self, basis: Array, cancellation: Array) -> None:
        """Replace the design with `X @ basis`, in whose columns the terms are `cancellation` times the sum."""
        self.rows = self.rows.rebased(basis)

    def iterate(self, advance: Callable[[State], State], state: State) -> State:
        """Apply `advance` for as long as the state is running."""
        return lax.while_loop(lambda current: current.running, advance, state)
