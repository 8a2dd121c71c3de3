"""The negative binomial family, written in `alpha = 1 / theta` so that the Poisson limit is an ordinary point."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxglm.families.distributions import Distribution, GammaPoisson
from jaxglm.families.likelihood import Averager, Law, Likelihood, Point, Spread
from jaxglm.families.links import Link, Log, Power, choose_link
from jaxglm.families.parameters import checked, reciprocal_or_infinity, vanishing, vanishing_start
from jaxglm.families.poisson import NonNegative, Poisson
from jaxglm.families.special import log1p, log1p_over_x, poisson_saturated, stirling_error


class NegativeBinomial(NonNegative):
    theta: Array | None = None
    name = "negative_binomial"
    is_discrete = True
    takes_moderation = True
    row_cost = 8

    @property
    def extras(self) -> tuple[str, ...]:
        return ("theta",) if self.theta is None else ()

    def aux(self, extra: Array) -> dict[str, Array]:
        return {"theta": reciprocal_or_infinity(self.alpha(extra)) if self.theta is None else self.theta}

    def alpha(self, extra: Array) -> Array:
        """The reciprocal of theta."""
        return vanishing(extra[0]) if self.theta is None else 1 / jnp.asarray(self.theta)

    def kernel(self, y: Array, at: Point) -> Array:
        kernel = -self.deviance(y, at) / 2
        return kernel + self._saturated(y, at) if self.extras else kernel

    def _saturated(self, y: Array, at: Point) -> Array:
        """The log-density at a mean of y, less its Poisson limit."""
        alpha = self.alpha(at.extra)
        return stirling_error(alpha / (1 + alpha * y)) - stirling_error(alpha) - log1p(alpha * y) / 2

    def expected_kernel(self, y: Array, at: Point, truth: Point) -> Array:
        # The mean and theta are orthogonal. Theta's own information is the observed one, as in R.
        for_mean = -self.deviance(self.mean(truth), Point(at.eta, truth.extra)) / 2
        return for_mean + self.kernel(y, Point(truth.eta, at.extra)) if self.extras else for_mean

    def start(self, y: Array, offset: Array, rows: Averager) -> Point:
        start = super().start(y, offset, rows)
        if not self.extras:
            return start
        mean = rows.mean(y)
        excess = (rows.mean((y - mean) ** 2) - mean) / mean**2
        return start._replace(extra=vanishing_start(jnp.clip(jnp.nan_to_num(excess) / 2, 0.05, 5))[None])

    @property
    def precursor(self) -> Likelihood | None:
        return Poisson(self.link) if self.extras and isinstance(self.link, Log) else None

    def extras_at(self, y: Array, mean: Array, rows: Averager) -> Array:
        excess = rows.mean(((y - mean) ** 2 - mean) / (1 + mean)) / rows.mean(mean**2 / (1 + mean))
        return vanishing_start(jnp.clip(jnp.nan_to_num(excess), 0.01, 20))[None]

    def variance(self, at: Point) -> Array:
        mean = self.mean(at)
        return mean + self.alpha(at.extra) * mean**2

    def deviance(self, y: Array, at: Point) -> Array:
        alpha, mean = self.alpha(at.extra), self.mean(at)
        # Past the edge of an identity link a zero goes on as under Poisson, so that steps do not jam there.
        alpha = jnp.where(mean < 0, 0, alpha) if isinstance(self.link, Power) else alpha
        # Each logarithm is of a ratio taken the way up that exceeds 1, which keeps its digits at any mean.
        above = y > mean
        sign, low, high = jnp.where(above, 1, -1), jnp.where(above, mean, y), jnp.where(above, y, mean)
        shrunk = (high - low) / (1 + alpha * low)
        of_theta = sign * shrunk * log1p_over_x(alpha * shrunk)

        counted = y > jnp.finfo(y.dtype).tiny ** 0.25  # below it, derivatives of 1 / y overflow
        excess = jnp.where(counted, high - low, 0) / jnp.where(counted, low * (1 + alpha * high), 1)
        near_zero = -self.link.log_mean(at.eta, y) - y * alpha * of_theta  # it vanishes, but its slope in y does not
        return 2 * (jnp.where(counted, y * sign * log1p(excess), near_zero) - of_theta)

    def log_density(self, y: Array, at: Point, spread: Spread) -> Array:
        return spread.weights * (poisson_saturated(y) + self._saturated(y, at) - self.deviance(y, at) / 2)

    def distribution(self, law: Law) -> Distribution:
        return GammaPoisson(law.location, law.aux["theta"])


def negative_binomial(link: str | Link = "log", *, theta: ArrayLike | None = None) -> Likelihood:
    """Counts with variance `mu + mu**2 / theta`. Left out, `theta` is estimated."""
    theta = checked("theta", theta, lambda value: value > 0, "above zero")
    return NegativeBinomial(choose_link(link, "negative_binomial", Log, Power), theta)
