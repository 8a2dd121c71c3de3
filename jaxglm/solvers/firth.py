"""Firth's penalty: half the log-determinant of the Fisher information."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.families.likelihood import Likelihood
from jaxglm.linalg import epsilon
from jaxglm.objective import Curvature, Evaluation, Objective, expected_loss, predictors, row_curvature
from jaxglm.programs import hosted, xp
from jaxglm.rows import Rows, Totals
from jaxglm.solvers.factor import Factor, factorise


def _adjustment(rows: Rows, family: Likelihood, params: Array, root: Array) -> Totals:
    """The penalty's gradient, and the curvature of counting each row `1 + leverage` times."""
    eta, extra = predictors(rows, family, params), params[:0]
    unweighted = rows.replace(weights=jnp.ones_like(rows.weights))

    def row_information(at: Array) -> Array:
        return row_curvature(expected_loss(unweighted, family, at, extra), at, extra)[0]

    information, slope = jax.jvp(row_information, (eta,), (jnp.ones_like(eta),))
    reach = rows.weights * (rows.design.matvec(root) ** 2).sum(0)
    return Totals((-rows.design.rmatvec(reach * slope)[0] / 2, rows.design.gram(reach * information**2)[0]))


@hosted
def _adjusted(plain: Evaluation, factor: Factor, gradient: Array, hessian: Array, total_weight: Array) -> Evaluation:
    assert plain.hessian is not None
    penalty = -factor.log_determinant / (2 * total_weight)
    return plain._replace(
        value=plain.value + penalty,
        value_noise=plain.value_noise + epsilon(penalty) * (abs(penalty) + 64 / (factor.conditioning * total_weight)),
        gradient=plain.gradient + gradient / total_weight,
        hessian=plain.hessian + hessian / total_weight,
        resistance=xp.full_like(penalty, xp.inf),
    )


@dataclasses.dataclass(frozen=True)
class FirthObjective(Objective):
    """Its gradient is exact. Its Hessian is not, so Newton's method corrects that by secant updates."""

    total_weight: Array

    exact_hessian = False

    def evaluate(self, params: Array, step: Array, kind: Curvature) -> Evaluation:
        plain = super().evaluate(params, step, self.information)
        factor = factorise(plain.hessian, self.free)
        gradient, hessian = self.source.total(_adjustment, self.family, params, factor.root).sums
        return _adjusted(plain, factor, gradient, hessian, self.total_weight)
