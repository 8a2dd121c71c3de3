"""One fit whose rows are read again for every pass, by this process and by any others."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxglm.execution.blocks import Compressed
from jaxglm.execution.mesh import across_processes, gathered, local_mesh
from jaxglm.execution.packing import Packed, added, unpacked
from jaxglm.execution.problem import Problem, Table
from jaxglm.execution.shards import placed, sharded_total
from jaxglm.execution.sizes import round_up, spans
from jaxglm.execution.sparse_tiles import buckets, sparse_design
from jaxglm.execution.tall import SpreadProblem
from jaxglm.execution.threads import pipelined, worker_count
from jaxglm.execution.tiles import Tiles
from jaxglm.execution.tiling import Tiler, start_rows, table_totals
from jaxglm.programs import on_cpu
from jaxglm.rows import Rows, Summary, Totals


@dataclasses.dataclass(frozen=True, kw_only=True)
class StreamedProblem(SpreadProblem):
    """`read()` yields this process's rows, in tables that are not empty."""

    read: Callable[[], Iterator[Table]]
    totals: tuple[float, float]
    """Those of the weights and of the metric, over every process."""

    def source(self, careful: bool) -> Tiles:
        return _StreamedTiles(self, careful)

    def tables(self) -> Iterator[Table]:
        return self.read()

    def mapped(self, change: Callable[[Table], Table]) -> Problem:
        def read() -> Iterator[Table]:
            return (table for table in map(change, self.read()) if len(table.y))

        own = sum((np.array([len(table.y), *table_totals(table)]) for table in read()), np.zeros(3))
        rows, weight, metric = sum(gathered(own), np.zeros(3))
        sample = change(self.table)
        return self.replace(
            table=sample if len(sample.y) else self.table,
            bounds=np.array([0, rows], int),
            hints=self.hints.replace(total_weight=np.array([weight], self.dtype)),
            read=read,
            totals=(weight, metric),
        )

    def joined(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate(gathered(values), -1)


def _tiles(tiler: Tiler, totals: int) -> Iterable[Rows]:
    """Tiles whose shape does not depend on how many rows the table has."""
    columns = tiler.table.columns
    if not columns.is_sparse:
        yield from tiler.tiles(totals)
        return
    is_ragged = any(isinstance(run, Compressed) for run in columns.runs)
    for members, slots in buckets(columns):
        slots = round_up(slots, 2) if is_ragged else slots
        length = min(round_up(max(1 << 17, totals) / (slots + 2)), 1 << 16) if on_cpu() else round_up((1 << 22) / slots)
        for span in spans(columns.rows if members is None else len(members), length):
            index = span if members is None else members[span]
            yield tiler.tile(sparse_design(columns, index, length, slots, tiler.dtype), index, length)


class _StreamedTiles(Tiles):
    """Its own `tiles` are those of the sample. The caller's thread reads while the others compute."""

    has_cheap_hessian = True

    def __init__(self, problem: StreamedProblem, careful: bool) -> None:
        self.problem, self.careful, self.size = problem, careful, problem.hints.free.size**2
        start = start_rows(problem.table, problem.dtype)
        tiles = list(_tiles(Tiler(problem.table, problem.dtype, careful), self.size))
        super().__init__(tiles, start, [Tiles(tiles, start)])

    def total(self, summary: Summary, *args: Any) -> Totals:
        problem, mesh = self.problem, local_mesh()

        def of_tile(tile: Rows) -> Packed:
            if mesh is None:
                return next(self.parts([jax.tree.flatten(tile)], summary, args))
            return sharded_total(mesh, summary, placed(mesh, tile), self.rebasing, args)

        tilers = (Tiler(table, problem.dtype, self.careful, problem.totals) for table in problem.tables())
        tiles = (tile for tiler in tilers for tile in _tiles(tiler, self.size))
        return unpacked([across_processes(added(pipelined(of_tile, tiles, 1 if mesh else worker_count() + 2)))])
