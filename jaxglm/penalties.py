"""Penalties on the coefficients, on glmnet's scale."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxglm.families.parameters import checked
from jaxglm.pytrees import Leaf, Pytree, static

PerColumn = ArrayLike | Mapping[str, ArrayLike]
"""One number, one for each column, or a dict from some terms or columns to theirs."""
DEFAULTS = {"factors": 1.0, "lower": -math.inf, "upper": math.inf}
"""What a column that a dict leaves out gets, and what an intercept gets."""


class Penalty(Pytree):
    """`lam * ((1 - l1_ratio) / 2 * sum(f * (s * coef) ** 2) + l1_ratio * sum(f * abs(s * coef)))`, within bounds.

    After `for_columns`, each array that is not None has an entry for every column of the design.
    """

    lam: Leaf
    l1_ratio: Leaf = 0.0
    factors: Leaf | None = None
    lower: Leaf | None = None
    upper: Leaf | None = None
    groups: Leaf | None = None
    """For each column, a number below the count of columns that its whole group shares."""
    matrix: Leaf | None = None
    standardize: bool = static(default=True)
    has_l1: bool = static(default=False)

    def __str__(self) -> str:
        name = "ridge" if not self.has_l1 else "lasso" if self.l1_ratio == 1 else "elastic net"
        parts = ["group " * (self.groups is not None) + name, f"lam = {self.lam:g}"]
        parts += [f"l1_ratio = {self.l1_ratio:g}"] * (name == "elastic net") + ["standardised"] * self.standardize
        return ", ".join(parts + ["within bounds"] * self.has_bounds)

    @property
    def has_bounds(self) -> bool:
        """Whether any coefficient may be bounded."""
        return self.lower is not None or self.upper is not None

    @property
    def is_smooth(self) -> bool:
        """Whether it is a quadratic, so that plain Newton steps find the optimum."""
        return not (self.has_l1 or self.has_bounds)

    def for_columns(self, intercept: np.ndarray) -> Self:
        """The same penalty laid out over a design's columns, of which the marked ones are intercepts."""
        width, slopes = len(intercept), np.flatnonzero(~intercept)
        source = np.maximum((~intercept).cumsum() - 1, 0)

        def spread(name: str, values: Any, default: Any, rank: int = 1) -> Any:
            if isinstance(values, Mapping) or values is True:
                raise ValueError(f"solve has no names of terms, so the penalty's {name} must be an array")
            if np.shape(values) not in ((), (len(slopes),) * rank):
                raise ValueError(
                    f"the penalty's {name} must have shape {(len(slopes),) * rank}, for the columns other than "
                    f"the intercept, but has shape {np.shape(values)}"
                )
            xp = jnp if isinstance(values, jax.core.Tracer) else np
            values = values[np.ix_(*[source] * rank)] if np.size(values) > 1 else values
            return xp.where(intercept | intercept[:, None] if rank == 2 else intercept, default, values)

        given = {name: getattr(self, name) for name in DEFAULTS if getattr(self, name) is not None}
        changes = {name: spread(name, values, DEFAULTS[name]) for name, values in given.items()}
        if self.matrix is not None:
            changes["matrix"] = spread("matrix", self.matrix, 0.0, 2)
        if self.groups is not None:
            labels = spread("groups", self.groups, width + np.arange(width))
            _, first, member = np.unique(labels, return_index=True, return_inverse=True)
            changes["groups"] = first[member].astype(np.int32)
            _check_groups(changes, np.bincount(member)[member] > 1)
        return self.replace(**changes)

    def widened(self, added: int) -> Self:
        """For a design with further, unused columns."""
        changes = {
            name: np.pad(values, (0, added), constant_values=DEFAULTS.get(name, 0))
            for name in (*DEFAULTS, "matrix")
            if (values := getattr(self, name)) is not None
        }
        if self.groups is not None:
            changes["groups"] = np.append(self.groups, len(self.groups) + np.arange(added)).astype(np.int32)
        return self.replace(**changes)

    def strengths(self, intercept: Leaf) -> Leaf:
        """`lam` times each column's factor. Works on NumPy and JAX arrays."""
        return self.lam * ~intercept * (1 if self.factors is None else self.factors)

    def curvature(self, scales: Leaf, intercept: Leaf) -> Leaf:
        """The Hessian of the quadratic part: its diagonal, unless the penalty has a matrix. `scales` are the `s`."""
        if self.matrix is None:
            return (1 - self.l1_ratio) * self.strengths(intercept) * scales**2
        roots = scales * (1 if self.factors is None else self.factors**0.5)
        return self.lam * (1 - self.l1_ratio) * self.matrix * roots * roots[:, None]

    def thresholds(self, intercept: Array) -> Array:
        """For each column, what multiplies the norm of its group's `s * coef`."""
        sizes = 1 if self.groups is None else jnp.bincount(self.groups, length=len(self.groups))[self.groups]
        return self.l1_ratio * self.strengths(intercept) * jnp.sqrt(jnp.asarray(sizes, jnp.result_type(self.lam)))

    def restrains(self, intercept: np.ndarray) -> np.ndarray:
        """Which columns are kept from diverging, in one direction at least."""
        held = self.strengths(intercept) > 0
        if self.matrix is not None and not (self.has_l1 and self.l1_ratio > 0):
            held &= self.matrix.any(0)
        bounds = [np.isfinite(bound) for bound in (self.lower, self.upper) if bound is not None]
        return np.any([held, *bounds], 0)


def _check_groups(arrays: dict[str, Any], grouped: np.ndarray) -> None:
    for name, values in arrays.items():
        if name not in DEFAULTS:
            continue
        if isinstance(values, jax.core.Tracer):
            raise ValueError(f"with groups, the penalty's {name} must not be traced")
        if name == "factors" and (values != values[arrays["groups"]]).any():
            raise ValueError("the columns of a group must all have the same penalty factor")
        if name != "factors" and np.isfinite(values[grouped]).any():
            raise ValueError("a column in a group of several cannot have bounds")


def _checked_values(name: str, values: Any, valid: Callable[[Any], Any], requirement: str) -> Any:
    """As `checked`, for an array or a dict of them."""
    if isinstance(values, Mapping):
        return {key: _checked_values(f"{name}[{key!r}]", part, valid, requirement) for key, part in values.items()}
    if values is None:
        return None
    if isinstance(values, jax.core.Tracer):
        return jnp.where(valid(values), values, jnp.nan)
    array = np.array(values)
    if array.dtype.kind not in "biuf" or not np.all(valid(array.astype(float))):
        raise ValueError(f"{name} must be {requirement}, not {values!r}")
    return array.astype(float)


def _is_penalty_matrix(matrix: Any) -> Any:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"matrix must be square, but has shape {matrix.shape}")
    if isinstance(matrix, jax.core.Tracer):
        return jnp.isfinite(matrix)
    slack = 1e-6 * abs(matrix).max()
    return np.isfinite(slack) and abs(matrix - matrix.T).max() <= slack and np.linalg.eigvalsh(matrix)[0] >= -slack


def check_bounds(lower: Any, upper: Any) -> None:
    """Refuse bounds that cross, where both are known numbers."""
    if isinstance(lower, np.ndarray) and isinstance(upper, np.ndarray):
        comparable = lower.shape == upper.shape or not lower.ndim or not upper.ndim
        if comparable and (lower > upper).any():
            raise ValueError("the bounds cross: a lower bound is above its upper bound")


def elastic_net(
    lam: ArrayLike,
    l1_ratio: ArrayLike = 0.5,
    *,
    standardize: bool | None = None,
    factors: PerColumn | None = None,
    lower: PerColumn | None = None,
    upper: PerColumn | None = None,
    groups: ArrayLike | bool | None = None,
    matrix: PerColumn | None = None,
) -> Penalty:
    """Add `lam * ((1 - l1_ratio) / 2 * sum((s * coef) ** 2) + l1_ratio * sum(abs(s * coef)))` to the mean loss.

    The loss is the negative log-likelihood. Intercepts are not penalised, and have no entry in the arrays below.
    Outside `solve`, an array may be a dict from some terms or columns to their values.

    Args:
        lam: the strength.
        l1_ratio: from 0, a ridge, to 1, a lasso.
        standardize: whether `s` is each column's weighted standard deviation, or 1. True unless there is a matrix.
        factors: what multiplies `lam` for each column. Zero leaves a column unpenalised.
        lower: the least that each coefficient may be.
        upper: the most.
        groups: a label for each column, or True for the terms of a formula. The columns of a group are selected
            together: its absolute values are replaced by `sqrt(size) * norm(s * coef)`.
        matrix: replaces `sum((s * coef) ** 2)` by `(s * coef) @ matrix @ (s * coef)`, as for a smoothing spline.
    """
    if lam is None or l1_ratio is None:
        raise ValueError(f"{'lam' if lam is None else 'l1_ratio'} must be a number, not None")
    ratio = checked("l1_ratio", l1_ratio, lambda value: (value >= 0) & (value <= 1), "between 0 and 1")
    is_known, groups = isinstance(ratio, float), None if groups is False else groups
    if is_known and ratio == 0 and groups is not None:
        raise ValueError("groups are for a penalty with a lasso part, but l1_ratio is 0")
    if is_known and ratio == 1 and matrix is not None:
        raise ValueError("matrix is for a penalty with a ridge part, but l1_ratio is 1")
    if groups is not None and groups is not True:
        groups = np.unique(np.asarray(groups), return_inverse=True)[1].ravel()
    penalty = Penalty(
        checked("lam", lam, lambda value: (value >= 0) & (value < math.inf), "zero or more"),
        ratio,
        _checked_values("factors", factors, lambda value: (value >= 0) & (value < math.inf), "finite and zero or more"),
        _checked_values("lower", lower, lambda value: value < math.inf, "numbers, or minus infinity"),
        _checked_values("upper", upper, lambda value: value > -math.inf, "numbers, or infinity"),
        groups,
        _checked_values("matrix", matrix, _is_penalty_matrix, "symmetric and positive semi-definite"),
        matrix is None if standardize is None else bool(standardize),
        not is_known or ratio > 0,
    )
    check_bounds(penalty.lower, penalty.upper)
    return penalty


def ridge(lam: ArrayLike, **options: Any) -> Penalty:
    """Add `lam / 2 * sum((s * coef) ** 2)` to the mean negative log-likelihood. The options are `elastic_net`'s."""
    return elastic_net(lam, 0.0, **options)


def lasso(lam: ArrayLike, **options: Any) -> Penalty:
    """Add `lam * sum(abs(s * coef))` to the mean negative log-likelihood. The options are `elastic_net`'s."""
    return elastic_net(lam, 1.0, **options)


def check_penalty(penalty: object, solver: object = "newton") -> Penalty | None:
    """The `penalty` argument, refused if it is something else."""
    if penalty is not None and not isinstance(penalty, Penalty):
        raise TypeError(f"penalty must be made by a call such as ridge(0.1), not {penalty!r}")
    if penalty is not None and not penalty.is_smooth and solver != "newton":
        raise ValueError("a penalty with a lasso part or bounds cannot be combined with a solver other than newton")
    return penalty
