"""Orthonormal columns, and the aliased ones, found left to right as R finds them.

A Gram matrix resolves only half the digits of a column. So each round names suspects and subtracts their regression
on the earlier columns, and the next round measures what is left of them from the rows.
"""

from typing import NamedTuple

from jax import Array

from jaxglm.linalg import diagonal, dot, eliminate, epsilon
from jaxglm.model import Layout
from jaxglm.programs import hosted, xp
from jaxglm.pytrees import Leaf
from jaxglm.rows import RowSource

_MAX_ROUNDS = 8


class Basis(NamedTuple):
    """`X @ matrix` has orthonormal columns, and zeros in place of the aliased ones."""

    matrix: Array
    kept: Array
    null: Array
    """For each aliased column, a combination of columns that is zero in every row."""
    norms: Array
    cancellation: Array
    """For each new column, how many times its size its terms are. Infinite for a suspect."""
    rounds: Array
    running: Array


@hosted
def _init(wanted: Array, like: Array) -> Basis:
    matrix = xp.diag(wanted.astype(like.dtype))
    return Basis(
        matrix,
        wanted,
        xp.zeros_like(matrix),
        xp.zeros_like(like),
        xp.zeros_like(like),
        xp.int32(0),
        xp.ones((), bool),
    )


@hosted
def _refine(state: Basis, gram: Array, layout: Layout, ridge: Array | None) -> Basis:
    matrix, eps = state.matrix, epsilon(gram)
    norms = xp.where(state.rounds == 0, xp.sqrt(diagonal(gram)), state.norms)
    if ridge is not None:
        gram = gram + dot(matrix.T * ridge if ridge.ndim == 1 else dot(matrix.T, ridge), matrix)
    gram = xp.where((layout.uses[:, :, None] & layout.uses[:, None]).any(0), gram, 0)
    squares = diagonal(gram)
    noise = dot(layout.precision * norms, abs(matrix)) ** 2
    floors = xp.maximum(eps**0.5 * squares, noise)
    rows, pivots = eliminate(gram, floors)
    pivots, residuals = abs(pivots), dot(matrix, rows.T)

    aliased = state.kept & (pivots + 16 * eps * squares <= noise)
    kept = state.kept & ~aliased
    matrix = residuals * xp.where(kept, xp.where(pivots > floors, pivots, 1) ** -0.5, 0)
    unfinished = (kept & (pivots <= xp.maximum(eps**0.25 * squares, noise))).any() | (
        aliased[:, None] & (matrix != 0)
    ).any()
    null = xp.where(aliased, residuals, state.null)
    rounds = state.rounds + 1
    matrix = xp.where(kept[:, None], matrix, 0)
    cancellation = xp.where(kept & (pivots <= floors), xp.inf, dot(norms, abs(matrix)))
    return Basis(matrix, kept, null, norms, cancellation, rounds, unfinished & (rounds < _MAX_ROUNDS))


def find_basis(source: RowSource, layout: Layout, wanted: Leaf, ridge: Array | None) -> Basis:
    """The basis of the `wanted` columns. A ridge counts as further rows, so that penalised columns are not aliased."""

    def refine(state: Basis) -> Basis:
        return _refine(state, source.gram(state.matrix, state.cancellation), layout, ridge)

    return source.iterate(refine, _init(wanted, layout.precision))
