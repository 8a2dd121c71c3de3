"""The Tweedie family: variance `dispersion * mu ** power`."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxglm.families.distributions import CompoundPoisson, Distribution, Scaled, scipy_distribution
from jaxglm.families.gamma import InverseGaussian
from jaxglm.families.likelihood import UNREACHABLE, Averager, Edge, Law, Likelihood, Point, Spread
from jaxglm.families.links import Link, Log, Power, choose_link
from jaxglm.families.parameters import checked
from jaxglm.families.poisson import NonNegative
from jaxglm.families.special import LOG_TWO_PI, log, sigmoids, stirling_error
from jaxglm.linalg import stored

_TERMS = 48


def _power_integral(exponent: Array, log_x: Array, exp: Any = jnp.exp) -> Array:
    """`x ** exponent / exponent`, continued to `log(x)` at an exponent of zero."""
    zero = exponent == 0
    at_zero = log_x * (1 + exponent * log_x * (1 / 2 + exponent * log_x / 6))
    return jnp.where(zero, at_zero, exp(exponent * log_x) / jnp.where(zero, 1, exponent))


class Tweedie(NonNegative):
    power: Array | None
    name = "tweedie"
    support = "zero or more (above zero for a power of 2 or more)"
    free_dispersion = True
    has_density = False

    def aux(self, extra: Array) -> dict[str, Array]:
        assert self.power is not None
        return {"power": self.power}

    def in_support(self, y: Any) -> Any:
        return super().in_support(y) & ((y > 0) | (self.power is None or self.power < 2))

    def kernel(self, y: Array, at: Point) -> Array:
        power, log_mean = self.aux(at.extra)["power"], self.link.log_mean(at.eta)
        harmless = jnp.where((y == 0) & (log_mean < -50), 0, log_mean)
        return y * _power_integral(1 - power, harmless) - _power_integral(2 - power, log_mean)

    def variance(self, at: Point) -> Array:
        return self.mean(at) ** self.aux(at.extra)["power"]

    def deviance(self, y: Array, at: Point) -> Array:
        power, log_mean = self.aux(at.extra)["power"], self.link.log_mean(at.eta)
        log_y = log(jnp.where(y > 0, y, 1))
        upper, lower = (_power_integral(order - power, log_mean - log_y, jnp.expm1) for order in (2, 1))
        positive = jnp.exp((2 - power) * log_y) * (upper - lower)
        return 2 * jnp.where(y > 0, positive, _power_integral(2 - power, log_mean))

    @property
    def has_distribution(self) -> bool:
        return True

    def distribution(self, law: Law) -> Distribution:
        power = law.aux["power"]
        if (power == 1).all():
            return Scaled(scipy_distribution("poisson", law.location / law.dispersion), 1 / law.dispersion)
        if (power == 3).all():
            return InverseGaussian(self.link).distribution(law)
        if (power > 2).any():
            raise ValueError("the tweedie family can sample, and give a CDF, only at a power from 1 to 2, or of 3")
        return CompoundPoisson(law.location, law.aux["phi"] / law.weights if self.extras else law.dispersion, power)


class ExactTweedie(Tweedie):
    """The power, between 1 and 2, and the dispersion `phi` are estimated from the exact likelihood."""

    support = "zero or more"
    has_density = True
    needs_precision = True
    row_cost = 16

    @property
    def extras(self) -> tuple[str, ...]:
        return "power", "phi"

    @property
    def has_optimum(self) -> bool:
        return False

    @property
    def edge(self) -> Edge:
        return Edge(1, -UNREACHABLE, -9.0, "The likelihood is highest at a power of 2, so this is the gamma model.")

    def aux(self, extra: Array) -> dict[str, Array]:
        return {"power": 1 + sigmoids(extra[0])[1], "phi": jnp.exp(extra[1])}

    def kernel(self, y: Array, at: Point) -> Array:
        assert at.precision is not None
        saturated = _saturated(y, at.extra[0], at.extra[1] - log(at.precision))
        return saturated / at.precision - self.deviance(y, at) * jnp.exp(-at.extra[1]) / 2

    def expected_kernel(self, y: Array, at: Point, truth: Point) -> Array:
        # The coefficients have the errors of the fixed-power fit. The extras, orthogonal to them, have observed ones.
        for_mean = super().kernel(self.mean(truth), at._replace(extra=truth.extra))
        return for_mean + self.kernel(y, at._replace(eta=truth.eta))

    def kernel_dispersion(self, extra: np.ndarray) -> np.ndarray:
        return np.exp(extra[1])

    def start(self, y: Array, offset: Array, rows: Averager) -> Point:
        start = super().start(y, offset, rows)
        deviance = rows.mean(self.deviance(y, Point(start.eta + offset[0], jnp.zeros(2, y.dtype))))
        typical_weight = 1 if rows.precision is None else 1 / rows.mean(1 / rows.precision)
        log_phi = jnp.log(jnp.where(deviance > 0, deviance, 1) * typical_weight)
        return start._replace(extra=jnp.stack([jnp.zeros_like(log_phi), log_phi]))

    def log_density(self, y: Array, at: Point, spread: Spread) -> Array:
        return spread.weights * self.kernel(y, at._replace(precision=spread.weights))


def _saturated(y: Array, log_shape: Array, log_phi: Array) -> Array:
    """The log-density at a mean of y: a sum over how many gamma amounts, each of this shape, make up y.

    The terms form one hump. A fixed number of them cover it, in strides where it is wide.
    """
    at_gamma = log_shape < -UNREACHABLE / 2
    below_two, above_one = sigmoids(log_shape)
    log_y = log(jnp.where(y > 0, y, 1))
    total_shape = jnp.exp(below_two * log_y - log_phi) / above_one
    shape = jnp.exp(jnp.where(at_gamma, 0, log_shape))
    likeliest = total_shape / shape

    stride = lax.stop_gradient(jnp.maximum(jnp.floor(jnp.sqrt(likeliest / (1 + shape)) / 1.8), 1))
    first = lax.stop_gradient(jnp.maximum(jnp.floor(likeliest - (_TERMS / 2 - 1) * stride), 1))
    numbers = stored(first + stride * jnp.arange(_TERMS, dtype=y.dtype)[:, None])
    ratios = likeliest / numbers
    terms = (
        -(1 + shape) * numbers * (ratios - 1 - log(ratios))
        - stirling_error(1 / numbers)
        - stirling_error(1 / (numbers * shape))
    )
    top = lax.stop_gradient(terms.max(0))
    series = top + log(stride * jnp.exp(terms - top).sum(0)) + log_shape / 2 - LOG_TWO_PI
    gamma = (log(total_shape) - LOG_TWO_PI) / 2 - stirling_error(1 / total_shape)
    return jnp.where(y > 0, jnp.where(at_gamma, gamma, series) - log_y, 0)


def tweedie(link: str | Link = "log", *, power: ArrayLike | None = None) -> Likelihood:
    """Amounts with variance proportional to `mu ** power`, which below a power of 2 may be exactly zero.

    Left out, `power` is estimated between 1 and 2.
    """
    checked_power = checked("power", power, lambda value: (value >= 1) & (value < math.inf), "1 or more")
    return (ExactTweedie if power is None else Tweedie)(choose_link(link, "tweedie", Log, Power), checked_power)
