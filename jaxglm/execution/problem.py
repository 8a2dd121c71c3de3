"""Fits that wait to be run, and their outcomes, as NumPy arrays."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxglm.designs import Dense
from jaxglm.execution.blocks import take_rows
from jaxglm.execution.columns import Columns, aligned_empty
from jaxglm.execution.progress import Advance, unwatched
from jaxglm.execution.resident import Resident
from jaxglm.execution.separation import Separation
from jaxglm.model import Hints, Model
from jaxglm.pickling import Remade
from jaxglm.pytrees import Leaf
from jaxglm.rows import Rows
from jaxglm.solvers.procedure import Estimate
from jaxglm.solvers.status import Status


class Table(NamedTuple):
    """Rows of positive weight."""

    columns: Columns
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    """Shape (n, width)."""
    precision: np.ndarray | None = None
    metric: np.ndarray | None = None
    """`Rows.metric` on any scale, if it is not the same for every row."""

    def take(self, index: np.ndarray) -> "Table":
        """A copy of some rows."""
        columns = self.columns
        columns = columns.copied(index, float) if columns.is_sparse else Columns([columns.gather(index).T], len(index))
        values: list[Any] = [None if array is None else gather(array, index) for array in self[1:]]
        return Table(columns, *values)


@dataclasses.dataclass(frozen=True)
class Problem:
    """One model, to be fitted to each of several groups of a table's rows."""

    table: Table
    order: np.ndarray | None
    """The rows, sorted by group. None if they are in order already."""
    bounds: np.ndarray
    """Group g is `order[bounds[g] : bounds[g + 1]]`."""
    model: Model
    hints: Hints
    """With a leading axis of groups."""
    dtype: np.dtype
    least_width: int = 0
    """The width of a related problem whose compiled program this one should reuse, if it is small."""
    advance: Advance = unwatched

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """The number of rows in each group."""
        return np.diff(self.bounds)

    @functools.cached_property
    def _metric_totals(self) -> np.ndarray:
        """Only a problem that is in order, and has no empty group, has a metric of its own."""
        return self.sizes if self.table.metric is None else np.add.reduceat(self.table.metric, self.bounds[:-1])

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def take(self, groups: np.ndarray) -> "Problem":
        """Some of the groups, with a table of their own that is in order."""
        sizes = self.sizes[groups]
        bounds = np.concatenate([[0], sizes.cumsum()])
        positions = np.arange(bounds[-1]) + np.repeat(self.bounds[groups] - bounds[:-1], sizes)
        table = self.table.take(positions if self.order is None else self.order[positions])
        return self.replace(table=table, order=None, bounds=bounds, hints=self.hints_of(groups), advance=unwatched)

    def tables(self) -> Iterator[Table]:
        """The rows of a problem that is in order, a part at a time."""
        yield self.table

    def mapped(self, change: Callable[[Table], Table]) -> "Problem":
        """A problem of one group, with each of its `tables` changed. That may drop rows."""
        table = change(self.table)
        hints = self.hints.replace(total_weight=table.weights.sum(keepdims=True).astype(self.dtype))
        return self.replace(table=table, bounds=np.array([0, len(table.y)]), hints=hints)

    def joined(self, values: np.ndarray) -> np.ndarray:
        """Values from this process's `tables`, joined along their last axis to those from any other's."""
        return values

    def hints_of(self, groups: np.ndarray | int) -> Hints:
        """The hints of some groups."""
        return Hints(*(None if array is None else array[groups] for array in vars(self.hints).values()))

    def pack(self, groups: np.ndarray, chunks: np.ndarray, length: int, width: int, careful: bool) -> Rows:
        """Rows with a leading axis: for each entry of `groups`, its chunk of that number, padded to one shape."""
        table, first = self.table, self.bounds[groups] + chunks * length
        index = first[:, None] + np.arange(length)
        real = index < self.bounds[groups + 1, None]
        index = np.where(real, index, self.bounds[groups, None])
        index = index if self.order is None else self.order.take(index)
        if isinstance(table.columns, Resident) and width == table.columns.width:
            columns: Any = table.columns.on_device(index, self.dtype).swapaxes(0, 1)
        else:
            columns = aligned_empty((len(groups), width, length), self.dtype)
            table.columns.fill(columns.swapaxes(0, 1)[: table.columns.width], index)
            columns[:, table.columns.width :] = 0
        weights = real * (gather(table.weights, index) / self.hints.total_weight[groups, None])
        precision, metric = None if table.precision is None else gather(table.precision, index), None
        if careful:
            metric = real * (1 if table.metric is None else table.metric[index]) / self._metric_totals[groups, None]
        arrays = take_rows(table.y, index), weights, gather(table.offset, index).swapaxes(1, 2), precision, metric
        return Rows(Dense(columns), *(a if a is None else np.ascontiguousarray(a, self.dtype) for a in arrays))


def constant(value: float, *shape: int) -> np.ndarray:
    """Stands for an argument that was left out, and takes no memory."""
    return np.broadcast_to(np.float64(value), shape)


def is_constant(array: np.ndarray) -> bool:
    """Whether an array has rows, and came from `constant`."""
    return isinstance(array, np.ndarray) and len(array) > 0 and array.strides[0] == 0


def row_sum(array: np.ndarray) -> float:
    """`array.sum()`, at no cost for a `constant`."""
    return array[0] * len(array) if is_constant(array) else array.sum()


def for_pickle(array: Any) -> Any:
    """Pickle would write out every row of a `constant`, and bring a device's float64 back as float32."""
    return Remade(np.broadcast_to, array[0].copy(), array.shape) if is_constant(array) else np.asarray(array)


def gather(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`array[index]`, at no cost for a `constant`."""
    if is_constant(array):
        return np.broadcast_to(array[0], index.shape + array.shape[1:])
    return take_rows(array, index)


def shares(weights: np.ndarray, dtype: np.dtype) -> Any:
    """Weights that sum to 1 along the last axis."""
    return (weights / weights.sum(-1, keepdims=True)).astype(dtype, copy=False)


def default_hints(model: Model, total_weight: np.ndarray, dtype: np.dtype) -> Hints:
    """Estimate every parameter, from the family's own start."""
    groups, extras = len(total_weight), len(model.family.extras)
    free = np.broadcast_to(True, (groups, model.layout.uses.size + extras))
    return Hints(total_weight.astype(dtype), free, np.full((groups, extras), np.nan, dtype))


def as_batch(one: Estimate) -> Estimate:
    """One fit's estimate as a batch of one, on the host."""
    return jax.tree.map(lambda values: np.asarray(values)[None], one)


class Outcome(NamedTuple):
    """An `Estimate` for each group, and what was learnt of the separated ones."""

    estimates: Any
    separations: dict[int, Separation]

    @classmethod
    def empty(cls, problem: Problem) -> "Outcome":
        """The outcome of having no rows."""
        return cls.at(problem.model, np.full(problem.hints.free.shape, np.nan), Status.NO_DATA)

    @classmethod
    def at(
        cls, model: Model, params: np.ndarray, status: Status = Status.CONVERGED, *, whole: bool = True
    ) -> "Outcome":
        """An outcome with given parameters, none of them estimated. Unless `whole`, it has no square matrices."""
        (groups, size), columns = params.shape, len(model.layout.intercept)
        arrays: dict[str, Leaf] = {
            "params": params,
            "root": np.zeros((groups, size * whole, size)),
            "free": np.zeros((groups, size), bool),
            "at_edge": np.zeros(groups, bool),
            "status": np.full(groups, status, np.int32),
            "steps": np.zeros(groups, int),
            "conditioning": np.ones(groups),
            "effective_df": np.zeros(groups),
            "decrement": np.zeros(groups),
            "heading": np.zeros((groups, size)),
            "pearson": np.zeros(groups),
            "null": np.zeros((groups, columns, columns * whole)),
            "norms": np.zeros((groups, columns)),
        }
        return cls(Estimate(**arrays), {})

    def store(self, groups: np.ndarray, estimates: Estimate) -> None:
        """Record the first `len(groups)` entries of a batch."""
        for whole, part in zip(self.estimates, estimates, strict=True):
            if part is not None:
                whole[groups] = np.asarray(part)[: len(groups)]

    def absorb(self, groups: np.ndarray, part: "Outcome") -> None:
        """Record the outcome of a problem that held just these groups."""
        self.store(groups, part.estimates)
        self.separations.update({int(groups[own]): found for own, found in part.separations.items()})

    def take(self, groups: np.ndarray) -> "Outcome":
        """The outcome of some groups."""
        separations = {own: self.separations[g] for own, g in enumerate(groups.tolist()) if g in self.separations}
        return Outcome(Estimate(*(values[groups] for values in self.estimates)), separations)
