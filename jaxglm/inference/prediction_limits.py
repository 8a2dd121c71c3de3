"""Intervals for new responses: quantiles of the fitted distribution, mixed over the error in the predictor."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxglm.execution.rowwise import PIECE
from jaxglm.execution.sizes import spans
from jaxglm.inference.distributions import Distributions, locations
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.prediction import Predictions, link_error, predict_interval
from jaxglm.inputs.recipe import Points

_WIDENINGS = 200


def describe(estimates: Estimates, points: Points) -> Predictions:
    """Each row's mean and its standard error, its group, the error of its first predictor, and its predictors."""
    means = predict_interval(estimates, points, "response", 0.5)
    rest = [np.empty((0, 2 + estimates.family.width))] + [
        np.column_stack([np.broadcast_to(piece.groups, piece.eta.shape[1]), link_error(estimates, piece), piece.eta.T])
        for piece in estimates.predictor.pieces(points)
    ]
    return means._replace(values=np.column_stack([means.values[:, :2], np.concatenate(rest)]))


class _Rows(NamedTuple):
    """The columns of `describe`, and what spreads each response about its mean."""

    mean: np.ndarray
    se: np.ndarray
    groups: np.ndarray
    link_se: np.ndarray
    eta: np.ndarray
    weights: np.ndarray
    trials: np.ndarray

    def take(self, index: np.ndarray) -> "_Rows":
        return _Rows(*(values[index] for values in self))


class _Mixture:
    """The predictive distributions of some rows, by Gauss-Hermite quadrature."""

    def __init__(self, estimates: Estimates, rows: _Rows, shifts: np.ndarray, shares: np.ndarray) -> None:
        self.estimates, self.rows, self.shares = estimates, rows, shares / shares.sum()
        eta = np.repeat(rows.eta.T[:, None], len(shifts), 1)
        eta[0] = (eta[0] + shifts[:, None] * rows.link_se).clip(*estimates.family.eta_range)
        groups = np.tile(rows.groups, len(shifts))
        located = locations(estimates.family, eta.reshape(len(eta), -1), estimates.predictor.extra[groups].T)
        self.located = np.column_stack([groups, located.T]).reshape(len(shifts), len(rows.mean), -1)

    def distributions(self, index: np.ndarray) -> Distributions:
        """Some rows at each shift in turn."""
        located = self.located[:, index]
        spread = np.tile([self.rows.weights[index], self.rows.trials[index]], len(located))
        return Distributions(self.estimates, located.reshape(-1, located.shape[2]), *spread)

    def cdf(self, y: np.ndarray, index: np.ndarray) -> np.ndarray:
        each = self.distributions(index).cdf(np.tile(y, len(self.shares)))
        return self.shares @ np.nan_to_num(each).reshape(len(self.shares), -1)


def prediction_limits(
    estimates: Estimates, described: np.ndarray, weights: np.ndarray, trials: np.ndarray, level: float
) -> np.ndarray:
    """Each row's mean, the standard error of that, and the limits, which for trials are proportions like the mean."""
    mean, se, groups, link_se = described[:, :4].T
    rows = _Rows(mean, se, np.nan_to_num(groups).astype(int), link_se, described[:, 4:], weights, trials)
    known = np.flatnonzero(np.isfinite(described).all(1) & np.isfinite(weights * trials) & (weights * trials > 0))
    limits, margins = np.full((len(described), 2), np.nan), estimates.critical_value(level)[:, None] * [-1, 1]
    find = _normal_limits if estimates.family.is_quadratic else _mixture_limits
    for span in spans(len(known), PIECE):
        own = rows.take(known[span])
        limits[known[span]] = find(estimates, own, margins[own.groups])
    return np.column_stack([mean, se, limits])


def _normal_limits(estimates: Estimates, rows: _Rows, margins: np.ndarray) -> np.ndarray:
    """The response is normal on the scale of the predictor, so Student's interval is exact."""
    eta = rows.eta + margins * np.sqrt(rows.link_se**2 + estimates.dispersion[rows.groups] / rows.weights)[:, None]
    return locations(estimates.family, eta.reshape(1, -1), np.empty((0, eta.size))).reshape(-1, 2)


def _mixture_limits(estimates: Estimates, rows: _Rows, margins: np.ndarray) -> np.ndarray:
    """A few nodes do, unless the error in the predictor rivals the spread of the response."""
    limits, every, centre = np.empty(margins.shape), np.arange(len(margins)), rows.mean * rows.trials
    moved = [_Mixture(estimates, rows, np.array([shift]), np.ones(1)).cdf(centre, every) for shift in (-1.0, 1.0)]
    sharp = abs(moved[0] - moved[1]) > 0.1
    for members, nodes in ((~sharp, 3), (sharp, 61)):
        if members.any():
            mixture = _Mixture(estimates, rows.take(members), *np.polynomial.hermite_e.hermegauss(nodes))
            for side, targets in enumerate(special.ndtr(margins[members]).T):
                limits[members, side] = _quantiles(mixture, targets)
    return limits / rows.trials[:, None]


def _quantiles(mixture: _Mixture, targets: np.ndarray) -> np.ndarray:
    """The least responses whose CDFs reach their targets."""
    every, rows = np.arange(len(targets)), mixture.rows
    centre, error = rows.mean * rows.trials, rows.se * rows.trials
    spacing = mixture.distributions(every).spacing[: len(every)]
    is_discrete = spacing.all()
    unit = spacing if is_discrete else np.ones(len(every))

    def excess(y: np.ndarray, index: np.ndarray) -> np.ndarray:
        index = index.astype(int)
        return mixture.cdf(y * unit[index], index) - targets[index]

    least, step = mixture.estimates.family.mean_range[0], (abs(centre) / 2 + error) / unit
    centre, step = (np.round(centre / unit), np.ceil(step) + 1) if is_discrete else (centre, step)
    low = _widen(lambda y, index: (excess(y, index) < 0) | (y <= least), centre, -step).clip(least)
    high = _widen(lambda y, index: excess(y, index) >= 0, centre, step)
    high = np.where(excess(low, every) >= 0, low, high)
    pending = np.flatnonzero((high > low) & np.isfinite(high - low))
    if not is_discrete and len(pending):
        from scipy.optimize.elementwise import find_root

        high[pending] = find_root(excess, (low[pending], high[pending]), args=(pending,), tolerances={"fatol": 1e-10}).x
    while is_discrete and len(pending := pending[high[pending] - low[pending] > 1 + 1e-15 * high[pending]]):
        middle = (low[pending] + high[pending]) // 2
        reached = excess(middle, pending) >= 0
        high[pending[reached]], low[pending[~reached]] = middle[reached], middle[~reached]
    return high * unit


def _widen(is_far: Callable[[np.ndarray, np.ndarray], np.ndarray], centre: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Go out from the centre in growing steps until far enough."""
    step, pending = step.copy(), np.arange(len(centre))
    for _ in range(_WIDENINGS):
        pending = pending[~is_far(centre[pending] + step[pending], pending)]
        if not len(pending):
            break
        step[pending] *= 4
    step[pending] *= np.inf
    return centre + step
