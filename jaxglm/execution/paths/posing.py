"""A model and its rows as the path solver takes them, and the way back to coefficients."""

import numpy as np
from scipy.linalg import block_diag

from jaxglm.execution.paths.charges import Charges
from jaxglm.execution.paths.loss import Coordinates, Loss
from jaxglm.execution.paths.responses import Responses
from jaxglm.execution.paths.slabs import Slabs
from jaxglm.execution.problem import Table
from jaxglm.execution.tiling import start_rows
from jaxglm.model import Model
from jaxglm.objective import split
from jaxglm.pytrees import cast_floats
from jaxglm.rows import RowSource


class Posed:
    """A parameter is a coefficient times the penalty's scale, as in `solvers/penalised.py`."""

    def __init__(self, model: Model, table: Table, design: Slabs) -> None:
        """`design` holds the table's columns. The table's weights may be zero."""
        assert model.penalty is not None
        family, layout, penalty = model.family, model.layout, cast_floats(model.penalty, float).replace(lam=1.0)
        self.family, intercept = family, layout.uses & layout.intercept
        responses, centred = (
            Responses(family.without_gauge(), table),
            layout.uses & ~intercept & intercept.any(1)[:, None],
        )

        means, variances = design.moments(responses.weights)
        # Sums lose their digits in a column that is far from zero, so such a one is centred in a copy.
        distant = np.flatnonzero((variances < 1e-4 * means**2) & ~layout.intercept)
        self._shifts, rest = np.zeros(len(means)), means.copy()
        if len(distant):
            rest[distant], variances[distant] = design.take(distant).shifted(means[distant]).moments(responses.weights)
            self._shifts[distant] = means[distant] * centred.any(0)[distant]
        flat = layout.intercept | (variances <= (64 * np.finfo(float).eps * means) ** 2)
        constant = flat & (centred.any(0) | (means == 0))
        deviations = np.sqrt(np.where(flat, constant, variances))
        scales = deviations if penalty.standardize else np.ones(len(means))
        units = 1 / np.where(scales > 0, scales, 1)
        spreads = np.where(centred.any(0) | constant, deviations, np.hypot(deviations, means)) * units
        centres = centred * np.where(self._shifts != 0, rest, means)
        coordinates = Coordinates(
            np.tile(units, (family.width, 1)), centres, np.tile(spreads, (family.width, 1)), intercept
        )
        self.loss = Loss(responses, design.shifted(self._shifts), coordinates)

        endless = np.full(len(means), np.inf)
        self._bounds = np.array(
            [-endless if penalty.lower is None else penalty.lower, endless if penalty.upper is None else penalty.upper]
        )
        strengths, groups = penalty.strengths(layout.intercept), penalty.groups
        thresholds = penalty.l1_ratio * strengths * (scales > 0)
        if groups is not None:
            thresholds = thresholds * np.sqrt(np.bincount(groups)[groups])
            groups = self._for_parameters(groups, 0) + len(groups) * self.loss.owners
        ridge = penalty.curvature(1.0 * (scales > 0), layout.intercept)
        self.charges = Charges(
            self._for_parameters(thresholds, 0),
            None if not ridge.any() else self._for_parameters(ridge, 0),
            np.array([self._for_parameters(self._bounds[k] / units, end) for k, end in enumerate((-np.inf, np.inf))])
            if penalty.has_bounds
            else None,
            groups,
        )

        # Adding a number to every class's coefficient of such a column changes nothing, so the last class's stays zero.
        self._loose = family.has_gauge & (strengths == 0) & np.isinf(self._bounds).all(0)
        free = layout.uses & ~(constant & ~layout.intercept & (penalty.matrix is None or ~penalty.matrix.any(0)))
        free[-1] &= ~self._loose
        self.free = np.append(free, np.ones(len(family.extras), bool))
        self.estimated = np.append(
            layout.uses & ~(constant & ~layout.intercept & (strengths == 0)), np.ones(len(family.extras), bool)
        )
        self._used = np.append(layout.uses, np.ones(len(family.extras), bool))
        self.offset_size = abs(table.offset).max(0)
        rows = start_rows(table, np.dtype(family.dtype))
        own = RowSource(rows, 0).start(family)
        coef = intercept * np.asarray(own.eta)[:, None]
        self.start = self.charges.clip(np.append(coef - self._loose * coef[-1], own.extra)) * self._used

    def _for_parameters(self, values: np.ndarray, for_extras: float) -> np.ndarray:
        width, extras = self.family.width, len(self.family.extras)
        tiled = np.tile(values, width) if values.ndim == 1 else block_diag(*[values] * width)
        return np.pad(tiled, (0, extras), constant_values=for_extras)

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
        for own, bound in (
            zip(self.charges.bounds, self._bounds, strict=True) if self.charges.bounds is not None else ()
        ):
            coef = np.where(split(self.family, params == own)[0], bound, coef)
        return np.concatenate([coef.reshape(len(coef), len(self.free) - extra.shape[1]), extra], 1)
