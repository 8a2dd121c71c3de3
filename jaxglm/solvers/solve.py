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
from jaxglm.objective import predictors, split
from jaxglm.penalties import Penalty, check_penalty
from jaxglm.pytrees import cast_floats
from jaxglm.rows import Rows, RowSource, block_size
from jaxglm.solvers.implicit import differentiable_root, gate
from jaxglm.solvers.penalised import column_moments, restraint_in, ridge_curvature, tidied
from jaxglm.solvers.procedure import Optimum, from_basis, on_face, optimise, pearson_total, pose
from jaxglm.solvers.status import Status


class Solution(NamedTuple):
    """What `solve` returns: a pytree of arrays."""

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
    zero: ArrayLike | None = None,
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
    likelihood = likelihood if check_penalty(penalty, solver) is None else likelihood.for_penalty()
    intercept = intercept or bool(likelihood.cut_names)
    for name, value, allowed in (
        ("trials", trials, likelihood.takes_trials),
        ("zero", zero, likelihood.takes_zero),
        ("start", start, not likelihood.cut_names),
    ):
        if value is not None and not allowed:
            raise ValueError(f"{name} cannot be used with the {likelihood.name} family")
    parts = [X, X if zero is None else jnp.asarray(zero)] if likelihood.takes_zero else [X]
    for name, part in zip(("X", "zero"), parts, strict=False):
        if part.ndim != 2 or not 0 < len(part) == len(X) or not (intercept or part.shape[1]):
            raise ValueError(f"{name} must be a matrix with a row for each response, but has shape {part.shape}")
    count, widths = len(X), [part.shape[1] + intercept for part in parts]
    layout = Layout.of(
        likelihood.width,
        np.concatenate([np.arange(width) < intercept for width in widths]),
        np.repeat([column_precision(part.dtype, dtype) for part in parts], widths).astype(dtype),
        np.repeat(range(len(parts)), widths) if likelihood.takes_zero else None,
    )

    def shaped(name: str, value: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
        if value is not None and jnp.shape(jnp.asarray(value)) != shape:
            raise ValueError(f"{name} must have shape {shape} to match X, but has shape {np.shape(value)}")
        return None if value is None else jnp.asarray(value, dtype)

    return _solve(
        parts,
        shaped("y", y, (count,)),
        shaped("weights", weights, (count,)),
        shaped("trials", trials, (count,)),
        shaped("offset", offset, (count,) if likelihood.offset_width == 1 else (count, likelihood.offset_width)),
        shaped("start", start, (int(layout.uses.sum()),)),
        Model(likelihood, layout, cast_floats(penalty and penalty.for_columns(layout.intercept), dtype)),
        Controls.of(dtype, solver, tol, max_steps),
    )


@jax.jit
def _solve(
    parts: list[Array],
    y: Array,
    weights: Array | None,
    trials: Array | None,
    offset: Array | None,
    start: Array | None,
    model: Model,
    controls: Controls,
) -> Solution:
    family, ones = model.family, jnp.ones_like(y)
    blocks = [[ones[None]] * model.layout.has_intercepts + [part.T.astype(y.dtype)] for part in parts]
    # Each part of a two-part model has its own columns, and all other predictors share theirs.
    positions = np.arange(model.layout.uses.size)
    if len(parts) > 1:
        first = sum(map(len, blocks[0]))
        positions = np.delete(positions, slice(first, first + len(model.layout.intercept)))
    inputs = _Inputs(
        jnp.concatenate([block for part in blocks for block in part]),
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
        coef=None if start is None else jnp.zeros(size, y.dtype).at[positions].set(start).reshape(family.width, -1),
    )
    block = block_size(len(inputs.columns))
    optimum = optimise(RowSource(_padded(rows, block), block), fixed.model, controls, hints)
    objective, basis, state = optimum[:3]
    assert basis is not None
    valid = (sound | ~counted).all() & _sound_settings(fixed)
    status = jnp.where(valid, state.status, jnp.int32(Status.INVALID_INPUT))
    status = jnp.where(counted.any(), status, jnp.int32(Status.NO_DATA))
    converged = status == Status.CONVERGED

    # A row of weight zero has a derivative in that weight, unless its likelihood at the optimum is not finite.
    # Where a weight is a precision within the likelihood, that has no limit at zero.
    usable = counted if masked else None
    if masked and not family.needs_precision:
        usable = counted | (sound & _finite_rows(fixed, from_basis(family, basis.matrix, state.trial)))
    live = gate(converged, inputs)
    source = RowSource(_rows(live, usable), len(y))
    root = _differentiable(optimum, source, live.model, hints)

    params = gate(converged, tidied(live.model, from_basis(family, basis.matrix, root)))
    params = jnp.where(converged | (status == Status.MAX_STEPS), params, jnp.nan)
    coef, aux, aliased = params[positions], live.model.family.aux(params[size:]), ~objective.free[positions]
    if family.scale_name is not None:
        variance = pearson_total(source.rows, live.model.family, root).sums * live.weights.sum()
        aux[family.scale_name] = jnp.where(converged, jnp.sqrt(variance / (counted.sum() - (~aliased).sum())), jnp.nan)
    if family.cut_names:
        coef = jnp.concatenate([family.cuts(coef[0], params[size:]), coef[1:]])
        aliased = jnp.pad(aliased, (len(family.extras), 0))
    return Solution(coef, gate(converged, aux), aliased, converged, status, state.steps)


def _differentiable(optimum: Optimum, source: RowSource, model: Model, hints: Hints) -> Array:
    """The optimum as a function of the rows and the model. This leaves the source in its coordinates."""
    basis, state, moments = optimum.basis, optimum.state, column_moments(source, model)
    assert basis is not None
    source.rebase(basis.matrix, basis.cancellation)
    smooth = pose(source, model, basis, ridge_curvature(model, moments), hints, state.moving).value
    if optimum.restraint is None:
        return differentiable_root(
            lambda at: jnp.where(state.moving, jax.grad(smooth)(at), 0), state.trial, state.best.factor
        )

    # A coefficient at zero stays there, and one at a bound follows the bound.
    assert moments is not None
    face, factor = on_face(optimum.restraint, state.best.hessian, state)
    restraint, stretch = restraint_in(basis, model, moments)
    at_lower, at_upper = state.trial <= restraint.lower, state.trial >= restraint.upper
    held = jnp.where(at_lower, restraint.lower, jnp.where(at_upper, restraint.upper, state.trial))

    def score(at: Array) -> Array:
        at = jnp.where(face, at, held)
        return jnp.where(face, jax.grad(smooth)(at) + stretch * restraint.slope(stretch * at), 0)

    return jnp.where(face, differentiable_root(score, state.trial, factor), held)


def _proportion(inputs: _Inputs) -> Array:
    return inputs.y / jnp.where(inputs.trials > 0, inputs.trials, 1)


def _sound_rows(inputs: _Inputs) -> Array:
    finite = jnp.isfinite(inputs.columns.sum(0) + inputs.offset.sum(0) + inputs.weights + inputs.trials)
    return finite & (inputs.weights >= 0) & (inputs.trials >= 0) & inputs.model.family.in_support(_proportion(inputs))


def _sound_settings(inputs: _Inputs) -> Array:
    """A fixed parameter or a setting of the penalty that is out of range arrives as NaN."""
    family, penalty = inputs.model.family, inputs.model.penalty
    settings = family.aux(jnp.zeros(len(family.extras), inputs.y.dtype)).values()
    sound = ~jnp.isnan(jnp.array([0.0, *settings, *(abs(leaf).sum() for leaf in jax.tree.leaves(penalty))])).any()
    if penalty is None or penalty.lower is None or penalty.upper is None:
        return sound
    return sound & (penalty.lower <= penalty.upper).all()


def _finite_rows(inputs: _Inputs, params: Array) -> Array:
    family, rows = inputs.model.family, _rows(inputs, None)
    point = family.point(predictors(rows, family, params), split(family, params)[1], rows.precision)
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
    precision = jnp.where(weights > 0, weights, 1) if inputs.model.family.needs_precision else None
    return Rows(Dense(inputs.columns), _proportion(inputs), weights / weights.sum(), inputs.offset, precision)


def _padded(rows: Rows, block: int) -> Rows:
    """Whole blocks, where there are enough rows for blocks to pay."""
    count = len(rows.y)
    if count <= 8 * block:
        return rows
    padded = jax.tree.map(lambda leaf: jnp.pad(leaf, [(0, 0)] * (leaf.ndim - 1) + [(0, -count % block)], "edge"), rows)
    real = jnp.arange(len(padded.y)) < count
    return padded.replace(weights=jnp.where(real, padded.weights, 0), metric=jnp.where(real, padded.metric, 0))
