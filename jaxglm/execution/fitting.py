"""Fitting every group of a problem: the quick way first, then with more care wherever that leaves a doubt."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.designs import Dense
from jaxglm.execution.bulky import MAX_CELLS, at_their_limit, find_bulky_separation, without_rows
from jaxglm.execution.lanes import SUSPECT, fit_lanes
from jaxglm.execution.limiting import find_separations, limiting_problem
from jaxglm.execution.mesh import local_mesh
from jaxglm.execution.problem import Outcome, Problem, Table
from jaxglm.execution.rowwise import map_rows
from jaxglm.execution.separation import Separation
from jaxglm.execution.single import fit_single
from jaxglm.execution.tall import SpreadProblem, fit_tall, is_tall
from jaxglm.families import Likelihood
from jaxglm.model import Controls
from jaxglm.objective import information_loss, row_curvature, split
from jaxglm.pytrees import cast_floats
from jaxglm.rows import Rows
from jaxglm.solvers.factor import conditioning_limit
from jaxglm.solvers.status import Status


def fit_groups(problem: Problem, controls: Controls) -> Outcome:
    """Fit each group, and take the separated ones to their limits."""
    outcome, number = Outcome.empty(problem), problem.dtype.type
    status, model = outcome.estimates.status, problem.model
    trusting = controls.replace(separation_tol=number(-1))
    _attempt(problem, np.flatnonzero(problem.sizes), controls.replace(separation_tol=number(SUSPECT)), outcome)
    if is_settled(problem, outcome).all():
        return outcome

    doubtful = np.flatnonzero((status != Status.CONVERGED) & (status != Status.NO_DATA))
    if model.family.separable and not model.firth:
        for groups in _manageable(problem, doubtful):
            _take_limits(problem, groups, controls, outcome)
    unproved = status == Status.SEPARATION
    unproved[list(outcome.separations)] = False
    _attempt(problem, np.flatnonzero(unproved), trusting, outcome)
    _reweight(problem, trusting, outcome)
    return outcome


def _manageable(problem: Problem, groups: np.ndarray) -> list[np.ndarray]:
    """Batches of groups that are small enough to copy. A bulky group is by itself."""
    bulky = _is_bulky(problem, groups)
    alone, groups = list(groups[bulky, None]), groups[~bulky]
    batch = problem.sizes[groups].cumsum() * problem.hints.free.shape[1] >> 23
    return alone + (np.split(groups, np.flatnonzero(np.diff(batch)) + 1) if len(groups) else [])


def _is_bulky(problem: Problem, groups: np.ndarray) -> np.ndarray:
    """Which groups must not be gathered into a dense matrix."""
    columns = problem.table.columns
    return (is_tall(problem.sizes[groups], columns.width) & columns.is_sparse) | isinstance(problem, SpreadProblem)


def _run(problem: Problem, groups: np.ndarray, controls: Controls, outcome: Outcome) -> None:
    if not len(groups):
        return
    tall = is_tall(problem.sizes[groups], problem.table.columns.width) & (controls.solver == "newton")
    tall |= _is_bulky(problem, groups) | (len(problem.sizes) == 1 and local_mesh() is not None)
    for group in groups[tall]:
        fit_tall(problem, group, controls, outcome)
        problem.advance(1)
    groups = groups[~tall]
    if len(groups) == 1:
        fit_single(problem, groups[0], controls, outcome)
        problem.advance(1)
    elif len(groups):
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


def _separated(
    problem: Problem, groups: np.ndarray, controls: Controls, outcome: Outcome
) -> tuple[dict[int, Separation], Problem]:
    """The separations of some of these groups, by position among them, and the problem of their limiting models."""
    suspects, ended, family = problem.take(groups), outcome.take(groups).estimates, problem.model.family
    bulky = _is_bulky(problem, groups).any()
    if bulky and not family.predictors:

        def attempt(rest: Problem) -> Outcome:
            own = Outcome.empty(rest)
            _run(rest, np.flatnonzero(rest.sizes), controls.replace(separation_tol=problem.dtype.type(SUSPECT)), own)
            return own

        if (separation := find_bulky_separation(suspects, ended, attempt)) is None:
            return {}, suspects
        suspects = suspects.replace(hints=suspects.hints.replace(coef=None))
        return {0: separation}, without_rows(suspects, functools.partial(at_their_limit, separation))
    if bulky and (isinstance(problem, SpreadProblem) or suspects.sizes[0] * ended.free.size * family.width > MAX_CELLS):
        return {}, suspects
    found = find_separations(suspects, ended.params, ended.free)
    if not found:
        return found, suspects
    separated = suspects if len(found) == len(groups) else problem.take(groups[list(found)])
    return found, limiting_problem(separated, [*found.values()])


def _take_limits(problem: Problem, groups: np.ndarray, controls: Controls, outcome: Outcome) -> None:
    found, limiting = _separated(problem, groups, controls, outcome)
    if not found:
        return
    estimates, groups = outcome.estimates, groups[list(found)]
    controls = controls.replace(separation_tol=problem.dtype.type(-1))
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


def _with_working_metric(
    family: Likelihood, coef: np.ndarray, extra: np.ndarray, starts: np.ndarray, table: Table
) -> Table:
    """`starts` are the first rows of the table's groups."""
    bounds = np.append(starts, len(table.y))
    owner, groups = np.repeat(np.arange(len(coef)), np.diff(bounds)), map(slice, bounds, bounds[1:])
    eta = np.concatenate([own @ table.columns.matrix(rows) for own, rows in zip(coef, groups, strict=True)], 1)
    metric = map_rows(_working_weights, family, table.y, eta + table.offset.T, extra[owner].T)
    return table._replace(metric=np.nan_to_num(metric * table.weights) + 1e-300)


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
            hints = again.hints.replace(free=estimates.free[groups], coef=coef, extra=extra)
            again = again.replace(
                model=model.replace(layout=model.layout.replace(precision=0 * model.layout.precision)),
                hints=cast_floats(hints, problem.dtype),
            )
            weigh = functools.partial(_with_working_metric, model.family, coef, extra, again.bounds[:-1])
            again = again.mapped(weigh) if len(groups) == 1 else again.replace(table=weigh(again.table))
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
