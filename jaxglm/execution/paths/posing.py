"""A model and its rows as the path solver takes them, and the way back to coefficients."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from jaxglm.execution.paths.aliasing import find_aliasing
from jaxglm.execution.paths.charges import Charges
from jaxglm.execution.paths.loss import Coordinates, Loss
from jaxglm.execution.paths.responses import Responses
from jaxglm.execution.paths.slabs import Slabs
from jaxglm.execution.problem import Table
from jaxglm.execution.tiling import start_rows
from jaxglm.model import Model
from jaxglm.objective import split
from jaxglm.penalties import DEFAULTS, Penalty
from jaxglm.pytrees import cast_floats
from jaxglm.rows import RowSource


class _Moments(NamedTuple):
    means: np.ndarray
    deviations: np.ndarray
    """1 for a constant column that an intercept can stand in for, so that a penalty holds it at zero."""
    constant: np.ndarray
    shifts: np.ndarray
    """Sums lose their digits in a column that is far from zero, so a copy of the design has this taken from it."""
    centres: np.ndarray
    """The means that are left."""


def _moments(design: Slabs, weights: np.ndarray, intercept: np.ndarray, centred: np.ndarray) -> _Moments:
    means, variances = design.moments(weights)
    distant, rest = (variances < 1e-4 * means**2) & ~intercept, means.copy()
    if distant.any():
        rest[distant], variances[distant] = (
            design.take(np.flatnonzero(distant)).shifted(means[distant]).moments(weights)
        )
    flat = intercept | (variances <= (64 * np.finfo(float).eps * means) ** 2)
    constant, shifted = flat & (centred | (means == 0)), distant & centred
    deviations = np.sqrt(np.where(flat, constant, variances))
    return _Moments(means, deviations, constant & ~intercept, means * shifted, np.where(shifted, rest, means))


class Posed:
    """A loss, its charges, and which parameters are `free` to move.

    A parameter is a coefficient times the penalty's scale. An aliased one is held at zero, and is not `estimated`.
    """

    def __init__(self, model: Model, table: Table, design: Slabs) -> None:
        """`design` holds the table's columns. The table's weights may be zero."""
        assert model.penalty is not None
        family, layout, penalty = model.family, model.layout, cast_floats(model.penalty, float).replace(lam=1.0)
        self.family, self.offset_size = family, abs(table.offset).max(0)
        responses, intercept = Responses(family.without_gauge(), table), layout.uses & layout.intercept
        centred = layout.uses & ~intercept & intercept.any(1)[:, None]
        means, deviations, constant, self._shifts, centres = _moments(
            design, responses.weights, layout.intercept, centred.any(0)
        )
        scales = deviations if penalty.standardize else np.ones(design.width)
        units = 1 / np.where(scales > 0, scales, 1)
        spreads = np.where(centred.any(0), deviations, np.hypot(deviations, means)) * units
        coordinates = Coordinates(
            layout.uses * units, centred * centres, np.tile(spreads, (family.width, 1)), intercept
        )
        self.loss = Loss(responses, design.shifted(self._shifts), coordinates)

        bounds = {name: getattr(penalty, name) for name in ("lower", "upper")}
        self._bounds = np.array(
            [np.full(design.width, DEFAULTS[name] if own is None else own) for name, own in bounds.items()]
        )
        self.charges = self._charges(penalty, layout.intercept, scales > 0, units)

        unpenalised = penalty.strengths(layout.intercept) == 0
        # Adding a number to every class's coefficient of such a column changes nothing, so the last class's stays zero.
        self._loose = family.has_gauge & unpenalised & np.isinf(self._bounds).all(0)
        self.aliasing = find_aliasing(table, layout, ~model.penalty.restrains(layout.intercept))
        estimated = layout.uses & ~(constant & unpenalised | self.aliasing.aliased)
        free = estimated & ~(constant & (penalty.matrix is None or ~penalty.matrix.any(0)))
        free[-1] &= ~self._loose
        self.free, self.estimated = self._with_extras(free), self._with_extras(estimated)

        own = RowSource(start_rows(table, np.dtype(family.dtype))).start(family)
        coef = intercept * np.asarray(own.eta)[:, None]
        start = self.charges.clip(np.append(coef - self._loose * coef[-1], own.extra))
        self.start = start * self._with_extras(layout.uses)

    def _with_extras(self, marks: np.ndarray) -> np.ndarray:
        return np.append(marks, np.ones(len(self.family.extras), bool))

    def _charges(self, penalty: Penalty, intercept: np.ndarray, has_scale: np.ndarray, units: np.ndarray) -> Charges:
        def spread(values: np.ndarray, for_extras: float = 0) -> np.ndarray:
            width = self.family.width
            tiled = np.tile(values, width) if values.ndim == 1 else block_diag(*[values] * width)
            return np.pad(tiled, (0, len(self.family.extras)), constant_values=for_extras)

        thresholds, groups = penalty.l1_ratio * penalty.strengths(intercept) * has_scale, penalty.groups
        if groups is not None:
            thresholds = thresholds * np.sqrt(np.bincount(groups)[groups])
            groups = spread(groups) + len(groups) * self.loss.owners
        ridge, (lower, upper) = penalty.curvature(1.0 * has_scale, intercept), self._bounds / units
        bounds = np.array([spread(lower, -np.inf), spread(upper, np.inf)]) if penalty.has_bounds else None
        return Charges(spread(thresholds), spread(ridge) if ridge.any() else None, bounds, groups)

    def imported(self, given: np.ndarray) -> np.ndarray:
        """One lane of parameters, from coefficients and extras. An extra that is NaN takes the family's start."""
        units, centres, _, intercept = self.loss.coordinates
        coef, extra = split(self.family, given)
        coef = (coef - self._loose * coef[-1]).clip(*self._bounds)
        coef = coef + intercept * np.vecdot(coef, centres + self._shifts)[:, None]
        params = np.append(coef / units, extra)
        return self.charges.clip(np.where(self.free & ~np.isnan(params), params, self.start))[None]

    def exported(self, params: np.ndarray) -> np.ndarray:
        """The coefficients and extras of each lane, with those at a bound exactly on it."""
        coef, extra = self.loss.coefficients(params)
        if self._shifts.any():
            coef -= self.loss.coordinates.intercept * (coef @ self._shifts)[..., None]
        if self.family.has_gauge:
            coef -= self._loose * coef.mean(1, keepdims=True)
        if self.charges.bounds is not None:
            for own, bound in zip(self.charges.bounds, self._bounds, strict=True):
                coef = np.where(split(self.family, params == own)[0] & (self.loss.coordinates.units > 0), bound, coef)
        return np.concatenate([coef.reshape(len(coef), len(self.free) - extra.shape[1]), extra], 1)
