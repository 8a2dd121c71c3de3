"""One fit on very many rows: a Python loop sends tiles of rows through one compiled kernel."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxglm.designs import Combined, Dense
from jaxglm.execution.columns import Columns, TiledColumns, aligned_empty
from jaxglm.execution.problem import Outcome, Problem, Table, constant, is_constant, shares
from jaxglm.execution.threads import for_each, in_parallel, spans, worker_count
from jaxglm.model import Controls
from jaxglm.programs import program
from jaxglm.pytrees import Pytree, cast_floats, static
from jaxglm.rows import Rows, RowSource, State, Summary, Totals, block_size, total_by_blocks
from jaxglm.solvers.procedure import estimate, optimise

_RUN = 16
"""Samples take this many neighbouring rows at a time, which is much faster than one."""
_START_ROWS = 4096
_SHARE = 5
"""How many tiles a thread takes at a time."""
Tile = tuple[Rows, int]
"""Rows with a leading axis of blocks, and how many of the blocks are filled."""


@functools.partial(program, static=(0, 1))
def _tile_total(summary: Summary, exact: bool, tile: Tile, basis: Array | None, args: Any) -> Any:
    def of_block(number: Array) -> Totals:
        rows = jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, number, keepdims=False), tile[0])
        if basis is not None:
            rows = rows.rebased(basis) if exact else rows.replace(design=Combined(rows.design, basis))
        return summary(rows, *args)

    totals = total_by_blocks(of_block, tile[1])
    shapes = tuple(leaf.shape for leaf in jax.tree.leaves(totals))
    return _Packed(ravel_pytree(totals.sums)[0], ravel_pytree(totals.maxima)[0], jax.tree.structure(totals), shapes)


class _Packed(Pytree):
    """Totals as two vectors, since each array that leaves JAX costs time under Python's lock."""

    sums: Array
    maxima: Array
    structure: Any = static()
    shapes: tuple[tuple[int, ...], ...] = static()


class Tiles(RowSource):
    """Rows in tiles of one shape. Sums are taken on every core and added up in a fixed order."""

    def __init__(self, tiles: list[Tile], start_rows: Rows, block: int, samples: list["Tiles"]) -> None:
        super().__init__(start_rows, block)
        self._samples = samples
        self.shares = [tiles[span] for span in spans(len(tiles), min(-(-len(tiles) // worker_count()), _SHARE))]
        self.basis: Array | None = None
        self.exact = False

    @property
    def samples(self) -> list[RowSource]:
        return list(self._samples)

    def total(self, summary: Summary, *args: Any) -> Totals:
        def of_share(tiles: list[Tile]) -> list[_Packed]:
            return jax.block_until_ready([_tile_total(summary, self.exact, tile, self.basis, args) for tile in tiles])

        sums: Any = 0
        maxima: Any = -np.inf
        for share in in_parallel(of_share, self.shares):
            for part in share:
                sums, maxima = sums + np.asarray(part.sums), np.maximum(maxima, part.maxima)
        ends = np.cumsum([math.prod(shape) for shape in part.shapes])
        leaves = np.split(np.concatenate([sums, maxima], dtype=sums.dtype), ends[:-1])
        return jax.tree.unflatten(part.structure, map(np.reshape, leaves, part.shapes))

    def rebase(self, basis: Array, cancellation: Array) -> None:
        # Forming the new columns costs as much as a Hessian, on every pass. Mild combinations can do without.
        self.basis, self.exact = basis, bool(np.max(cancellation) > np.finfo(basis.dtype).eps ** -0.2)
        for sample in self._samples:
            sample.rebase(basis, cancellation)

    def iterate(self, advance: Callable[[State], State], state: State) -> State:
        while state.running:
            state = advance(state)
        return state


def _tiles(table: Table, stored: np.ndarray, pieces: list[slice], careful: bool) -> list[Tile]:
    """Join tiles of columns, which hold the table's rows in these pieces, to the rest of the table."""
    dtype, (_, blocks, _, block) = stored.dtype, stored.shape
    metric = (constant(1, len(table.y)) if table.metric is None else table.metric) if careful else None
    total_weight, total_metric = table.weights.sum(), None if metric is None else metric.sum()
    constants: dict[Any, Array] = {}

    def blocked(values: np.ndarray, total: float | None = None) -> Any:
        """Weights, given their total, are scaled and padded with zeros. Other values repeat the last row."""
        key = (values.shape, values.flat[0], total) if is_constant(values) else None
        if key in constants:
            return constants[key]
        flat = aligned_empty((blocks * block, *values.shape[1:]), dtype)
        np.divide(values, total or 1, out=flat[: len(values)], casting="same_kind")
        flat[len(values) :] = values[-1] if total is None else 0
        array = np.ascontiguousarray(flat.reshape(blocks, block, *values.shape[1:]).swapaxes(1, -1))
        return constants.setdefault(key, jax.device_put(array)) if key else array

    def tile(number: int) -> Tile:
        piece = pieces[number]
        rows = Rows(
            Dense(stored[number]),
            blocked(table.y[piece]),
            blocked(table.weights[piece], total_weight),
            blocked(table.offset[piece]),
            None if table.precision is None else blocked(table.precision[piece]),
            None if metric is None else blocked(metric[piece], total_metric),
        )
        return rows, -((piece.start - piece.stop) // block)

    return list(map(tile, range(len(pieces))))


def _subset(table: Table, index: np.ndarray) -> Table:
    return table._replace(columns=Columns([], table.columns.rows)).take(index)


def _sample(table: Table, columns: TiledColumns, size: int, careful: bool) -> list[Tile]:
    """A run of rows from a random place in each of many equal stretches, so that no ordering misleads it."""
    per_block = columns.block // _RUN
    blocks = -(-size // columns.block)
    stretches = blocks * per_block
    places = (np.arange(stretches) + np.random.default_rng(size).random(stretches)) / stretches
    runs = (places * (columns.rows // _RUN)).astype(int).reshape(blocks, per_block)
    count = -(-blocks // (columns.tile_blocks * worker_count())) * worker_count()
    pieces = spans(blocks, -(-blocks // count))
    stored = aligned_empty((len(pieces), *columns.tiles.shape[1:]), columns.tiles.dtype)
    origins = runs // per_block * (columns.width * per_block) + runs % per_block

    def copy_tile(number: int) -> None:
        index = origins[pieces[number], None] + per_block * np.arange(columns.width)[:, None]
        out = stored[number, : len(index)].reshape(*index.shape, _RUN)
        columns.stored.reshape(-1, _RUN).take(index, 0, out, mode="clip")

    for_each(copy_tile, range(len(pieces)))
    rows = _subset(table, (runs[..., None] * _RUN + np.arange(_RUN)).ravel())
    return _tiles(rows, stored, [slice(p.start * columns.block, p.stop * columns.block) for p in pieces], careful)


def _start_rows(table: Table, dtype: np.dtype) -> Rows:
    """Rows for choosing a start, among them the extremes, so that it is valid for every row."""
    index = np.random.default_rng(0).integers(len(table.y), size=_START_ROWS)
    varying = [values for values in (table.y, *table.offset.T) if not is_constant(values)]
    extremes = [pick(values) for values in varying for pick in (np.argmin, np.argmax)]
    index[: len(extremes)] = extremes
    rows = _subset(table, index)
    no_columns: Any = np.empty((0, _START_ROWS))
    arrays: list[Any] = [rows.y, shares(rows.weights, dtype), rows.offset.T, rows.precision]
    return cast_floats(Rows(Dense(no_columns), *arrays), dtype)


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
        for size in ([] if problem.model.family.is_quadratic else sample_sizes(columns.rows, len(hints.free)))
    ]
    source = Tiles(_tiles(table, columns.tiles, columns.spans, controls.careful), start_rows, block, samples)
    found = estimate(optimise(source, problem.model, controls, hints), hints)
    outcome.store(groups, jax.tree.map(lambda leaf: np.asarray(leaf)[None], found))
