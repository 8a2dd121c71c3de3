"""The distributions of responses that SciPy lacks, with the methods that jaxglm uses of SciPy's own."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import special


class Distribution(Protocol):
    """One distribution for each row."""

    def cdf(self, y: np.ndarray, /) -> np.ndarray: ...

    def rvs(self, *, size: tuple[int, int], random_state: np.random.Generator) -> np.ndarray: ...


def scipy_distribution(name: str, *args: Any, **parameters: Any) -> Any:
    """A frozen distribution. `scipy.stats` is slow to import, and few programs need it."""
    import scipy.stats

    return getattr(scipy.stats, name)(*args, **parameters)


class Scaled(NamedTuple):
    """A count divided by a number."""

    counts: Distribution
    divisor: np.ndarray

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.counts.cdf(y * self.divisor * (1 + 1e-12))

    def rvs(self, *, size: tuple[int, int], random_state: np.random.Generator) -> np.ndarray:
        return self.counts.rvs(size=size, random_state=random_state) / self.divisor


class GammaPoisson(NamedTuple):
    """The negative binomial, in a form that reaches its Poisson limit."""

    mean: np.ndarray
    theta: np.ndarray

    def cdf(self, y: np.ndarray) -> np.ndarray:
        above = np.floor(np.maximum(y, 0)) + 1
        mixed = special.betaincc(above, self.theta, self.mean / (self.mean + self.theta))
        return np.where(np.isinf(self.theta), special.gammaincc(above, self.mean), mixed) * (y >= 0)

    def rvs(self, *, size: tuple[int, int], random_state: np.random.Generator) -> np.ndarray:
        theta = np.minimum(self.theta, 1e30)
        return random_state.poisson(self.mean * random_state.gamma(theta, 1 / theta, size))


class CompoundPoisson(NamedTuple):
    """The sum of a Poisson number of gamma amounts, or at a power of 2 a single one: the Tweedie distribution."""

    mean: np.ndarray
    dispersion: np.ndarray
    power: np.ndarray

    def _parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean number of amounts, and the shape and scale of one."""
        gap = np.maximum(2 - self.power, 1e-12)
        scale = self.dispersion * (1 - gap) * self.mean ** (1 - gap)
        return self.mean**gap / (self.dispersion * gap), gap / (1 - gap), scale

    def cdf(self, y: np.ndarray) -> np.ndarray:
        rate, shape, scale = self._parts()
        # Sum over the number of amounts, in strides where its distribution is wide and the terms vary slowly.
        stride = np.maximum(np.floor(np.sqrt(rate / (1 + shape)) / 3), 1)
        first, total, mass = np.floor(np.maximum(rate - 9 * np.sqrt(rate), 0)), 0.0, 0.0
        for step in range(int(np.nanmax((18 * np.sqrt(rate) + 25) / stride, initial=1))):
            number = first + step * stride
            chance = np.exp(
                special.xlog1py(number, (rate - number) / np.maximum(number, 1)) + number - rate - _stirling(number)
            )
            below = np.where(number > 0, special.gammainc(number * shape, np.maximum(y, 0) / scale), 1)
            total, mass = total + chance * np.nan_to_num(below, nan=1), mass + chance
        return total / mass * (y >= 0)

    def rvs(self, *, size: tuple[int, int], random_state: np.random.Generator) -> np.ndarray:
        rate, shape, scale = self._parts()
        return random_state.gamma(random_state.poisson(rate, size) * shape, scale)


def _stirling(number: np.ndarray) -> np.ndarray:
    """`log(n!) - n log n + n`."""
    exact = special.gammaln(number + 1) - special.xlogy(number, number) + number
    large = np.maximum(number, 1e4)
    return np.where(number < 1e4, exact, np.log(2 * np.pi * large) / 2 + 1 / (12 * large))


class Categorical(NamedTuple):
    """The index of a class, from probabilities of shape (K, n)."""

    probabilities: np.ndarray

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return (self.probabilities * (np.arange(len(self.probabilities))[:, None] <= y)).sum(0)

    def rvs(self, *, size: tuple[int, int], random_state: np.random.Generator) -> np.ndarray:
        return (random_state.random(size)[:, None] > self.probabilities.cumsum(0)[:-1]).sum(1)


class ExtraZeros(NamedTuple):
    """Zero with some probability, and otherwise a count."""

    zero: np.ndarray
    counts: Distribution

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.zero * (y >= 0) + (1 - self.zero) * self.counts.cdf(y)

    def rvs(self, *, size: tuple[int, int], random_state: np.random.Generator) -> np.ndarray:
        return self.counts.rvs(size=size, random_state=random_state) * (random_state.random(size) >= self.zero)


class PositivePoisson(NamedTuple):
    """A Poisson count, given that it is not zero."""

    rate: np.ndarray

    def cdf(self, y: np.ndarray) -> np.ndarray:
        rate = np.maximum(self.rate, 1e-100)
        return 1 - special.pdtrc(np.floor(np.maximum(y, 0)), rate) / special.pdtrc(0, rate)

    def rvs(self, *, size: tuple[int, int], random_state: np.random.Generator) -> np.ndarray:
        # The first event of a Poisson process, given that there is one, and then the events after it.
        first = -np.log1p(random_state.random(size) * np.expm1(-self.rate))
        return 1 + random_state.poisson(np.maximum(self.rate - first, 0))
