"""The fitted distribution of each row's response."""

import numpy as np
from jax import Array

from jaxglm.execution.rowwise import map_rows
from jaxglm.families import Likelihood
from jaxglm.families.distributions import Distribution, Scaled
from jaxglm.families.likelihood import Law
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.prediction import Predictions, predict
from jaxglm.inputs.recipe import Points


def _location(family: Likelihood, eta: Array, extra: Array) -> Array:
    return family.location(family.point(eta, extra)).reshape(-1, eta.shape[1])


def locations(family: Likelihood, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """`Law.location` at given predictors, with a leading axis even if it is one number."""
    return map_rows(_location, family, eta, extra)


def locate(estimates: Estimates, points: Points) -> Predictions:
    """Each row's group, and then its `Law.location`. NaN wherever there is no prediction."""
    means = predict(estimates, points, "response")
    family, predictor = estimates.family, estimates.predictor
    parts = [locations(family, piece.eta, piece.extra) for piece in predictor.pieces(points)]
    location = np.concatenate(parts or [locations(family, np.empty((family.width, 0)), predictor.extra[:0].T)], 1)
    values = np.column_stack([np.zeros(location.shape[1]) if points.groups is None else points.groups, location.T])
    values[np.isnan(means.values).any(tuple(range(1, means.values.ndim)))] = np.nan
    return means._replace(values=values)


class Distributions:
    """The distributions of some rows. A row that lacks one gives NaN."""

    def __init__(self, estimates: Estimates, located: np.ndarray, weights: np.ndarray, trials: np.ndarray) -> None:
        groups = np.nan_to_num(located[:, 0]).astype(int)
        dispersion = estimates.dispersion[groups] / weights
        self.known = np.isfinite(located[:, 0] + dispersion + trials)
        groups, location = groups[self.known], located[self.known, 1:].T
        law = Law(
            location[0] if len(location) == 1 else location,
            {name: values[groups] for name, values in estimates.aux.items()},
            *(values[self.known] for values in (dispersion, weights, trials)),
        )
        self.distribution: Distribution | None = estimates.family.distribution(law) if self.known.any() else None
        self.family = estimates.family
        self.spacing = np.full(len(self.known), float(estimates.family.is_discrete))
        """The distance between a row's possible responses. Zero if they are continuous."""
        if isinstance(self.distribution, Scaled):
            self.spacing[self.known] = 1 / self.distribution.divisor

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """The probability of a response no greater than y."""
        values = np.full(len(self.known), np.nan)
        if self.distribution is not None:
            values[self.known] = self.distribution.cdf(y[self.known])
        return np.where(np.isnan(y), np.nan, values)

    def cdf_either_side(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probability of a response less than y, and that of one no greater."""
        upto = self.cdf(y)
        if self.spacing.any():
            return self.cdf(y - self.spacing / 2), upto
        return upto * (y > self.family.mean_range[0]), upto

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Shape (rows, count)."""
        values = np.full((len(self.known), count), np.nan)
        if self.distribution is not None:
            values[self.known] = self.distribution.rvs(size=(count, int(self.known.sum())), random_state=random).T
        return values
