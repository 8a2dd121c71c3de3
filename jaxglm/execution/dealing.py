"""Running tiles of lanes on every core, or on every device of a mesh."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxglm.execution.mesh import local_mesh
from jaxglm.execution.problem import Outcome, Problem
from jaxglm.execution.threads import eager_settings, for_each, worker_count
from jaxglm.programs import on_cpu
from jaxglm.solvers.procedure import Estimate
from jaxglm.solvers.status import RUNNING


def tile_workers() -> int:
    """How many tiles run at once."""
    mesh = local_mesh()
    return mesh.size if mesh is not None else worker_count() if on_cpu() else 1


def run_tiles(
    problem: Problem,
    groups: np.ndarray,
    deal: Callable[[np.ndarray], list[np.ndarray]],
    fit_tile: Callable[[np.ndarray, Any], Estimate],
    outcome: Outcome,
) -> None:
    """Fit the tiles that `deal` makes of some groups. Each leaves its slowest few, which are dealt again together.

    `fit_tile` takes a tile's members, and how many of them it may leave running.
    """
    status = outcome.estimates.status

    def fit(members: np.ndarray, stragglers: int) -> None:
        outcome.store(members, fit_tile(members, np.int32(stragglers)))
        problem.advance(int((status[members] != RUNNING).sum()))

    tiles = deal(groups)
    _share_out(lambda members: fit(members, len(members) // 10 if len(tiles) > 2 else 0), tiles)
    _share_out(lambda members: fit(members, 0), deal(groups[status[groups] == RUNNING]))


def _share_out(fit: Callable[[np.ndarray], None], tiles: list[np.ndarray]) -> None:
    mesh = local_mesh()
    if mesh is None:
        return for_each(fit, tiles, spare=1 if on_cpu() else 0)

    def fit_on(device: Any, members: np.ndarray) -> None:
        with eager_settings(), jax.default_device(device):
            fit(members)

    with contextlib.ExitStack() as stack:
        queues = [ThreadPoolExecutor(1) for _ in range(mesh.size)]
        for queue in queues:
            stack.callback(queue.shutdown, cancel_futures=True)
        owners = np.arange(len(tiles)) % mesh.size
        for job in [
            queues[own].submit(fit_on, mesh.devices[own], tile) for own, tile in zip(owners, tiles, strict=True)
        ]:
            job.result()
