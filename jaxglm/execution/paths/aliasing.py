"""Which of the columns that no penalty restrains depend on earlier ones."""

from typing import NamedTuple

import jax
import numpy as np

from jaxglm.execution.matrix_free import unknown_columns
from jaxglm.execution.problem import Table
from jaxglm.execution.tiling import tiled
from jaxglm.model import Layout
from jaxglm.pytrees import cast_floats
from jaxglm.solvers.basis import find_basis

_MOST_CHECKED = 2500
"""More such columns than this have no room for a Gram matrix."""


class Aliasing(NamedTuple):
    """Each array has an entry for each column."""

    aliased: np.ndarray
    relation: np.ndarray
    """A random blend of the combinations that vanish on the rows, so that a row which breaks any breaks it."""
    norms: np.ndarray


def find_aliasing(table: Table, layout: Layout, unrestrained: np.ndarray) -> Aliasing:
    """By the rule of other fits, on the rows of positive weight."""
    found = Aliasing(np.zeros_like(unrestrained), np.zeros(len(unrestrained)), np.zeros(len(unrestrained)))
    chosen = np.flatnonzero(unrestrained)
    if layout.intercept[chosen].all() or len(chosen) > _MOST_CHECKED:
        return found
    table = table._replace(columns=table.columns.select(chosen), metric=1.0 * (table.weights > 0))
    source = tiled(table, np.dtype(float), careful=True, parameters=len(chosen))
    layout = cast_floats(jax.tree.map(lambda leaf: leaf[..., chosen], layout), float)
    basis = jax.tree.map(np.asarray, find_basis(source, layout, np.ones(len(chosen), bool), None))
    sizes = basis.norms @ abs(basis.null)
    found.aliased[chosen], found.norms[chosen] = ~basis.kept, basis.norms
    found.relation[chosen] = basis.null @ (unknown_columns(~basis.kept) / np.where(sizes > 0, sizes, 1))
    return found
