"""A penalty in the coordinates that the solver works in."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.linalg import diagonal, epsilon
from jaxglm.model import Model
from jaxglm.objective import split
from jaxglm.programs import bookkeeping
from jaxglm.rows import Rows, RowSource, Totals
from jaxglm.solvers.basis import Basis
from jaxglm.solvers.proximal import Restraint


class Moments(NamedTuple):
    """Of each column, under the weights."""

    means: Array
    deviations: Array
    """1 for a constant column that an intercept can stand in for, so that a penalty holds it at zero."""
    constant: Array


def _means(rows: Rows) -> Totals:
    return Totals(rows.design.rmatvec(rows.weights[None])[0])


def _central_sums(rows: Rows, means: Array) -> Totals:
    return Totals(rows.design.central_sums(rows.weights, means))


@bookkeeping
def _moments(rough: Array, sums: Array, intercept: Array) -> Moments:
    """A long sum leaves an error in the `rough` means, which would pass for the spread of a constant column."""
    error, squares = sums
    means, variances = rough + error, squares - error**2
    flat = variances <= (64 * epsilon(means) * means) ** 2 + error**2 / 16
    constant = flat & (intercept.any() | (means == 0))
    return Moments(means, jnp.where(flat, constant, jnp.sqrt(jnp.where(flat, 1, variances))), constant)


def column_moments(source: RowSource, model: Model) -> Moments | None:
    """None if the model's penalty needs none."""
    if model.penalty is None or (model.penalty.is_smooth and not model.penalty.standardize):
        return None
    means = source.total(_means).sums
    return _moments(means, source.total(_central_sums, means).sums, model.layout.intercept)


def _scales(model: Model, moments: Moments | None) -> Array:
    assert model.penalty is not None
    return moments.deviations if moments and model.penalty.standardize else jnp.ones_like(model.layout.precision)


@bookkeeping
def ridge_curvature(model: Model, moments: Moments | None) -> Array | None:
    """The Hessian of the penalty's quadratic part, for one predictor: a matrix, or its diagonal."""
    return None if model.penalty is None else model.penalty.curvature(_scales(model, moments), model.layout.intercept)


def _bounds(model: Model) -> tuple[Array, Array]:
    assert model.penalty is not None
    endless = jnp.full_like(model.layout.precision, jnp.inf)
    lower, upper = model.penalty.lower, model.penalty.upper
    return -endless if lower is None else lower, endless if upper is None else upper


@bookkeeping
def kinked_columns(model: Model, moments: Moments) -> Array:
    """The columns under a lasso or a bound. A basis must not mix them."""
    assert model.penalty is not None
    lower, upper = _bounds(model)
    lassoed = model.penalty.thresholds(model.layout.intercept) * _scales(model, moments) > 0
    return lassoed | jnp.isfinite(lower) | jnp.isfinite(upper)


@bookkeeping
def with_kinked(basis: Basis, model: Model, moments: Moments, kinked: Array) -> Basis:
    """A basis of the other columns, joined by these: centred, and scaled so that each group's norm stays round."""
    assert model.penalty is not None
    layout, groups, scales = model.layout, model.penalty.groups, _scales(model, moments)
    centring = (layout.uses[:, :, None] & layout.uses[:, None]).any(0) & layout.intercept[:, None]
    sizes = jnp.where(centring.any(0), moments.deviations, jnp.hypot(moments.deviations, moments.means))
    if groups is not None:
        scales = jnp.where(scales > 0, scales, 1)
        sizes = scales * jax.ops.segment_max(sizes / scales, groups, len(groups))[groups]
    matrix = (jnp.eye(len(sizes), dtype=sizes.dtype) - centring * moments.means) / sizes
    kept = kinked & (~moments.constant | (model.penalty.strengths(layout.intercept) > 0))
    return basis._replace(
        matrix=jnp.where(kept, matrix, basis.matrix),
        kept=basis.kept | kept,
        cancellation=jnp.where(kept, 1 + 2 * abs(moments.means) / sizes, basis.cancellation),
    )


def _for_parameters(model: Model, values: Array, for_extras: float) -> Array:
    family = model.family
    return jnp.pad(jnp.tile(values, family.width), (0, len(family.extras)), constant_values=for_extras)


@bookkeeping
def restraint_in(basis: Basis, model: Model, moments: Moments) -> tuple[Restraint, Array]:
    """The lasso and the bounds on `stretch * params`, and that stretch, which is 1 where the basis was built."""
    assert model.penalty is not None
    units, scales, groups = diagonal(basis.matrix), _scales(model, moments), model.penalty.groups
    built = jax.lax.stop_gradient(scales)
    thresholds = model.penalty.thresholds(model.layout.intercept) * built * abs(units)
    lower, upper = (
        jnp.where(
            basis.kept & jnp.isfinite(bound),
            jnp.nan_to_num(bound, posinf=0, neginf=0) / jnp.where(basis.kept, units, 1),
            sign * jnp.inf,
        )
        for bound, sign in zip(_bounds(model), (-1, 1), strict=True)
    )
    if groups is not None:
        size, width = len(groups), model.family.width
        groups = (groups + size * jnp.arange(width)[:, None]).ravel()
        groups = jnp.append(groups, size * width + jnp.arange(len(model.family.extras)))
    restraint = Restraint(
        _for_parameters(model, thresholds, 0),
        _for_parameters(model, lower, -jnp.inf),
        _for_parameters(model, upper, jnp.inf),
        groups,
    )
    return restraint, _for_parameters(model, jnp.where(built > 0, scales / jnp.where(built > 0, built, 1), 1), 1)


def _loose_columns(model: Model) -> Array:
    """Those in which a shift of every class's coefficient changes nothing at all."""
    assert model.penalty is not None
    lower, upper = _bounds(model)
    return (model.penalty.strengths(model.layout.intercept) == 0) & jnp.isinf(lower) & jnp.isinf(upper)


@bookkeeping
def with_gauge(quadratic: Array, model: Model) -> Array:
    """Add a term that makes each loose column's coefficients sum to zero over the classes."""
    width = model.family.width
    return quadratic + jnp.kron(jnp.ones((width, width), quadratic.dtype), jnp.diag(_loose_columns(model))) / width**2


def tidied(model: Model, params: Array) -> Array:
    """Parameters of the columns, freed of what a change of basis left: rounding at a bound, and a shifted gauge."""
    return _tidied(model, params) if model.has_kinks else params


@bookkeeping
def _tidied(model: Model, params: Array) -> Array:
    assert model.penalty is not None
    coef, extra = split(model.family, params)
    if model.family.has_gauge:
        coef = coef - _loose_columns(model) * coef.mean(0)
    for bound in _bounds(model) if model.penalty.has_bounds else ():
        near = jnp.isfinite(bound) & (abs(coef - bound) <= 4 * epsilon(coef) * abs(bound))
        coef = jnp.where(near, jax.lax.stop_gradient(bound) + (coef - jax.lax.stop_gradient(coef)), coef)
    return jnp.concatenate([coef.ravel(), extra])
