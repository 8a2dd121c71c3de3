"""Counts with a second, logistic predictor for their zeros: zero-inflated and hurdle models."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxglm.families.distributions import Distribution, ExtraZeros, PositivePoisson
from jaxglm.families.likelihood import UNREACHABLE, Averager, Edge, Law, Likelihood, Point, Spread
from jaxglm.families.links import Link, Log, choose_link
from jaxglm.families.negative_binomial import negative_binomial
from jaxglm.families.poisson import NonNegative, poisson
from jaxglm.families.special import bounded_exp, log1p, log_gumbel_cdf, log_sigmoids, sigmoids


class TwoPart(NonNegative):
    """The first predictor is that of the `count` family, and the second decides the zeros."""

    count: Likelihood
    has_deviance = False
    is_discrete = True
    takes_zero = True
    row_cost = 4

    @property
    def predictors(self) -> tuple[str, ...]:
        return "", "zero:"

    @property
    def extras(self) -> tuple[str, ...]:
        return self.count.extras

    @property
    def observed_information(self) -> bool:
        return True

    @property
    def has_optimum(self) -> bool:
        return False

    @property
    def offset_width(self) -> int:
        return 1

    def full_offset(self, offset: Any) -> Any:
        return offset.__array_namespace__().pad(offset, ((0, 0), (0, 1)))

    def aux(self, extra: Array) -> dict[str, Array]:
        return self.count.aux(extra)

    def kernel(self, y: Array, at: Point) -> Array:
        return self._mix(y, self.count.kernel(y, self._count_point(at)), at)

    def log_density(self, y: Array, at: Point, spread: Spread) -> Array:
        unweighted = spread._replace(weights=jnp.ones_like(y))
        return spread.weights * self._mix(y, self.count.log_density(y, self._count_point(at), unweighted), at)

    def _count_point(self, at: Point) -> Point:
        """A zero may leave its count predictor far out, where the mean would overflow."""
        return Point(jnp.minimum(at.eta[0], 88 if at.eta.dtype == jnp.float64 else 30), at.extra)

    def _mix(self, y: Array, count: Array, at: Point) -> Array:
        """The log-likelihood from that of the count model, which at zero must have all its terms."""
        raise NotImplementedError

    def limit(self, eta: np.ndarray, move: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return eta + UNREACHABLE * np.sign(move) * (abs(move) > noise)

    def location(self, at: Point) -> Array:
        return jnp.stack([bounded_exp(at.eta[0]), sigmoids(at.eta[1])[0]])

    def _start(self, y: Array, offset: Array, rows: Averager, chance: Array, counted: Array) -> Point:
        """From the probability that the second predictor gives, and the share of rows that the count explains."""
        count = self.count.start(y, offset[:1], rows)
        intercepts = jnp.stack([count.eta[0] - jnp.log(counted), jnp.log(chance / (1 - chance))])
        return Point(intercepts, jnp.minimum(count.extra, 0.7))


class ZeroInflated(TwoPart):
    """The second predictor is the log-odds of a structural zero."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"zero_inflated_{self.count.name}"

    @property
    def edge(self) -> Edge:
        return Edge(1, -UNREACHABLE, -21.0, "No excess zeros: the zero part vanishes, leaving the count model.")

    def _mix(self, y: Array, count: Array, at: Point) -> Array:
        structural, counted = log_sigmoids(at.eta[1])
        odds = at.eta[1] - count  # that a zero is structural
        given_structural, given_counted = log_sigmoids(odds)
        zero = jnp.where(odds > 0, structural - given_structural, counted + count - given_counted)
        # Where the count all but ensures a zero, that form would lose the slope to cancellation.
        likely = (y == 0) & (count > -0.01)
        likely_zero = log1p(sigmoids(at.eta[1])[1] * jnp.expm1(jnp.where(likely, count, 0)))
        return jnp.where(likely, likely_zero, jnp.where(y == 0, zero, counted + count))

    def start(self, y: Array, offset: Array, rows: Averager) -> Point:
        zeros = rows.mean((y == 0).astype(y.dtype))
        # With no zeros at all the optimum is the edge. Steps towards it would be taken for separation.
        share = jnp.where(zeros > 0, jnp.clip(zeros / 2, 0.02, 0.5), math.exp(self.edge.threshold - 1))
        return self._start(y, offset, rows, share, 1 - share)

    def margins(self, y: Any, move: Any, eta: Any) -> tuple[Any, Any]:
        # A zero gains from being structural, unless the fit has shown that zeros like it need no such excuse.
        structural = (y == 0) & (eta[1] > -25)
        stack = move.__array_namespace__().stack
        return stack([-move[0], move[1] * (2 * structural - 1)]), stack([y == 0, y >= 0])

    def mean(self, at: Point, dispersion: Array | float = 1.0) -> Array:
        return jnp.exp(at.eta[0] + log_sigmoids(at.eta[1])[1])

    def variance(self, at: Point) -> Array:
        count, (structural, counted) = self._count_point(at), sigmoids(at.eta[1])
        return counted * (self.count.variance(count) + structural * self.count.mean(count) ** 2)

    def distribution(self, law: Law) -> Distribution:
        rate, structural = law.location
        return ExtraZeros(structural, self.count.distribution(law._replace(location=rate.clip(max=1e17))))


class Hurdle(TwoPart):
    """The second predictor is the log-odds of a count above zero."""

    name = "hurdle_poisson"
    support = "zero, or 1 or more"

    def in_support(self, y: Any) -> Any:
        return super().in_support(y) & ((y == 0) | (y >= 1))

    def _mix(self, y: Array, count: Array, at: Point) -> Array:
        positive, zero = log_sigmoids(at.eta[1])
        # At a low rate a count of 1 is all but sure. A series keeps the slope that the difference would cancel.
        likely = (y == 1) & (at.eta[0] < -5)
        log_rate = jnp.where(likely, at.eta[0], 0)
        rate = jnp.exp(log_rate)
        likely_one = (y - 1) * log_rate - rate / 2 - rate**2 / 24 + rate**4 / 2880
        return jnp.where(y == 0, zero, positive + jnp.where(likely, likely_one, count - log_gumbel_cdf(at.eta[0])))

    def start(self, y: Array, offset: Array, rows: Averager) -> Point:
        share = jnp.clip(rows.mean((y > 0).astype(y.dtype)), 1e-6, 0.99)
        return self._start(y, offset, rows, share, share)

    def margins(self, y: Any, move: Any, eta: Any) -> tuple[Any, Any]:
        stack = move.__array_namespace__().stack
        return stack([-move[0] * (y > 0), move[1] * (2 * (y > 0) - 1)]), stack([y == 1, y >= 0])

    def mean(self, at: Point, dispersion: Array | float = 1.0) -> Array:
        return jnp.exp(log_sigmoids(at.eta[1])[0] + at.eta[0] - log_gumbel_cdf(at.eta[0]))

    def variance(self, at: Point) -> Array:
        return self.mean(at) * (1 + bounded_exp(at.eta[0]) - self.mean(at))

    def distribution(self, law: Law) -> Distribution:
        rate, positive = law.location
        return ExtraZeros(1 - positive, PositivePoisson(rate.clip(max=1e17)))


def zero_inflated_poisson(link: str | Link = "log") -> Likelihood:
    """Poisson counts, each replaced by zero with a probability that `zero=` models."""
    return ZeroInflated(choose_link(link, "zero_inflated_poisson", Log), poisson())


def zero_inflated_negative_binomial(link: str | Link = "log", *, theta: ArrayLike | None = None) -> Likelihood:
    """Negative binomial counts, each replaced by zero with a probability that `zero=` models."""
    return ZeroInflated(choose_link(link, "zero_inflated_negative_binomial", Log), negative_binomial(theta=theta))


def hurdle_poisson(link: str | Link = "log") -> Likelihood:
    """A count is above zero with a probability that `zero=` models, and is then a truncated Poisson count."""
    return Hurdle(choose_link(link, "hurdle_poisson", Log), poisson())
