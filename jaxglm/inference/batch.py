"""The rows of a batch of fits, and how to fit a model to each member."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import scipy.sparse

from jaxglm.execution.columns import Columns
from jaxglm.execution.fitting import fit_groups
from jaxglm.execution.problem import Outcome, Problem, Table, default_hints, is_constant, row_sum
from jaxglm.execution.progress import Advance, progress_bar, unwatched
from jaxglm.inputs.sample import Sample
from jaxglm.model import Controls, Hints, Model
from jaxglm.pytrees import cast_floats

Runner = Callable[[Problem, Controls], Outcome]


@dataclasses.dataclass(frozen=True)
class Batch:
    """Fits on disjoint groups of a sample's rows. A single fit is a batch of one."""

    sample: Sample
    count: int
    dtype: np.dtype
    progress: bool | None = False
    least_width: int = 0

    def totals(self, values: np.ndarray) -> np.ndarray:
        """The sum over each fit's rows of values that the sample's rows have."""
        groups = self.sample.points.groups
        if groups is None:
            return np.array([row_sum(values)])
        if is_constant(values):
            return values[0] * np.bincount(groups, minlength=self.count)
        return np.bincount(groups, values, self.count)

    def nobs(self) -> np.ndarray:
        """The number of observations in each fit."""
        return self.totals(self.sample.freq_weights)

    def pooled(self) -> "Batch":
        """One fit of all the rows."""
        sample = self.sample
        idle = sample.idle and sample.idle._replace(groups=None)
        return Batch(sample._replace(points=sample.points._replace(groups=None), idle=idle), 1, self.dtype)

    def alone(self, group: int) -> "Batch":
        """One of the fits, by itself."""
        sample = self.sample
        if sample.points.groups is None:
            return self
        own = sample.take(np.flatnonzero(sample.points.groups == group))
        if sample.idle is not None and len(idle := np.flatnonzero(sample.idle.groups == group)):
            own = own._replace(idle=sample.idle.take(idle), counted=sample.counted_in(group))
        return Batch(own, 1, self.dtype).pooled()

    def parts(self) -> Iterator[Sample]:
        """Samples that between them hold every fit's rows, each marked with its group."""
        yield self.sample

    def gathered(self, value: Any) -> list[Any]:
        """A summary of this process's `parts`, listed with that of any other process's."""
        return [value]

    def intercept_only(self) -> Self:
        """The same rows, with a column of ones for their design."""
        points = self.sample.points
        sample = self.sample._replace(points=points._replace(columns=Columns([1.0], len(self.sample.y))))
        return dataclasses.replace(self, sample=sample, least_width=points.columns.width)

    def table(self, model: Model) -> Table:
        """The sample as the executor reads it."""
        sample = self.sample
        precision = sample.weights if model.family.needs_precision else None
        return Table(sample.points.columns, sample.y, sample.likelihood_weights, sample.points.offset, precision)

    def _hints(self, model: Model, total_weight: np.ndarray, given: dict[str, Any]) -> Hints:
        return default_hints(model, total_weight, self.dtype).replace(**cast_floats(given, self.dtype))

    def pose(self, model: Model, advance: Advance = unwatched, **hints: Any) -> Problem:
        """The problem of fitting a model to each group. `hints` replace the default ones."""
        table, groups = self.table(model), self.sample.points.groups
        order, bounds = (None, np.array([0, len(table.y)])) if groups is None else _sort_by_group(groups, self.count)
        same = is_constant(table.weights)
        totals = table.weights[0] * np.diff(bounds) if same else self.totals(table.weights)
        given = self._hints(model, totals, hints)
        return Problem(table, order, bounds, model, given, self.dtype, self.least_width, advance)

    def fit(self, model: Model, controls: Controls, runner: Runner = fit_groups, **hints: Any) -> Outcome:
        """Fit a model to each group."""
        with progress_bar(self.count, self.progress) as advance:
            return runner(self.pose(model, advance, **hints), controls)


def _sort_by_group(groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Transposing a sparse matrix is a counting sort."""
    rows = len(groups)
    pointers = np.arange(rows + 1, dtype=np.int32 if rows < 2**31 else int)
    by_group = scipy.sparse.csc_array((np.ones(rows, bool), groups, pointers), (count, rows)).tocsr()
    return by_group.indices, by_group.indptr.astype(int)
