"""Fits of modest size, dealt into tiles of one shape that run on every core."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxglm.execution.batches import tile_program
from jaxglm.execution.dealing import run_tiles
from jaxglm.execution.problem import Outcome, Problem
from jaxglm.execution.sizes import round_up
from jaxglm.execution.widening import SMALL_CELLS, Widening, roomy_width
from jaxglm.model import Controls
from jaxglm.programs import Effort, on_cpu
from jaxglm.solvers.procedure import Estimate

FIRST_TRY_STEPS = 40
"""The steps that a tile gives its lanes before leaving them to a more careful attempt."""
SUSPECT = 1e-3
"""A step's `resistance` at which Newton's method stops and lets the data decide."""


class TileShape(NamedTuple):
    """A tile holds up to `lanes` groups, whose rows fill up to `chunks` chunks of `length`."""

    lanes: int
    chunks: int
    length: int
    ragged: bool
    """If not, each lane is one chunk."""


def tile_shape(sizes: np.ndarray, parameters: int, row_cost: int) -> TileShape:
    """One shape for groups of these sizes, however much they differ."""
    cells = (300_000 if on_cpu() else 1 << 26) // row_cost
    count, longest = len(sizes), round_up(max(sizes.max(), 16))
    small = count * (longest + 2 * parameters) * parameters < 4 * SMALL_CELLS
    length = longest if small else round_up(sizes.max(), 8)
    if small or length < 1.2 * sizes.mean():
        lanes = min(max(cells // ((length + 2 * parameters) * parameters), 1), round_up(max(count, 8)))
        return TileShape(lanes, lanes, length, False)
    # Longer chunks pad more; shorter ones have more sums to add up.
    length = round_up(max(np.sqrt(sizes.mean() * (4 + parameters / 3) / 1.4), 4))
    needed = -(-sizes // length)
    chunks = max(min(round_up(cells / (2 * parameters * length)), round_up(needed.sum())), round_up(needed.max()))
    return TileShape(round_up(min(chunks / needed.mean(), count), 4), chunks, length, True)


def _deal(groups: np.ndarray, needed: np.ndarray, shape: TileShape) -> Iterator[np.ndarray]:
    """The groups of each tile. Shuffling gives every tile the same mix of sizes."""
    order = np.random.default_rng(0).permutation(len(groups)) if shape.ragged else np.arange(len(groups))
    filled, first = np.concatenate([[0], needed[order].cumsum()]), 0
    while first < len(groups):
        stop = min(int(filled.searchsorted(filled[first] + shape.chunks, "right")) - 1, first + shape.lanes)
        yield groups[order[first:stop]]
        first = stop


def fit_lanes(problem: Problem, groups: np.ndarray, controls: Controls, outcome: Outcome) -> None:
    """Fit several groups."""
    sizes, family, width = problem.sizes, problem.model.family, roomy_width(problem, groups)
    effort = Effort.for_cells((sizes[groups] + 16).sum() * width * family.width * family.row_cost)
    widening = Widening(problem.model, width)
    shape = tile_shape(sizes[groups], widening.size, family.row_cost)
    needed, fit_tile = -(-sizes // shape.length), tile_program(effort)
    if not controls.careful:  # the few that need more get a smaller tile in the careful attempt
        controls = controls.replace(max_steps=np.minimum(controls.max_steps, FIRST_TRY_STEPS))
    settings = (widening.model, controls) if len(groups) <= shape.lanes else jax.device_put((widening.model, controls))

    def fit(members: np.ndarray, stragglers: np.int32) -> Estimate:
        lanes, owners, numbers = np.resize(members, shape.lanes), None, np.zeros(shape.chunks, int)
        if shape.ragged:  # spare chunks belong to no lane
            counts = np.append(needed[members], shape.chunks - needed[members].sum())
            owners = np.append(np.arange(len(members)), shape.lanes).astype(np.int32).repeat(counts)
            numbers = np.arange(shape.chunks) - (counts.cumsum() - counts).repeat(counts)
        chunk_groups = lanes if owners is None else lanes.take(owners, mode="clip")
        rows = problem.pack(chunk_groups, numbers, shape.length, width, controls.careful)
        found = fit_tile(
            (None if shape.ragged else 0, 0),
            rows,
            owners,
            widening.hints(problem.hints_of(lanes)),
            *settings,
            stragglers,
        )
        return widening.narrowed(found)

    run_tiles(problem, groups, lambda some: list(_deal(some, needed[some], shape)), fit, outcome)
