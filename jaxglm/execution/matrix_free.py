"""Fits with more parameters than a Hessian matrix allows."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from jaxglm.execution.bulky import at_their_limit, without_rows
from jaxglm.execution.problem import Outcome, Problem
from jaxglm.execution.separation import Separation
from jaxglm.execution.shards import sharded
from jaxglm.execution.tall import SpreadProblem
from jaxglm.execution.tiles import Tiles
from jaxglm.execution.tiling import Tiler, start_rows
from jaxglm.model import Controls
from jaxglm.objective import Objective
from jaxglm.solvers.matrix_free import MatrixFree, Minimum
from jaxglm.solvers.penalised import column_moments, ridge_curvature
from jaxglm.solvers.procedure import pearson_total
from jaxglm.solvers.status import Status


def matrix_free(problem: Problem, controls: Controls) -> MatrixFree:
    """The solver for a problem of one group."""
    model, table, extras = problem.model, problem.table, len(problem.model.family.extras)
    free = problem.hints.free[0] & np.pad(model.layout.uses.ravel(), (0, extras), constant_values=True)
    if isinstance(problem, SpreadProblem):
        source = problem.source(False)
    else:
        source = sharded(Tiles(Tiler(table, problem.dtype, False).tiles(len(free)), start_rows(table, problem.dtype)))
    ridge = np.zeros(len(free), problem.dtype)
    if model.penalty is not None:
        own = ridge_curvature(model, column_moments(source, model))
        ridge[: len(free) - extras] = np.tile(np.asarray(own), model.family.width)
    return MatrixFree(Objective(source, model.family, None, free), ridge, controls, model.layout)


def first_params(problem: Problem, solver: MatrixFree) -> np.ndarray:
    """The caller's start, or the fit with intercepts alone."""
    layout, hints = problem.model.layout, problem.hints_of(0)
    own = jax.tree.map(np.asarray, solver.objective.source.start(problem.model.family))
    coef = own.eta[:, None] * (layout.uses & layout.intercept) if hints.coef is None else hints.coef
    return np.concatenate([coef.ravel(), np.where(np.isnan(hints.extra), own.extra, hints.extra)], dtype=problem.dtype)


def outcome_of(problem: Problem, solver: MatrixFree, found: Minimum) -> Outcome:
    """What every matrix-free fit reports."""
    outcome, objective = (
        Outcome.at(problem.model, found.params[None].astype(float), found.status, whole=False),
        solver.objective,
    )
    estimates = outcome.estimates
    estimates.steps[0], estimates.free[0], estimates.heading[0] = found.steps, objective.free, found.heading
    if objective.family.free_dispersion:
        pearson = objective.source.total(pearson_total, objective.family, found.params).sums
        estimates.pearson[0] = pearson * problem.hints.total_weight[0]
    if found.status == Status.SEPARATION:  # so that it moves no row by more than 1
        estimates.heading[0] /= solver.judge(found.params, solver.evaluate(found.params), found.heading)[2]
    return outcome


def unknown_columns(unknown: np.ndarray) -> np.ndarray:
    """A column for `Estimate.null` that every row with an entry in one of these columns violates."""
    return unknown * np.random.default_rng(0).uniform(1, 2, len(unknown))


def with_limits(problem: Problem, controls: Controls, attempt: Callable[[Problem, Controls], Outcome]) -> Outcome:
    """Make an attempt. If that shows separation, fit the rows that it leaves."""
    outcome = attempt(problem, controls)
    ended, width = outcome.estimates, problem.table.columns.width
    if ended.status[0] != Status.SEPARATION:
        return outcome
    ended.status[0] = Status.SINGULAR
    if problem.model.family.predictors:
        return outcome
    direction = ended.heading[:, :width]
    direction = np.where(abs(direction) * ended.norms > 1e-4 * (abs(direction) * ended.norms).max(), direction, 0)
    limits = np.where(direction == 0, 0, np.copysign(np.inf, direction))
    separation = Separation(direction, direction[None], limits, np.zeros(width), 0, floor=1e-3)
    remaining = without_rows(problem, functools.partial(at_their_limit, separation))
    if not remaining.sizes[0] or (rest := attempt(remaining, controls).estimates).status[0] != Status.CONVERGED:
        return outcome
    limits[(ended.free & ~rest.free)[:, :width] & (limits == 0)] = np.nan
    rest.status[0], rest.steps[0] = Status.SEPARATION, rest.steps[0] + ended.steps[0]
    return Outcome(rest._replace(free=ended.free, null=ended.null, norms=ended.norms), {0: separation})


def _is_identified(solver: MatrixFree, params: np.ndarray) -> bool:
    """Whether the Hessian's product with a random vector gives that vector back."""
    curvature, tolerance = solver.curvature(params), np.finfo(params.dtype).eps ** 0.65
    scale = np.sqrt(curvature.diagonal)
    probe = np.where(curvature.moving, np.random.default_rng(0).normal(size=len(params)) / scale, 0).astype(
        params.dtype
    )
    (found,), solved = curvature.solve(curvature.times(probe[None]), tolerance)
    return solved and abs((found - probe) * scale).max() < tolerance**0.25


def _attempt(problem: Problem, controls: Controls) -> Outcome:
    solver, width = matrix_free(problem, controls), problem.table.columns.width
    start = first_params(problem, solver)
    found = solver.minimise(start)
    loose = (solver.objective.free & (solver.ridge == 0))[:width] & ~problem.model.layout.intercept
    if not loose.any():
        return outcome_of(problem, solver, found)
    if found.status == Status.CONVERGED and not _is_identified(solver, found.params):
        found = found._replace(status=Status.SINGULAR)
    estimates, first = outcome_of(problem, solver, found).estimates, solver.curvature(start)
    estimates.free[0], estimates.norms[0] = first.moving, np.sqrt(first.diagonal[:width])
    return Outcome(estimates._replace(null=unknown_columns(loose & ~first.moving[:width])[None, :, None]), {})


def fit_matrix_free(problem: Problem, controls: Controls) -> Outcome:
    """Fit a problem of one group. Columns of zeros are aliased, and any other dependence makes the fit singular."""
    return with_limits(problem, controls, _attempt)
