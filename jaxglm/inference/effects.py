"""Average marginal effects, with standard errors by the delta method.

Autodiff gives every slope of the mean. Formulas are NumPy code, so the slopes of their columns come from differences.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxglm.alerts import PredictionWarning, listing, warn
from jaxglm.execution.columns import as_dense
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

    def means_at(self, piece: Piece, weights: np.ndarray, own: np.ndarray, codings: np.ndarray) -> Iterator[np.ndarray]:
        """The same, with the `own` columns set in every row to each of `codings` in turn. No design is built."""
        estimates, coef = self.estimates, self.estimates.predictor.coef[..., own]
        rest = piece.eta - apply_by_group(coef, piece.groups, piece.columns[own])
        for coding in codings:
            moved = piece._replace(eta=rest + (coef @ coding)[piece.groups].T)
            means, slopes = at_piece(mean_and_slopes, estimates, moved)
            sums = self._sums(moved, weights, means, slopes)
            for k, part in np.ndindex(len(slopes), self.family.width):
                total = group_sums(slopes[k, part][None], weights, piece.groups, estimates.count)
                sums[:, k, 1 + part * self.width + own] = total * coding
            yield sums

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


class _Levels:
    """The mean with a factor at each of its levels."""

    def __init__(self, averager: _Averager, scenarios: Scenarios, own: Input) -> None:
        self.averager, self.scenarios, self.own = averager, scenarios, own
        self.levels, self.codings = own.levels or [], None
        estimates = averager.estimates
        if own.stands_alone and not (estimates.separations or estimates.relations.any()):
            count, first = len(self.levels), slice(0, 1)
            values = scenarios.in_rows(first, scenarios.sample.points.columns.matrix(first))
            values = {name: one[np.zeros(count, int)] for name, one in values.items()}
            values[own.name] = scenarios.repeated(own.name, self.levels, np.arange(count))
            self.codings = scenarios.encode(values, count).gather(slice(None))[own.columns].T

    def __call__(self, piece: Piece, weights: np.ndarray, values: dict[str, Any]) -> Iterator[np.ndarray]:
        if self.codings is not None:
            yield from self.averager.means_at(piece, weights, self.own.columns, self.codings)
            return
        scenarios, name, points = self.scenarios, self.own.name, self.scenarios.sample.points
        offset, groups = points.offset[piece.rows], None if points.groups is None else piece.groups
        for level in self.levels:
            changed = values | {name: scenarios.repeated(name, [level], np.zeros(len(weights), int))}
            yield self.averager.means(Points(scenarios.encode(changed, len(weights)), offset, groups), weights)


def marginal_effects(estimates: Estimates, recipe: Recipe, names: Sequence[str] | None) -> Effects:
    """For a number, the mean slope. For a factor, the mean change from its reference level to each other one."""
    sample, averager = estimates.batch.sample, _Averager(estimates)
    scenarios = Scenarios(recipe, sample)
    inputs = {name: scenarios.find(name) for name in (scenarios.inputs if names is None else names)}
    if not inputs:
        raise ValueError("variables must name at least one variable")
    factors = {name: _Levels(averager, scenarios, own) for name, own in inputs.items() if own.levels is not None}
    others = [name for name, own in inputs.items() if name not in factors and not own.is_plain]
    curved = {name: _Differences(scenarios, inputs[name]) for name in others if scenarios.is_numeric(name)}

    sums: dict[str, Any] = dict.fromkeys([*factors, *curved], 0)
    per_predictor: Any = 0
    for piece in estimates.predictor.pieces(sample.points):
        weights = averaging_weights(sample, piece.rows)
        per_predictor += np.stack([averager.rates(piece, weights, move[:, None]) for move in np.eye(len(piece.eta))])
        values = scenarios.in_rows(piece.rows, piece.columns) if sums else {}
        design = scenarios.encode(values, len(weights)).matrix(slice(None)) if curved else None
        for name, differences in curved.items():
            sums[name] += averager.along_columns(piece, weights, inputs[name].columns, differences(values, design))
        for name, at_levels in factors.items():
            sums[name] += np.stack(list(at_levels(piece, weights, values)))

    if stepped := [name for name in others if name not in curved or curved[name].has_steps]:
        warn(f"the model has no slope in {listing(stepped)}; predict_grid compares chosen values", PredictionWarning)
    found: dict[str, np.ndarray] = {}
    for name, own in inputs.items():
        if own.levels is not None:
            changes = zip(own.levels, sums[name] - sums[name][own.levels.index(own.reference)], strict=True)
            found |= {f"{name}[T.{level}]": change for level, change in changes if level != own.reference}
        else:
            total = sums[name] if name in curved else averager.of_plain(per_predictor, own.columns)
            known = _has_slope(estimates, own.columns, total[..., 1:]) & (name not in stepped)
            found[name] = np.where(known[:, None, None], total, np.nan)
    individuals = estimates.batch.totals(averaging_weights(sample))
    averages = np.stack([*found.values()], 1) / individuals[:, None, None, None]
    return Effects(list(found), averages[..., 0], _errors(estimates, averages))


def _has_slope(estimates: Estimates, own: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """In which fits no coefficient of the variable diverges, and aliasing leaves its slope determined."""
    known = ~(estimates.limits[:, estimates.coefficients_in(own)] != 0).any(1) if estimates.separations else True
    uses, aliased = estimates.model.layout.uses, estimates.aliased.any(0)
    columns = np.unique(estimates.positions[aliased] % uses.shape[1])
    relations = (estimates.raw.null[..., columns] * estimates.relations[..., columns])[:, None]
    in_coef = gradient[..., : uses.size].reshape(*gradient.shape[:2], *uses.shape) * uses
    return known & (abs(in_coef @ relations) <= 1e-6 * abs(in_coef) @ abs(relations)).all((1, 2, 3))


def _errors(estimates: Estimates, averages: np.ndarray) -> np.ndarray:
    count = estimates.count
    whitened = averages[..., 1:].reshape(count, -1, averages.shape[-1] - 1) @ estimates.raw.root.mT
    groups = np.arange(count).repeat(whitened.shape[1] if count > 1 else 1)
    variance = estimates.variance(whitened.reshape(-1, whitened.shape[2]).T, groups).reshape(averages.shape[:-1])
    return np.where(np.isfinite(averages[..., 0]) & (variance > 0), np.sqrt(variance), np.nan)
