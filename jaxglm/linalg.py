"""Matrix products in full precision, and the one factorisation that jaxglm uses."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.programs import on_cpu, on_host, program

_PANEL = 64


def dot(a: Array, b: Array) -> Array:
    """`a @ b`, never in the reduced precision that GPUs use for float32 by default."""
    return a @ b if on_host() else jnp.matmul(a, b, precision="highest")


def stored(x: Array) -> Array:
    """The same finite values, computed once. XLA redoes sums and products for each use, but keeps a quotient."""
    return x / (0 * lax.stop_gradient(x) + 1)


def epsilon(x: Array) -> float:
    """The rounding unit of an array's dtype."""
    return float(jnp.finfo(x.dtype).eps)


def triangle_positions(size: int) -> np.ndarray:
    """Where each entry of a symmetric matrix stands when its lower triangle is listed row by row."""
    row, column = np.maximum(*np.indices((size, size))), np.minimum(*np.indices((size, size)))
    return (row * (row + 1) // 2 + column).astype(np.int32)


class Elimination(NamedTuple):
    """`rows @ matrix @ rows.T == diag(pivots)`, with `rows` unit lower triangular."""

    rows: Any
    pivots: Any


def eliminate(matrix: Array, floors: Array) -> Elimination:
    """Symmetric Gaussian elimination, left to right.

    Unlike a Cholesky factorisation it does not break down. A pivot no larger than its floor eliminates nothing, so
    its row holds that column's regression on the earlier ones. A negative pivot is used with its sign flipped, which
    factors a nearby positive definite matrix. Under `vmap` each step runs across the whole batch.
    """
    if not on_host():
        return _eliminate(matrix, floors)
    return _by_cholesky(np.asarray(matrix), np.asarray(floors)) or jax.tree.map(np.asarray, _eliminate(matrix, floors))


def _by_cholesky(matrix: np.ndarray, floors: np.ndarray) -> Elimination | None:
    """The same from LAPACK, which is several times faster. None unless every column is zero or has a clear pivot."""
    from scipy.linalg import get_lapack_funcs

    factor, invert = get_lapack_funcs(("potrf", "trtri"), (matrix,))
    empty = ~matrix.any(0)
    lower, failure = factor((matrix + np.diag(empty)).T, lower=True, overwrite_a=True)
    roots = lower.diagonal().copy()
    if failure or not (empty | (roots**2 > floors)).all():
        return None
    return Elimination(invert(lower / roots, lower=True, unitdiag=True, overwrite_c=True)[0], roots**2 * ~empty)


@program
def _eliminate(matrix: Array, floors: Array) -> Elimination:
    size = len(matrix)
    if size <= 2 * _PANEL:
        packed = _eliminate_by_rows(matrix, floors)
    else:
        padding = -size % _PANEL
        packed = _eliminate_by_panels(jnp.pad(matrix, (0, padding)), jnp.pad(floors, (0, padding)))[:size, :size]
    return _unpack(packed)


def _unpack(packed: Array) -> Elimination:
    eye = jnp.eye(len(packed), dtype=bool)
    return Elimination(jnp.where(eye, 1, jnp.tril(packed)), diagonal(packed))


def diagonal(matrix: Array) -> Array:
    """The diagonal, as a strided slice: `jnp.diagonal` costs a gather."""
    return matrix.diagonal() if on_host() else lax.slice(matrix.ravel(), (0,), (matrix.size,), (len(matrix) + 1,))


def _reciprocal(pivots: Array, floors: Array) -> Array:
    return jnp.where(abs(pivots) > floors, 1 / abs(pivots), 0)


@jax.custom_batching.custom_vmap
def _eliminate_by_rows(matrix: Array, floors: Array) -> Array:
    """The multipliers overwrite the lower triangle as it is cleared. Any further axes are a batch."""
    index = np.arange(len(matrix)).reshape(-1, *[1] * (matrix.ndim - 2))

    def clear_column(j: Array, packed: Array) -> Array:
        row, pivot_floor = (lax.dynamic_index_in_dim(a, j, keepdims=False) for a in (packed, floors))
        scale = _reciprocal(lax.dynamic_index_in_dim(row, j, keepdims=False), pivot_floor)
        multipliers, row = stored(jnp.where(index > j, row * scale, 0)), stored(jnp.where(index == j, 1, row))
        return jnp.where((index == j) & (index > j)[:, None], 0, packed) - multipliers[:, None] * row

    # On an accelerator each step is a launch and a trip through memory, unless the compiler can fuse several.
    return lax.fori_loop(0, len(matrix), clear_column, matrix, unroll=1 if on_cpu() else 12)


@_eliminate_by_rows.def_vmap
def _with_batch_last(size: int, batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
    """Small matrices vectorise across a batch far better than along their rows."""
    arrays = tuple(
        jnp.moveaxis(array, 0, -1) if own else array[..., None].repeat(size, -1)
        for array, own in zip(arrays, batched, strict=True)
    )
    return jnp.moveaxis(_eliminate_by_rows(*arrays), -1, 0), True


def _eliminate_by_panels(matrix: Array, floors: Array) -> Array:
    """The same steps, a panel of rows at a time, so that the work is matrix products."""
    index = jnp.arange(len(matrix))

    def clear_panel(number: Array, packed: Array) -> Array:
        first = number * _PANEL
        panel, panel_floors = (lax.dynamic_slice_in_dim(a, first, _PANEL) for a in (packed, floors))
        corner = _eliminate_by_rows(lax.dynamic_slice_in_dim(panel, first, _PANEL, 1), panel_floors)
        rows, pivots = _unpack(corner)
        panel = lax.dynamic_update_slice_in_dim(dot(rows, panel), rows, first, 1)
        later = index >= first + _PANEL
        multipliers = jnp.where(later, panel * _reciprocal(pivots, panel_floors)[:, None], 0)
        packed = jnp.where(later[:, None] & ~later & (index >= first), 0, packed) - dot(multipliers.T, panel)
        finished = lax.dynamic_update_slice_in_dim(panel, corner, first, 1)
        return lax.dynamic_update_slice_in_dim(packed, finished, first, 0)

    return lax.fori_loop(0, len(matrix) // _PANEL, clear_panel, matrix)
