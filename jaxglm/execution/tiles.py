"""One fit on very many rows: a Python loop sends tiles of rows through one compiled kernel."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxglm.designs import Combined, Dense
from jaxglm.execution.columns import Columns, TiledColumns, aligned_empty
from jaxglm.execution.problem import Outcome, Problem, Table, shares
from jaxglm.execution.threads import in_parallel, spans, worker_count
from jaxglm.model import Controls
from jaxglm.rows import Rows, RowSource, State, Summary, Totals, block_size, total_by_blocks
from jaxglm.solvers.procedure import estimate, optimise

_RUN = 8
"""Samples take this many neighbouring rows at a time, since they share a cache line."""
_START_ROWS = 4096


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _tile_total(
    summary: Summary, block: int, exact: bool, rows: Rows, count: Array, basis: Array | None, args: Any
) -> Totals:
    def in_basis(part: Rows, *arguments: Any) -> Totals:
        if basis is not None:
            part = part.rebased(basis) if exact else part.replace(design=Combined(part.design, basis))
        return summary(part, *arguments)

    return total_by_blocks(in_basis, rows, args, block, count)


class Tiles(RowSource):
    """Rows in tiles of one shape. Sums are taken on every core and added up in a fixed order."""

    def __init__(self, tiles: list[tuple[Rows, Any]], start_rows: Rows, block: int, samples: list["Tiles"]) -> None:
        super().__init__(start_rows, block)
        self.tiles, self._samples = tiles, samples
        self.basis: Array | None = None
        self.exact = False

    @property
    def samples(self) -> list[RowSource]:
        return list(self._samples)

    def total(self, summary: Summary, *args: Any) -> Totals:
        args = jax.device_put(args)

        def of_tile(tile: tuple[Rows, Any]) -> tuple[list[np.ndarray], list[np.ndarray], Any]:
            totals = _tile_total(summary, self.block, self.exact, *tile, self.basis, args)
            return *([np.asarray(leaf) for leaf in jax.tree.leaves(part)] for part in totals), totals

        parts = in_parallel(of_tile, self.tiles)
        sums, maxima, example = next(parts)
        for more_sums, more_maxima, _ in parts:
            sums, maxima = list(map(np.add, sums, more_sums)), list(map(np.maximum, maxima, more_maxima))
        return jax.tree.unflatten(jax.tree.structure(example), sums + maxima)

    def rebase(self, basis: Array, cancellation: Array) -> None:
        # Forming the new columns costs as much as a Hessian, on every pass. Mild combinations can do without.
        self.basis, self.exact = basis, bool(np.asarray(cancellation) > np.finfo(basis.dtype).eps ** -0.2)
        for sample in self._samples:
            sample.rebase(basis, cancellation)

    def iterate(self, advance: Callable[[State], State], state: State) -> State:
        while state.running:
            state = advance(state)
        return state


def _tiles(table: Table, stored: np.ndarray, pieces: list[slice], careful: bool) -> list[tuple[Rows, Any]]:
    """Join tiles of columns, which hold the table's rows in these pieces, to the rest of the table."""
    dtype, length, block = stored.dtype, stored.shape[2], block_size(stored.shape[1])
    metric = (np.broadcast_to(1.0, table.y.shape) if table.metric is None else table.metric) if careful else None
    total_weight, total_metric = table.weights.sum(), None if metric is None else metric.sum()
    constants: dict[Any, Array] = {}

    def padded(values: np.ndarray, total: float | None = None) -> Array:
        """Weights, given their total, are scaled and padded with zeros. Other values repeat the first row."""
        key = (values.shape, values.flat[0], total) if values.strides[-1] == 0 else None
        if key in constants:
            return constants[key]
        out = aligned_empty((*values.shape[:-1], length), dtype)
        out[..., : values.shape[-1]] = values if total is None else values / total
        out[..., values.shape[-1] :] = values[..., :1] if total is None else 0
        return constants.setdefault(key, jax.device_put(out)) if key else jax.device_put(out)

    def tile(number: int) -> tuple[Rows, Any]:
        piece = pieces[number]
        rows = Rows(
            Dense(jax.device_put(stored[number])),
            padded(table.y[piece]),
            padded(table.weights[piece], total_weight),
            padded(table.offset[piece].T),
            None if metric is None else padded(metric[piece], total_metric),
        )
        return rows, np.int32(-((piece.start - piece.stop) // block))

    return list(in_parallel(tile, range(len(pieces))))


def _subset(table: Table, index: np.ndarray) -> Table:
    return table._replace(columns=Columns([], table.columns.rows)).take(index)


def _sample(table: Table, columns: TiledColumns, size: int, careful: bool) -> list[tuple[Rows, Any]]:
    """A run of rows from a random place in each of many equal stretches, so that no ordering misleads it."""
    stride = columns.rows // size
    runs = np.arange(columns.rows // _RUN // stride) * stride
    runs += np.random.default_rng(size).integers(stride, size=len(runs))
    per_tile = columns.tile_rows // _RUN
    count = -(-len(runs) // (per_tile * worker_count())) * worker_count()
    pieces = spans(len(runs), -(-len(runs) // count))
    stored = aligned_empty((len(pieces), *columns.tiles.shape[1:]), columns.tiles.dtype)
    by_run = columns.tiles.reshape(len(columns.tiles), columns.width, per_tile, _RUN)

    def copy_tile(number: int) -> None:
        chosen, out = runs[pieces[number]], stored[number].reshape(columns.width, per_tile, _RUN)
        tile_numbers, firsts = np.unique(chosen // per_tile, return_index=True)
        for tile_number, first, stop in zip(tile_numbers, firsts, [*firsts[1:], len(chosen)], strict=True):
            out[:, first:stop] = by_run[tile_number].take(chosen[first:stop] % per_tile, 1)
        filled = len(chosen) * _RUN
        stored[number, :, filled : filled + block_size(columns.width)] = stored[number, :, :1]

    list(in_parallel(copy_tile, range(len(pieces))))
    rows = _subset(table, (runs[:, None] * _RUN + np.arange(_RUN)).ravel())
    return _tiles(rows, stored, [slice(piece.start * _RUN, piece.stop * _RUN) for piece in pieces], careful)


def _start_rows(table: Table, dtype: np.dtype) -> Rows:
    """Rows for choosing a start, among them the extremes, so that it is valid for every row."""
    index = np.random.default_rng(0).integers(len(table.y), size=_START_ROWS)
    varying = [values for values in (table.y, *table.offset.T) if values.strides[0]]
    extremes = [pick(values) for values in varying for pick in (np.argmin, np.argmax)]
    index[: len(extremes)] = extremes
    rows = _subset(table, index)
    return Rows(None, rows.y.astype(dtype), shares(rows.weights, dtype), rows.offset.T.astype(dtype))  # type: ignore[arg-type]


def sample_sizes(rows: int, parameters: int) -> list[int]:
    """One sample to find the neighbourhood of the optimum, and a larger one for a Hessian."""
    small = max(rows // 80, 60 * parameters, 4096)
    return [size for size in (small, rows // 8 if rows > 24 * small else 0) if 0 < size <= rows // 4]


def fit_tall(problem: Problem, group: int, controls: Controls, outcome: Outcome) -> None:
    """Fit one group."""
    groups, table, index = np.array([group]), problem.table, None
    columns = table.columns
    if len(problem.hints.free) > 1 or problem.order is not None:
        index = np.arange(*problem.bounds[group : group + 2])
        index = index if problem.order is None else problem.order[index]
        table = _subset(table, index)
    if index is not None or not isinstance(columns, TiledColumns):
        columns = TiledColumns(columns, index, problem.dtype)

    hints, block, start_rows = problem.hints_of(group), block_size(columns.width), _start_rows(table, problem.dtype)
    samples = [
        Tiles(_sample(table, columns, size, controls.careful), start_rows, block, [])
        for size in sample_sizes(columns.rows, len(hints.free))
    ]
    source = Tiles(_tiles(table, columns.tiles, columns.spans, controls.careful), start_rows, block, samples)
    found = estimate(optimise(source, problem.model, controls, hints), hints)
    outcome.store(groups, jax.tree.map(lambda leaf: np.asarray(leaf)[None], found))
