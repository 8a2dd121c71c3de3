"""The Poisson and quasi-Poisson families."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxglm.families.distributions import Distribution, scipy_distribution
from jaxglm.families.likelihood import Law, Likelihood, Overdispersion, Point, Spread
from jaxglm.families.links import Link, Log, Power, choose_link
from jaxglm.families.special import log, poisson_saturated


class NonNegative(Likelihood):
    """A family for responses that may be exactly zero."""

    support = "zero or more"
    mean_range = (0.0, math.inf)

    def in_support(self, y: Any) -> Any:
        return (y >= 0) & (y < math.inf)

    @property
    def separable(self) -> bool:
        return math.isinf(self.link.preimage(0.0))

    @property
    def observed_information(self) -> bool:
        return False


class Poisson(NonNegative):
    name = "poisson"
    is_discrete = True
    overdispersion = Overdispersion(0.0, 'family="negative_binomial" or "quasipoisson"')
    takes_firth = True

    @property
    def observed_information(self) -> bool:
        return isinstance(self.link, Log)

    def kernel(self, y: Array, at: Point) -> Array:
        return self.link.log_mean(at.eta, y) - self.link.inverse(at.eta)

    def variance(self, at: Point) -> Array:
        return self.mean(at)

    def deviance(self, y: Array, at: Point) -> Array:
        log_ratio = self.link.log_mean(at.eta) - log(jnp.where(y > 0, y, 1))
        return 2 * jnp.where(y > 0, y * (jnp.expm1(log_ratio) - log_ratio), self.mean(at))

    def log_density(self, y: Array, at: Point, spread: Spread) -> Array:
        return spread.weights * (poisson_saturated(y) - self.deviance(y, at) / 2)

    def distribution(self, law: Law) -> Distribution:
        if not self.has_density:
            return super().distribution(law)
        return scipy_distribution("poisson", law.location)


class Quasipoisson(Poisson):
    name = "quasipoisson"
    free_dispersion = True
    has_density = False
    takes_firth = False


def poisson(link: str | Link = "log") -> Likelihood:
    """Counts whose variance equals their mean."""
    return Poisson(choose_link(link, "poisson", Log, Power))


def quasipoisson(link: str | Link = "log") -> Likelihood:
    """Counts or amounts whose variance is proportional to their mean."""
    return Quasipoisson(choose_link(link, "quasipoisson", Log, Power))
