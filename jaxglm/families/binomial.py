"""The binomial and quasibinomial families. Inside the solver, y is a proportion and trials are weights."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.families.distributions import Distribution, Scaled, scipy_distribution
from jaxglm.families.likelihood import Law, Likelihood, Overdispersion, Point, Spread
from jaxglm.families.links import Link, Logit, choose_link
from jaxglm.families.special import poisson_saturated, times_log


class Binomial(Likelihood):
    name = "binomial"
    support = "between 0 and 1 (for counts of successes, give trials=)"
    response = "binary"
    mean_range = (0.0, 1.0)
    is_discrete = True
    overdispersion = Overdispersion(-1.0, 'family="quasibinomial"')
    takes_trials = True
    takes_firth = True

    @property
    def observed_information(self) -> bool:
        return isinstance(self.link, Logit)

    @property
    def separable(self) -> bool:
        return any(map(math.isinf, self.eta_range))

    def in_support(self, y: Any) -> Any:
        return (y >= 0) & (y <= 1)

    def kernel(self, y: Array, at: Point) -> Array:
        return self.link.bernoulli(y, at.eta)

    def expected_kernel(self, y: Array, at: Point, truth: Point) -> Array:
        success, failure = self._chances(truth)
        return success * self.link.bernoulli(1.0, at.eta) + failure * self.link.bernoulli(0.0, at.eta)

    def _chances(self, at: Point) -> tuple[Array, Array]:
        """`mu` and `1 - mu`, each accurate where the other rounds to 1."""
        return jnp.exp(self.link.bernoulli(1.0, at.eta)), jnp.exp(self.link.bernoulli(0.0, at.eta))

    def variance(self, at: Point) -> Array:
        success, failure = self._chances(at)
        return success * failure

    def deviance(self, y: Array, at: Point) -> Array:
        return 2 * (times_log(y, y) + times_log(1 - y, 1 - y) - self.kernel(y, at))

    def log_density(self, y: Array, at: Point, spread: Spread) -> Array:
        # As in R, the weight of a proportion with no trials counts its trials.
        size = jnp.where(spread.trials == 1, spread.weights, spread.trials)
        successes, failures, both = poisson_saturated(size * jnp.stack([y, 1 - y, jnp.ones_like(y)]))
        saturated = successes + failures - both
        return spread.weights * spread.trials * (saturated / size - self.deviance(y, at) / 2)

    def distribution(self, law: Law) -> Distribution:
        if not self.has_density:
            return super().distribution(law)
        size = np.where(law.trials == 1, law.weights, law.trials)
        if (size % 1).any():
            raise ValueError("a binomial distribution needs whole numbers of trials (or, without trials, of weights)")
        return Scaled(scipy_distribution("binom", size.astype(int), law.location), np.where(law.trials == 1, size, 1))


class Quasibinomial(Binomial):
    name = "quasibinomial"
    free_dispersion = True
    has_density = False
    takes_firth = False


def binomial(link: str | Link = "logit") -> Likelihood:
    """A yes-or-no response, a proportion, or a count of successes out of `trials`."""
    return Binomial(choose_link(link, "binomial", Link))


def quasibinomial(link: str | Link = "logit") -> Likelihood:
    """The binomial mean and variance function, with an estimated dispersion."""
    return Quasibinomial(choose_link(link, "quasibinomial", Link))
