"""Special functions whose first and second derivatives stay accurate far into the tails."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.linalg import stored

LOG_TWO_PI = math.log(2 * math.pi)

Primals = tuple[Array]


def _elementwise(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Give a long function of one variable derivatives that are each traced and computed once, in any direction."""
    wrapped = jax.custom_jvp(jax.jit(lambda x: stored(function(x))))
    slope = functools.cache(lambda: _elementwise(lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]))
    wrapped.defjvps(lambda tangent, _, x: slope()(x) * tangent)
    return wrapped


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Lowest order first."""
    value = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = value * x + coefficient
    return value


@_polynomial.defjvp
def _polynomial_jvp(coefficients: Sequence[float], primals: Primals, tangents: Primals) -> tuple[Array, Array]:
    slope = [order * coefficient for order, coefficient in enumerate(coefficients)][1:] or [0.0]
    return _polynomial(coefficients, *primals), _polynomial(slope, *primals) * tangents[0]


@jax.jit
def _vector_log(x: Array, x_minus_one: Array) -> Array:
    """XLA's float64 logarithm runs one element at a time on a CPU. This one vectorises and is as accurate."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - np.float64(math.sqrt(0.5)).view(np.int64)) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), x.dtype)
    excess = jnp.where(exponent == 0, x_minus_one, mantissa - 1)
    ratio = excess / (2 + excess)
    series = excess * _polynomial([2 / (2 * k + 1) for k in range(10)], ratio * ratio)
    value = exponent.astype(jnp.int32).astype(x.dtype) * math.log(2) * (2 + excess) + series
    # The division comes last, for the reason that `stored` gives.
    return jnp.where(x > 0, jnp.where(x < jnp.inf, value, x), jnp.where(x == 0, -jnp.inf, jnp.nan)) / (2 + excess)


@jax.custom_jvp
def log(x: Array) -> Array:
    """The natural logarithm."""
    return _vector_log(x, x - 1) if x.dtype == jnp.float64 else jnp.log(x)


@jax.custom_jvp
def log1p(x: Array) -> Array:
    """`log(1 + x)`."""
    return _vector_log(1 + x, x) if x.dtype == jnp.float64 else jnp.log1p(x)


log.defjvps(lambda tangent, _, x: tangent / x)
log1p.defjvps(lambda tangent, _, x: tangent / (1 + x))


def times_log(count: Array | float, x: Array) -> Array:
    """`count * log(x)`, and zero with finite derivatives where the count is zero and x is not positive."""
    return count * log(jnp.where((count == 0) & (x <= 0), 1, x))


@_elementwise
def log1p_over_x(x: Array) -> Array:
    """`log(1 + x) / x`, smooth through zero."""
    small = abs(x) < 0.02
    far = jnp.where(small, 1, x)
    return jnp.where(small, _polynomial([1 / (k + 1) for k in range(11)], -jnp.where(small, x, 0)), log1p(far) / far)


@_elementwise
def stirling_error(reciprocal: Array) -> Array:
    """`lgamma(x)` less Stirling's approximation, as a function of `1 / x` that is smooth at zero.

    Likelihoods written with it have no large terms that cancel, whatever the size of a count or a shape parameter.
    """
    shift = 8 if reciprocal.dtype == jnp.float64 else 3
    u = reciprocal / (1 + shift * reciprocal)
    series = u * _polynomial([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156], u * u)
    rising = _polynomial(np.poly(-np.arange(1.0, shift))[1:].tolist(), reciprocal) * reciprocal
    growth = shift * (1 + (shift - 0.5) * reciprocal) * log1p_over_x(shift * reciprocal)
    return series + (growth - shift) - log1p(rising)


def poisson_saturated(y: Array) -> Array:
    """The Poisson log-density of y at a mean of y."""
    x = y + 1
    return 1 - y * log1p(1 / jnp.where(y > 0, y, 1)) - (log(x) + LOG_TWO_PI) / 2 - stirling_error(1 / x)


@jax.custom_jvp
def sigmoids(x: Array) -> tuple[Array, Array]:
    """The logistic function at x and at -x."""
    tail = jnp.exp(-abs(x))
    larger = 1 / (1 + tail)
    return jnp.where(x > 0, 1, tail) * larger, jnp.where(x > 0, tail, 1) * larger


@sigmoids.defjvp
def _sigmoids_jvp(primals: Primals, tangents: Primals) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    p, q = sigmoids(*primals)
    slope = p * q * tangents[0]
    return (p, q), (slope, -slope)


@jax.custom_jvp
def log_sigmoids(x: Array) -> tuple[Array, Array]:
    """The logarithm of the logistic function at x and at -x."""
    shared = log1p(jnp.exp(-abs(x)))
    return jnp.minimum(x, 0) - shared, jnp.minimum(-x, 0) - shared


@log_sigmoids.defjvp
def _log_sigmoids_jvp(primals: Primals, tangents: Primals) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    p, q = sigmoids(*primals)
    return log_sigmoids(*primals), (q * tangents[0], -p * tangents[0])


def _normal_tail(distance: Array) -> tuple[Array, Array]:
    """The normal tail area beyond a distance, and its ratio to the density there."""
    area = stored(lax.erfc(distance / math.sqrt(2)) / 2)
    far = distance > 10
    coefficients = np.cumprod([1.0, *range(-1, -36, -2)]).tolist()
    asymptotic = _polynomial(coefficients, 1 / jnp.maximum(distance, 10) ** 2) / distance
    return area, jnp.where(far, asymptotic, area * jnp.exp((distance * distance + LOG_TWO_PI) / 2))


def _by_side(x: Array, near: Array, far: Array) -> tuple[Array, Array]:
    """At x and at -x, from the values at `abs(x)` and at `-abs(x)`."""
    return jnp.where(x > 0, near, far), jnp.where(x > 0, far, near)


@jax.custom_jvp
def log_normal_cdfs(x: Array) -> tuple[Array, Array]:
    """The logarithm of the standard normal distribution function at x and at -x."""
    area, ratio = _normal_tail(abs(x))
    return _by_side(x, log1p(-area), log(ratio) - (x * x + LOG_TWO_PI) / 2)


@jax.custom_jvp
def _normal_hazards(x: Array) -> tuple[Array, Array]:
    area, ratio = _normal_tail(abs(x))
    return _by_side(x, jnp.exp(-(x * x + LOG_TWO_PI) / 2) / (1 - area), 1 / ratio)


@log_normal_cdfs.defjvp
def _log_normal_cdfs_jvp(primals: Primals, tangents: Primals) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    lower, upper = _normal_hazards(*primals)
    return log_normal_cdfs(*primals), (lower * tangents[0], -upper * tangents[0])


@_normal_hazards.defjvp
def _normal_hazards_jvp(primals: Primals, tangents: Primals) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (x,), (lower, upper) = primals, _normal_hazards(*primals)
    return (lower, upper), (-lower * (lower + x) * tangents[0], upper * (upper - x) * tangents[0])


@jax.custom_jvp
def log_one_minus_exp(x: Array) -> Array:
    """`log(1 - exp(x))` for x below zero."""
    return jnp.where(x > -0.7, log(-jnp.expm1(x)), log1p(-jnp.exp(x)))


@jax.custom_jvp
def _odds(x: Array) -> Array:
    return 1 / jnp.expm1(-x)


log_one_minus_exp.defjvps(lambda tangent, _, x: -_odds(x) * tangent)
_odds.defjvps(lambda tangent, odds, x: odds * (1 + odds) * tangent)


def bounded_exp(x: Array) -> Array:
    """`exp`, held where its square would overflow, for terms that a zero count may multiply."""
    return jnp.exp(jnp.minimum(x, math.log(jnp.finfo(x.dtype).max) / 2))


@jax.custom_jvp
def log_gumbel_cdf(x: Array) -> Array:
    """`log(1 - exp(-exp(x)))`."""
    return jnp.where(x < -40, x, log_one_minus_exp(-jnp.exp(x)))


@jax.custom_jvp
def _gumbel_hazard(x: Array) -> Array:
    rate = bounded_exp(x)
    return jnp.where(x < -40, 1, rate / jnp.expm1(rate))


log_gumbel_cdf.defjvps(lambda tangent, _, x: _gumbel_hazard(x) * tangent)
_gumbel_hazard.defjvps(lambda tangent, hazard, x: hazard * (1 - hazard - bounded_exp(x)) * tangent)
