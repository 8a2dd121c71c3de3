"""`tune_penalty`: penalty strengths from the gradient of the approximate leave-one-out loss."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.execution.threads import eager_settings
from jaxglm.families import Family, resolve
from jaxglm.inputs.variables import as_array
from jaxglm.penalties import Penalty, check_penalty, ridge
from jaxglm.programs import program
from jaxglm.solvers.solve import solve
from jaxglm.solvers.status import Status

_REACH = 14.0
"""How far from its start the log of a strength may go."""
_GRID = np.arange(-8.0, 9.0)


def _numbers(name: str, values: Any) -> Array:
    array = as_array(name, values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be numeric for tune_penalty, as for solve, but has dtype {array.dtype}")
    return jnp.asarray(array, float)


def tune_penalty(
    X: Any,
    y: Any,
    family: str | Family = "gaussian",
    penalty: Penalty | None = None,
    *,
    blocks: Any = None,
    intercept: bool = True,
    **given: Any,
) -> Penalty:
    """The penalty whose strengths minimise `Solution.loo_loss`, to pass to `fit` or `solve`.

    >>> model = fit(X, y, "poisson", penalty=tune_penalty(X, y, "poisson", blocks=[0, 0, 1, 1, 1]))

    Args:
        X, y, family, intercept: as for `solve`.
        penalty: the kind of penalty, and where the search starts. By default `ridge(0.01)`.
        blocks: a label for each column. Each label gets a strength of its own, in the result's `factors`.
            By default there is one, `lam`.
        **given: `weights`, `offset`, `trials` and `zero`, as for `solve`.
    """
    from scipy.optimize import minimize

    first = check_penalty(penalty) or ridge(0.01)
    if not first.lam > 0:
        raise ValueError("the search starts from the penalty's lam, which must be above zero")
    if blocks is not None and first.groups is not None:
        raise ValueError("blocks cannot be combined with a penalty that has groups")
    if refused := set(given) - {"weights", "offset", "trials", "zero"}:
        raise TypeError(f"{min(refused)} cannot be used with tune_penalty")
    members = None if blocks is None else np.unique(np.asarray(blocks), return_inverse=True)[1]
    if members is not None and not isinstance(first.factors, np.ndarray | None):
        raise ValueError("tune_penalty has no names of terms, so the penalty's factors must be an array")

    def penalty_at(logs: Any) -> Penalty:
        strengths = logs.__array_namespace__().exp(logs)
        if members is None:
            return first.replace(lam=first.lam * strengths[0])
        return first.replace(factors=strengths[members] * (1 if first.factors is None else first.factors))

    @program
    @functools.partial(jax.value_and_grad, has_aux=True)
    def loss(logs: Array, data: dict[str, Any]) -> tuple[Array, Array]:
        solution = solve(family=family, intercept=intercept, penalty=penalty_at(logs), **data)
        return jnp.where(solution.converged, solution.loo_loss(**data), jnp.nan), solution.status

    with eager_settings():
        named = {"X": X, "y": y, **given}.items()
        data = {name: _numbers(name, values) for name, values in named if values is not None}
        if members is not None and members.shape != (data["X"].shape[-1],) and not resolve(family, float).takes_zero:
            raise ValueError(
                f"blocks must have a label for each of the {data['X'].shape[-1]} columns, not {members.size}"
            )
        ones = np.ones(1 if members is None else members.max() + 1)
        # A lasso's loss jumps as columns enter, and any loss may have several dips, so a coarse scan comes first.
        values, statuses = np.array([loss(shift * ones, data)[0] for shift in _GRID]).T
        if np.isnan(values).all():
            raise ValueError(
                f"no strength gives a leave-one-out loss; the fit ends as {Status(statuses[-1]).name.lower()!r}"
            )
        least, start = np.nanmin(values), _GRID[np.nanargmin(values)] * ones
        spread = np.nanmedian(values) - least or 1.0

        def scaled(logs: np.ndarray) -> tuple[float, np.ndarray]:
            (value, _), slope = loss(logs, data)
            return ((value - least) / spread, slope / spread) if np.isfinite(value) else (1e3, 0 * logs)

        found = minimize(scaled, start, jac=True, method="L-BFGS-B", bounds=[(-_REACH, _REACH)] * len(ones))
    return penalty_at(found.x if found.fun <= 0 else start)
