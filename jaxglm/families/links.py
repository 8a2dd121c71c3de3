"""Link functions, with the logarithms of the mean that likelihoods need written out in terms of eta."""

import math
from typing import ClassVar, TypeVar

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr, ndtri

from jaxglm.families import special
from jaxglm.pytrees import Pytree, static


class Link(Pytree):
    """A monotone map between the mean `mu` and the linear predictor `eta`."""

    name: ClassVar[str]
    unitless: ClassVar[bool] = True
    """Whether a change of 1 in eta means the same whatever the units of y."""

    def __str__(self) -> str:
        return self.name

    def apply(self, mu: Array) -> Array:
        """From mu to eta."""
        raise NotImplementedError

    def inverse(self, eta: Array) -> Array:
        """From eta to mu."""
        raise NotImplementedError

    def log_mean(self, eta: Array, count: Array | float = 1.0) -> Array:
        """`count * log(mu)`."""
        return special.times_log(count, self.inverse(eta))

    def bernoulli(self, y: Array | float, eta: Array) -> Array:
        """`y * log(mu) + (1 - y) * log(1 - mu)`."""
        return self.log_mean(eta, y) + special.times_log(1 - y, 1 - self.inverse(eta))

    def preimage(self, mu: float) -> float:
        """The eta, often infinite, at which the mean reaches 0, 1 or infinity."""
        raise NotImplementedError


Kind = TypeVar("Kind", bound=Link)


class Log(Link):
    name = "log"

    def apply(self, mu: Array) -> Array:
        return jnp.log(mu)

    def inverse(self, eta: Array) -> Array:
        return jnp.exp(eta)

    def log_mean(self, eta: Array, count: Array | float = 1.0) -> Array:
        return count * eta

    def bernoulli(self, y: Array | float, eta: Array) -> Array:
        # A success goes on past a mean of 1, so that steps do not jam there.
        return y * eta + (1 - y) * special.log_one_minus_exp(jnp.where((y == 1) & (eta >= 0), -1, eta))

    def preimage(self, mu: float) -> float:
        return math.log(mu) if mu else -math.inf


class Power(Link):
    """`eta = mu ** exponent`."""

    exponent: float = static()
    name = "power"
    unitless = False

    def __str__(self) -> str:
        return next((name for name, link in LINKS.items() if link == self), f"power({self.exponent:g})")

    def apply(self, mu: Array) -> Array:
        return _power(mu, self.exponent)

    def inverse(self, eta: Array) -> Array:
        return _power(eta, 1 / self.exponent)

    def log_mean(self, eta: Array, count: Array | float = 1.0) -> Array:
        return special.times_log(count, eta) / self.exponent

    def preimage(self, mu: float) -> float:
        return math.inf if mu == 0 and self.exponent < 0 else mu**self.exponent


def _power(x: Array, exponent: float) -> Array:
    return x ** int(exponent) if exponent == int(exponent) else x**exponent


class Quantile(Link):
    """The quantile function of a distribution on the real line, so that the mean is a probability."""

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        """`log(mu)` and `log(1 - mu)`."""
        raise NotImplementedError

    def log_mean(self, eta: Array, count: Array | float = 1.0) -> Array:
        return count * self.log_tails(eta)[0]

    def bernoulli(self, y: Array | float, eta: Array) -> Array:
        lower, upper = self.log_tails(eta)
        return y * lower + (1 - y) * upper

    def preimage(self, mu: float) -> float:
        return math.inf if mu else -math.inf


class Logit(Quantile):
    name = "logit"

    def apply(self, mu: Array) -> Array:
        return jnp.log(mu / (1 - mu))

    def inverse(self, eta: Array) -> Array:
        return special.sigmoids(eta)[0]

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        return special.log_sigmoids(eta)


class Probit(Quantile):
    name = "probit"

    def apply(self, mu: Array) -> Array:
        return ndtri(mu)

    def inverse(self, eta: Array) -> Array:
        return ndtr(eta)

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        return special.log_normal_cdfs(eta)


class Cloglog(Quantile):
    name = "cloglog"

    def apply(self, mu: Array) -> Array:
        return jnp.log(-jnp.log1p(-mu))

    def inverse(self, eta: Array) -> Array:
        return -jnp.expm1(-special.bounded_exp(eta))

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        return special.log_gumbel_cdf(eta), -special.bounded_exp(eta)


class Loglog(Quantile):
    name = "loglog"

    def apply(self, mu: Array) -> Array:
        return -jnp.log(-jnp.log(mu))

    def inverse(self, eta: Array) -> Array:
        return jnp.exp(-special.bounded_exp(-eta))

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        return -special.bounded_exp(-eta), special.log_gumbel_cdf(-eta)


class Cauchit(Quantile):
    name = "cauchit"

    def apply(self, mu: Array) -> Array:
        return jnp.tan(math.pi * (mu - 0.5))

    def inverse(self, eta: Array) -> Array:
        return jnp.arctan2(1, -eta) / math.pi

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        return special.log(self.inverse(eta)), special.log(self.inverse(-eta))


LINKS: dict[str, Link] = {
    "identity": Power(1.0),
    "sqrt": Power(0.5),
    "inverse": Power(-1.0),
    "inverse_squared": Power(-2.0),
    **{link.name: link() for link in (Log, Logit, Probit, Cloglog, Loglog, Cauchit)},
}


def power_link(exponent: float) -> Link:
    """The link `eta = mu ** exponent`. An exponent of 0 gives the log link, as in R."""
    if not math.isfinite(exponent):
        raise ValueError(f"the exponent of a power link must be finite, not {exponent}")
    return Power(float(exponent)) if exponent else Log()


def choose_link(link: str | Link, family: str, *kinds: type[Kind]) -> Kind:
    """Look a link up by name, and refuse one that the family cannot use."""
    chosen = LINKS.get(link) if isinstance(link, str) else link
    if not isinstance(chosen, kinds):
        allowed = ", ".join(name for name, candidate in LINKS.items() if isinstance(candidate, kinds))
        raise ValueError(f"link {str(link)!r} is not available for the {family} family; choose from {allowed}")
    return chosen
