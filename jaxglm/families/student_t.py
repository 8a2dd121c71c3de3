"""Student's t errors, written in `1 / df` so that the Gaussian limit is an ordinary point."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxglm.families.distributions import Distribution, scipy_distribution
from jaxglm.families.likelihood import Averager, Law, Likelihood, Point
from jaxglm.families.links import Link, choose_link
from jaxglm.families.parameters import checked, reciprocal_or_infinity, vanishing, vanishing_start
from jaxglm.families.special import LOG_TWO_PI, log1p_over_x, stirling_error


class StudentT(Likelihood):
    df: Array | None = None
    name = "student_t"
    row_cost = 4
    has_deviance = False
    has_variance = False

    @property
    def extras(self) -> tuple[str, ...]:
        return ("sigma", "df") if self.df is None else ("sigma",)

    @property
    def has_optimum(self) -> bool:
        return False

    def aux(self, extra: Array) -> dict[str, Array]:
        df = reciprocal_or_infinity(vanishing(extra[1])) if self.df is None else self.df
        return {"sigma": jnp.exp(extra[0]), "df": df}

    def kernel(self, y: Array, at: Point) -> Array:
        heaviness = vanishing(at.extra[1]) if self.df is None else 1 / jnp.asarray(self.df)
        squared = ((y - self.mean(at)) * jnp.exp(-at.extra[0])) ** 2
        gammas = stirling_error(2 * heaviness / (1 + heaviness)) - stirling_error(2 * heaviness)
        constant = gammas + (log1p_over_x(heaviness) - 1 - LOG_TWO_PI) / 2
        return constant - at.extra[0] - (1 + heaviness) / 2 * squared * log1p_over_x(heaviness * squared)

    def start(self, y: Array, offset: Array, rows: Averager) -> Point:
        # A few steps towards the median, so that wild responses mislead neither the centre nor the scale.
        centre = rows.mean(y)
        for _ in range(4):
            pull = 1 / (abs(y - centre) + rows.mean(jnp.sqrt(abs(y - centre))) ** 2 + jnp.finfo(y.dtype).tiny ** 0.5)
            centre = rows.mean(pull * y) / rows.mean(pull)
        eta = self.intercept_for(centre, offset[0], rows)
        sigma = 1.5 * rows.mean(jnp.sqrt(abs(y - self.link.inverse(eta + offset[0])))) ** 2
        extra = jnp.stack([jnp.log(jnp.where(sigma > 0, sigma, 1)), vanishing_start(jnp.full_like(sigma, 0.2))])
        return Point(eta[None], extra[: len(self.extras)])

    def distribution(self, law: Law) -> Distribution:
        return scipy_distribution("t", law.aux["df"].clip(max=1e30), law.location, law.aux["sigma"])


def student_t(link: str | Link = "identity", *, df: ArrayLike | None = None) -> Likelihood:
    """Heavy-tailed errors of scale `sigma`, which is estimated. Left out, `df` is estimated too."""
    return StudentT(choose_link(link, "student_t", Link), checked("df", df, lambda value: value > 0, "above zero"))
