"""One whole fit, on any source of rows: basis, start, optimum, covariance."""

from typing import NamedTuple

from jax import Array, lax

from jaxglm.families.likelihood import Likelihood, Point
from jaxglm.linalg import diagonal, dot
from jaxglm.model import Controls, Hints, Model
from jaxglm.objective import Curvature, Objective, parameter_owners, predictors, split
from jaxglm.programs import bookkeeping, hosted, program, xp
from jaxglm.pytrees import Leaf
from jaxglm.rows import Rows, RowSource, Totals
from jaxglm.solvers.basis import Basis, find_basis
from jaxglm.solvers.edges import EdgeWatch
from jaxglm.solvers.factor import Factor, factorise
from jaxglm.solvers.first_order import descend
from jaxglm.solvers.firth import FirthObjective
from jaxglm.solvers.in_place import InPlace
from jaxglm.solvers.newton import Newton, NewtonState
from jaxglm.solvers.penalised import (
    column_moments,
    kinked_columns,
    restraint_in,
    ridge_curvature,
    tidied,
    with_gauge,
    with_kinked,
)
from jaxglm.solvers.proximal import Restraint, independent_face
from jaxglm.solvers.sampled import run_sampled, run_thrifty
from jaxglm.solvers.status import RUNNING, Status


class Optimum(NamedTuple):
    """Where the solver ended, in the coordinates of `basis` if there is one."""

    objective: Objective
    basis: Basis | None
    state: NewtonState
    curvature: Curvature | None
    """The kind of Hessian that the state holds, if it is exact."""
    model: Model
    restraint: Restraint | None


class Estimate(NamedTuple):
    """The outcome of one fit. A batch adds a leading axis."""

    params: Array
    root: Array
    """`root.T @ root` inverts the information, at a dispersion of 1. It keeps twice the digits of that product."""
    free: Array
    """Which parameters were estimated: not those that are aliased, held, or absent from their predictor."""
    at_edge: Array
    """Whether the family's `Edge` was reached."""
    status: Array
    steps: Array
    conditioning: Array
    effective_df: Array
    pearson: Array | None
    """Pearson's statistic, where the dispersion is estimated."""
    decrement: Array
    """The score's square in the inverse information, at the last point evaluated: Rao's statistic."""
    heading: Array
    """The step that would come next."""
    null: Array | None
    norms: Array | None


def from_basis(family: Likelihood, basis: Array | None, vectors: Array) -> Array:
    """Parameter vectors, on the last axis, from the coordinates of a basis to those of the columns."""
    if basis is None:
        return vectors
    coef, extra = split(family, vectors)
    return xp.concatenate([dot(coef, basis.T).reshape(*extra.shape[:-1], -1), extra], -1)


@hosted
def quadratic_form(family: Likelihood, basis: Array | None, ridge: Array | None, pin: Array | None) -> Array | None:
    """The penalty's Hessian in the coordinates of a basis."""
    matrix = pin
    if ridge is not None:
        blocks = xp.kron(xp.eye(family.width, dtype=ridge.dtype), xp.diag(ridge) if ridge.ndim == 1 else ridge)
        matrix = xp.pad(blocks, (0, len(family.extras))) + (0 if pin is None else pin)
    if matrix is None or basis is None:
        return matrix
    return from_basis(family, basis.T, from_basis(family, basis.T, matrix).T)


def _project(rows: Rows, intercepts: Array) -> Totals:
    assert rows.metric is not None
    return Totals(rows.design.rmatvec(rows.metric * intercepts[:, None]))


@hosted
def _free(model: Model, hints: Hints, kept: Array | None) -> Array:
    uses = model.layout.uses if kept is None else model.layout.uses & kept
    return hints.free & xp.pad(uses.ravel(), (0, len(model.family.extras)), constant_values=True)


@bookkeeping
def _times_inverse(vectors: Array, upper: Array) -> Array:
    return lax.linalg.triangular_solve(upper, vectors, transpose_a=True)


@hosted
def _assemble_start(
    model: Model, hints: Hints, basis: Basis | None, own: Point, nearest: Array | None, free: Array
) -> Array:
    """The caller's start, or the fit with intercepts alone, or the `nearest` thing to that among the columns."""
    coef = hints.coef
    if coef is None:  # an intercept comes first, so every basis leaves it as it is
        coef = own.eta[:, None] * model.layout.intercept if nearest is None else nearest
    elif basis is not None:
        matrix = basis.matrix + xp.diag(~basis.kept)
        coef = _times_inverse(xp.where(basis.kept, coef, 0), matrix)
    extra = xp.where(xp.isnan(hints.extra), own.extra, hints.extra)
    return xp.concatenate([xp.where(split(model.family, free)[0], coef, 0).ravel(), extra])


def _start(source: RowSource, model: Model, hints: Hints, basis: Basis | None, free: Array) -> Array:
    own = source.start(model.family)
    nearest = None if model.layout.has_intercepts else source.total(_project, own.eta).sums
    return _assemble_start(model, hints, basis, own, nearest, free)


def _comparable(model: Model) -> Leaf:
    """In an orthonormal basis the coefficients of one predictor share a scale."""
    owner = parameter_owners(model.family, len(model.layout.intercept))
    return owner == owner[:, None]


def pose(
    source: RowSource, model: Model, basis: Basis | None, ridge: Array | None, hints: Hints | None, free: Array
) -> Objective:
    """The smooth part of what is minimised, for a source that is in the coordinates of the basis."""
    family, quadratic, pin = model.family, None, hints and hints.pin
    if ridge is not None or pin is not None:
        quadratic = quadratic_form(family, None if basis is None else basis.matrix, ridge, pin)
    if model.has_kinks and family.has_gauge:
        family, quadratic = family.without_gauge(), with_gauge(quadratic, model)
    parts = source, family, quadratic, free
    return FirthObjective(*parts, hints.total_weight) if hints and model.firth else Objective(*parts)


def optimise(source: RowSource, model: Model, controls: Controls, hints: Hints) -> Optimum:
    """Find the optimum. A careful fit leaves the source in the coordinates of its basis."""
    moments = column_moments(source, model)
    ridge, basis, restraint = None if model.penalty is None else ridge_curvature(model, moments), None, None
    if controls.careful:
        pin = hints.pin if model.anchored else None
        pull = ridge if pin is None else split(model.family, diagonal(pin))[0].mean(0)
        wanted = split(model.family, _free(model, hints, None))[0].any(0)
        if model.has_kinks:
            assert moments is not None
            kinked = wanted & kinked_columns(model, moments)
            basis = with_kinked(find_basis(source, model.layout, wanted & ~kinked, pull), model, moments, kinked)
            restraint = restraint_in(basis, model, moments)[0]
        else:
            basis = find_basis(source, model.layout, wanted, pull)
        source.rebase(basis.matrix, basis.cancellation)
    free = _free(model, hints, None if basis is None else basis.kept)
    objective = pose(source, model, basis, ridge, hints, free)
    newton = Newton(objective, controls, None if basis is None else _comparable(model), EdgeWatch.of(model), restraint)
    start = _start(source, model, hints, basis, free)

    curvature = Curvature.OBSERVED
    if controls.solver != "newton":
        # Newton steps confirm the optimum, so that a status means the same whatever the solver.
        params, steps, status = descend(objective, start, controls)
        newton = newton._replace(controls=controls.replace(max_steps=steps + 100))
        state = newton.run(newton.init(params)._replace(steps=steps, status=status))
    elif source.is_stepwise and controls.max_steps:
        state, curvature = run_sampled(newton, start, model.layout if basis is None else None)
    elif isinstance(source, InPlace) and restraint is None and basis is not None and not model.family.is_quadratic:
        state = run_thrifty(newton, source, start)
    else:
        state = newton.run(newton.init(start))
    return Optimum(objective, basis, _conclude(state), curvature if objective.exact_hessian else None, model, restraint)


@hosted
def _conclude(state: NewtonState) -> NewtonState:
    """Leave the answer in `trial`."""
    # Likelihoods go on past the edge of the mean's range where they can, so an optimum may lie beyond it.
    decided = (state.status == RUNNING) | (state.status == Status.SEPARATION)
    status = xp.where(state.best.outside & ~decided, xp.int32(Status.BOUNDARY), state.status)
    return state._replace(status=status, trial=xp.where(status == Status.CONVERGED, state.trial, state.best.params))


def pearson_total(rows: Rows, family: Likelihood, params: Array) -> Totals:
    """Pearson's statistic."""
    point = family.point(predictors(rows, family, params), split(family, params)[1])
    return Totals(dot(rows.weights, family.squared_residual(rows.y, point)))


@program
def on_face(restraint: Restraint, hessian: Array, state: NewtonState) -> tuple[Array, Factor]:
    """Which parameters a small change in the data would move, and the factor of their Hessian."""
    hessian = hessian + restraint.hessian(state.trial)
    face = independent_face(restraint, hessian, state.trial, state.moving)
    return face, factorise(hessian, face)


def estimate(optimum: Optimum, hints: Hints) -> Estimate:
    """Add the covariance, and return to the coordinates of the columns."""
    objective, basis, state, curvature, model, restraint = optimum
    family, factor, face = objective.family, state.best.factor, objective.free
    hessian: Array | None = state.best.hessian
    if curvature is not objective.information:
        hessian = Objective.evaluate(objective, state.trial, state.step, objective.information).hessian
        factor = factorise(hessian, state.moving)
    if restraint is not None:
        face, factor = on_face(restraint, hessian, state)
        state = state._replace(best=state.best._replace(factor=factor))
    pearson = objective.source.total(pearson_total, family, state.trial).sums if family.free_dispersion else None
    report = _report(model, basis, state, factor, objective.free, face, objective.quadratic, restraint)
    return _weighted(report._replace(pearson=pearson), hints.total_weight)


@hosted
def _weighted(report: Estimate, total_weight: Array) -> Estimate:
    """From weights that sum to 1 to the caller's own."""
    pearson = None if report.pearson is None else report.pearson * total_weight
    root = report.root / xp.sqrt(total_weight)
    return report._replace(root=root, pearson=pearson, decrement=report.decrement * total_weight)


_bend = program(Restraint.hessian)


@hosted
def _report(
    model: Model,
    basis: Basis | None,
    state: NewtonState,
    factor: Factor,
    free: Array,
    face: Array,
    quadratic: Array | None,
    restraint: Restraint | None,
) -> Estimate:
    family, matrix = model.family, None if basis is None else basis.matrix
    if quadratic is not None and restraint is not None:
        quadratic = quadratic + _bend(restraint, state.trial)
    root = from_basis(family, matrix, factor.root)
    standard_score = dot(factor.root, state.best.gradient)
    shrinkage = 0 if quadratic is None else diagonal(dot(dot(factor.root, quadratic), factor.root.T)).sum()
    return Estimate(
        params=tidied(model, from_basis(family, matrix, state.trial)),
        root=xp.where(factor.definite, root, xp.nan),
        free=free,
        at_edge=(free != state.moving).any(),
        status=state.status,
        steps=state.steps,
        conditioning=xp.minimum(factor.conditioning, state.best.factor.conditioning),
        effective_df=split(family, face)[0].sum(dtype=root.dtype) - shrinkage,
        pearson=None,
        decrement=xp.where(factor.definite, dot(standard_score, standard_score), xp.nan),
        heading=from_basis(family, matrix, state.best.direction),
        null=None if basis is None else basis.null,
        norms=None if basis is None else basis.norms,
    )
