"""From a sample to a problem for the executor."""

import numpy as np
import scipy.sparse

from jaxglm.execution.problem import Problem, Table, default_hints
from jaxglm.inputs.sample import Sample
from jaxglm.model import Model


def group_totals(groups: np.ndarray | None, count: int, values: np.ndarray) -> np.ndarray:
    """The sum of `values` in each of `count` groups."""
    if groups is None:
        return np.array([values[0] * len(values) if values.strides[0] == 0 else values.sum()])
    return np.bincount(groups, values, count)


def pose(sample: Sample, model: Model, count: int, dtype: np.dtype) -> Problem:
    """The problem of fitting a model to each of the sample's `count` groups."""
    (columns, offset, groups), weights, rows = sample.points, sample.likelihood_weights, len(sample.y)
    order, bounds = None, np.array([0, rows])
    if groups is not None:  # transposing a sparse matrix is a counting sort
        by_row = scipy.sparse.csc_array(
            (np.ones(rows, bool), groups, np.arange(rows + 1, dtype=np.int32 if rows < 2**31 else int)), (count, rows)
        )
        by_group = by_row.tocsr()
        order, bounds = by_group.indices, by_group.indptr.astype(int)
    totals = weights[0] * np.diff(bounds) if weights.strides[0] == 0 else group_totals(groups, count, weights)
    return Problem(
        Table(columns, sample.y, weights, offset, sample.weights if model.family.needs_precision else None),
        order,
        bounds,
        model,
        default_hints(model, totals, dtype),
        dtype,
    )
