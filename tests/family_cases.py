"""A true model for each built-in family, with its distribution written in SciPy alone."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special, stats

from jaxglm import families

LEVELS = (0, 1, 2)


class Categorical(NamedTuple):
    probabilities: np.ndarray

    def logpmf(self, y):
        return np.log(self.probabilities[np.arange(len(y)), y.astype(int)])

    def cdf(self, y):
        return self.probabilities.cumsum(1)[np.arange(len(y)), y.astype(int)]

    def rvs(self, random_state):
        return random_state.multinomial(1, self.probabilities).argmax(1)

    def mean(self):
        return self.probabilities


class ModifiedAtZero(NamedTuple):
    """A count with a given probability of zero, and the other probabilities in proportion to those of `count`."""

    zero: np.ndarray
    count: Any

    @property
    def factor(self):
        return (1 - self.zero) / self.count.sf(0)

    def logpmf(self, y):
        return np.where(y == 0, np.log(self.zero), np.log(self.factor) + self.count.logpmf(y))

    def cdf(self, y):
        return 1 - self.factor * self.count.sf(y)

    def rvs(self, random_state):
        return self.count.isf(np.minimum(random_state.random(len(self.zero)) / self.factor, 0.999999))

    def mean(self):
        return self.factor * self.count.mean()


class Tweedie:
    """A Poisson number of gamma amounts, summed term by term."""

    def __init__(self, mu, phi, power, terms=120):
        self.mu, self.numbers = mu, np.arange(1, terms)[:, None]
        self.count = stats.poisson(mu ** (2 - power) / (phi * (2 - power)))
        self.shape, self.scale = (2 - power) / (power - 1), phi * (power - 1) * mu ** (power - 1)

    def logpdf(self, y):
        amounts = stats.gamma.logpdf(np.where(y > 0, y, 1), self.numbers * self.shape, scale=self.scale)
        return np.where(y > 0, special.logsumexp(self.count.logpmf(self.numbers) + amounts, 0), self.count.logpmf(0))

    def cdf(self, y):
        amounts = stats.gamma.cdf(y, self.numbers * self.shape, scale=self.scale)
        return self.count.pmf(0) + (self.count.pmf(self.numbers) * amounts).sum(0)

    def rvs(self, random_state):
        return random_state.gamma(self.count.rvs(random_state=random_state) * self.shape, self.scale)

    def mean(self):
        return self.mu


def log_density(law, y):
    return law.logpmf(y) if is_discrete(law) else law.logpdf(y)


def is_discrete(law):
    return hasattr(getattr(law, "dist", law), "logpmf")


def negative_binomial(mu, theta):
    return stats.nbinom(theta, theta / (theta + mu))


def zero_inflated(count, log_odds):
    return ModifiedAtZero(1 - special.expit(-log_odds) * count.sf(0), count)


def linear(X, coef):
    return coef[0] + X @ coef[1:]


def multinomial(X, coef):
    logits = np.column_stack([np.zeros(len(X)), *(linear(X, part) for part in coef.reshape(2, -1))])
    return Categorical(special.softmax(logits, 1))


def ordinal(cdf):
    return lambda X, coef: Categorical(np.diff(cdf(coef[:2] - (X @ coef[2:])[:, None]), prepend=0, append=1))


def by_eta(law):
    return lambda X, coef, **parameters: law(linear(X, coef), **parameters)


def by_parts(law):
    return lambda X, coef, **parameters: law(linear(X, coef[:3]), linear(X, coef[3:]), **parameters)


class Case(NamedTuple):
    family: Any
    law: Callable[..., Any]
    """From X, the coefficients and `parameters` to the distribution of each row."""
    coef: tuple[float, ...] = (0.8, 0.5, -0.4)
    parameters: tuple[tuple[str, float], ...] = ()
    """What a fit estimates besides the coefficients: "dispersion", or a name in `aux`."""

    def draw(self, rows, seed=0):
        random = np.random.default_rng(seed)
        X = random.uniform(-1, 1, (rows, 2))
        y = self.law(X, np.array(self.coef), **dict(self.parameters)).rvs(random_state=random)
        return X, y.astype(float)


def _case(family, law, *coef, **parameters):
    return Case(family, law, *coef, parameters=tuple(parameters.items()))


_bernoulli = by_eta(lambda eta: stats.bernoulli(special.expit(eta)))
_poisson = by_eta(lambda eta: stats.poisson(np.exp(eta)))
_TWO_PARTS = (1.5, 0.5, -0.4, -0.6, 0.7, 0.3)

CASES = {
    "gaussian": _case(
        families.gaussian(), by_eta(lambda eta, dispersion: stats.norm(eta, dispersion**0.5)), dispersion=0.5
    ),
    "binomial": _case(families.binomial(), _bernoulli),
    "quasibinomial": _case(families.quasibinomial(), _bernoulli),
    "poisson": _case(families.poisson(), _poisson),
    "quasipoisson": _case(families.quasipoisson(), _poisson),
    "gamma": _case(
        families.gamma("log"),
        by_eta(lambda eta, dispersion: stats.gamma(1 / dispersion, scale=np.exp(eta) * dispersion)),
        dispersion=0.3,
    ),
    "inverse_gaussian": _case(
        families.inverse_gaussian("log"),
        by_eta(lambda eta, dispersion: stats.invgauss(np.exp(eta) * dispersion, scale=1 / dispersion)),
        dispersion=0.1,
    ),
    "lognormal": _case(
        families.lognormal(), by_eta(lambda eta, sigma: stats.lognorm(sigma, scale=np.exp(eta))), sigma=0.7
    ),
    "negative_binomial": _case(
        families.negative_binomial(), by_eta(lambda eta, theta: negative_binomial(np.exp(eta), theta)), theta=1.5
    ),
    "beta": _case(
        families.beta(),
        by_eta(lambda eta, precision: stats.beta(precision * special.expit(eta), precision * special.expit(-eta))),
        precision=8.0,
    ),
    "student_t": _case(families.student_t(), by_eta(lambda eta, sigma, df: stats.t(df, eta, sigma)), sigma=0.6, df=3.0),
    "tweedie": _case(
        families.tweedie(), by_eta(lambda eta, power, phi: Tweedie(np.exp(eta), phi, power)), power=1.4, phi=1.3
    ),
    "multinomial": _case(families.multinomial(levels=LEVELS), multinomial, (0.3, 0.8, -0.5, -0.2, -0.6, 0.9)),
    "ordinal": _case(families.ordinal("cloglog", levels=LEVELS), ordinal(stats.gumbel_l.cdf), (-0.8, 0.3, 0.7, -0.5)),
    "zero_inflated_poisson": _case(
        families.zero_inflated_poisson(),
        by_parts(lambda eta, zero: zero_inflated(stats.poisson(np.exp(eta)), zero)),
        _TWO_PARTS,
    ),
    "zero_inflated_negative_binomial": _case(
        families.zero_inflated_negative_binomial(),
        by_parts(lambda eta, zero, theta: zero_inflated(negative_binomial(np.exp(eta), theta), zero)),
        _TWO_PARTS,
        theta=3.0,
    ),
    "hurdle_poisson": _case(
        families.hurdle_poisson(),
        by_parts(lambda eta, zero: ModifiedAtZero(special.expit(-zero), stats.poisson(np.exp(eta)))),
        _TWO_PARTS,
    ),
}


def central_differences(function, point, step=1e-5):
    """The derivative of a function in each coordinate of a point, on the first axis."""
    moves = step * np.eye(len(point))
    return np.array([(np.asarray(function(point + move)) - function(point - move)) / (2 * step) for move in moves])


@contextlib.contextmanager
def compilations() -> Iterator[list[str]]:
    """Lists the programs that are lowered inside the block, whether or not a cache on disk then holds them."""
    lowered = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
            lowered.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield lowered
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
