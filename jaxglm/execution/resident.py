"""Columns that stay on an accelerator."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from jaxglm.execution.blocks import Index
from jaxglm.execution.columns import Columns
from jaxglm.linalg import dot
from jaxglm.programs import on_cpu, program


def is_resident(values: Any) -> bool:
    """Whether these are real numbers on one accelerator."""
    if on_cpu() or not isinstance(values, jax.Array) or isinstance(values, jax.core.Tracer):
        return False
    return len(values.devices()) == 1 and values.dtype.kind in "biuf" and values.size > 0


def _positions(index: Any, length: int) -> Array:
    """A slice arrives as its two ends, and is padded to `length` by repeating its last row."""
    return jnp.minimum(index[0] + jnp.arange(length), index[1] - 1) if isinstance(index, tuple) else index


@functools.partial(program, static=(2, 3, 4))
def _rows(matrix: Array, index: Any, length: int, intercept: bool, dtype: np.dtype) -> Array:
    rows = jnp.moveaxis(matrix.at[_positions(index, length)].get(mode="promise_in_bounds"), -1, 0).astype(dtype)
    return jnp.concatenate([jnp.ones((1, *rows.shape[1:]), dtype), rows]) if intercept else rows


@functools.partial(program, static=(3, 4))
def padded(values: Array, ends: tuple[int, int], total: float | None, length: int, dtype: np.dtype) -> Array:
    """Some consecutive rows as a tile. Weights, given their total, are scaled and padded with zeros."""
    rows = values.at[_positions(ends, length)].get(mode="clip").T
    rows = rows if total is None else jnp.where(jnp.arange(length) < ends[1] - ends[0], rows / total, 0)
    return rows.astype(dtype)


_times = program(dot)


class Resident(Columns):
    """A matrix on its device, after an optional intercept. A JAX array cannot change, so it is never copied."""

    def __init__(self, values: Array, intercept: bool, index: np.ndarray | None = None) -> None:
        self.values, self.intercept, self.index = values, intercept, index
        self.rows, self.width = len(values if index is None else index), values.shape[1] + intercept
        self.entries, self.is_sparse = self.width, False

    def __reduce__(self) -> tuple[Any, ...]:
        """On the host, since whoever unpickles it may have no such device."""
        values = np.asarray(self.values)[... if self.index is None else self.index]
        return Columns, ([*[1.0] * self.intercept, values], self.rows)

    @classmethod
    def of(cls, columns: Columns, dtype: DTypeLike) -> "Resident":
        """Any dense columns, sent to the device if they are not there."""
        if isinstance(columns, cls):
            return columns
        blocks: list[Any] = getattr(columns, "blocks", [])
        if [type(block) for block in blocks] not in ([np.ndarray], [float, np.ndarray]) or blocks[-1].ndim != 2:
            blocks = columns.copied(None, dtype).blocks
        return cls(jax.device_put(blocks[-1]), len(blocks) == 2)

    def on_device(self, index: Index, dtype: DTypeLike, length: int | None = None) -> Array:
        """`gather`, padded to `length` rows by repeating the last."""
        if self.index is not None:
            index = self.index[index]
        if isinstance(index, slice):
            first, stop, _ = index.indices(self.rows)
            return _rows(self.values, (first, stop), length or stop - first, self.intercept, np.dtype(dtype))
        index = index if length is None else np.pad(index, (0, length - len(index)), "edge")
        return _rows(self.values, index, 0, self.intercept, np.dtype(dtype))

    def leaves(self) -> Any:
        yield self

    def fill(self, out: np.ndarray, index: Index) -> None:
        out[...] = np.asarray(self.on_device(index, out.dtype)).reshape(out.shape)

    def times(self, coef: np.ndarray, index: Index) -> np.ndarray:
        return np.asarray(_times(coef, self.on_device(index, coef.dtype)))

    def view(self, index: np.ndarray) -> "Resident":
        return Resident(self.values, self.intercept, index if self.index is None else self.index[index])

    def copied(self, index: np.ndarray | None, dtype: DTypeLike) -> "Resident":
        return self if index is None else self.view(index)
