"""Laying a table out in tiles, and choosing samples of it."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxglm.designs import Dense, Design
from jaxglm.execution.blocks import Index
from jaxglm.execution.columns import Columns, TiledColumns, aligned_empty
from jaxglm.execution.lanes import round_up
from jaxglm.execution.problem import Table, constant, gather, is_constant, shares
from jaxglm.execution.resident import Resident, padded
from jaxglm.execution.sparse_tiles import plan_tiles, sparse_design
from jaxglm.execution.threads import for_each, in_parallel, on_cpu, spans, worker_count
from jaxglm.execution.tiles import Tile, Tiles
from jaxglm.pytrees import cast_floats
from jaxglm.rows import Rows

_RUN = 16
"""Samples take this many neighbouring rows at a time, which is much faster than one."""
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

    def _blocked(self, values: np.ndarray, shape: tuple[int, int], total: float | None = None) -> Any:
        """Weights, given their total, are scaled and padded with zeros. Other values repeat the last row."""
        key = (values.shape, shape, values.flat[0], total) if is_constant(values) else None
        if key in self._constants:
            return self._constants[key]
        flat = aligned_empty((shape[0] * shape[1], *values.shape[1:]), self.dtype)
        np.divide(values, total or 1, out=flat[: len(values)], casting="same_kind")
        flat[len(values) :] = values[-1] if total is None else 0
        array = np.ascontiguousarray(flat.reshape(*shape, *values.shape[1:]).swapaxes(1, -1))
        return self._constants.setdefault(key, jax.device_put(array)) if key else array

    def tile(self, design: Design, index: Index, shape: tuple[int, int]) -> Tile:
        """`design` holds these rows, in `shape[0]` blocks of `shape[1]`."""
        table = self.table

        def blocked(values: np.ndarray | None, total: float | None = None) -> Any:
            if values is None:
                return None
            return self._blocked(values[index] if isinstance(index, slice) else gather(values, index), shape, total)

        weights, metric = blocked(table.weights, self.totals[0]), blocked(self.metric, self.totals[1])
        rows = Rows(design, blocked(table.y), weights, blocked(table.offset), blocked(table.precision), metric)
        count = index.stop - index.start if isinstance(index, slice) else len(index)
        return rows if on_cpu() else jax.device_put(rows), -(-count // shape[1])

    def dense(self, stored: np.ndarray, pieces: list[slice]) -> list[Tile]:
        """Tiles of columns that hold the table's rows in these pieces."""
        shape = stored.shape[1], stored.shape[3]
        return [self.tile(Dense(columns), piece, shape) for columns, piece in zip(stored, pieces, strict=True)]

    def tiles(self, totals: int) -> list[Tile]:
        """The whole table, for passes that return about so many totals."""
        columns = self.table.columns
        if not columns.is_sparse and not on_cpu():
            return self._on_device(Resident.of(columns, self.dtype))
        if not columns.is_sparse:
            tiled = columns if isinstance(columns, TiledColumns) else TiledColumns(columns, None, self.dtype)
            return self.dense(tiled.tiles, tiled.spans)
        return self.sparse(totals)

    def _on_device(self, columns: Resident) -> list[Tile]:
        """A few long tiles, cut and padded by the device itself."""
        table, count = self.table, -(-columns.rows * columns.width // _DEVICE_CELLS)
        pieces = spans(columns.rows, -(-columns.rows // count))
        length = round_up(max(pieces[0].stop, 4096), 16)
        given = [table.y, table.weights, table.offset, table.precision, self.metric]
        given = jax.device_put(
            [values[:1] if values is not None and is_constant(values) else values for values in given]
        )
        totals = [None, float(self.totals[0]), None, None, float(self.totals[1])]

        def tile(piece: slice) -> Tile:
            rest = [
                None if values is None else padded(values, (piece.start, piece.stop), total, length, self.dtype)
                for values, total in zip(given, totals, strict=True)
            ]
            return Rows(Dense(columns.on_device(piece, self.dtype, length)[None]), *rest), 1

        return list(map(tile, pieces))

    def sparse(self, totals: int) -> list[Tile]:
        """The same, with a `Sparse` design however few zeros there are."""

        def tile(planned: tuple[Index, int, int]) -> Tile:
            return self.tile(sparse_design(self.table.columns, *planned, self.dtype), planned[0], (1, planned[1]))

        return list(in_parallel(tile, plan_tiles(self.table.columns, totals)))


def table_totals(table: Table) -> tuple[float, float]:
    """The sums of the weights and of the metric."""
    weights, rows = table.weights, len(table.y)
    return weights[0] * rows if is_constant(
        weights
    ) else weights.sum(), rows if table.metric is None else table.metric.sum()


def without_columns(table: Table, index: np.ndarray) -> Table:
    """A copy of some rows' other values."""
    return table._replace(columns=Columns([], table.columns.rows)).take(index)


def _runs(rows: int, count: int) -> np.ndarray:
    """The number of a run of rows from a random place in each of many equal stretches, so that no order misleads."""
    return ((np.arange(count) + np.random.default_rng(count).random(count)) / count * (rows // _RUN)).astype(int)


def _device_sample(table: Table, columns: Resident, size: int, dtype: np.dtype, careful: bool) -> list[Tile]:
    index = (_runs(columns.rows, round_up(size / _RUN, 16))[:, None] * _RUN + np.arange(_RUN)).ravel()
    return Tiler(without_columns(table, index)._replace(columns=columns.view(index)), dtype, careful).tiles(0)


def _sample(table: Table, columns: TiledColumns, size: int, careful: bool) -> list[Tile]:
    per_block = columns.block // _RUN
    blocks = -(-size // columns.block)
    runs = _runs(columns.rows, blocks * per_block).reshape(blocks, per_block)
    count = -(-blocks // (columns.tile_blocks * worker_count())) * worker_count()
    pieces = spans(blocks, -(-blocks // count))
    stored = aligned_empty((len(pieces), *columns.tiles.shape[1:]), columns.tiles.dtype)
    origins = runs // per_block * (columns.width * per_block) + runs % per_block

    def copy_tile(number: int) -> None:
        index = origins[pieces[number], None] + per_block * np.arange(columns.width)[:, None]
        out = stored[number, : len(index)].reshape(*index.shape, _RUN)
        columns.stored.reshape(-1, _RUN).take(index, 0, out, mode="clip")

    for_each(copy_tile, range(len(pieces)))
    rows = without_columns(table, (runs[..., None] * _RUN + np.arange(_RUN)).ravel())
    return Tiler(rows, stored.dtype, careful).dense(
        stored, [slice(p.start * columns.block, p.stop * columns.block) for p in pieces]
    )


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


def sample_sizes(rows: int, parameters: int) -> list[int]:
    """One sample to find the neighbourhood of the optimum, and a larger one for a Hessian."""
    small = max(rows // 80, 60 * parameters, 4096)
    return [size for size in (small, rows // 8 if rows > 24 * small else 0) if 0 < size <= rows // 4]


def tiled(table: Table, dtype: np.dtype, careful: bool, parameters: int, sampled: bool) -> Tiles:
    """A table as the source of a Newton fit. `sampled` adds samples for a warm start."""
    columns, start, samples = table.columns, start_rows(table, dtype), []
    sizes = sample_sizes(columns.rows, parameters) if sampled else []
    if not columns.is_sparse and not on_cpu():
        columns = Resident.of(columns, dtype)
        samples = [Tiles(_device_sample(table, columns, size, dtype, careful), start) for size in sizes]
    elif not columns.is_sparse:  # samples of a sparse design miss its rare columns
        columns = columns if isinstance(columns, TiledColumns) else TiledColumns(columns, None, dtype)
        samples = [Tiles(_sample(table, columns, size, careful), start) for size in sizes]
    return Tiles(Tiler(table._replace(columns=columns), dtype, careful).tiles(parameters**2), start, samples)
