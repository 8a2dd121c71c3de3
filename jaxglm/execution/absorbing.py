"""Fits with absorbed factors: the design is an intercept that stays at zero, the slopes, and then the factors' codes.

The slopes are replaced by their orthonormal residuals on the factors. That finds the aliased ones, and leaves a
problem on which conjugate gradients converge quickly.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm import families
from jaxglm.execution.blocks import Coded
from jaxglm.execution.columns import Columns
from jaxglm.execution.matrix_free import outcome_of, with_limits
from jaxglm.execution.problem import Outcome, Problem, Table
from jaxglm.execution.threads import serial_blas
from jaxglm.execution.tiles import Tiles
from jaxglm.execution.tiling import Tiler, start_rows
from jaxglm.families import Likelihood
from jaxglm.model import Controls
from jaxglm.objective import Curvature, Objective
from jaxglm.solvers.basis import find_basis
from jaxglm.solvers.matrix_free import PROOF, MatrixFree, Minimum
from jaxglm.solvers.status import Status


class _Residuals(NamedTuple):
    """The orthonormal residuals of the slopes."""

    values: np.ndarray
    """Shape (slopes, n). Zero for an aliased slope."""
    combinations: np.ndarray
    """Shape (slopes, p): each as a combination of the design's columns."""
    kept: np.ndarray
    null: np.ndarray
    norms: np.ndarray


def _solver(problem: Problem, table: Table, family: Likelihood, controls: Controls) -> MatrixFree:
    size = table.columns.width + len(family.extras)
    source = Tiles(Tiler(table, problem.dtype, False).sparse(4 * size), start_rows(table, problem.dtype))
    return MatrixFree(
        Objective(source, family, None, np.ones(size, bool)), np.zeros(size, problem.dtype), controls, None
    )


def _residuals(problem: Problem, slopes: np.ndarray, factors: list[Coded], controls: Controls) -> _Residuals:
    (count, rows), dtype, table = slopes.shape, problem.dtype, problem.table
    means, norms = slopes.mean(1), np.sqrt(np.einsum("jn,jn->j", slopes, slopes) / rows)
    slopes -= means[:, None]
    spreads = np.sqrt(np.einsum("jn,jn->j", slopes, slopes) / rows)
    table = table._replace(columns=Columns([*slopes, *factors], rows))
    linear = _solver(problem, table, families.resolve("gaussian", dtype), controls)
    tolerance = np.finfo(dtype).eps ** 0.66
    curvature, centred = linear.curvature(0 * linear.ridge), slopes
    for accuracy in (1e-4, tolerance):  # rough residuals will do, unless they are nearly dependent
        directions = curvature.profile(np.arange(count), accuracy, True)[0].astype(float)
        slopes, first = centred.copy(), count
        for factor in factors:
            for values, effects in zip(slopes, directions[:, first : first + factor.width], strict=True):
                values += effects.take(factor.slots[0].codes)
            first += factor.width
        scale = np.where(spreads > 0, spreads, 1) * np.sqrt(rows)
        if np.linalg.eigvalsh(slopes @ slopes.T / scale / scale[:, None])[0] > 1e-2:
            break
    directions[:, count : count + factors[0].width] -= means[:, None]

    # What is left of a slope is compared with the slope itself, and with the accuracy of the iteration.
    left = np.sqrt(np.einsum("jn,jn->j", slopes, slopes) / rows)
    noise = np.maximum(problem.model.layout.precision[1 : 1 + count] * norms, tolerance**0.66 * spreads)
    layout = jax.tree.map(lambda leaf: leaf[..., 1 : 1 + count], problem.model.layout)
    layout = layout.replace(precision=np.where(left > 0, noise / left, 1).astype(dtype))
    plain = Tiler(table._replace(columns=Columns(list(slopes), rows)), dtype, True).tiles(0)
    basis = jax.tree.map(
        np.asarray, find_basis(Tiles(plain, linear.objective.source.rows), layout, np.ones(count, bool), None)
    )
    return _Residuals(
        basis.matrix.T @ slopes, basis.matrix.T @ directions, basis.kept, directions.T @ basis.null, norms
    )


def _minimise(solver: MatrixFree, start: np.ndarray, levels: np.ndarray, observed: bool) -> tuple[Minimum, np.ndarray]:
    """The minimum, and the root of the covariance of all but the levels."""
    kind = Curvature.OBSERVED if observed else solver.objective.information
    chosen, tamed = np.flatnonzero(solver.objective.free & ~levels), levels * solver.objective.family.link.unitless
    steps = 0
    for _ in range(12):
        found = solver.minimise(start, tamed)
        found = found._replace(steps=(steps := steps + found.steps))
        if found.status != Status.CONVERGED or not len(chosen):
            return found, np.zeros((1, len(start)))
        # An iteration can overlook a direction of little curvature, as under separation. An exact step cannot.
        root, seen = solver.curvature(found.params, kind).root(chosen, True), solver.evaluate(found.params)
        if np.isnan(root).any():
            break
        step = -(root @ seen.gradient) @ root
        size, resistance, _ = solver.judge(found.params, seen, step)
        if size <= 100:
            return found._replace(params=found.params + step), root
        if resistance <= PROOF:
            return Minimum(found.params, Status.SEPARATION, steps, step), root
        start = found.params + step
    return found._replace(status=Status.SINGULAR), np.zeros((1, len(start)))


def _attempt(count: int, observed: bool, problem: Problem, controls: Controls) -> Outcome:
    table, family, rows = problem.table, problem.model.family, len(problem.table.y)
    leaves: list[Any] = list(table.columns.leaves())
    factors = leaves[-count:]
    slopes = Columns(leaves[:-count], rows).gather(slice(None))[1:]
    residuals, width = _residuals(problem, slopes, factors, controls), table.columns.width - 1
    solver = _solver(problem, table._replace(columns=Columns([*residuals.values, *factors], rows)), family, controls)
    free = np.pad(residuals.kept, (0, len(solver.ridge) - len(slopes)), constant_values=True)
    solver = dataclasses.replace(solver, objective=dataclasses.replace(solver.objective, free=free))

    own = jax.tree.map(np.asarray, solver.objective.source.start(family))
    start, numbers = np.concatenate([np.zeros(width), own.extra], dtype=problem.dtype), np.arange(len(free))
    start[len(slopes) : len(slopes) + factors[0].width] = own.eta
    found, root = _minimise(solver, start, (numbers >= len(slopes)) & (numbers < width), observed)
    if observed:  # a root is that of a dispersion of 1, even where the kernel holds one
        root[:, :width] /= np.sqrt(family.kernel_dispersion(found.params[width:, None]))

    def in_columns(vectors: np.ndarray) -> np.ndarray:
        out = np.pad(vectors.astype(float), [(0, 0), (1, 0)])
        out[:, 1 : 1 + len(slopes)] = 0
        out[:, 1 : 1 + width] += vectors[:, : len(slopes)] @ residuals.combinations
        return out

    estimates = outcome_of(problem, solver, found).estimates
    estimates = estimates._replace(
        params=in_columns(estimates.params),
        heading=in_columns(estimates.heading),
        root=in_columns(root)[None] / np.sqrt(float(problem.hints.total_weight[0])),
        free=np.append(False, free)[None],
        null=np.pad(residuals.null, [(1, 0), (1, 0)])[None],
        norms=np.concatenate([[1], residuals.norms, np.ones(width - len(slopes))])[None],
    )
    return Outcome(estimates, {})


@serial_blas()
def fit_absorbed(count: int, observed: bool, problem: Problem, controls: Controls) -> Outcome:
    """Fit a problem of one group, whose last `count` blocks of columns are absorbed.

    How the levels follow a slope depends on the kind of information, so `observed` errors need a root of their own.
    """
    return with_limits(problem, controls, functools.partial(_attempt, count, observed))
