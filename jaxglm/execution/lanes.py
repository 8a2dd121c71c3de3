"""Fits of modest size, run side by side under `vmap`, a cache-sized tile of them at a time."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxglm.execution.problem import Outcome, Problem
from jaxglm.execution.threads import in_parallel, on_cpu
from jaxglm.execution.widening import Widening
from jaxglm.model import Controls, Hints, Model
from jaxglm.pytrees import select
from jaxglm.rows import Rows, RowSource, State, block_size
from jaxglm.solvers.newton import NewtonState
from jaxglm.solvers.procedure import Estimate, estimate, optimise

_TILE_CELLS = 90_000
_SMALL_CELLS = 200_000
_ACCELERATOR_TILE_CELLS = 1 << 26
_PROGRAM_CELLS = 600_000
"""The padding that is worth accepting to compile one program fewer."""


class _Lane(RowSource):
    """One lane of a tile. The tile stops waiting once no more than `stragglers` of its lanes are running."""

    def __init__(self, rows: Rows, block: int, stragglers: Array) -> None:
        super().__init__(rows, block)
        self.stragglers = stragglers

    def iterate(self, advance: Callable[[State], State], state: State) -> State:
        allowed = self.stragglers if isinstance(state, NewtonState) else 0
        return lax.while_loop(
            lambda now: lax.psum(now.running.astype(np.int32), "lanes") > allowed,
            lambda now: select(now.running, advance(now), now),
            state,
        )


@functools.partial(jax.jit, static_argnums=0)
def _fit_tile(axes: Any, rows: Rows, hints: Hints, model: Model, controls: Controls, stragglers: Array) -> Estimate:
    def fit_lane(rows: Rows, hints: Hints) -> Estimate:
        source = _Lane(rows, 4 * block_size(len(model.layout.intercept)), stragglers)
        return estimate(optimise(source, model, controls, hints), hints)

    return jax.vmap(fit_lane, (axes, 0), axis_name="lanes")(rows, hints)


def bucket_lengths(sizes: np.ndarray, parameters: int) -> np.ndarray:
    """The padded lengths that best trade wasted rows against the number of programs, in rising order."""
    cells = sizes.sum() * parameters
    ladder = 2 ** np.arange(4, 40)
    if len(sizes) == 1:
        ladder = ladder[ladder >= min(32768 // parameters, 1024)]
    elif cells > 8 * _PROGRAM_CELLS:
        ladder = np.sort(np.concatenate([ladder, ladder * 3 // 2]))
    counts = np.bincount(np.searchsorted(ladder, sizes))
    rungs, below = ladder[: len(counts)][counts > 0], np.concatenate([[0], counts[counts > 0].cumsum()])
    plans: list[tuple[float, list[int]]] = [(0, [])]  # the cheapest way to cover the first k rungs
    for top, length in enumerate(rungs, 1):
        padded = (below[top] - below[:top]) * length * parameters + max(_PROGRAM_CELLS, cells / 50)
        cost, lengths = min((plan[0] + extra, plan[1]) for plan, extra in zip(plans, padded, strict=True))
        plans.append((cost, [*lengths, int(length)]))
    return np.array(plans[-1][1])


def _lane_count(length: int, parameters: int, groups: int) -> int:
    if groups == 1:
        return 1
    cells = (length + 2 * parameters) * parameters
    if on_cpu():
        return max(_TILE_CELLS // cells, 1)
    return max(min(_ACCELERATOR_TILE_CELLS // cells, 1 << (groups - 1).bit_length()), 1)


def fit_lanes(problem: Problem, groups: np.ndarray, controls: Controls, outcome: Outcome, *, wait: bool) -> None:
    """Fit some groups. Unless told to `wait`, each tile leaves its slowest few RUNNING."""
    sizes, width = problem.sizes[groups], problem.table.columns.width
    roomy = -(-max(width, problem.least_width) // 8) * 8
    width = (
        roomy
        if (problem.bounds[-1] + 16 * len(problem.hints.free)) * roomy * problem.model.family.width < _SMALL_CELLS
        else width
    )
    widening = Widening(problem.model, width)
    parameters = widening.size
    lengths = bucket_lengths(sizes, parameters)
    buckets = np.searchsorted(lengths, sizes)
    tiles = []
    for bucket, length in enumerate(lengths.tolist()):
        members = groups[buckets == bucket]
        lanes = _lane_count(length, parameters, len(problem.hints.free) if on_cpu() else len(members))
        tiles += [(first, length, lanes, members[first : first + lanes]) for first in range(0, len(members), lanes)]
    tiles.sort(key=lambda tile: tile[0] > 0)  # one tile of each shape goes first, so that they compile side by side
    model, controls = jax.device_put((widening.model, controls)) if len(tiles) > 1 else (widening.model, controls)

    def fit_tile(tile: tuple[int, int, int, np.ndarray]) -> int:
        _, length, lanes, members = tile
        filled = np.resize(members, lanes)
        rows, axes = problem.pack(filled, width, length, controls.careful)
        stragglers = np.int32(0 if wait or len(members) < lanes else lanes // 10)
        found = _fit_tile(axes, rows, widening.hints(problem.hints_of(filled)), model, controls, stragglers)
        outcome.store(members, widening.narrowed(found))
        return len(members)

    for _ in in_parallel(fit_tile, tiles):
        pass
