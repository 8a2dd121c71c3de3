"""Penalties on the coefficients, on glmnet's scale."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxglm.families.parameters import checked
from jaxglm.pytrees import Pytree, static


class Penalty(Pytree):
    """`lam / 2 * sum((s * coef) ** 2)` over every column but the intercept."""

    lam: Array
    standardize: bool = static(default=True)

    def __str__(self) -> str:
        return f"ridge, lam = {self.lam:g}" + (", standardised" if self.standardize else "")

    def curvature(self, variances: Array | None, penalised: Array) -> Array:
        """The diagonal of the penalty's Hessian, given the columns' variances if it standardises them."""
        return jnp.where(penalised, self.lam * (1 if variances is None else variances), 0)


def ridge(lam: ArrayLike, *, standardize: bool = True) -> Penalty:
    """Add `lam / 2 * sum((s * coef) ** 2)` to the mean negative log-likelihood.

    `s` is each column's weighted standard deviation, or 1 with `standardize=False`. The intercept is not penalised.
    """
    if lam is None:
        raise ValueError("lam must be a number, not None")
    size = checked("lam", lam, lambda value: (value >= 0) & (value < math.inf), "zero or more")
    return Penalty(size, bool(standardize))


def check_penalty(penalty: object) -> Penalty | None:
    """The `penalty` argument, refused if it is something else."""
    if penalty is None or isinstance(penalty, Penalty):
        return penalty
    raise TypeError(f"penalty must be made by a call such as ridge(0.1), not {penalty!r}")
