"""Where family, rows and penalty meet: from derivatives of one row to derivatives in the parameters.

The parameters are one vector: the coefficients of each predictor in turn, then the family's extras.
"""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.designs import Dense, Design
from jaxglm.families.likelihood import Likelihood
from jaxglm.linalg import diagonal, dot, epsilon, triangle_positions
from jaxglm.programs import hosted, xp
from jaxglm.pytrees import Leaf
from jaxglm.rows import Rows, RowSource, Totals

Loss = Callable[[Array, Array], Array]
SlopeChanges = Callable[[Array, Array], tuple[Array, Array]]
"""From moves in eta and the extras to the changes in the gradient in each."""
_ROUNDINGS = 64
"""How many rounding errors a long chain of operations is allowed."""
_FAR = 30.0
"""A large predictor, under a link that has no units."""


@jax.tree_util.register_static
class Curvature(enum.Enum):
    """Which matrix of second derivatives an evaluation returns."""

    NONE = enum.auto()
    OBSERVED = enum.auto()
    EXPECTED = enum.auto()


class Evaluation(NamedTuple):
    """The objective at a point, and what the step to that point did to the rows."""

    value: Array
    value_noise: Array
    gradient: Array
    hessian: Array | None
    move: Array
    """The step's largest change in each predictor and each extra. Without a Hessian, a `unit` stands in for it."""
    unit: Array
    """The size of a typical residual on the scale of each of those."""
    noise: Array
    """Their rounding errors."""
    resistance: Array
    """How far the step is from one that improves the fit for ever, relative to its size. Zero proves separation."""
    penalty_curvature: Array
    """The second derivative of the penalty along the step."""
    highest: Array | None
    """The largest value of each predictor, and each extra, for a family with an edge."""
    outside: Array
    """Whether some row's mean has reached the edge of its range."""


def split(family: Likelihood, params: Any) -> tuple[Any, Any]:
    """The coefficients, shape (..., width, p), and the extras."""
    count = params.shape[-1] - len(family.extras)
    return params[..., :count].reshape(*params.shape[:-1], family.width, count // family.width), params[..., count:]


def parameter_owners(family: Likelihood, columns: int) -> np.ndarray:
    """For each parameter, the number of its predictor. The extras count on from there."""
    return np.concatenate([np.arange(family.width).repeat(columns), family.width + np.arange(len(family.extras))])


def predictors(rows: Rows, family: Likelihood, params: Array) -> Array:
    """Eta, shape (width, n)."""
    return rows.design.matvec(split(family, params)[0]) + rows.offset


def row_losses(rows: Rows, family: Likelihood, eta: Array, extra: Array) -> Array:
    """Each row's weighted negative log-likelihood."""
    return -rows.weights * family.kernel(rows.y, family.point(eta, extra, rows.precision))


def total_loss(rows: Rows, family: Likelihood, eta: Array, extra: Array) -> Array:
    """Their sum."""
    return row_losses(rows, family, eta, extra).sum()


def expected_loss(rows: Rows, family: Likelihood, eta: Array, extra: Array) -> Loss:
    """The mean loss, as a function of eta and the extras, for responses drawn at this point."""
    truth = family.point(eta, extra, rows.precision)
    return lambda eta, extra: (
        -(rows.weights * family.expected_kernel(rows.y, family.point(eta, extra, rows.precision), truth)).sum()
    )


def information_loss(rows: Rows, family: Likelihood, eta: Array, extra: Array) -> Loss:
    """The loss whose curvature at this point is the information that standard errors use."""
    if family.observed_information:
        return functools.partial(total_loss, rows, family)
    return expected_loss(rows, family, eta, extra)


def _along_predictors(slope_change: Callable[[Array], Array], eta: Array) -> Array:
    """Rows do not interact, so one direction that moves a predictor in every row serves them all."""
    if len(eta) == 1:
        return slope_change(jnp.ones_like(eta))[None]
    directions = jnp.eye(len(eta), dtype=eta.dtype)[..., None]
    return jax.vmap(lambda direction: slope_change(jnp.broadcast_to(direction, eta.shape)))(directions)


def row_curvature(loss: Loss, eta: Array, extra: Array) -> Array:
    """Each row's second derivatives in its predictors, shape (width, width, n)."""
    return _along_predictors(lambda move: jax.jvp(lambda at: jax.grad(loss)(at, extra), (eta,), (move,))[1], eta)


def row_derivatives(
    family: Likelihood, kind: Curvature, y: Array, eta: Array, extra: Array, weights: Array, precision: Array | None
) -> tuple[Array, Any]:
    """Each row's score in its C predictors and extras, shape (C, n), and its information, shape (C, C, n)."""
    rows, point, width = Rows(Dense(y), y, weights, eta, precision), jnp.concatenate([eta, extra]), len(eta)

    def loss(at: Array) -> Array:
        return total_loss(rows, family, at[:width], at[width:])

    def information(at: Array) -> Array:
        return information_loss(rows, family, eta, extra)(at[:width], at[width:])

    def along(direction: Array) -> Array:
        slope = jax.grad(loss if kind is Curvature.OBSERVED else information)
        return jax.jvp(slope, (point,), (jnp.broadcast_to(direction, point.shape),))[1]

    directions = jnp.eye(len(point), dtype=y.dtype)[..., None]
    return -jax.grad(loss)(point), None if kind is Curvature.NONE else jax.vmap(along)(directions)


def _hessian(design: Design, curvature: Array, slope_changes: SlopeChanges, eta: Array, extra: Array) -> Array:
    width = len(eta)
    if width == 1:
        hessian = design.gram(curvature[0])[0]
    else:
        blocks = design.gram(jnp.concatenate([curvature[k, : k + 1] for k in range(width)]))[triangle_positions(width)]
        hessian = blocks.transpose(0, 2, 1, 3).reshape(width * blocks.shape[-1], -1)
    if not len(extra):
        return hessian

    def along(direction: Array) -> tuple[Array, Array]:
        in_eta, in_extra = slope_changes(jnp.zeros_like(eta), direction[:, None])
        return design.rmatvec(in_eta).ravel(), in_extra[:, 0]

    directions = jnp.eye(len(extra), dtype=eta.dtype)
    if len(extra) > 3:
        cross, corner = jax.vmap(along)(directions)
    else:  # a few directions fuse better with the work around them when written out
        cross, corner = (jnp.stack(part) for part in zip(*map(along, directions), strict=True))
    return jnp.block([[hessian, cross.T], [cross, corner]])


def measure_step(rows: Rows, family: Likelihood, eta: Array, move: Array) -> dict[str, Array]:
    """The maxima behind `Evaluation.move` and `Evaluation.resistance`, for a move in eta."""
    if family.link.unitless:  # far out, only a relative change can be resolved
        move = move / (1 + (abs(eta) + abs(rows.offset)).max(0) / _FAR)
    sizes = jnp.where(move < 0, -move, move)  # XLA would fuse `abs` into the maximum, where it runs far slower
    if not family.separable:
        return {"move": sizes.max(-1)}
    margins, one_sided = family.margins(rows.y, move, eta)
    return {"move": sizes.max(-1), "resistance": jnp.where(one_sided, -margins, abs(margins)).max()}


def _summarise(rows: Rows, family: Likelihood, params: Array, step: Array, kind: Curvature) -> Totals:
    eta, extra = predictors(rows, family, params), split(family, params)[1][:, None]

    def slopes(*at: Array) -> tuple[tuple[Array, Array], Array]:
        losses, pull_back = jax.vjp(functools.partial(row_losses, rows, family), *at)
        return pull_back(jnp.ones_like(losses)), losses

    # One linearisation serves every derivative, so the likelihood's costly functions are evaluated once.
    (score, extra_score), slope_changes, losses = jax.linearize(slopes, eta, extra, has_aux=True)
    if kind is Curvature.EXPECTED:
        slope_changes = jax.linearize(jax.grad(expected_loss(rows, family, eta, extra), (0, 1)), eta, extra)[1]
    curvature = _along_predictors(lambda move: slope_changes(move, jnp.zeros_like(extra))[0], eta)
    sums = {
        "value": (losses.sum(), abs(losses).sum()),
        "gradient": jnp.concatenate([rows.design.rmatvec(score).ravel(), extra_score[:, 0]]),
        "hessian": None if kind is Curvature.NONE else _hessian(rows.design, curvature, slope_changes, eta, extra),
    }
    reach, maxima = abs(eta) + abs(rows.offset), {}
    if not family.link.unitless:
        own = abs(jnp.stack([curvature[k, k] for k in range(len(eta))]))
        sums["scales"] = [values.sum(-1) for values in (own, abs(score), own * reach)]
    if kind is not Curvature.NONE:  # only a pass with a Hessian can end a fit, so only it measures the step
        maxima = measure_step(rows, family, eta, rows.design.matvec(split(family, step)[0]))
    if family.edge is not None:
        maxima["highest"] = eta.max(-1)
    lower, upper = family.eta_range
    if math.isfinite(lower) or math.isfinite(upper):
        maxima["excess"] = jnp.maximum(lower - eta, eta - upper).max()
    return Totals(sums, maxima)


@hosted
def _assemble(totals: Totals, family: Likelihood, quadratic: Array | None, params: Array, step: Array) -> Evaluation:
    sums, maxima = totals
    (value, magnitude), gradient, hessian = sums["value"], sums["gradient"], sums["hessian"]
    penalty_curvature = xp.zeros_like(value)
    if quadratic is not None:
        pull = dot(quadratic, params)
        penalty = dot(params, pull) / 2
        value, magnitude, gradient = value + penalty, magnitude + penalty, gradient + pull
        hessian = None if hessian is None else hessian + quadratic
        penalty_curvature = dot(step, dot(quadratic, step))

    rounding = _ROUNDINGS * epsilon(value)
    if family.link.unitless:
        unit, reach = xp.ones(family.width, value.dtype), xp.full(family.width, _FAR, value.dtype)
    else:
        curvature, *scales = sums["scales"]
        unit, reach = (xp.where(curvature > 0, scale / curvature, 0) for scale in scales)
    extra_size = xp.maximum(abs(split(family, params)[1]), 1)
    extra_curvature = 0 * extra_size if hessian is None else abs(split(family, diagonal(hessian))[1])
    noise = rounding * xp.concatenate([reach, extra_size])
    move = maxima.get("move", unit)
    moved = move.max()
    return Evaluation(
        value=value,
        value_noise=rounding * magnitude,
        gradient=gradient,
        hessian=hessian,
        move=xp.concatenate([move, abs(split(family, step)[1])]),
        unit=xp.concatenate([unit, xp.minimum(1 / xp.sqrt(extra_curvature), extra_size)]),
        noise=noise,
        resistance=xp.where(moved > 0, xp.maximum(maxima.get("resistance", xp.inf), 0) / moved, xp.inf),
        penalty_curvature=penalty_curvature,
        highest=xp.concatenate([maxima["highest"], split(family, params)[1]]) if "highest" in maxima else None,
        outside=maxima.get("excess", -xp.inf) > -noise[0],
    )


@dataclasses.dataclass(frozen=True)
class Objective:
    """`-sum(w * loglik) / sum(w) + params @ quadratic @ params / 2`."""

    source: RowSource
    family: Likelihood
    quadratic: Array | None
    free: Leaf
    """Which parameters move. The others stay at their start."""

    exact_hessian = True

    @property
    def information(self) -> Curvature:
        """The curvature that standard errors use."""
        return Curvature.OBSERVED if self.family.observed_information else Curvature.EXPECTED

    def evaluate(self, params: Leaf, step: Leaf, kind: Curvature) -> Evaluation:
        """One pass over the rows at `params`, which were reached by `step`."""
        totals = self.source.total(_summarise, self.family, params, step, kind)
        return _assemble(totals, self.family, self.quadratic, params, step)

    def value(self, params: Array) -> Array:
        """The objective alone, for autodiff. It needs a source that holds all its rows."""
        rows = self.source.rows
        value = row_losses(rows, self.family, predictors(rows, self.family, params), split(self.family, params)[1])
        return value.sum() + (0 if self.quadratic is None else dot(params, dot(self.quadratic, params)) / 2)
