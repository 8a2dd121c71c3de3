"""The lognormal family: a linear model of log y."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.families.distributions import Distribution, scipy_distribution
from jaxglm.families.gamma import Positive
from jaxglm.families.likelihood import Averager, Law, Likelihood, Point, Spread
from jaxglm.families.links import Link, Log, choose_link
from jaxglm.families.special import LOG_TWO_PI, log


class Lognormal(Positive):
    name = "lognormal"
    is_quadratic = True
    scale_name = "sigma"

    def kernel(self, y: Array, at: Point) -> Array:
        return -((log(y) - at.eta) ** 2) / 2

    def start(self, y: Array, offset: Array, rows: Averager) -> Point:
        return Point(rows.mean(log(y) - offset), jnp.zeros(0, y.dtype))

    def mean(self, at: Point, dispersion: Array | float = 1.0) -> Array:
        return jnp.exp(at.eta + dispersion / 2)

    def squared_residual(self, y: Array, at: Point) -> Array:
        return self.deviance(y, at)

    def log_density(self, y: Array, at: Point, spread: Spread) -> Array:
        variance = spread.dispersion / spread.weights
        return self.kernel(y, at) / variance - (log(variance) + LOG_TWO_PI) / 2 - log(y)

    def distribution(self, law: Law) -> Distribution:
        return scipy_distribution("lognorm", np.sqrt(law.dispersion), scale=law.location)


def lognormal(link: str | Link = "log") -> Likelihood:
    """Positive amounts whose logarithm is normal. Predictions are the mean of y, not its median."""
    return Lognormal(choose_link(link, "lognormal", Log))
