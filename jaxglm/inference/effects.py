"""Average marginal effects, with standard errors by the delta method.

Autodiff gives every slope of the mean. Formulas are NumPy code, so the slopes of their columns come from differences.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxglm.alerts import PredictionWarning, listing, warn
from jaxglm.execution.columns import as_dense
from jaxglm.execution.problem import gather
from jaxglm.families import Likelihood
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.prediction import at_piece, mean_and_slopes, vector_mean, with_slopes
from jaxglm.inference.predictor import Piece, apply_by_group, group_sums
from jaxglm.inference.scenarios import Scenarios, averaging_weights
from jaxglm.inputs.recipe import Points, Recipe
from jaxglm.inputs.roles import Input

_STEP = 1e-5


class Effects(NamedTuple):
    """Arrays of shape (groups, effects, K), where K is 1 or the number of classes."""

    names: list[str]
    estimate: np.ndarray
    se: np.ndarray


def _rate_and_slopes(family: Likelihood, eta: Array, extra: Array, dispersion: Array, move: Array) -> Any:
    """The rate at which the mean changes as the predictors move, and the slopes of that rate."""

    def rate(eta: Array, extra: Array) -> Array:
        return jax.jvp(lambda at: vector_mean(family, at, extra, dispersion), (eta,), (move,))[1]

    return with_slopes(rate, eta, extra)


class _Averager:
    """Takes sums over rows of shape (groups, K, 1 + P): a value, and then its gradient in the parameters."""

    def __init__(self, estimates: Estimates) -> None:
        self.estimates, self.family = estimates, estimates.family
        self.width = estimates.model.layout.uses.shape[1]

    def _sums(self, piece: Piece, weights: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        def summed(of_rows: Any, factor: Any = 1) -> np.ndarray:
            return group_sums(of_rows, weights * factor, piece.groups, self.estimates.count)

        def of_class(value: np.ndarray, slope: np.ndarray) -> np.ndarray:
            in_coef = [summed(piece.columns, part) for part in slope[: self.family.width]]
            return np.concatenate([summed(value[None]), *in_coef, summed(slope[self.family.width :])], 1)

        return np.stack(list(map(of_class, np.where(piece.undetermined, np.nan, values), slopes)), 1)

    def means(self, points: Points, weights: np.ndarray) -> Any:
        """Of the mean."""
        return sum(
            self._sums(piece, weights[piece.rows], *at_piece(mean_and_slopes, self.estimates, piece))
            for piece in self.estimates.predictor.pieces(points, check=True)
        )

    def rates(self, piece: Piece, weights: np.ndarray, move: np.ndarray) -> np.ndarray:
        """Of the mean's rate of change, as the predictors move at given rates."""
        move = np.broadcast_to(move, piece.eta.shape)
        rates, slopes = at_piece(_rate_and_slopes, self.estimates, piece, move)
        return self._sums(piece, weights, np.where(np.isinf(piece.eta).any(0), 0, rates), slopes)

    def along_columns(self, piece: Piece, weights: np.ndarray, own: np.ndarray, changes: Any) -> np.ndarray:
        """The same, as the `own` columns change at given rates."""
        estimates = self.estimates
        sums = self.rates(piece, weights, apply_by_group(estimates.predictor.coef[..., own], piece.groups, changes))
        slopes = at_piece(mean_and_slopes, estimates, piece)[1]
        for k, part in np.ndindex(len(slopes), self.family.width):
            direct = group_sums(changes, weights * slopes[k, part], piece.groups, estimates.count)
            sums[:, k, 1 + part * self.width + own] += direct
        return sums

    def of_plain(self, per_predictor: np.ndarray, own: np.ndarray) -> np.ndarray:
        """For a variable that is just the `own` columns, from the `rates` as each predictor alone moves."""
        sums = np.einsum("gw,wgkq->gkq", self.estimates.predictor.coef[..., own].sum(2), per_predictor)
        for part, rates in enumerate(per_predictor):
            sums[..., 1 + part * self.width + own] += rates[..., :1]
        return sums


class _Differences:
    """The slopes of a variable's columns, from two more values that lie within its range, where splines are defined."""

    def __init__(self, scenarios: Scenarios, own: Input) -> None:
        self.scenarios, self.own = scenarios, own
        values = np.asarray(scenarios.values(own.name), float)
        self.low, self.high, self.scale = values.min(), values.max(), values.std() or 1.0
        self.least = np.clip(abs(values[values != 0]).min(initial=np.inf), 1e-6 * self.scale, self.scale)
        self.size, self.slope, self.bend = np.zeros((3, len(own.columns)))

    def __call__(self, values: dict[str, Any], design: Any) -> Any:
        name, columns = self.own.name, self.own.columns
        x, here = np.asarray(values[name], float), design[columns]
        step = _STEP * np.clip(abs(x), self.least, self.scale)
        up = np.where(x + step > self.high, x - 2 * step, x + step)
        down = np.where(x - step < self.low, x + 2 * step, x - step)
        above, below = (
            (self.scenarios.encode(values | {name: at}, len(x)).matrix(slice(None))[columns] - here) * (1 / (at - x))
            for at in (up, down)
        )
        for largest, matrix in ((self.size, here), (self.slope, above), (self.bend, above - below)):
            np.maximum(largest, as_dense(abs(matrix).max(1)).ravel(), out=largest)
        return above * ((down - x) / (down - up)) + below * ((x - up) / (down - up))

    @property
    def has_steps(self) -> bool:
        """Whether some column was seen to jump, or changes only between the rows."""
        return bool(((self.bend * self.scale > 20 * self.size) | ((self.slope == 0) & (self.size > 0))).any())


def marginal_effects(estimates: Estimates, recipe: Recipe, names: Sequence[str] | None) -> Effects:
    """For a number, the mean slope. For a factor, the mean change from its reference level to each other one."""
    sample, averager = estimates.batch.sample, _Averager(estimates)
    scenarios = Scenarios(recipe, sample)
    inputs = [scenarios.find(name) for name in dict.fromkeys(scenarios.inputs if names is None else names)]
    if not inputs:
        raise ValueError("variables must name at least one variable")
    factors = [own for own in inputs if own.levels is not None]
    numbers = [own for own in inputs if own.levels is None]
    times = {name for name, variable in scenarios.kept.items() if variable.kind == "times"}
    curved = {own.name: _Differences(scenarios, own) for own in numbers if not own.is_plain and own.name not in times}
    per_predictor: Any = 0
    sums: dict[Any, Any] = {}

    def add(key: Any, more: np.ndarray) -> None:
        sums[key] = sums.get(key, 0) + more

    for piece in estimates.predictor.pieces(sample.points):
        weights = averaging_weights(sample, piece.rows)
        rows = np.arange(piece.rows.start, piece.rows.stop)
        per_predictor += np.stack([averager.rates(piece, weights, move[:, None]) for move in np.eye(len(piece.eta))])
        values = scenarios.in_rows(piece.rows, piece.columns) if curved or factors else {}
        design = scenarios.encode(values, len(rows)).matrix(slice(None)) if curved else None
        for name, differences in curved.items():
            add(name, averager.along_columns(piece, weights, differences.own.columns, differences(values, design)))
        offset, groups = gather(sample.points.offset, rows), None if sample.points.groups is None else piece.groups
        for own in factors:
            for level in own.levels or ():
                changed = values | {own.name: scenarios.repeated(own.name, [level], 0 * rows)}
                add(
                    (own.name, level),
                    averager.means(Points(scenarios.encode(changed, len(rows)), offset, groups), weights),
                )

    stepped = [own.name for own in numbers if own.name in times or (own.name in curved and curved[own.name].has_steps)]
    if stepped:
        advice = "so it has no slope; predict_grid compares chosen values"
        warn(f"the model changes in steps with {listing(stepped)}, {advice}", PredictionWarning)
    found = {}
    for own in inputs:
        if own.levels is not None:
            for level in (level for level in own.levels if level != own.reference):
                found[f"{own.name}[T.{level}]"] = sums[own.name, level] - sums[own.name, own.reference]
        else:
            total = sums[own.name] if own.name in curved else averager.of_plain(per_predictor, own.columns)
            known = _has_slope(estimates, own.columns, total[..., 1:]) & (own.name not in stepped)
            found[own.name] = np.where(known[:, None, None], total, np.nan)
    individuals = estimates.batch.totals(averaging_weights(sample))
    averages = np.stack([*found.values()], 1) / individuals[:, None, None, None]
    return Effects(list(found), averages[..., 0], _errors(estimates, averages))


def _has_slope(estimates: Estimates, own: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """In which fits no coefficient of the variable diverges, and aliasing leaves its slope determined."""
    uses = estimates.model.layout.uses
    known = ~(estimates.limits[:, estimates.coefficients_in(own)] != 0).any(1)
    aliased = np.flatnonzero(estimates.relations.any((0, 1)))
    relations = (estimates.raw.null[..., aliased] * estimates.relations[..., aliased])[:, None]
    in_coef = gradient[..., : uses.size].reshape(*gradient.shape[:2], *uses.shape) * uses
    return known & (abs(in_coef @ relations) <= 1e-6 * abs(in_coef) @ abs(relations)).all((1, 2, 3))


def _errors(estimates: Estimates, averages: np.ndarray) -> np.ndarray:
    count = estimates.count
    whitened = averages[..., 1:].reshape(count, -1, averages.shape[-1] - 1) @ estimates.raw.root.mT
    groups = np.arange(count).repeat(whitened.shape[1] if count > 1 else 1)
    variance = estimates.variance(whitened.reshape(-1, whitened.shape[2]).T, groups).reshape(averages.shape[:-1])
    return np.where(np.isfinite(averages[..., 0]) & (variance > 0), np.sqrt(variance), np.nan)
