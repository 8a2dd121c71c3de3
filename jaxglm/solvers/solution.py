"""What `solve` returns, and what follows from it. All of it is pure and differentiable."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxglm.families.likelihood import Spread
from jaxglm.linalg import diagonal, dot
from jaxglm.model import Model
from jaxglm.objective import Curvature, Objective, predictors, row_derivatives, split
from jaxglm.pytrees import Pytree, static
from jaxglm.rows import RowSource
from jaxglm.solvers.arrays import Arrays, Inputs, coefficient_positions
from jaxglm.solvers.basis import Basis
from jaxglm.solvers.factor import factorise
from jaxglm.solvers.implicit import gate
from jaxglm.solvers.penalised import column_moments, restraint_in, ridge_curvature, tidied
from jaxglm.solvers.procedure import from_basis, pearson_total, pose


class Solved(Pytree):
    """The solver's own account of a solution."""

    model: Model
    basis: Basis
    root: Array
    """The parameters, in the coordinates of the basis."""
    face: Array
    """Which of them a small change in the data would move."""
    ok: Array
    widths: tuple[int, ...] = static()
    """The number of columns in each part."""
    given: tuple[str, ...] = static()
    """Which of the optional arguments with a value for each row the fit had."""

    def params(self, root: Array) -> Array:
        """In the coordinates of the columns."""
        return tidied(self.model, from_basis(self.model.family, self.basis.matrix, root))

    def coef(self, root: Array) -> Array:
        """As they are reported."""
        family, params = self.model.family, self.params(root)
        coef = params[coefficient_positions(family, self.widths)]
        return jnp.concatenate([family.cuts(coef[0], split(family, params)[1]), coef[1:]]) if family.cut_names else coef

    def read(self, X: ArrayLike, y: ArrayLike | None, given: dict[str, Any], *, training: bool = False) -> Arrays:
        """Rows, checked against the fit. New rows may have weights and trials of their own."""
        if self.root.ndim > 1:
            raise ValueError("this is a batch of solutions: call its methods under vmap")
        for name in ("offset", "zero", *("weights", "trials") * training):
            if (name in self.given) != (given.get(name) is not None):
                raise ValueError(
                    f"the fit had {'' if name in self.given else 'no '}{name}=, and these rows must match it"
                )
        arrays = Arrays.of(self.model.family, self.root.dtype, X, y, **given)
        wanted = [width - self.model.layout.has_intercepts for width in self.widths]
        if [part.shape[1] for part in arrays.parts] != wanted:
            raise ValueError(f"X must have {wanted[0]} columns, and any zero matrix {wanted[-1]}, as in the fit")
        return arrays

    def inputs(self, arrays: Arrays) -> Inputs:
        """Rows that pass no derivative back unless there is an estimate."""
        inputs = arrays.inputs(self.model.family, self.model.layout.has_intercepts)
        return gate(self.ok, inputs).keeping(arrays.counted)

    def or_nan(self, values: Array) -> Array:
        """NaN unless there is an estimate."""
        return jnp.where(self.ok, values, jnp.nan)


class Solution(NamedTuple):
    """What `solve` returns: a pytree of arrays. Its methods take rows as `solve` does, and work under any transform."""

    coef: Array
    """In the order of `Fit.names`: the intercept first, and the parts of a vector predictor in turn. NaN if none."""
    aux: dict[str, Array]
    """The family's extra parameters."""
    aliased: Array
    """Which coefficients are held at zero because their column depends on earlier ones."""
    converged: Array
    status: Array
    """A `Status` code."""
    steps: Array
    solved: Solved
    """What the methods need. Its contents may change."""

    def predict(self, X: ArrayLike, scale: str = "response", *, offset: Any = None, zero: Any = None) -> Array:
        """The mean of each row (for classes, their probabilities), or with `scale="link"` its linear predictor."""
        if scale not in ("response", "link"):
            raise ValueError(f"scale must be 'response' or 'link', not {scale!r}")
        name = self.solved.model.family.scale_name
        arrays = self.solved.read(X, None, {"offset": offset, "zero": zero})
        return _predict(self.solved, arrays, 1.0 if name is None else self.aux[name] ** 2, scale == "link")

    def loglik(self, X: ArrayLike, y: ArrayLike, *, dispersion: ArrayLike | None = None, **given: Any) -> Array:
        """The log-likelihood of some rows, with all its constants.

        Where the family has a dispersion, that is by default these rows' mean deviance, as for `Fit.loglik`.
        """
        family = self.solved.model.family
        if not family.has_density:
            raise ValueError(f"the {family.name} family has no log-likelihood here; use deviance")
        if dispersion is not None and not family.free_dispersion:
            raise ValueError(f"the {family.name} family has no dispersion to set")
        return _loglik(self.solved, self.solved.read(X, y, given), dispersion)

    def deviance(self, X: ArrayLike, y: ArrayLike, **given: Any) -> Array:
        """The deviance of some rows."""
        if not self.solved.model.family.has_deviance:
            raise ValueError(f"the {self.solved.model.family.name} family has no deviance; use loglik")
        return _deviance(self.solved, self.solved.read(X, y, given))

    def cov(self, X: ArrayLike, y: ArrayLike, **given: Any) -> Array:
        """The covariance matrix of `coef`, from the training rows. It is zero for a coefficient that is held.

        With a penalty it inverts the penalised information: a Laplace approximation, not a basis for tests.
        """
        return _cov(self.solved, self.solved.read(X, y, given, training=True))

    def loo_loss(self, X: ArrayLike, y: ArrayLike, **given: Any) -> Array:
        """The approximate leave-one-out loss of the training rows, from one Newton step for each.

        It is their mean deviance, or minus twice their mean log-likelihood for a family with estimated extras.
        """
        return _loo_loss(self.solved, self.solved.read(X, y, given, training=True))


def _point(solved: Solved, inputs: Inputs) -> tuple[Array, Array]:
    family, params = solved.model.family, solved.params(solved.root)
    return predictors(inputs.rows(family), family, params), split(family, params)[1][:, None]


@functools.partial(jax.jit, static_argnums=3)
def _predict(solved: Solved, arrays: Arrays, dispersion: Array, on_link_scale: bool) -> Array:
    family, at = solved.model.family, solved.model.family.point(*_point(solved, solved.inputs(arrays)))
    if not on_link_scale:
        return solved.or_nan(family.mean(at, dispersion).T)
    return solved.or_nan((at.eta - solved.params(solved.root)[0] if family.cut_names else at.eta).T)


def _row_deviances(solved: Solved, inputs: Inputs, eta: Array, extra: Array) -> Array:
    family = solved.model.family
    at = family.point(eta, extra, inputs.rows(family).precision)
    return inputs.weights * inputs.trials * family.deviance(inputs.proportion, at)


def _row_logliks(solved: Solved, inputs: Inputs, eta: Array, extra: Array, dispersion: Any = 1.0) -> Array:
    family, counted = solved.model.family, inputs.weights > 0
    weights = jnp.where(counted, inputs.weights, 1)
    spread = Spread(weights, inputs.trials, dispersion * jnp.ones_like(weights))
    return jnp.where(counted, family.log_density(inputs.proportion, family.point(eta, extra, weights), spread), 0)


@jax.jit
def _deviance(solved: Solved, arrays: Arrays) -> Array:
    inputs = solved.inputs(arrays)
    return solved.or_nan(_row_deviances(solved, inputs, *_point(solved, inputs)).sum())


@jax.jit
def _loglik(solved: Solved, arrays: Arrays, dispersion: Array | None) -> Array:
    inputs = solved.inputs(arrays)
    point, scale = _point(solved, inputs), 1.0 if dispersion is None else gate(solved.ok, dispersion)
    if dispersion is None and solved.model.family.free_dispersion:
        scale = _row_deviances(solved, inputs, *point).sum() / (inputs.weights > 0).sum(dtype=inputs.y.dtype)
    return solved.or_nan(_row_logliks(solved, inputs, *point, scale).sum())


def _inverse_hessian(solved: Solved, inputs: Inputs, kind: Curvature | None) -> tuple[Array, Array, Objective]:
    """Of the objective on its face, in the basis; the effective number of coefficients; and that objective."""
    model, face, root = solved.model, solved.face, solved.root
    source = RowSource(inputs.rows(model.family))
    moments = column_moments(source, model)
    source.rebase(solved.basis.matrix, solved.basis.cancellation)
    objective = pose(source, model, solved.basis, ridge_curvature(model, moments), None, face)
    hessian = objective.evaluate(root, 0 * root, kind or objective.information).hessian
    assert hessian is not None
    bend = jnp.zeros((len(root),) * 2, root.dtype)
    if model.has_kinks:
        restraint, stretch = restraint_in(solved.basis, model, moments)
        bend = stretch * restraint.hessian(stretch * root) * stretch[:, None]
    hessian = jnp.where(face & face[:, None], hessian + bend, 0)
    factor = factorise(lax.stop_gradient(hessian), face)
    inverse = lax.custom_linear_solve(
        functools.partial(dot, hessian),
        jnp.diag(face).astype(root.dtype),
        lambda _, target: dot(factor.root.T, dot(factor.root, target)),
        symmetric=True,
    )
    bend = bend if objective.quadratic is None else bend + objective.quadratic
    return inverse, split(model.family, face - diagonal(dot(inverse, bend)))[0].sum(), objective


@jax.jit
def _cov(solved: Solved, arrays: Arrays) -> Array:
    inputs, family = solved.inputs(arrays), solved.model.family
    inverse, df, objective = _inverse_hessian(solved, inputs, None)
    scale = 1 / (inputs.weights * inputs.trials).sum()
    if family.free_dispersion:
        scale = pearson_total(objective.source.rows, family, solved.root).sums / ((inputs.weights > 0).sum() - df)
    slopes = jax.jacfwd(solved.coef)(solved.root)
    return solved.or_nan(dot(dot(slopes, inverse), slopes.T) * scale)


@jax.jit
def _loo_loss(solved: Solved, arrays: Arrays) -> Array:
    inputs, family = solved.inputs(arrays), solved.model.family
    inverse, _, objective = _inverse_hessian(solved, inputs, Curvature.OBSERVED)
    rows, (eta, extra) = objective.source.rows, _point(solved, inputs)
    extra = jnp.broadcast_to(extra, (len(extra), len(rows.y)))
    score, curvature = row_derivatives(
        objective.family, Curvature.OBSERVED, rows.y, eta, extra, rows.weights, rows.precision
    )

    def for_each_row(vectors: Array) -> Array:
        """From parameter vectors to what they make of each row's predictors and extras: (..., P) to (..., C, n)."""
        coef, own = split(family, vectors)
        moved = rows.design.matvec(coef.reshape(-1, coef.shape[-1])).reshape(*coef.shape[:-1], -1)
        return jnp.concatenate([moved, jnp.broadcast_to(own[..., None], (*own.shape, len(rows.y)))], -2)

    columns = inputs.design.matvec(solved.basis.matrix.T)
    coef_part, extra_part = split(family, for_each_row(inverse).transpose(2, 1, 0))
    reach = jnp.concatenate([(coef_part * columns.T[:, None, None]).sum(-1), extra_part], -1)
    slack = jnp.eye(len(score), dtype=eta.dtype) - dot(reach, curvature.T)
    pull = dot(reach, score.T[..., None])
    shift = (pull / slack if len(score) == 1 else jnp.linalg.solve(slack, pull))[..., 0].T
    left_out = eta - shift[: len(eta)], extra - shift[len(eta) :]
    if family.has_deviance and not family.extras:
        losses = _row_deviances(solved, inputs, *left_out)
    else:
        losses = -2 * _row_logliks(solved, inputs, *left_out)
    return solved.or_nan(losses.sum() / (inputs.weights * inputs.trials).sum())
