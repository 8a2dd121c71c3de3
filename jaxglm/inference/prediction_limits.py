"""Intervals for new responses: quantiles of the fitted distribution, mixed over the error in the predictor."""

from collections.abc import Callable

import numpy as np
from scipy import special

from jaxglm.execution.rowwise import PIECE
from jaxglm.execution.threads import spans
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.prediction import Predictions, link_error, predict_interval
from jaxglm.inference.responses import Responses, locations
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


class _Mixture:
    """The predictive distributions of some rows, by Gauss-Hermite quadrature."""

    def __init__(self, estimates: Estimates, rows: np.ndarray, shifts: np.ndarray, shares: np.ndarray) -> None:
        """`rows` are those of `describe`, after each one's weight and trials."""
        self.estimates, self.spread, self.shares = estimates, rows[:, :2], shares / shares.sum()
        groups, error, eta = rows[:, 4].astype(int), rows[:, 5], np.repeat(rows[:, 6:].T[:, None], len(shifts), 1)
        eta[0] = (eta[0] + shifts[:, None] * error).clip(*estimates.family.eta_range)
        groups = np.tile(groups, len(shifts))
        located = locations(estimates.family, eta.reshape(len(eta), -1), estimates.predictor.extra[groups].T)
        self.located = np.column_stack([groups, located.T]).reshape(len(shifts), len(rows), -1)

    def responses(self, index: np.ndarray) -> Responses:
        """Some rows at each shift in turn."""
        located = self.located[:, index]
        spread = np.tile(self.spread[index].T, len(located))
        return Responses(self.estimates, located.reshape(-1, located.shape[2]), *spread)

    def cdf(self, y: np.ndarray, index: np.ndarray) -> np.ndarray:
        each = self.responses(index).cdf(np.tile(y, len(self.shares)))
        return self.shares @ np.nan_to_num(each).reshape(len(self.shares), -1)


def prediction_limits(
    estimates: Estimates, described: np.ndarray, weights: np.ndarray, trials: np.ndarray, level: float
) -> np.ndarray:
    """Each row's mean, the standard error of that, and the limits, which for trials are proportions like the mean."""
    rows, limits = np.column_stack([weights, trials, described]), np.full((len(described), 2), np.nan)
    known, critical = np.flatnonzero(np.isfinite(rows).all(1) & (weights * trials > 0)), estimates.critical_value(level)
    for span in spans(len(known), PIECE):
        own = rows[known[span]]
        groups = own[:, 4].astype(int)
        margins = critical[groups, None] * [-1, 1]
        if estimates.family.is_quadratic:  # normal on the scale of the predictor, so Student's interval is exact
            eta = own[:, 6:] + margins * np.sqrt(own[:, 5] ** 2 + estimates.dispersion[groups] / own[:, 0])[:, None]
            limits[known[span]] = locations(estimates.family, eta.reshape(1, -1), np.empty((0, eta.size))).reshape(
                -1, 2
            )
            continue
        # A few nodes do unless the error in the predictor rivals the spread of the response.
        every, centre = np.arange(len(own)), own[:, 2] * own[:, 1]
        moved = [_Mixture(estimates, own, np.array([shift]), np.ones(1)).cdf(centre, every) for shift in (-1.0, 1.0)]
        sharp = abs(moved[0] - moved[1]) > 0.1
        for members, nodes in ((~sharp, 3), (sharp, 61)):
            if members.any():
                mixture = _Mixture(estimates, own[members], *np.polynomial.hermite_e.hermegauss(nodes))
                for side, targets in enumerate(special.ndtr(margins[members]).T):
                    found = _quantiles(mixture, targets, centre[members], own[members, 3] * own[members, 1])
                    limits[known[span][members], side] = found / own[members, 1]
    return np.column_stack([described[:, :2], limits])


def _quantiles(mixture: _Mixture, targets: np.ndarray, centre: np.ndarray, error: np.ndarray) -> np.ndarray:
    """The least responses whose CDFs reach their targets."""
    every = np.arange(len(targets))
    spacing = mixture.responses(every).spacing[: len(every)]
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
