"""One fit on very many rows."""

import dataclasses

import numpy as np

from jaxglm.execution.problem import Outcome, Problem, Table, as_batch
from jaxglm.execution.shards import sharded
from jaxglm.execution.tiles import Tiles
from jaxglm.execution.tiling import tiled, without_columns
from jaxglm.model import Controls

_TALL_CELLS = 1 << 19


def is_tall(rows: np.ndarray | int, columns: int) -> np.ndarray:
    """Whether a fit is large enough to be worth all the cores by itself."""
    return np.asarray(rows) * max(columns, 8, columns**2 // 40) > _TALL_CELLS


@dataclasses.dataclass(frozen=True)
class SpreadProblem(Problem):
    """One fit whose rows are not all in this process's memory. Its `table` is only a sample of them.

    A subclass gives `source`, and overrides `tables`, `mapped` and `joined`.
    """

    def source(self, careful: bool) -> Tiles:
        """Every row."""
        raise NotImplementedError

    def take(self, groups: np.ndarray) -> Problem:
        return self


def own_table(problem: Problem, group: int) -> Table:
    """One group's rows. Its columns are not copied."""
    if len(problem.sizes) == 1 and problem.order is None:
        return problem.table
    index = np.arange(*problem.bounds[group : group + 2])
    index = index if problem.order is None else problem.order[index]
    return without_columns(problem.table, index)._replace(columns=problem.table.columns.view(index))


def fit_tall(problem: Problem, group: int, controls: Controls, outcome: Outcome) -> None:
    """Fit one group."""
    hints = problem.hints_of(group)
    if isinstance(problem, SpreadProblem):
        source = problem.source(controls.careful)
    else:
        source = sharded(tiled(own_table(problem, group), problem.dtype, controls.careful, len(hints.free)))
    outcome.store(np.array([group]), as_batch(source.fit(problem.model, controls, hints)))
