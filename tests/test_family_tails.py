"""Kernels and their derivatives, near and far out, against the textbook formulas in 220-digit arithmetic."""

import decimal
import math
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxglm import families

FAR = [-150, -45, -30, -12, -2, -0.3, 0, 0.5, 2, 12, 30, 45, 150]
POSITIVE = [1e-12, 1e-3, 0.5, 2, 1e3, 1e12]
PI, THETA, POWER, DF, SHAPE = map(Decimal, (math.pi, 2.5, 1.25, 4, 6))


def logistic(x):
    return 1 / (1 + (-x).exp())


def normal_cdf(x):
    """Laplace's continued fraction, which is quick away from zero."""
    fraction = abs(x)
    for depth in range(400, 0, -1):
        fraction = abs(x) + depth / fraction
    tail = (-x * x / 2).exp() / (2 * PI).sqrt() / fraction
    return tail if x < 0 else 1 - tail


def cauchy_cdf(x):
    """The series of the arc tangent, for x beyond 1 in size."""
    tail = sum((-1) ** k / ((2 * k + 1) * abs(x) ** (2 * k + 1)) for k in range(40)) / PI
    return tail if x < 0 else 1 - tail


def log_gamma(x):
    """Stirling's series at a shifted argument, less a constant."""
    z = x + 200
    return (
        (z - Decimal("0.5")) * z.ln() - z + 1 / (12 * z) - 1 / (360 * z**3) - math.prod(x + k for k in range(200)).ln()
    )


def chances(cdf):
    """Both tails of a symmetric distribution."""
    return lambda eta: (cdf(eta), cdf(-eta))


def gumbel(eta):
    return 1 - (-eta.exp()).exp(), (-eta.exp()).exp()


BINARY_LINKS = {
    "logit": (chances(logistic), FAR),
    "probit": (chances(normal_cdf), [-100, -37.6, -20.1, -10.1, -9.9, -2, 2, 7.9, 20.1, 100]),
    "cauchit": (chances(cauchy_cdf), [-1e12, -1e6, -30, -2, 2, 30, 1e6, 1e12]),
    "cloglog": (gumbel, FAR[:-2]),
    "loglog": (lambda eta: gumbel(-eta)[::-1], FAR[2:]),
    "log": (lambda eta: (eta.exp(), 1 - eta.exp()), [-150, -45, -30, -2, -1e-3, -1e-12]),
    "identity": (lambda eta: (eta, 1 - eta), [1e-12, 0.3, 1 - 1e-12]),
}
MEAN_LINKS = {
    "log": (Decimal.exp, FAR),
    "identity": (lambda eta: eta, POSITIVE),
    "sqrt": (lambda eta: eta**2, POSITIVE),
    "inverse": (lambda eta: 1 / eta, POSITIVE),
    "inverse_squared": (lambda eta: 1 / eta.sqrt(), POSITIVE),
    families.power_link(0.25): (lambda eta: eta**4, POSITIVE),
}


def poisson(y, mu):
    return y * mu.ln() - mu


def negative_binomial(y, mu):
    return y * (mu / (mu + THETA)).ln() + THETA * (THETA / (mu + THETA)).ln()


def beta(y, mu):
    a, b = SHAPE * mu, SHAPE * (1 - mu)
    return a * y.ln() + b * (1 - y).ln() - log_gamma(a) - log_gamma(b)


def zero_inflated(count):
    def loglik(y, eta, zero):
        return (logistic(zero) * (y == 0) + logistic(-zero) * count(y, eta.exp()).exp()).ln()

    return loglik


def hurdle(y, eta, zero):
    return logistic(-zero).ln() if y == 0 else logistic(zero).ln() + poisson(y, eta.exp()) - gumbel(eta)[0].ln()


def multinomial(y, *eta):
    return (0, *eta)[int(y)] - (1 + sum(part.exp() for part in eta)).ln()


def ordinal(y, eta):
    """Cuts at 0 and 1."""
    below = [0, logistic(-eta), logistic(1 - eta), 1]
    return (below[int(y) + 1] - below[int(y)]).ln()


def exact(loglik, ys, etas, part):
    """The value, slope and curvature in one part of the predictor, each of shape (len(ys), len(etas))."""
    step = Decimal("1e-40")

    def derivatives(y, eta):
        below, here, above = (
            loglik(Decimal(y), *(Decimal(value) + side * step * (k == part) for k, value in enumerate(eta)))
            for side in (-1, 0, 1)
        )
        return here, (above - below) / (2 * step), (above - 2 * here + below) / step**2

    with decimal.localcontext(prec=220, Emin=decimal.MIN_EMIN):
        return np.array([[derivatives(y, eta) for eta in etas] for y in ys], float).transpose(2, 0, 1)


def computed(family, ys, etas, part, extra):
    y, eta = np.repeat(np.array(ys, float), len(etas)), np.tile(np.array(etas, float).T, len(ys))
    direction = np.zeros_like(eta)
    direction[part] = 1

    def value_and_slope(at):
        kernel, pull_back = jax.vjp(lambda eta: family.kernel(y, family.point(eta, jnp.array(extra, float))), at)
        return kernel, pull_back(jnp.ones_like(kernel))[0][part]

    with jax.enable_x64(True):
        (value, slope), (_, curvature) = jax.jit(lambda at: jax.jvp(value_and_slope, (at,), (direction,)))(eta)
    return np.reshape([value, slope, curvature], (3, len(ys), -1))


def assert_exact(family, loglik, ys, etas, part=0, extra=()):
    etas = [eta if isinstance(eta, tuple) else (eta,) for eta in etas]
    found, expected = computed(family, ys, etas, part, extra), exact(loglik, ys, etas, part)
    # A kernel may leave out a constant, which is read where the values are smallest.
    constant = np.take_along_axis(found[0] - expected[0], abs(expected[0]).argmin(1)[:, None], 1)
    assert_allclose(found[0] - constant, expected[0], rtol=1e-10, atol=1e-10)
    assert_allclose(found[1], expected[1], rtol=1e-9, atol=1e-120)
    # A Newton step divides the slope by the curvature, so a curvature far below the slope needs no digits of its own.
    unit = np.maximum(abs(expected[2]) + abs(expected[1]) / (1 if family.link.unitless else np.ravel(etas)), 1e-120)
    assert_allclose(found[2] / unit, expected[2] / unit, rtol=0, atol=1e-9)


@pytest.mark.parametrize("link", BINARY_LINKS)
def test_binomial(link):
    tails, etas = BINARY_LINKS[link]
    assert_exact(families.binomial(link), lambda y, eta: tails(eta)[y == 0].ln(), [0, 1], etas)


@pytest.mark.parametrize("link", MEAN_LINKS, ids=str)
def test_poisson(link):
    mean, etas = MEAN_LINKS[link]
    assert_exact(families.poisson(link), lambda y, eta: poisson(y, mean(eta)), [0, 3], etas)


@pytest.mark.parametrize(
    ("family", "loglik", "ys"),
    [
        (families.gaussian("log"), lambda y, mu: -((y - mu) ** 2) / 2, [0, 3]),
        (families.gamma("log"), lambda y, mu: -y / mu - mu.ln(), [0.1, 3]),
        (families.inverse_gaussian("log"), lambda y, mu: 1 / mu - y / (2 * mu**2), [0.1, 3]),
        (families.lognormal(), lambda y, mu: -((y / mu).ln() ** 2) / 2, [0.1, 3]),
        (families.negative_binomial(theta=float(THETA)), negative_binomial, [0, 3, 1e6]),
        (families.negative_binomial(theta=math.inf), poisson, [0, 3]),
        (
            families.tweedie(power=float(POWER)),
            lambda y, mu: y * mu ** (1 - POWER) / (1 - POWER) - mu ** (2 - POWER) / (2 - POWER),
            [0, 3],
        ),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_log_link(family, loglik, ys):
    assert_exact(family, lambda y, eta: loglik(y, eta.exp()), ys, FAR)


def test_beta():
    assert_exact(families.beta(precision=float(SHAPE)), lambda y, eta: beta(y, logistic(eta)), [1e-9, 0.7], FAR)


def test_student_t():
    def loglik(y, eta):
        return -(DF + 1) / 2 * (1 + (y - eta) ** 2 / DF).ln()

    assert_exact(families.student_t(df=float(DF)), loglik, [-3], POSITIVE, extra=[0.0])


def test_ordinal():
    assert_exact(families.ordinal(levels="abc"), ordinal, [0, 1, 2], [eta + 0.1 for eta in FAR], extra=[math.asinh(1)])


@pytest.mark.parametrize("part", [0, 1])
@pytest.mark.parametrize(
    ("family", "loglik"),
    [
        (families.multinomial(levels="abc"), multinomial),
        (families.zero_inflated_poisson(), zero_inflated(poisson)),
        (families.zero_inflated_negative_binomial(theta=float(THETA)), zero_inflated(negative_binomial)),
        (families.hurdle_poisson(), hurdle),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_two_predictors(family, loglik, part):
    etas = [(first, second) for first in (-45, -12, -2, 0.5, 3, 30) for second in (-45, -1, 0, 45)]
    assert_exact(family, loglik, [0, 1, 2], etas, part)
