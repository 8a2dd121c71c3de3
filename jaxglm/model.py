"""What is to be fitted, apart from the rows, and how."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxglm.families.likelihood import Likelihood
from jaxglm.penalties import Penalty
from jaxglm.pytrees import Leaf, Pytree, static


class Layout(Pytree):
    """The roles of the design's p columns."""

    uses: Leaf
    """Shape (width, p): which columns each predictor has."""
    intercept: Leaf
    """Shape (p,): which columns are intercepts."""
    precision: Leaf
    """Shape (p,): the relative size below which a column's values are rounding error."""
    has_intercepts: bool = static()
    """Whether every predictor has one."""

    @classmethod
    def of(cls, width: int, intercept: np.ndarray, precision: np.ndarray, part: np.ndarray | None = None) -> "Layout":
        """Columns that all predictors share, or that each belong to the predictor numbered in `part`."""
        uses = np.ones((width, len(intercept)), bool) if part is None else part == np.arange(width)[:, None]
        return cls(uses, intercept, precision, bool((uses & intercept).any(1).all()))


@functools.cache
def column_precision(*dtypes: DTypeLike) -> float:
    """`Layout.precision` for a column that has passed through these dtypes."""
    floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
    return max([1e-12, *(2 * float(jnp.finfo(dtype).eps) for dtype in floats)])


class Model(Pytree):
    """A family on some columns."""

    family: Likelihood
    layout: Layout
    penalty: Penalty | None = None
    firth: bool = static(default=False)
    anchored: bool = static(default=False)
    """Whether `Hints.pin` restrains every free coefficient, so that none is aliased."""

    @property
    def has_kinks(self) -> bool:
        """Whether the penalty has a lasso part or bounds."""
        return self.penalty is not None and not self.penalty.is_smooth

    @property
    def needs_basis(self) -> bool:
        """Whether the solver cannot start on the columns as they are."""
        return self.has_kinks or not self.layout.has_intercepts


class Controls(Pytree):
    """How the solver runs. The numbers are leaves, so changing them compiles nothing."""

    tol: Leaf
    max_steps: Leaf
    separation_tol: Leaf
    """The `resistance` at which a step counts as proof of separation. Negative turns the test off."""
    solver: Any = static(default="newton")
    careful: bool = static(default=True)
    """Whether to orthonormalise the columns first. Without that, a doubtful Hessian ends the fit as singular."""

    @classmethod
    def of(cls, dtype: DTypeLike, solver: Any, tol: float | None = None, max_steps: int | None = None) -> "Controls":
        """The defaults for a dtype and a solver."""
        if solver not in ("newton", "lbfgs") and not (hasattr(solver, "init") and hasattr(solver, "update")):
            raise ValueError(f"solver must be 'newton', 'lbfgs' or an optax optimiser, not {solver!r}")
        number, double = np.dtype(dtype).type, np.dtype(dtype) == np.float64
        if max_steps is None:
            max_steps = {"newton": 200, "lbfgs": 1000}.get(solver, 10_000)
        if tol is None:
            tol = 1e-7 if double else 1e-4
        return cls(number(tol), np.int32(max_steps), number(1e-10 if double else 1e-4), solver)

    def portable(self) -> "Controls":
        """An optax optimiser is made of closures, which no file can hold. L-BFGS stands in for it in later refits."""
        return self if isinstance(self.solver, str) else self.replace(solver="lbfgs")

    def __reduce__(self) -> tuple[Any, ...]:
        return Controls, tuple(vars(self.portable()).values())


class Hints(Pytree):
    """What one fit of a batch has of its own, besides its rows."""

    total_weight: Leaf
    free: Leaf
    """Shape (P,): which parameters are estimated. A coefficient that is not must be left out of every predictor."""
    extra: Leaf
    """Where the extras start. NaN leaves that to the family."""
    coef: Leaf | None = None
    """Where the coefficients start, shape (width, p)."""
    pin: Leaf | None = None
    """Shape (P, P): a quadratic penalty of this fit's own."""
