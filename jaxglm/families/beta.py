"""The beta family, by its mean and precision."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma
from jax.typing import ArrayLike

from jaxglm.families.distributions import Distribution, scipy_distribution
from jaxglm.families.likelihood import Averager, Law, Likelihood, Point
from jaxglm.families.links import Link, Quantile, choose_link
from jaxglm.families.parameters import checked
from jaxglm.families.special import LOG_TWO_PI, log, log1p, stirling_error
from jaxglm.linalg import epsilon


class Beta(Likelihood):
    link: Quantile
    precision: Array | None = None
    name = "beta"
    row_cost = 4
    support = "strictly between 0 and 1"
    mean_range = (0.0, 1.0)
    has_deviance = False

    @property
    def extras(self) -> tuple[str, ...]:
        return ("precision",) if self.precision is None else ()

    @property
    def observed_information(self) -> bool:
        return False

    @property
    def has_optimum(self) -> bool:
        return False

    def aux(self, extra: Array) -> dict[str, Array]:
        return {"precision": jnp.exp(extra[0]) if self.precision is None else self.precision}

    def in_support(self, y: Any) -> Any:
        return (y > 0) & (y < 1)

    def kernel(self, y: Array, at: Point) -> Array:
        return self._of_logs((log(y), log1p(-y)), at)

    def expected_kernel(self, y: Array, at: Point, truth: Point) -> Array:
        precision = self.aux(truth.extra)["precision"]
        logs = [digamma(precision * jnp.exp(tail)) - digamma(precision) for tail in self.link.log_tails(truth.eta)]
        return self._of_logs((logs[0], logs[1]), at)

    def _of_logs(self, logs: tuple[Array, Array], at: Point) -> Array:
        """The log-density, which is linear in `log(y)` and `log(1 - y)`."""
        precision = jnp.asarray(self.aux(at.extra)["precision"])
        value = (log(precision) - LOG_TWO_PI) / 2 + stirling_error(1 / precision)
        for log_y, log_mean in zip(logs, self.link.log_tails(at.eta), strict=True):
            # Once a shape is negligible the density is proportional to the mean, and 1 / shape would overflow.
            held = jnp.maximum(log_mean, 1.5 * math.log(epsilon(log_mean)))
            shape = precision * jnp.exp(held)
            value += shape * (log_y - held) + log_mean - held / 2 - log_y - stirling_error(1 / shape)
        return value

    def start(self, y: Array, offset: Array, rows: Averager) -> Point:
        start, mean = super().start(y, offset, rows), rows.mean(y)
        precision = mean * (1 - mean) / rows.mean((y - mean) ** 2) - 1
        return start._replace(extra=jnp.log(jnp.clip(precision, 0.1, 1e12))[None][: len(self.extras)])

    def variance(self, at: Point) -> Array:
        return jnp.exp(sum(self.link.log_tails(at.eta))) / (1 + self.aux(at.extra)["precision"])

    def distribution(self, law: Law) -> Distribution:
        precision = law.aux["precision"]
        return scipy_distribution("beta", law.location * precision, (1 - law.location) * precision)


def beta(link: str | Link = "logit", *, precision: ArrayLike | None = None) -> Likelihood:
    """Shares with variance `mu * (1 - mu) / (1 + precision)`. Left out, `precision` is estimated."""
    precision = checked("precision", precision, lambda value: (value > 0) & (value < math.inf), "finite and above zero")
    return Beta(choose_link(link, "beta", Quantile), precision)
