"""What solvers and results may ask of any family."""

import math
from collections.abc import Hashable
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.families.distributions import Distribution
from jaxglm.families.family import Family
from jaxglm.families.links import Link, Log
from jaxglm.linalg import dot
from jaxglm.pytrees import Pytree

UNREACHABLE = 1000.0
"""A distance on a log scale at which a mean or a probability is exactly zero."""


class Point(NamedTuple):
    """Where a likelihood is evaluated. Rows lie on the last axis."""

    eta: Array
    """Shape (n,), or (K, n) for a family with `predictors`."""
    extra: Array
    """The estimated extra parameters on their unconstrained scale, shape (A,) or (A, n)."""
    precision: Array | None = None
    """The rows' prior weights, for a family that `needs_precision`."""


class Spread(NamedTuple):
    """What fixes each row's distribution beyond its `Point`."""

    weights: Array
    trials: Array
    dispersion: Array


class Law(NamedTuple):
    """The parameters of each row's distribution, as NumPy arrays."""

    location: np.ndarray
    aux: dict[str, np.ndarray]
    dispersion: np.ndarray
    """The row's own: the model's, over the row's weight."""
    weights: np.ndarray
    trials: np.ndarray


class Edge(NamedTuple):
    """A predictor or an extra that may head for minus infinity, leaving a simpler family as the best fit."""

    component: int
    """The number of the predictor. The extras count on from there."""
    value: float
    """A value at which the kernel is that of the limit."""
    threshold: float
    """The value below which a fit that is still falling is taken there."""
    note: str


class Overdispersion(NamedTuple):
    """Of a family whose mean fixes its variance, at `mu + bend * mu**2`."""

    bend: float
    remedy: str
    """What to use if the responses vary more than that."""


class Averager:
    """Reduces values, with rows on the last axis, over all the rows of a fit."""

    def __init__(self, weights: Array, precision: Array | None) -> None:
        self.weights, self.precision = weights, precision

    def mean(self, values: Array) -> Array:
        """The weighted mean."""
        return dot(values, self.weights)

    def max(self, values: Array) -> Array:
        """The largest."""
        return values.max(-1)

    def min(self, values: Array) -> Array:
        """The smallest."""
        return -self.max(-values)


class Likelihood(Family, Pytree):
    """A family in the form that the solver uses: array functions of `y` and a `Point`.

    Only `kernel` is needed for a fit. Its derivatives come from autodiff.
    """

    link: Link

    name: ClassVar[str]
    support: ClassVar[str] = "finite"
    """Completes the sentence "the response must be ..."."""
    response: ClassVar[str] = "numeric"
    """How a response column is read: "numeric", "binary", "classes" or "ranks"."""
    mean_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    free_dispersion: ClassVar[bool] = False
    """Whether Pearson's statistic estimates the dispersion, which is otherwise 1."""
    has_density: ClassVar[bool] = True
    has_deviance: ClassVar[bool] = True
    has_variance: ClassVar[bool] = True
    """Whether `squared_residual` is defined."""
    is_discrete: ClassVar[bool] = False
    """Whether responses are counts or classes, so that the likelihood is a probability."""
    overdispersion: ClassVar[Overdispersion | None] = None
    exact_tails: ClassVar[bool] = True
    """Whether derivatives can be trusted where they are tiny."""
    null_holds_extras: ClassVar[bool] = True
    """Whether the deviance is measured at given extras, so that the null model must keep the full model's."""
    row_cost: ClassVar[int] = 1
    """Roughly how many times the usual memory a row's likelihood takes."""
    needs_precision: ClassVar[bool] = False
    """Whether prior weights do more than multiply the kernel."""
    is_quadratic: ClassVar[bool] = False
    """Whether one Newton step reaches the optimum from anywhere."""
    scale_name: ClassVar[str | None] = None
    """What `aux` calls the root of the dispersion, if it reports that."""
    takes_moderation: ClassVar[bool] = False
    """Whether the one extra is a negative binomial's."""
    takes_zero: ClassVar[bool] = False
    takes_trials: ClassVar[bool] = False
    takes_firth: ClassVar[bool] = False

    def __str__(self) -> str:
        return f"{self.name} ({self.link} link)"

    @property
    def dtype(self) -> type:
        """The widest dtype that the family can compute in."""
        return np.float64

    # The shape of the model

    @property
    def predictors(self) -> tuple[str, ...]:
        """A prefix of coefficient names for each part of a vector predictor; empty for a scalar one."""
        return ()

    @property
    def width(self) -> int:
        """The number of linear predictors."""
        return max(len(self.predictors), 1)

    @property
    def extras(self) -> tuple[str, ...]:
        """The names of the extra parameters that are estimated."""
        return ()

    def aux(self, extra: Array) -> dict[str, Array]:
        """The extra parameters, estimated or fixed, on their natural scale."""
        return {}

    @property
    def classes(self) -> tuple[Hashable, ...]:
        """The levels of a response that is a class; empty for any other."""
        return ()

    @property
    def cut_names(self) -> tuple[str, ...]:
        """The names of the coefficients that are reported in place of the intercept, if any are."""
        return ()

    def cuts(self, intercept: Array, extra: Array) -> Array:
        """Their values."""
        raise NotImplementedError

    @property
    def edge(self) -> Edge | None:
        """The family's edge, if it has one."""
        return None

    def point(self, eta: Array, extra: Array, precision: Array | None = None) -> Point:
        """A `Point` from predictors of shape (width, n)."""
        return Point(eta if self.predictors else eta[0], extra, precision)

    @property
    def takes_exposure(self) -> bool:
        """Whether adding to the first predictor multiplies the mean."""
        return isinstance(self.link, Log)

    @property
    def offset_width(self) -> int:
        """The number of columns in an offset."""
        return self.width

    def full_offset(self, offset: Any) -> Any:
        """From shape (n, offset_width) to (n, width). Works on NumPy and JAX arrays."""
        return offset

    def with_levels(self, levels: tuple[Hashable, ...]) -> Self:
        """The family for a response with these classes."""
        return self

    def for_penalty(self) -> Self:
        """The form of the family that a penalised fit uses."""
        return self

    def without_penalty(self) -> Self:
        """The way back from that."""
        return self

    @property
    def has_gauge(self) -> bool:
        """Whether shifting every predictor alike changes no mean. The kernel then pulls their sum to zero."""
        return False

    def without_gauge(self) -> Self:
        """The family without that pull, which only a ridge agrees with."""
        return self

    # Fitting

    def kernel(self, y: Array, at: Point) -> Array:
        """Each row's log-likelihood at dispersion 1, less any terms that no parameter changes."""
        raise NotImplementedError

    @property
    def observed_information(self) -> bool:
        """Whether standard errors come from the Hessian of `kernel`, rather than that of `expected_kernel`."""
        return True

    def expected_kernel(self, y: Array, at: Point, truth: Point) -> Array:
        """The mean of `kernel` when y is drawn at `truth`. Its Hessian there is the Fisher information."""
        return self.kernel(self.mean(truth), at)

    def kernel_dispersion(self, extra: np.ndarray) -> np.ndarray:
        """The dispersion that divides `kernel` but not `expected_kernel`, for extras of shape (A, n)."""
        return np.ones(extra.shape[1:])

    def in_support(self, y: Any) -> Any:
        """Which responses the family accepts. Works on NumPy and JAX arrays."""
        return abs(y) < math.inf

    @property
    def eta_range(self) -> tuple[float, float]:
        """The open interval of linear predictors that give a valid mean."""
        if self.mean_range[0] == -math.inf:
            return -math.inf, math.inf
        lower, upper = sorted(map(self.link.preimage, self.mean_range))
        return lower, upper

    def start(self, y: Array, offset: Array, rows: Averager) -> Point:
        """Intercepts, shape (width,), and extras near the fit with no other terms."""
        return Point(self.intercept_for(rows.mean(y), offset[0], rows)[None], jnp.zeros(0, y.dtype))

    @property
    def precursor(self) -> "Likelihood | None":
        """A much cheaper family without extras, whose coefficients are a good start."""
        return None

    def extras_at(self, y: Array, mean: Array, rows: Averager) -> Array:
        """A start for the extras, from the `precursor`'s fitted means."""
        raise NotImplementedError

    def intercept_for(self, mean: Array, offset: Array, rows: Averager) -> Array:
        """An intercept that absorbs the offset, gives about this mean, and keeps every row's mean valid."""
        lower, upper = self.eta_range
        eta = self.link.apply(mean)
        eta = jnp.where((eta > lower) & (eta < upper), eta, self.link.apply(jnp.where(mean < 0, -mean, 0.5)))
        if lower > -math.inf:
            return eta - rows.min(offset)
        if upper < math.inf:
            return eta - rows.max(offset)
        if isinstance(self.link, Log):
            top = rows.max(offset)
            return eta - top - jnp.log(rows.mean(jnp.exp(offset - top)))
        return eta - rows.mean(offset)

    # Separation

    @property
    def separable(self) -> bool:
        """Whether some responses are fitted best by an infinite predictor."""
        return False

    @property
    def has_optimum(self) -> bool:
        """Whether the likelihood is sure to have a finite maximum unless the data are separated."""
        return True

    def margins(self, y: Any, move: Any, eta: Any) -> tuple[Any, Any]:
        """Linear functions of a move in eta, shape (M, n), and which of them may grow without limit.

        The likelihood rises for ever along a move that raises some of those, lowers none, and leaves the rest at
        zero. Works on NumPy and JAX arrays; `move` and the current `eta` have shape (width, n).
        """
        lower, upper = (self.link.preimage(mu) for mu in self.mean_range)
        toward_zero = (y <= 0) & math.isinf(lower)
        toward_one = (y >= self.mean_range[1]) & math.isinf(upper)
        return move * (1 - 2 * (toward_zero & (lower < 0))), (toward_zero | toward_one)[None]

    def limit(self, eta: np.ndarray, move: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Predictors, shape (width, n), whose mean is the limit of going on along `move` for ever."""
        return np.where(abs(move) > noise, np.copysign(np.inf, move), eta)

    # Measures of fit

    def mean(self, at: Point, dispersion: Array | float = 1.0) -> Array:
        """The mean of y; for classes, their probabilities."""
        return self.link.inverse(at.eta)

    def variance(self, at: Point) -> Array:
        """The variance of y at dispersion 1."""
        raise NotImplementedError

    def squared_residual(self, y: Array, at: Point) -> Array:
        """Each row's term of Pearson's statistic."""
        variance = self.variance(at)
        return jnp.where(variance > 0, (y - self.mean(at)) ** 2 / variance, 0)

    def deviance(self, y: Array, at: Point) -> Array:
        """Each row's unit deviance."""
        return -2 * self.kernel(y, at)

    def log_density(self, y: Array, at: Point, spread: Spread) -> Array:
        """Each row's whole log-likelihood, with its weight."""
        return spread.weights * self.kernel(y, at)

    # Drawing responses

    @property
    def has_distribution(self) -> bool:
        """Whether `distribution` is defined, at least for some values of the family's parameters."""
        return self.has_density

    def location(self, at: Point) -> Array:
        """What `distribution` needs of the predictors."""
        return self.mean(at, 0.0)

    def distribution(self, law: Law) -> Distribution:
        """The distribution of each row's response."""
        raise ValueError(f"the {self.name} family has no distribution to sample from or to give a CDF")
