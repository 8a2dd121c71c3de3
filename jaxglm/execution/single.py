"""One fit of modest size, whose wait is nearly all compilation."""

import jax
import numpy as np

from jaxglm.execution.batches import tile_program
from jaxglm.execution.lanes import round_up
from jaxglm.execution.problem import Outcome, Problem
from jaxglm.execution.rowwise import FEW_ROWS
from jaxglm.execution.tiles import Tiles
from jaxglm.execution.widening import Widening, roomy_width
from jaxglm.model import Controls
from jaxglm.programs import Effort, on_cpu

_FEW_COLUMNS = 16
"""Up to here, all fits of few rows share one shape."""


def fit_single(problem: Problem, group: int, controls: Controls, outcome: Outcome) -> None:
    """The commonest shape is compiled whole. Any other compiles only its pass over the rows, in a third of the time."""
    groups, family, size = np.array([group]), problem.model.family, problem.sizes[group]
    least = _FEW_COLUMNS if size <= FEW_ROWS and family.width == 1 else 0
    widening = Widening(problem.model, width := roomy_width(problem, groups, least))
    few = min(FEW_ROWS, round_up(65536 / widening.size))
    length = few if size <= few else round_up(size, 2)
    rows = problem.pack(groups, np.zeros(1, int), length, width, controls.careful)
    hints, effort = (
        widening.hints(problem.hints_of(groups)),
        Effort.for_cells(length * width * family.width * family.row_cost),
    )

    is_common = size <= FEW_ROWS and width <= _FEW_COLUMNS
    if is_common or controls.solver != "newton" or problem.model.has_kinks or not on_cpu():
        found = tile_program(effort)((0, 0), rows, None, hints, widening.model, controls, np.int32(0))
    else:
        rows, hints = jax.tree.map(lambda leaf: leaf[0], (rows, hints))
        found = Tiles.of_few(rows, effort).fit(widening.model, controls, hints)
    outcome.store(groups, widening.narrowed(found))
