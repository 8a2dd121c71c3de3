"""The multinomial logit family. Inside the solver, y is the index of a class."""

from collections.abc import Hashable, Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.families.distributions import Categorical, Distribution
from jaxglm.families.likelihood import UNREACHABLE, Averager, Law, Likelihood, Point
from jaxglm.families.links import Link, Logit, choose_link
from jaxglm.families.special import log
from jaxglm.pytrees import static


class Classes(Likelihood):
    """A family for a response that is one of several `levels`."""

    levels: tuple[Hashable, ...] | None = static(default=None)
    support = "the index of one of the family's levels"
    response = "classes"
    has_variance = False
    is_discrete = True

    @property
    def classes(self) -> tuple[Hashable, ...]:
        if self.levels is None:
            raise ValueError(f"solve cannot count classes under a trace: pass families.{self.name}(levels=...)")
        return self.levels

    def with_levels(self, levels: tuple[Hashable, ...]) -> Self:
        return self.replace(levels=levels)

    def in_support(self, y: Any) -> Any:
        return (y >= 0) & (y < len(self.classes)) & (y == y.round())

    @property
    def separable(self) -> bool:
        return True

    def indicators(self, y: Any) -> Any:
        """A boolean row for each class."""
        return y == np.arange(len(self.classes), dtype=y.dtype)[:, None]

    def shares(self, y: Array, rows: Averager) -> Array:
        """Each class's share of the weight, kept off zero."""
        shares = rows.mean(self.indicators(y).astype(y.dtype))
        return jnp.where(shares > 0, shares, 0.01)

    def distribution(self, law: Law) -> Distribution:
        return Categorical(law.location)


def distinct_levels(levels: Iterable[Hashable] | None) -> tuple[Hashable, ...] | None:
    """The `levels` argument of a family, checked."""
    if levels is None:
        return None
    if isinstance(levels, set | frozenset):
        raise ValueError("levels must be in order, which a set is not; give a list")
    listed = tuple(levels)
    if len(set(listed)) < max(len(listed), 2):
        raise ValueError(f"levels must hold at least two classes, each once, not {list(listed)}")
    return listed


class Multinomial(Classes):
    symmetric: bool = static(default=False)
    """Whether the first class has a predictor too."""
    gauged: bool = static(default=False)
    name = "multinomial"

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(f"{level}:" for level in self.classes[not self.symmetric :])

    def for_penalty(self) -> Self:
        return self.replace(symmetric=True, gauged=True)

    def without_penalty(self) -> Self:
        return self.replace(symmetric=False, gauged=False)

    @property
    def has_gauge(self) -> bool:
        return self.gauged

    def without_gauge(self) -> Self:
        return self.replace(gauged=False)

    @property
    def offset_width(self) -> int:
        return len(self.classes) - 1

    def full_offset(self, offset: Any) -> Any:
        if not self.symmetric:
            return offset
        logits = offset.__array_namespace__().pad(offset, ((0, 0), (1, 0)))
        return logits - logits.mean(1, keepdims=True)

    def _logits(self, eta: Any) -> Any:
        return eta if self.symmetric else eta.__array_namespace__().pad(eta, ((1, 0), (0, 0)))

    def kernel(self, y: Array, at: Point) -> Array:
        kernel = -self.deviance(y, at) / 2
        # Adding a constant to every predictor changes no probability. This term picks the fit that sums to zero.
        return kernel - at.eta.mean(0) ** 2 if self.gauged else kernel

    def start(self, y: Array, offset: Array, rows: Averager) -> Point:
        logits = jnp.log(self.shares(y, rows))
        return Point(logits - logits.mean() if self.symmetric else logits[1:] - logits[0], jnp.zeros(0, y.dtype))

    def margins(self, y: Any, move: Any, eta: Any) -> tuple[Any, Any]:
        observed, logits = self.indicators(y), self._logits(move)
        return (observed * logits).sum(0) - logits, ~observed

    def limit(self, eta: np.ndarray, move: np.ndarray, noise: np.ndarray) -> np.ndarray:
        logits = self._logits(move)
        gaps = np.where(logits < logits.max(0) - noise, -UNREACHABLE, 0)
        return eta + (gaps - gaps.mean(0) if self.symmetric else gaps[1:] - gaps[0])

    def mean(self, at: Point, dispersion: Array | float = 1.0) -> Array:
        return jax.nn.softmax(self._logits(at.eta), 0)

    def deviance(self, y: Array, at: Point) -> Array:
        # Measuring from the observed class keeps its score exact as its probability nears 1.
        observed = self.indicators(y)
        own = observed[-self.width :]
        base = jnp.where(own, at.eta, 0).sum(0)
        gaps, first = jnp.where(own, 0, at.eta - base), -jnp.inf if self.symmetric else jnp.where(observed[0], 0, -base)
        top = lax.stop_gradient(jnp.maximum(gaps.max(0), first))
        return 2 * (top + log(jnp.exp(gaps - top).sum(0) + jnp.exp(first - top)))


def multinomial(link: str | Link = "logit", *, levels: Iterable[Hashable] | None = None) -> Likelihood:
    """Unordered classes. The first of `levels` is the reference; left out, they are read from the response."""
    return Multinomial(choose_link(link, "multinomial", Logit), distinct_levels(levels))
