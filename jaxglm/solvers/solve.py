"""`solve`: a fit as a pure, differentiable function."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxglm import families
from jaxglm.designs import Combined
from jaxglm.families import Family, Likelihood
from jaxglm.model import Controls, Hints, Layout, Model, column_precision
from jaxglm.objective import predictors, split
from jaxglm.penalties import Penalty, check_penalty
from jaxglm.programs import on_cpu
from jaxglm.pytrees import cast_floats
from jaxglm.rows import Rows, RowSource
from jaxglm.solvers.arrays import Arrays, coefficient_positions, shaped
from jaxglm.solvers.implicit import differentiable_root, gate
from jaxglm.solvers.in_place import InPlace
from jaxglm.solvers.penalised import column_moments, restraint_in, ridge_curvature
from jaxglm.solvers.procedure import Optimum, from_basis, on_face, optimise, pearson_total, pose
from jaxglm.solvers.solution import Solution, Solved
from jaxglm.solvers.status import Status

_TALL_CELLS = 1 << 18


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
    if start is not None and likelihood.cut_names:
        raise ValueError(f"start cannot be used with the {likelihood.name} family")
    arrays = Arrays.of(likelihood, dtype, X, y, weights, offset, trials, zero)
    widths = [part.shape[1] + intercept for part in arrays.parts]
    if not all(widths):
        raise ValueError("X must be a matrix with a column, since there is no intercept")
    layout = Layout.of(
        likelihood.width,
        np.concatenate([np.arange(width) < intercept for width in widths]),
        np.repeat([column_precision(part.dtype, dtype) for part in arrays.parts], widths).astype(dtype),
        np.repeat(range(len(widths)), widths) if likelihood.takes_zero else None,
    )
    optional = {"weights": weights, "offset": offset, "trials": trials, "zero": zero}
    return _solve(
        arrays,
        None if start is None else shaped("start", start, (int(layout.uses.sum()),), dtype),
        Model(likelihood, layout, cast_floats(penalty and penalty.for_columns(layout.intercept), dtype)),
        Controls.of(dtype, solver, tol, max_steps),
        tuple(name for name, value in optional.items() if value is not None),
    )


@functools.partial(jax.jit, static_argnums=4)
def _solve(arrays: Arrays, start: Array | None, model: Model, controls: Controls, given: tuple[str, ...]) -> Solution:
    dtype, extras = arrays.y.dtype, len(model.family.extras)
    widths = tuple(part.shape[1] + model.layout.has_intercepts for part in arrays.parts)
    positions, size = coefficient_positions(model.family, widths), model.layout.uses.size
    inputs, counted = arrays.inputs(model.family, model.layout.has_intercepts), arrays.counted
    fixed, fixed_model, start, controls = lax.stop_gradient((inputs, model, start, controls))
    family, present = fixed_model.family, jnp.ones(len(fixed.y), bool) if counted is None else counted

    rows = fixed.keeping(counted).rows(family).replace(metric=present.astype(dtype) / present.sum(dtype=dtype))
    hints = Hints(
        total_weight=None,
        free=np.ones(size + extras, bool),
        extra=jnp.full(extras, jnp.nan, dtype),
        coef=None if start is None else jnp.zeros(size, dtype).at[positions].set(start).reshape(family.width, -1),
    )
    optimum = optimise(_source(rows, sum(widths)), fixed_model, controls, hints)
    objective, basis, state = optimum[:3]
    assert basis is not None
    sound = fixed.sound(family)
    status = jnp.where(
        (sound | ~present).all() & _sound_settings(fixed_model), state.status, jnp.int32(Status.INVALID_INPUT)
    )
    status = jnp.where(present.any(), status, jnp.int32(Status.NO_DATA))
    converged = status == Status.CONVERGED

    # A row of weight zero has a derivative in that weight, unless its likelihood at the optimum is not finite.
    # Where a weight is a precision within the likelihood, that has no limit at zero.
    if counted is not None and not family.needs_precision:
        counted |= sound & _finite_rows(fixed.rows(family), family, from_basis(family, basis.matrix, state.trial))
    inputs, model = gate(converged, (inputs, model))
    live = inputs.keeping(counted).rows(model.family)
    root, face = _differentiable(optimum, RowSource(live), model)

    ok = converged | (status == Status.MAX_STEPS)
    solved = Solved(model, basis, gate(converged, root), face, ok, widths, given)
    aux, aliased = model.family.aux(solved.or_nan(solved.root[size:])), ~objective.free[positions]
    if family.scale_name is not None:
        variance = pearson_total(live, model.family, solved.params(solved.root)).sums * inputs.weights.sum()
        aux[family.scale_name] = jnp.where(converged, jnp.sqrt(variance / (present.sum() - (~aliased).sum())), jnp.nan)
    aliased = jnp.pad(aliased, (extras, 0)) if family.cut_names else aliased
    coef = solved.or_nan(solved.coef(solved.root))
    return Solution(*gate(converged, (coef, aux)), aliased, converged, status, state.steps, solved)


def _differentiable(optimum: Optimum, source: RowSource, model: Model) -> tuple[Array, Array]:
    """The optimum as a function of the rows and the model, and which of its parameters move."""
    basis, state, moments = optimum.basis, optimum.state, column_moments(source, model)
    assert basis is not None
    # Derivatives need only products with vectors, so the new columns are never formed.
    source.rows = source.rows.replace(design=Combined(source.rows.design, basis.matrix))
    slope = jax.grad(pose(source, model, basis, ridge_curvature(model, moments), None, state.moving).value)
    if optimum.restraint is None:
        root = differentiable_root(lambda at: jnp.where(state.moving, slope(at), 0), state.trial, state.best.factor)
        return root, state.moving

    # A coefficient at zero stays there, and one at a bound follows the bound.
    face, factor = on_face(optimum.restraint, state.best.hessian, state)
    restraint, stretch = restraint_in(basis, model, moments)
    at_lower, at_upper = state.trial <= optimum.restraint.lower, state.trial >= optimum.restraint.upper
    held = jnp.where(at_lower, restraint.lower, jnp.where(at_upper, restraint.upper, state.trial))

    def score(at: Array) -> Array:
        at = jnp.where(face, at, held)
        return jnp.where(face, slope(at) + stretch * restraint.slope(stretch * at), 0)

    return jnp.where(face, differentiable_root(score, state.trial, factor), held), face


def _sound_settings(model: Model) -> Array:
    """A fixed parameter or a setting of the penalty that is out of range arrives as NaN."""
    family, penalty = model.family, model.penalty
    settings = family.aux(jnp.zeros(len(family.extras), model.layout.precision.dtype)).values()
    sound = ~jnp.isnan(jnp.array([0.0, *settings, *(abs(leaf).sum() for leaf in jax.tree.leaves(penalty))])).any()
    if penalty is None or penalty.lower is None or penalty.upper is None:
        return sound
    return sound & (penalty.lower <= penalty.upper).all()


def _finite_rows(rows: Rows, family: Likelihood, params: Array) -> Array:
    point = family.point(predictors(rows, family, params), split(family, params)[1], rows.precision)
    return jnp.isfinite(family.kernel(rows.y, point) ** 2)


def _source(rows: Rows, columns: int) -> RowSource:
    """Few rows are copied into the basis. Many are better left where they are, and summed in measured block sizes."""
    in_cache = 32768 if columns <= 12 else 16384 if columns <= 28 else 4096 if columns <= 96 else 8192
    block = in_cache if on_cpu() else len(rows.y)
    return InPlace(rows, block) if len(rows.y) * columns > _TALL_CELLS else RowSource(rows)
