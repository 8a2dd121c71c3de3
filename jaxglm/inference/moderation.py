"""Negative binomial dispersions that borrow strength across many responses.

The maximum-likelihood `alpha = 1 / theta` of a few samples is too small and very noisy, so tests that take it as
known reject too often. Here each response's likelihood of alpha gets Cox and Reid's adjustment for the estimated
coefficients, as in edgeR and DESeq2. A log-normal prior about a trend in the mean count is fitted to all responses.
What uncertainty is left in the posterior becomes the denominator degrees of freedom of an F test.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax
from scipy import special

from jaxglm.designs import Dense
from jaxglm.execution.sizes import spans
from jaxglm.execution.threads import in_parallel
from jaxglm.families import Likelihood
from jaxglm.families.likelihood import Point
from jaxglm.families.parameters import vanishing_start
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.replicas import Replicas
from jaxglm.linalg import diagonal, eliminate
from jaxglm.objective import expected_loss, row_curvature
from jaxglm.programs import program
from jaxglm.rows import Rows

_COARSE = np.linspace(-11, 5, 33)
"""The values of log(alpha) at which the adjusted likelihood is evaluated. A spline fills in `_FINE`."""
_FINE = np.linspace(-11, 5, 161)
_OUTLIER_SHARE, _OUTLIER_SPREAD = 0.02, 2.5
_PRIOR_RESPONSES = 3000


class Moderated(NamedTuple):
    """For each response."""

    extra: np.ndarray
    """The dispersion to test at, on the solver's scale."""
    df: np.ndarray


@program
def _adjusted_likelihood(family: Likelihood, columns: Array, y: Array, weights: Array, eta: Array) -> Array:
    """Shape (responses, grid), with each response's means held at their estimates."""

    def at_alpha(extra: Array, y: Array, weights: Array, eta: Array) -> Array:
        rows = Rows(Dense(columns), y, weights, eta)
        information = rows.design.gram(row_curvature(expected_loss(rows, family, eta, extra), eta, extra)[0])[0]
        floors = 1e-9 * diagonal(information).max() + jnp.zeros(len(columns), y.dtype)
        pivots = eliminate(information, floors).pivots
        return (weights * family.kernel(y, Point(eta[0], extra))).sum() - jnp.log(jnp.maximum(pivots, floors)).sum() / 2

    extras = vanishing_start(jnp.exp(_COARSE.astype(y.dtype)))[:, None]
    return lax.map(lambda extra: jax.vmap(at_alpha, (None, 0, 0, 0))(extra, y, weights, eta), extras).T


def _profiles(estimates: Estimates, batch: Replicas) -> tuple[np.ndarray, np.ndarray]:
    """Each response's adjusted log-likelihood on the coarse grid, and its mean count."""
    points, lanes = batch.sample.points, min(max((1 << 15) // len(batch.sample.y), 1), 256)
    columns = points.columns.gather(slice(None)).T
    vectors, sizes, _ = np.linalg.svd(columns / abs(columns).max(0).clip(1e-300), full_matrices=False)
    basis = vectors[:, sizes > 1e-11 * sizes[0]].T

    def of_span(span: slice) -> tuple[np.ndarray, np.ndarray]:
        fits = np.resize(np.arange(span.start, span.stop), lanes)
        y, weights, offset, _ = batch.lanes(fits)
        weights = np.broadcast_to(weights, y.shape)
        eta = estimates.predictor.grid(points.columns, fits) + offset
        counted = np.isfinite(eta[:, 0]) * weights  # a separated row says nothing about the dispersion
        eta, filled = np.where(counted[:, None] > 0, eta, 1), slice(span.stop - span.start)
        profile = _adjusted_likelihood(estimates.family, basis, y.astype(float), counted, eta)
        return np.asarray(profile)[filled], ((weights * y).sum(1) / weights.sum(1))[filled]

    profiles, means = zip(*in_parallel(of_span, spans(batch.count, lanes)), strict=True)
    return np.concatenate(profiles), np.concatenate(means)


def _prior(parameters: np.ndarray, trend: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The chance of each grid value for typical responses and for outliers, and its standardised distance."""
    distance = _FINE - (trend @ parameters[1:])[:, None]
    scores = distance / np.exp(parameters[0])
    typical, outlying = (special.softmax(-(z**2) / 2, 1) for z in (scores, distance / _OUTLIER_SPREAD))
    return (1 - _OUTLIER_SHARE) * typical, _OUTLIER_SHARE * outlying, scores


def _fit_prior(likelihood: np.ndarray, trend: np.ndarray) -> np.ndarray:
    """The log spread and trend coefficients of highest marginal likelihood, under a weak prior for few responses."""
    centre = np.r_[0, -2, np.zeros(trend.shape[1] - 1)]
    precision = np.r_[4, 0.1, np.full(trend.shape[1] - 1, 1.0)]

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        typical, outlying, scores = _prior(parameters, trend)
        spread = np.exp(parameters[0])
        marginal = ((typical + outlying) * likelihood).sum(1)

        def slope(part: np.ndarray, derivative: np.ndarray) -> np.ndarray:
            expected = (part * derivative).sum(1, keepdims=True) / part.sum(1, keepdims=True)
            return (part * likelihood * (derivative - expected)).sum(1) / marginal

        along_trend = slope(typical, scores / spread) + slope(outlying, scores * spread / _OUTLIER_SPREAD**2)
        gradient = np.r_[slope(typical, scores**2).sum(), along_trend @ trend]
        pull = precision * (parameters - centre)
        return pull @ (parameters - centre) / 2 - np.log(marginal).sum(), pull - gradient

    bounds = [(np.log(0.15), np.log(3)), (_FINE[0], _FINE[-1]), *[(-6, 6)] * (trend.shape[1] - 1)]
    return scipy.optimize.minimize(loss, centre, jac=True, method="L-BFGS-B", bounds=bounds).x


def moderate(estimates: Estimates, batch: Replicas) -> Moderated:
    """The posterior of every response's dispersion."""
    profiles, means = _profiles(estimates, batch)
    usable = np.flatnonzero(np.isfinite(profiles).all(1) & (means > 0) & estimates.predictor.has_estimate)
    alpha, df = np.full(batch.count, np.nan), np.full(batch.count, np.nan)
    if not len(usable):
        return Moderated(alpha[:, None], df)
    refine = scipy.interpolate.CubicSpline(_COARSE, np.eye(len(_COARSE)))(_FINE).T
    position = np.log(means[usable])
    low, high = np.quantile(position, [0.01, 0.99])
    trend = np.polynomial.legendre.legvander((2 * (position - low) / max(high - low, 1) - 1).clip(-1, 1), 3)

    def likelihood(chosen: np.ndarray | slice) -> np.ndarray:
        return special.softmax(profiles[usable[chosen]] @ refine, 1)

    some = np.argsort(position)[:: -(-len(usable) // _PRIOR_RESPONSES)]
    parameters = _fit_prior(likelihood(some), trend[some])
    for span in spans(len(usable), _PRIOR_RESPONSES):
        posterior = np.add(*_prior(parameters, trend[span])[:2]) * likelihood(span)
        posterior /= posterior.sum(1, keepdims=True)
        # As in a moderated t test, what matters is the posterior of the variance's factor over Poisson's.
        own = usable[span]
        inflation = np.log1p(np.exp(_FINE) * means[own, None])
        alpha[own] = np.expm1(-np.log((posterior * np.exp(-inflation)).sum(1))) / means[own]
        variance = (posterior * (inflation - (posterior * inflation).sum(1, keepdims=True)) ** 2).sum(1)
        df[own] = 1 + 2 / variance.clip(1e-8)
    return Moderated(np.arcsinh(np.sqrt(alpha))[:, None], df)
