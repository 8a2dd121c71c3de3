"""Ordered classes: `P(Y <= k) = F(cut_k - x @ b)`.

Inside the solver the intercept is minus the first cut, and the extras give the gaps between cuts.
"""

import itertools
from collections.abc import Hashable, Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxglm.families.likelihood import Averager, Likelihood, Point
from jaxglm.families.links import Link, Quantile, choose_link
from jaxglm.families.multinomial import Classes, distinct_levels
from jaxglm.families.parameters import vanishing, vanishing_start
from jaxglm.families.special import log_one_minus_exp


class Ordinal(Classes):
    link: Quantile
    name = "ordinal"
    response = "ranks"
    mean_range = (0.0, 1.0)
    null_holds_extras = False

    @property
    def cut_names(self) -> tuple[str, ...]:
        return tuple(f"{lower}|{upper}" for lower, upper in itertools.pairwise(self.classes))

    @property
    def extras(self) -> tuple[str, ...]:
        return self.cut_names[1:]

    @property
    def has_optimum(self) -> bool:
        return False

    def cuts(self, intercept: Array, extra: Array) -> Array:
        return jnp.stack([*itertools.accumulate(vanishing(extra), initial=-intercept)])

    def kernel(self, y: Array, at: Point) -> Array:
        lower = upper = -at.eta
        for number, gap in enumerate(vanishing(at.extra), 1):
            lower, upper = lower + jnp.where(y > number, gap, 0), upper + jnp.where(y >= number, gap, 0)
        first, last = y == 0, y == len(self.classes) - 1
        (below_lower, above_lower), (below_upper, above_upper) = map(self.link.log_tails, (lower, upper))
        # The difference of two probabilities, taken in whichever tail keeps its digits.
        from_above = last | (~first & (lower + upper > 0))
        larger = jnp.where(from_above, above_lower, below_upper)
        smaller = jnp.where(from_above, above_upper, below_lower)
        return larger + jnp.where(first | last, 0, log_one_minus_exp(jnp.where(first | last, -1, smaller - larger)))

    def start(self, y: Array, offset: Array, rows: Averager) -> Point:
        shares = self.shares(y, rows)
        cuts = self.link.apply(shares.cumsum()[:-1] / shares.sum())
        return Point(-cuts[:1] - rows.mean(offset), vanishing_start(jnp.diff(cuts)))

    def margins(self, y: Any, move: Any, eta: Any) -> tuple[Any, Any]:
        return move * (1 - 2 * (y == 0)), ((y == 0) | (y == len(self.classes) - 1))[None]

    def mean(self, at: Point, dispersion: Array | float = 1.0) -> Array:
        below, above = map(jnp.exp, self.link.log_tails(self.cuts(at.eta, at.extra).clip(-1e30, 1e30)))
        between = jnp.where(below[:-1] < 0.5, below[1:] - below[:-1], above[:-1] - above[1:])
        return jnp.concatenate([below[:1], between, above[-1:]])


def ordinal(link: str | Link = "logit", *, levels: Iterable[Hashable] | None = None) -> Likelihood:
    """Ordered classes, lowest first. Left out, `levels` are those of a categorical response, or its sorted numbers."""
    return Ordinal(choose_link(link, "ordinal", Quantile), distinct_levels(levels))
