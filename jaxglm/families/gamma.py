"""The gamma and inverse Gaussian families."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxglm.families.distributions import Distribution, scipy_distribution
from jaxglm.families.likelihood import Law, Likelihood, Point, Spread
from jaxglm.families.links import LINKS, Link, Log, Power, choose_link
from jaxglm.families.special import LOG_TWO_PI, log, stirling_error


class Positive(Likelihood):
    """A family for amounts above zero, with an estimated dispersion."""

    support = "above zero"
    mean_range = (0.0, math.inf)
    free_dispersion = True

    def in_support(self, y: Any) -> Any:
        return (y > 0) & (y < math.inf)


class Gamma(Positive):
    name = "gamma"

    @property
    def observed_information(self) -> bool:
        return self.link == LINKS["inverse"]

    def kernel(self, y: Array, at: Point) -> Array:
        log_mean = self.link.log_mean(at.eta)
        return -y * jnp.exp(-log_mean) - log_mean

    def variance(self, at: Point) -> Array:
        return self.mean(at) ** 2

    def deviance(self, y: Array, at: Point) -> Array:
        log_ratio = log(y) - self.link.log_mean(at.eta)
        return 2 * (jnp.expm1(log_ratio) - log_ratio)

    def log_density(self, y: Array, at: Point, spread: Spread) -> Array:
        scale = spread.dispersion / spread.weights
        return -(self.deviance(y, at) / scale + log(scale) + LOG_TWO_PI) / 2 - log(y) - stirling_error(scale)

    def distribution(self, law: Law) -> Distribution:
        return scipy_distribution("gamma", 1 / law.dispersion, scale=law.location * law.dispersion)


class InverseGaussian(Positive):
    name = "inverse_gaussian"

    @property
    def observed_information(self) -> bool:
        return self.link == LINKS["inverse_squared"]

    def kernel(self, y: Array, at: Point) -> Array:
        reciprocal = jnp.exp(-self.link.log_mean(at.eta))
        return reciprocal * (1 - y * reciprocal / 2)

    def variance(self, at: Point) -> Array:
        return self.mean(at) ** 3

    def deviance(self, y: Array, at: Point) -> Array:
        return (y / self.mean(at) - 1) ** 2 / y

    def log_density(self, y: Array, at: Point, spread: Spread) -> Array:
        scale = spread.dispersion / spread.weights
        return -(self.deviance(y, at) / scale + log(scale) + LOG_TWO_PI + 3 * log(y)) / 2

    def distribution(self, law: Law) -> Distribution:
        return scipy_distribution("invgauss", law.location * law.dispersion, scale=1 / law.dispersion)


def gamma(link: str | Link = "inverse") -> Likelihood:
    """Positive amounts with a constant coefficient of variation."""
    return Gamma(choose_link(link, "gamma", Log, Power))


def inverse_gaussian(link: str | Link = "inverse_squared") -> Likelihood:
    """Positive amounts whose variance grows as the cube of their mean."""
    return InverseGaussian(choose_link(link, "inverse_gaussian", Log, Power))
