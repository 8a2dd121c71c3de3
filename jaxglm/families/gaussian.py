"""The Gaussian family."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxglm.families.distributions import Distribution, scipy_distribution
from jaxglm.families.likelihood import Law, Likelihood, Point, Spread
from jaxglm.families.links import LINKS, Link, Log, choose_link
from jaxglm.families.special import LOG_TWO_PI


class Gaussian(Likelihood):
    name = "gaussian"
    free_dispersion = True

    @property
    def observed_information(self) -> bool:
        return self.link == LINKS["identity"]

    @property
    def is_quadratic(self) -> bool:  # type: ignore[override]
        return self.observed_information

    def kernel(self, y: Array, at: Point) -> Array:
        return -((y - self.link.inverse(at.eta)) ** 2) / 2

    @property
    def separable(self) -> bool:
        return isinstance(self.link, Log)

    @property
    def has_optimum(self) -> bool:
        return self.observed_information

    def margins(self, y: Any, move: Any, eta: Any) -> tuple[Any, Any]:
        return -move, (y <= 0)[None]

    def variance(self, at: Point) -> Array:
        return jnp.ones_like(at.eta)

    def log_density(self, y: Array, at: Point, spread: Spread) -> Array:
        variance = spread.dispersion / spread.weights
        return self.kernel(y, at) / variance - (jnp.log(variance) + LOG_TWO_PI) / 2

    def distribution(self, law: Law) -> Distribution:
        return scipy_distribution("norm", law.location, law.dispersion**0.5)


def gaussian(link: str | Link = "identity") -> Likelihood:
    """Normal errors of constant variance."""
    return Gaussian(choose_link(link, "gaussian", Link))
