"""A penalty on the host, for lanes that differ only in lam. `lams` has shape (K, 1) throughout."""

import dataclasses
import functools
from typing import Self

import numpy as np

_HUGE = np.finfo(float).max


@dataclasses.dataclass(frozen=True)
class Charges:
    """Each array has an entry for each parameter, at a lam of 1. One that would change nothing is None."""

    thresholds: np.ndarray
    ridge: np.ndarray | None
    """The Hessian of the quadratic part, or its diagonal."""
    bounds: np.ndarray | None
    """The lower ones and the upper ones."""
    groups: np.ndarray | None

    def take(self, chosen: np.ndarray) -> Self:
        """For some parameters, in whole groups."""
        return type(self)(
            self.thresholds[chosen],
            None if self.ridge is None else self.ridge[np.ix_(*[chosen] * self.ridge.ndim)],
            None if self.bounds is None else self.bounds[:, chosen],
            None if self.groups is None else self.groups[chosen],
        )

    @property
    def ridge_diagonal(self) -> np.ndarray:
        """The curvature of the quadratic part in each parameter."""
        if self.ridge is None:
            return 0 * self.thresholds
        return self.ridge if self.ridge.ndim == 1 else self.ridge.diagonal()

    @property
    def penalised(self) -> np.ndarray:
        """The parameters that a large lam takes to zero."""
        return self.thresholds + self.ridge_diagonal > 0

    def holding(self, held: np.ndarray) -> Self:
        """With some parameters as near to zero as they may be, and the others charged nothing."""
        bounds = np.array([[-np.inf], [np.inf]]) if self.bounds is None else self.bounds
        return type(self)(0 * self.thresholds, None, np.where(held, self.clip(np.zeros(len(held))), bounds), None)

    @functools.cached_property
    def _runs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert self.groups is not None
        _, member, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        return np.argsort(member, kind="stable"), sizes.cumsum() - sizes, member

    def over_groups(self, values: np.ndarray, reduce: np.ufunc = np.add) -> np.ndarray:
        """For each parameter, the sum over its group."""
        if self.groups is None:
            return values
        order, starts, member = self._runs
        return reduce.reduceat(values[..., order], starts, -1)[..., member]

    def norms(self, at: np.ndarray) -> np.ndarray:
        """For each parameter, that of its group."""
        return abs(at) if self.groups is None else np.sqrt(self.over_groups(at * at))

    def directions(self, at: np.ndarray) -> np.ndarray:
        """Each group scaled to a norm of 1, or left at zero."""
        return np.sign(at) if self.groups is None else at / np.maximum(self.norms(at), 1e-300)

    def clip(self, at: np.ndarray) -> np.ndarray:
        """The nearest point within the bounds."""
        return at if self.bounds is None else at.clip(*self.bounds)

    def pull(self, at: np.ndarray, lams: np.ndarray) -> np.ndarray | float:
        """The gradient of the quadratic part."""
        return 0.0 if self.ridge is None else lams * (at * self.ridge if self.ridge.ndim == 1 else at @ self.ridge)

    def value(self, at: np.ndarray, lams: np.ndarray) -> np.ndarray:
        """The penalty in each lane."""
        return np.vecdot(at, lams * self.thresholds * self.directions(at) + self.pull(at, lams) / 2)

    def face(self, at: np.ndarray) -> np.ndarray:
        """The parameters in which the penalty is smooth."""
        smooth = (self.norms(at) > 0) | (self.thresholds == 0)
        return smooth if self.bounds is None else smooth & (at > self.bounds[0]) & (at < self.bounds[1])

    def _within_bounds(self, at: np.ndarray, slope: np.ndarray) -> np.ndarray:
        if self.bounds is None:
            return slope
        return np.where(np.where(slope > 0, at <= self.bounds[0], at >= self.bounds[1]), 0, slope)

    def violations(self, at: np.ndarray, slope: np.ndarray, lams: np.ndarray) -> np.ndarray:
        """The least subgradient, given the slope of all that is smooth. The KKT conditions are that it is zero."""
        cuts = lams * self.thresholds
        if self.groups is None:
            # Off zero the kink is a whole cut, with the sign of `at`. That is several times faster than `where`.
            kinks = np.maximum(np.minimum(_HUGE * np.sign(at) - slope, cuts), -cuts)
        else:
            at_zero = -self.directions(slope) * np.minimum(self.norms(slope), cuts)
            kinks = np.where(self.norms(at) == 0, at_zero, cuts * self.directions(at))
        return self._within_bounds(at, slope + kinks)

    def entry_lams(self, slope: np.ndarray, thresholds: np.ndarray | None = None) -> np.ndarray:
        """The lam below which this slope would move each parameter from zero, or from the bound nearest to that."""
        sizes = self.norms(self._within_bounds(self.clip(np.zeros(len(self.thresholds))), slope))
        return sizes / (self.thresholds if thresholds is None else thresholds)

    def bend(self, at: np.ndarray, lams: np.ndarray) -> np.ndarray:
        """Each group's curvature across its direction. One that is leaving zero is all but held to its ray."""
        norms = self.norms(at)
        least = 1e-6 * norms.max(-1, keepdims=True) + 1e-100
        alone = self.over_groups(np.ones(len(self.thresholds))) == 1
        return np.where(alone, 0, lams * self.thresholds / np.where(norms > 0, norms, least))

    def across(self, directions: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """The part of each group's move that is at right angles to its direction."""
        return moves - directions * self.over_groups(directions * moves)

    def detour(self, directions: np.ndarray, at: np.ndarray, lams: np.ndarray) -> np.ndarray | float:
        """How far the penalty exceeds its tangent along these directions, without cancellation."""
        if self.groups is None:
            return 0.0
        lengths = np.maximum(self.norms(at) + self.over_groups(directions * at), 1e-300)
        return np.vecdot(self.across(directions, at) ** 2 / lengths, lams * self.thresholds)

    def settle(self, directions: np.ndarray, to: np.ndarray) -> np.ndarray:
        """The end of a step, with each group that passed through zero left there."""
        return self.clip(np.where((self.over_groups(directions * to) > 0) | (self.thresholds == 0), to, 0))

    def first_kink(self, at: np.ndarray, directions: np.ndarray, step: np.ndarray) -> np.ndarray:
        """The fraction of each lane's step at which it first leaves the face, or 1."""
        fractions = np.where(self.thresholds > 0, -self.norms(at) / self.over_groups(directions * step), 1)
        kinks = np.where(fractions > 0, fractions, 1)
        if self.bounds is not None:
            fractions = (np.where(step > 0, self.bounds[1], self.bounds[0]) - at) / step
            kinks = np.minimum(kinks, np.where(fractions > 0, fractions, 1))
        return np.minimum(kinks.min(1) * (1 + 1e-12), 1)
