"""One fit of modest size, whose wait is nearly all compilation."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from jaxglm.execution.problem import Outcome, Problem, as_batch
from jaxglm.execution.rowwise import FEW_ROWS
from jaxglm.execution.sizes import round_up
from jaxglm.execution.tiles import Tiles
from jaxglm.execution.widening import Widening, roomy_width
from jaxglm.model import Controls, Hints, Model
from jaxglm.programs import Effort, on_cpu, program
from jaxglm.rows import Rows, RowSource
from jaxglm.solvers.procedure import Estimate, estimate, optimise

_COMMON_ROWS = 8192
"""Up to here, the milliseconds that Python adds to a fit would outweigh its rows."""
_FEW_COLUMNS = 16
"""Up to here, all fits of few rows share one shape."""


def _fit_whole(rows: Rows, model: Model, controls: Controls, hints: Hints) -> Estimate:
    return estimate(optimise(RowSource(rows), model, controls, hints), hints)


@functools.cache
def _whole_program(effort: Effort) -> Callable[..., Estimate]:
    return program(_fit_whole, effort=effort, serial=True)


def fit_single(problem: Problem, group: int, controls: Controls, outcome: Outcome) -> None:
    """Common shapes are compiled whole. Others compile only their pass over the rows, in a third of the time."""
    groups, family, size = np.array([group]), problem.model.family, problem.sizes[group]
    least = _FEW_COLUMNS if size <= FEW_ROWS and family.width == 1 else 0
    widening = Widening(problem.model, width := roomy_width(problem, groups, least))
    is_common = size <= _COMMON_ROWS and (width <= _FEW_COLUMNS or family.width > 1)
    is_whole = is_common or controls.solver != "newton" or problem.model.has_kinks or not on_cpu()
    few = min(FEW_ROWS, round_up(32768 / widening.size))
    length = few if size <= few else round_up(size, 1 if is_whole else 2)
    batch = (
        problem.pack(groups, np.zeros(1, int), length, width, controls.careful),
        widening.hints(problem.hints_of(groups)),
    )
    rows, hints = jax.tree.map(lambda leaf: leaf[0], batch)
    effort = Effort.for_cells(length * width * family.width * family.row_cost)
    if is_whole:
        found = _whole_program(effort)(rows, widening.model, controls, hints)
    else:
        found = Tiles.of_few(rows, effort).fit(widening.model, controls, hints)
    outcome.store(groups, widening.narrowed(as_batch(found)))
