"""Many fits on the same rows of one design, which differ in response, weights or offset."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.designs import Dense, Paired
from jaxglm.execution.batches import SHARED_BLOCK, tile_program
from jaxglm.execution.columns import aligned_empty
from jaxglm.execution.dealing import run_tiles, tile_workers
from jaxglm.execution.lanes import FIRST_TRY_STEPS, SUSPECT
from jaxglm.execution.problem import Outcome, Problem
from jaxglm.execution.sizes import round_up, spans
from jaxglm.model import Controls, Hints
from jaxglm.programs import Effort, on_cpu
from jaxglm.rows import Rows
from jaxglm.solvers.procedure import Estimate


class Lanes(NamedTuple):
    """The rows' values in some fits: each has shape (fits, n), or (n,) if all fits share it."""

    y: np.ndarray
    weights: np.ndarray
    """Zero leaves a row out of one fit. Its other values must still be valid."""
    offset: np.ndarray
    """With a further axis of predictors before the last."""
    same_rows: bool
    """Whether no fit in the whole batch leaves a row out."""


def fit_shared(problem: Problem, lanes_of: Callable[[np.ndarray], Lanes], controls: Controls, outcome: Outcome) -> None:
    """Try every fit once. The problem's table holds the shared rows, and its hints have an entry for each fit."""
    table, dtype, model = problem.table, problem.dtype, problem.model
    (count, parameters), rows, width = problem.hints.free.shape, len(table.y), table.columns.width
    length = round_up(max(rows, 16), 8) if rows <= 4 * SHARED_BLOCK else round_up(rows / SHARED_BLOCK, 8) * SHARED_BLOCK
    cells = (1 << 17 if on_cpu() else 1 << 25) // (model.family.row_cost * model.family.width**2)
    in_cache = cells / (min(length, 4 * SHARED_BLOCK) + parameters**2 // 2)
    for_each_worker = max(count / tile_workers(), min(count, 8))
    lanes = round_up(min(max(min(in_cache, 8 * cells / length), 4), for_each_worker))

    def padded(values: np.ndarray, weigh: bool = False) -> np.ndarray:
        out = aligned_empty((*values.shape[:-1], length), dtype)
        out[..., :rows], out[..., rows:] = values, 0 if weigh else values[..., :1]
        if weigh:
            out /= out.sum(-1, keepdims=True)
        return out

    example = lanes_of(np.zeros(1, int))
    # Fits on the same rows and columns have the same basis, so the rank check costs next to nothing.
    common = example.same_rows and bool((problem.hints.free == problem.hints.free[0]).all())
    careful = common or model.needs_basis or controls.solver != "newton"
    controls = controls.replace(careful=careful, separation_tol=dtype.type(SUSPECT))
    if controls.solver == "newton":
        controls = controls.replace(max_steps=np.minimum(controls.max_steps, FIRST_TRY_STEPS))
    design = (Paired if width <= 32 and lanes >= 8 else Dense)(
        jax.device_put(padded(table.columns.gather(slice(None))))
    )
    fixed = Rows(
        design,
        jax.device_put(padded(example.y)),
        jax.device_put(padded(example.weights, weigh=True)),
        jax.device_put(padded(example.offset)),
        None if table.precision is None else jax.device_put(padded(table.precision)),
        jax.device_put(padded(np.ones(rows), weigh=True)) if careful else None,
    )
    own = {name: 0 for name, rank in (("y", 1), ("weights", 1), ("offset", 2)) if getattr(example, name).ndim > rank}
    own |= {"metric": 0} if careful and not example.same_rows else {}
    row_axes = jax.tree.map(lambda _: None, fixed).replace(**own)
    hint_axes = Hints(0, None if common else 0, 0, 0, 0)
    settings = jax.device_put((model, controls))
    fit_tile = tile_program(Effort.for_cells(count * rows * parameters * model.family.row_cost))

    def fit(members: np.ndarray, stragglers: np.int32) -> Estimate:
        filled = np.resize(members, lanes)
        values: Any = lanes_of(filled)._asdict()
        values["metric"] = values["weights"] > 0 if "metric" in own else None
        tile = fixed.replace(**{name: padded(values[name], weigh=name in ("weights", "metric")) for name in own})
        hints = problem.hints_of(filled)
        hints = hints.replace(free=hints.free[0]) if common else hints
        return fit_tile((row_axes, hint_axes), tile, None, hints, *settings, stragglers)

    groups = np.flatnonzero(problem.hints.total_weight)
    run_tiles(problem, groups, lambda some: [some[span] for span in spans(len(some), lanes)], fit, outcome)
