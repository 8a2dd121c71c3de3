"""The Tweedie family: variance `dispersion * mu ** power`."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxglm.families.likelihood import Likelihood, Point
from jaxglm.families.links import Link, Log, Power, choose_link
from jaxglm.families.parameters import checked
from jaxglm.families.poisson import NonNegative
from jaxglm.families.special import log


def _power_integral(exponent: Array, log_x: Array, exp: Any = jnp.exp) -> Array:
    """`x ** exponent / exponent`, continued to `log(x)` at an exponent of zero."""
    zero = exponent == 0
    at_zero = log_x * (1 + exponent * log_x * (1 / 2 + exponent * log_x / 6))
    return jnp.where(zero, at_zero, exp(exponent * log_x) / jnp.where(zero, 1, exponent))


class Tweedie(NonNegative):
    power: Array
    name = "tweedie"
    support = "zero or more (above zero for a power of 2 or more)"
    free_dispersion = True
    has_density = False

    def aux(self, extra: Array) -> dict[str, Array]:
        return {"power": self.power}

    def in_support(self, y: Any) -> Any:
        return super().in_support(y) & ((y > 0) | (self.power < 2))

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


def tweedie(link: str | Link = "log", *, power: ArrayLike) -> Likelihood:
    """Amounts with variance proportional to `mu ** power`. Between 1 and 2 they may be exactly zero."""
    checked_power = checked("power", power, lambda value: 1 <= value < math.inf, "1 or more")
    return Tweedie(choose_link(link, "tweedie", Log, Power), checked_power)
