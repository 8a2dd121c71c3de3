"""Fitting every group of a problem: the quick way first, then with more care wherever that leaves a doubt."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.designs import Dense
from jaxglm.execution.lanes import SUSPECT, fit_lanes
from jaxglm.execution.limits import find_separations, limiting_problem
from jaxglm.execution.problem import Outcome, Problem
from jaxglm.execution.rowwise import map_rows
from jaxglm.execution.tiles import fit_tall
from jaxglm.families import Likelihood
from jaxglm.model import Controls
from jaxglm.objective import information_loss, row_curvature, split
from jaxglm.pytrees import cast_floats
from jaxglm.rows import Rows
from jaxglm.solvers.factor import conditioning_limit
from jaxglm.solvers.status import Status

_TALL_CELLS = 1 << 19


def is_tall(rows: np.ndarray | int, columns: int) -> np.ndarray:
    """Whether a fit is large enough to be worth all the cores by itself."""
    return np.asarray(rows) * max(columns, 8) > _TALL_CELLS


def fit_groups(problem: Problem, controls: Controls) -> Outcome:
    """Fit each group, and take the separated ones to their limits."""
    outcome, number = Outcome.empty(problem), problem.dtype.type
    status, model = outcome.estimates.status, problem.model
    trusting = controls.replace(separation_tol=number(-1))
    _attempt(problem, np.flatnonzero(problem.sizes), controls.replace(separation_tol=number(SUSPECT)), outcome)

    doubtful = np.flatnonzero((status != Status.CONVERGED) & (status != Status.NO_DATA))
    if model.family.separable and not model.firth:
        for groups in _manageable(problem, doubtful):
            _take_limits(problem, groups, trusting, outcome)
    unproved = status == Status.SEPARATION
    unproved[list(outcome.separations)] = False
    _attempt(problem, np.flatnonzero(unproved), trusting, outcome)
    _reweight(problem, trusting, outcome)
    return outcome


def _manageable(problem: Problem, groups: np.ndarray) -> list[np.ndarray]:
    """Batches of groups that are small enough to copy."""
    batch = problem.sizes[groups].cumsum() * problem.hints.free.shape[1] >> 23
    return np.split(groups, np.flatnonzero(np.diff(batch)) + 1) if len(groups) else []


def _run(problem: Problem, groups: np.ndarray, controls: Controls, outcome: Outcome) -> None:
    tall = is_tall(problem.sizes[groups], problem.table.columns.width) & (controls.solver == "newton")
    for group in groups[tall]:
        fit_tall(problem, group, controls, outcome)
        problem.advance(1)
    groups = groups[~tall]
    if len(groups):
        fit_lanes(problem, groups, controls, outcome)


def _attempt(problem: Problem, groups: np.ndarray, controls: Controls, outcome: Outcome) -> None:
    """Most fits need no rank check: a well-conditioned Hessian is the proof."""
    if not problem.model.needs_basis and controls.solver == "newton":
        _run(problem, groups, controls.replace(careful=False), outcome)
        status = outcome.estimates.status[groups]
        groups = groups[~is_settled(problem, outcome)[groups] & (status != Status.SEPARATION)]
    _run(problem, groups, controls, outcome)


def _accurate(problem: Problem, outcome: Outcome) -> np.ndarray:
    return outcome.estimates.conditioning >= conditioning_limit(problem.model.layout.precision)


def _take_limits(problem: Problem, groups: np.ndarray, controls: Controls, outcome: Outcome) -> None:
    estimates, suspects = outcome.estimates, problem.take(groups)
    found = find_separations(suspects, estimates.params[groups], estimates.free[groups])
    if not found:
        return
    groups = groups[list(found)]
    limiting = limiting_problem(
        suspects if len(groups) == len(suspects.sizes) else problem.take(groups), [*found.values()]
    )
    limiting = limiting.replace(hints=cast_floats(limiting.hints, problem.dtype))
    limits = Outcome.empty(limiting)
    _run(limiting, np.flatnonzero(limiting.sizes), controls, limits)
    _reweight(limiting, controls, limits)

    rest = limits.estimates
    split(problem.model.family, rest.params)[0][rest.status == Status.NO_DATA] = 0
    reached = np.isin(rest.status, (Status.CONVERGED, Status.NO_DATA))
    estimates.status[groups] = np.where(reached, Status.SEPARATION, rest.status)
    estimates.conditioning[groups] = 1
    for name in ("params", "root", "pearson", "at_edge"):
        getattr(estimates, name)[groups] = getattr(rest, name)
    outcome.separations.update((int(g), s) for g, s, ok in zip(groups, found.values(), reached, strict=True) if ok)


def _working_weights(family: Likelihood, y: Array, eta: Array, extra: Array) -> Array:
    rows = Rows(Dense(y), y, jnp.ones_like(y), eta, jnp.ones_like(y))
    return abs(jnp.trace(row_curvature(information_loss(rows, family, eta, extra), eta, extra)))


def _reweight(problem: Problem, controls: Controls, outcome: Outcome) -> None:
    """Where rows differ hugely in information, orthonormalise under the working weights and go on from there."""
    estimates, model = outcome.estimates, problem.model
    retries = model.family.has_optimum and controls.solver == "newton"
    hopeful = [Status.CONVERGED, *([Status.SINGULAR, Status.STALLED, Status.MAX_STEPS] * retries)]
    for _ in range(3):
        pending = np.flatnonzero(~_accurate(problem, outcome) & np.isin(estimates.status, hopeful))
        for groups in _manageable(problem, pending):
            again = problem.take(groups)
            coef, extra = split(model.family, estimates.params[groups])
            table, owner = again.table, np.repeat(np.arange(len(groups)), again.sizes)
            columns = table.columns.gather(slice(None))
            eta = np.concatenate(
                [b @ part for b, part in zip(coef, np.split(columns, again.bounds[1:-1], 1), strict=True)], 1
            )
            metric = map_rows(_working_weights, model.family, table.y, eta + table.offset.T, extra[owner].T)
            metric = np.nan_to_num(metric * table.weights) + 1e-300
            hints = again.hints.replace(free=estimates.free[groups], coef=coef, extra=extra)
            again = again.replace(
                table=table._replace(metric=metric / np.bincount(owner, metric)[owner]),
                model=model.replace(layout=model.layout.replace(precision=0 * model.layout.precision)),
                hints=cast_floats(hints, problem.dtype),
            )
            better = Outcome.empty(again)
            _run(again, np.arange(len(groups)), controls.replace(solver="newton"), better)
            same_rank = (better.estimates.free == hints.free).all(1)
            retained = better.estimates._replace(
                null=None, norms=None, steps=better.estimates.steps + estimates.steps[groups]
            )
            outcome.store(groups[same_rank], type(retained)(*(None if a is None else a[same_rank] for a in retained)))


def fit_plainly(problem: Problem, controls: Controls) -> Outcome:
    """Fit each group of a problem that cannot be separated."""
    outcome = Outcome.empty(problem)
    _attempt(problem, np.flatnonzero(problem.sizes), controls.replace(separation_tol=problem.dtype.type(-1)), outcome)
    return outcome


def evaluate_groups(problem: Problem, controls: Controls) -> Outcome:
    """Each group's score and information at the start that the hints give."""
    outcome = Outcome.empty(problem)
    _run(problem, np.flatnonzero(problem.sizes), controls.replace(solver="newton", max_steps=np.int32(0)), outcome)
    return outcome


def is_settled(problem: Problem, outcome: Outcome) -> np.ndarray:
    """Which fits converged, with a Hessian whose inverse can be trusted."""
    return (outcome.estimates.status == Status.CONVERGED) & _accurate(problem, outcome)
