"""Laying a table out in tiles, and choosing samples of it."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxglm.designs import Dense, Design
from jaxglm.execution.blocks import Index
from jaxglm.execution.columns import Columns, TiledColumns, aligned_empty
from jaxglm.execution.problem import Table, constant, gather, is_constant, row_sum, shares
from jaxglm.execution.resident import Resident, padded
from jaxglm.execution.sizes import round_up, spans
from jaxglm.execution.sparse_tiles import plan_tiles, sparse_design
from jaxglm.execution.threads import in_parallel
from jaxglm.execution.tiles import Tiles
from jaxglm.programs import on_cpu
from jaxglm.pytrees import cast_floats
from jaxglm.rows import Rows

_START_ROWS = 4096
_DEVICE_CELLS = 1 << 28


class Tiler:
    """Joins tiles of a design to the rest of a table."""

    def __init__(self, table: Table, dtype: np.dtype, careful: bool, totals: tuple[float, float] | None = None) -> None:
        """`totals` are those of the weights and of the metric over the whole fit, if the table is only part of it."""
        self.table, self.dtype = table, dtype
        self.metric = (constant(1, len(table.y)) if table.metric is None else table.metric) if careful else None
        self.totals = totals or table_totals(table)
        self._constants: dict[Any, Array] = {}

    def _padded(self, values: np.ndarray, length: int, total: float | None) -> Any:
        """Weights, given their total, are scaled and padded with zeros. Other values repeat the last row."""
        key = (values.shape, length, values.flat[0], total) if is_constant(values) else None
        if key in self._constants:
            return self._constants[key]
        out = aligned_empty((*values.shape[1:], length), self.dtype)
        np.divide(values.T, total or 1, out=out[..., : len(values)], casting="same_kind")
        out[..., len(values) :] = values.T[..., -1:] if total is None else 0
        return self._constants.setdefault(key, jax.device_put(out)) if key else out

    def tile(self, design: Design, index: Index, length: int) -> Rows:
        """`design` holds these rows, padded to `length`."""
        table = self.table

        def own(values: np.ndarray | None, total: float | None = None) -> Any:
            if values is None:
                return None
            return self._padded(values[index] if isinstance(index, slice) else gather(values, index), length, total)

        weights, metric = own(table.weights, self.totals[0]), own(self.metric, self.totals[1])
        rows = Rows(design, own(table.y), weights, own(table.offset), own(table.precision), metric)
        return rows if on_cpu() else jax.device_put(rows)

    def dense(self, stored: np.ndarray) -> list[Rows]:
        """From tiles of columns, shape (tiles, width, length), that hold the table's rows."""
        length = stored.shape[2]
        pieces = spans(len(self.table.y), length)
        return [self.tile(Dense(columns), piece, length) for columns, piece in zip(stored, pieces, strict=True)]

    def tiles(self, totals: int) -> list[Rows]:
        """The whole table, for passes that return about so many totals."""
        columns = laid_out(self.table.columns, self.dtype)
        if isinstance(columns, Resident):
            return self._on_device(columns)
        return self.dense(columns.stored) if isinstance(columns, TiledColumns) else self.sparse(totals)

    def _on_device(self, columns: Resident) -> list[Rows]:
        """A few long tiles, cut and padded by the device itself."""
        table, count = self.table, -(-columns.rows * columns.width // _DEVICE_CELLS)
        pieces = spans(columns.rows, -(-columns.rows // count))
        length = round_up(max(pieces[0].stop, 4096), 16)
        given = [table.y, table.weights, table.offset, table.precision, self.metric]
        given = jax.device_put(
            [values[:1] if values is not None and is_constant(values) else values for values in given]
        )
        totals = [None, float(self.totals[0]), None, None, float(self.totals[1])]

        def tile(piece: slice) -> Rows:
            rest = [
                None if values is None else padded(values, (piece.start, piece.stop), total, length, self.dtype)
                for values, total in zip(given, totals, strict=True)
            ]
            return Rows(Dense(columns.on_device(piece, self.dtype, length)), *rest)

        return list(map(tile, pieces))

    def sparse(self, totals: int) -> list[Rows]:
        """The same, with a `Sparse` design however few zeros there are."""

        def tile(planned: tuple[Index, int, int]) -> Rows:
            return self.tile(sparse_design(self.table.columns, *planned, self.dtype), *planned[:2])

        return list(in_parallel(tile, plan_tiles(self.table.columns, totals)))


def laid_out(columns: Columns, dtype: np.dtype) -> Columns:
    """Dense columns in the form that tiles are read from. They are copied unless they have it already."""
    if columns.is_sparse:
        return columns
    if not on_cpu():
        return Resident.of(columns, dtype)
    return columns if isinstance(columns, TiledColumns) else TiledColumns(columns, None, dtype)


def table_totals(table: Table) -> tuple[float, float]:
    """The sums of the weights and of the metric."""
    return row_sum(table.weights), len(table.y) if table.metric is None else table.metric.sum()


def without_columns(table: Table, index: np.ndarray) -> Table:
    """A copy of some rows' other values."""
    return table._replace(columns=Columns([], table.columns.rows)).take(index)


def _sample(table: Table, size: int, dtype: np.dtype, careful: bool) -> list[Rows]:
    """Runs of neighbouring rows are quick to copy. Each is from its own stretch, so that no order of rows misleads."""
    columns, run = table.columns, 16 if size < 100_000 else 64
    count = size // run
    runs = ((np.arange(count) + np.random.default_rng(count).random(count)) / count * (columns.rows // run)).astype(int)
    index = (runs[:, None] * run + np.arange(run)).ravel()
    tiler = Tiler(without_columns(table, index)._replace(columns=columns.view(index)), dtype, careful)
    return tiler.dense(columns.take_runs(runs, run)) if isinstance(columns, TiledColumns) else tiler.tiles(0)


def start_rows(table: Table, dtype: np.dtype) -> Rows:
    """Rows for choosing a start, among them the extremes, so that it is valid for every row."""
    index = np.random.default_rng(0).integers(len(table.y), size=_START_ROWS)
    varying = [values for values in (table.y, *table.offset.T) if not is_constant(values)]
    extremes = [position for values in varying for position in (values.argmin(), values.argmax())]
    index[: len(extremes)] = extremes
    rows = without_columns(table, index)
    no_columns: Any = np.empty((0, _START_ROWS))
    arrays: list[Any] = [rows.y, shares(rows.weights, dtype), rows.offset.T, rows.precision]
    return cast_floats(Rows(Dense(no_columns), *arrays), dtype)


def _sample_sizes(columns: Columns, parameters: int) -> list[int]:
    """One sample to find the neighbourhood of the optimum, and a larger one for a Hessian. Each fills its tiles."""
    if columns.is_sparse:  # a sample would miss the rare columns
        return []
    rows, small = columns.rows, max(columns.rows // 80, 60 * parameters, 4096)
    sizes = [small, rows // 8] if rows > 24 * small else [small]
    if isinstance(columns, TiledColumns):
        sizes = [max(round(size / columns.block), 1) * columns.block for size in sizes]
    else:
        sizes = [round_up(size, 16) for size in sizes]
    return sorted({size for size in sizes if size <= rows // 4})


def tiled(table: Table, dtype: np.dtype, careful: bool, parameters: int) -> Tiles:
    """A table as the source of a Newton fit."""
    table, start = table._replace(columns=laid_out(table.columns, dtype)), start_rows(table, dtype)
    samples = (Tiles(_sample(table, size, dtype, careful), start) for size in _sample_sizes(table.columns, parameters))
    return Tiles(Tiler(table, dtype, careful).tiles(parameters**2), start, samples)
