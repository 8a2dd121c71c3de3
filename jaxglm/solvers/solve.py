"""`solve`: a fit as a pure, differentiable function."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxglm import families
from jaxglm.designs import Dense
from jaxglm.families import Family
from jaxglm.model import Controls, Hints, Layout, Model, column_precision
from jaxglm.objective import Objective, predictors, split
from jaxglm.penalties import Penalty, check_penalty
from jaxglm.pytrees import cast_floats
from jaxglm.rows import Rows, RowSource, block_size
from jaxglm.solvers.implicit import differentiable_root, gate
from jaxglm.solvers.procedure import from_basis, optimise, quadratic_form, ridge_curvature
from jaxglm.solvers.status import Status


class Solution(NamedTuple):
    """What `solve` returns: a pytree of arrays."""

    coef: Array
    """The intercept first; for a vector predictor, each part in turn. NaN if there is no estimate."""
    aux: dict[str, Array]
    """The family's extra parameters."""
    aliased: Array
    """Which coefficients are held at zero because their column depends on earlier ones."""
    converged: Array
    status: Array
    """A `Status` code."""
    steps: Array


class _Inputs(NamedTuple):
    columns: Array
    y: Array
    weights: Array
    trials: Array
    offset: Array
    model: Model


def solve(
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family = "gaussian",
    *,
    intercept: bool = True,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    penalty: Penalty | None = None,
    solver: Any = "newton",
    start: ArrayLike | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
) -> Solution:
    """Fit one model under `jit`, `vmap`, `grad`, `jvp` or `hessian`, in the dtype of `X` and `y`.

    >>> def loss(lam):
    ...     return validation_loss(solve(X, y, "binomial", penalty=ridge(lam)).coef)
    >>> jax.grad(loss)(0.1)

    Derivatives are implicit: they are exact, and cost no memory for the steps. Bad values raise nothing: the
    solution then has `converged` false, a `status` that says why, and no derivatives. Rows of weight zero may hold
    anything. The arguments are those of `fit`.
    """
    X, y = jnp.asarray(X), jnp.asarray(y)
    dtype = jnp.promote_types(jnp.result_type(X, y, float), jnp.float32)
    likelihood = families.resolve(family, dtype)
    likelihood = likelihood if check_penalty(penalty) is None else likelihood.for_penalty()
    if X.ndim != 2 or not len(X) or not (intercept or X.shape[1]):
        raise ValueError(f"X must be a matrix with at least one row and column, but has shape {X.shape}")
    if trials is not None and not likelihood.takes_trials:
        raise ValueError(f"trials is for binomial families, not {likelihood.name}")
    count, width, size = len(X), likelihood.width, X.shape[1] + intercept

    def shaped(name: str, value: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
        if value is not None and jnp.shape(jnp.asarray(value)) != shape:
            raise ValueError(f"{name} must have shape {shape} to match X, but has shape {np.shape(value)}")
        return None if value is None else jnp.asarray(value, dtype)

    precision = np.full(size, column_precision(X.dtype, dtype), dtype)
    model = Model(likelihood, Layout.of(width, np.arange(size) < intercept, precision), cast_floats(penalty, dtype))
    return _solve(
        X,
        shaped("y", y, (count,)),
        shaped("weights", weights, (count,)),
        shaped("trials", trials, (count,)),
        shaped("offset", offset, (count,) if likelihood.offset_width == 1 else (count, likelihood.offset_width)),
        shaped("start", start, (width * size,)),
        model,
        Controls.of(dtype, solver, tol, max_steps),
    )


@jax.jit
def _solve(
    X: Array,
    y: Array,
    weights: Array | None,
    trials: Array | None,
    offset: Array | None,
    start: Array | None,
    model: Model,
    controls: Controls,
) -> Solution:
    family, ones = model.family, jnp.ones_like(y)
    columns = X.T.astype(y.dtype)
    inputs = _Inputs(
        jnp.concatenate([ones[None], columns]) if model.layout.has_intercepts else columns,
        y,
        ones if weights is None else weights,
        ones if trials is None else trials,
        jnp.zeros((family.width, len(y)), y.dtype)
        if offset is None
        else family.full_offset(offset.reshape(len(y), -1)).T,
        model,
    )
    masked = weights is not None or trials is not None
    fixed, start, controls = lax.stop_gradient((inputs, start, controls))
    counted = fixed.weights * fixed.trials != 0
    sound = _sound_rows(fixed)

    rows = _rows(fixed, counted if masked else None)
    rows = rows.replace(metric=counted.astype(y.dtype) / counted.sum(dtype=y.dtype))
    size = len(inputs.columns) * family.width
    hints = Hints(
        total_weight=None,
        free=np.ones(size + len(family.extras), bool),
        extra=jnp.full(len(family.extras), jnp.nan, y.dtype),
        coef=None if start is None else start.reshape(family.width, -1),
    )
    block = block_size(len(inputs.columns))
    objective, basis, state, _ = optimise(RowSource(_padded(rows, block), block), fixed.model, controls, hints)
    assert basis is not None
    lam = 0 if fixed.model.penalty is None else fixed.model.penalty.lam
    status = jnp.where((sound | ~counted).all() & (lam >= 0), state.status, jnp.int32(Status.INVALID_INPUT))
    status = jnp.where(counted.any(), status, jnp.int32(Status.NO_DATA))
    converged = status == Status.CONVERGED

    # A row of weight zero has a derivative in that weight, unless its likelihood at the optimum is not finite.
    usable = None
    if masked:
        usable = counted | (sound & _finite_rows(fixed, from_basis(family, basis.matrix, state.trial)))
    live = gate(converged, inputs)
    source = RowSource(_rows(live, usable), len(y))
    quadratic = quadratic_form(family, basis.matrix, ridge_curvature(source, live.model), None)
    source.rebase(basis.matrix, basis.cancellation)
    gradient = jax.grad(Objective(source, live.model.family, quadratic, objective.free).value)
    root = differentiable_root(lambda at: jnp.where(objective.free, gradient(at), 0), state.trial, state.best.factor)

    params = gate(converged, from_basis(family, basis.matrix, root))
    params = jnp.where(converged | (status == Status.MAX_STEPS), params, jnp.nan)
    aux = gate(converged, live.model.family.aux(params[size:]))
    return Solution(params[:size], aux, ~objective.free[:size], converged, status, state.steps)


def _proportion(inputs: _Inputs) -> Array:
    return inputs.y / jnp.where(inputs.trials > 0, inputs.trials, 1)


def _sound_rows(inputs: _Inputs) -> Array:
    finite = jnp.isfinite(inputs.columns.sum(0) + inputs.offset.sum(0) + inputs.weights + inputs.trials)
    return finite & (inputs.weights >= 0) & (inputs.trials >= 0) & inputs.model.family.in_support(_proportion(inputs))


def _finite_rows(inputs: _Inputs, params: Array) -> Array:
    family, rows = inputs.model.family, _rows(inputs, None)
    point = family.point(predictors(rows, family, params), split(family, params)[1])
    return jnp.isfinite(family.kernel(rows.y, point) ** 2)


def _rows(inputs: _Inputs, keep: Array | None) -> Rows:
    """Rows that are not kept take the values of one that is, since zero times NaN is NaN."""
    if keep is not None:
        stand_in = keep.argmax()
        columns, y, trials, offset = (
            jnp.where(keep, leaf, leaf[..., stand_in, None])
            for leaf in (inputs.columns, inputs.y, inputs.trials, inputs.offset)
        )
        inputs = _Inputs(columns, y, jnp.where(keep, inputs.weights, 0), trials, offset, inputs.model)
    weights = inputs.weights * inputs.trials
    return Rows(Dense(inputs.columns), _proportion(inputs), weights / weights.sum(), inputs.offset)


def _padded(rows: Rows, block: int) -> Rows:
    """Whole blocks, where there are enough rows for blocks to pay."""
    count = len(rows.y)
    if count <= 8 * block:
        return rows
    padded = jax.tree.map(lambda leaf: jnp.pad(leaf, [(0, 0)] * (leaf.ndim - 1) + [(0, -count % block)], "edge"), rows)
    real = jnp.arange(len(padded.y)) < count
    return padded.replace(weights=jnp.where(real, padded.weights, 0), metric=jnp.where(real, padded.metric, 0))
