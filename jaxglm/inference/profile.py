"""Profile-likelihood intervals.

A limit is where the root of the rise in deviance, with the other coefficients refitted, reaches the normal quantile.
One fit's limits are first sought all together, with the fit's own Hessian, which takes a large sample a pass or two.
Those left over, and the limits of a batch, are found by refitting.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.alerts import ConvergenceWarning, warn
from jaxglm.execution.columns import as_dense
from jaxglm.execution.rowwise import PIECE, map_rows
from jaxglm.execution.sizes import spans
from jaxglm.execution.threads import in_parallel
from jaxglm.families import Likelihood
from jaxglm.families.likelihood import Spread
from jaxglm.inference.estimates import Estimates, normal_critical_value
from jaxglm.inference.predictor import Piece, apply_by_group, group_sums
from jaxglm.inference.refits import held_extras, misfit, misfit_measure, refit_free
from jaxglm.inference.term_tests import check_likelihood, check_unpenalised
from jaxglm.objective import split
from jaxglm.solvers.status import Status

_PASSES = 30
_REFITS = 60
_FAR = 1e3
"""In units of the first step: where a profile that has not risen enough is taken never to do so."""


def check_profile(estimates: Estimates) -> None:
    """Refuse a fit whose likelihood does not give its intervals."""
    estimates.require_whole("a profile interval")
    check_unpenalised(estimates, "a profile interval")
    check_likelihood(estimates, "a profile interval", "method='wald'")


def profile_intervals(estimates: Estimates, chosen: np.ndarray, level: float) -> np.ndarray:
    """Shape (groups, chosen, 2). NaN for aliased coefficients and cut points."""
    critical = normal_critical_value(level)
    limits = np.full((estimates.count, len(chosen), 2), np.nan)
    wanted = (estimates.has_errors & (estimates.dispersion > 0))[:, None] & ~estimates.aliased[:, chosen]
    wanted &= (np.isfinite(estimates.se) | ~np.isfinite(estimates.coef))[:, chosen]
    wanted &= chosen >= len(estimates.family.cut_names)
    if estimates.count == 1 and _is_regular(estimates)[0]:
        limits[0, wanted[0]] = _together(estimates, estimates.positions[chosen[wanted[0]]], critical)
    pending = wanted[..., None] & np.isnan(limits)
    for number, side in np.argwhere(pending.any(0)):
        search = _Search(estimates, chosen[number], 2 * side - 1)
        own = pending[:, number, side]
        limits[own, number, side] = search.run(own, critical)[own]
    if failed := (pending & np.isnan(limits)).sum():
        warn(f"{failed:,} profile limits are NaN, because the model cannot be refitted near them", ConvergenceWarning)
    return limits


def _is_regular(estimates: Estimates) -> np.ndarray:
    return (estimates.raw.status == Status.CONVERGED) & ~estimates.raw.at_edge


def _scaled_root(estimates: Estimates) -> np.ndarray:
    """The root of the covariance of the parameters that a profile moves."""
    root = estimates.raw.root * np.sqrt(estimates.dispersion)[:, None, None]
    if held_extras(estimates) is not None:
        split(estimates.family, root)[1][:] = 0
    return root


def _misfit_and_slopes(family: Likelihood, y: Array, point: Array, spread: Array) -> Array:
    def of_rows(at: Array) -> Array:
        own = family.point(at[: family.width], at[family.width :], spread[0])
        return misfit_measure(family)(family, y, own, Spread(spread[0], spread[1], jnp.ones_like(y)))

    values, pull_back = jax.vjp(of_rows, point)
    lower, upper = family.eta_range
    values = jnp.where((point[0] > lower) & (point[0] < upper), values, jnp.nan)
    return spread[2] * jnp.concatenate([values[None], *pull_back(jnp.ones_like(values))])


def _evaluate(estimates: Estimates, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The misfit and its gradient at each row of `params`, in one pass over the rows of a single fit."""
    family, totals = estimates.family, np.zeros((len(params), 1 + params.shape[1]))
    coef, extra = split(family, params)

    def of_piece(y: np.ndarray, offset: np.ndarray, spread: np.ndarray, piece: Piece) -> np.ndarray:
        eta = (coef.reshape(-1, coef.shape[2]) @ piece.columns).reshape(*coef.shape[:2], -1) + offset
        points = np.concatenate([eta, np.broadcast_to(extra[..., None], (*extra.shape, len(y)))], 1)
        found = np.empty((len(points), 1 + points.shape[1], len(y)))

        def fill(some: slice) -> None:
            lanes = some.stop - some.start
            own = points[some].swapaxes(0, 1).reshape(points.shape[1], -1)
            values = map_rows(_misfit_and_slopes, family, np.tile(y, lanes), own, np.tile(spread, lanes))
            found[some] = values.reshape(-1, lanes, len(y)).swapaxes(0, 1)

        list(in_parallel(fill, spans(len(points), max((1024 if len(y) <= 1024 else PIECE) // len(y), 1))))
        in_coef = found[:, 1 : 1 + family.width].reshape(-1, len(y)) @ piece.columns.T
        sums = found.sum(2)
        return np.column_stack([sums[:, 0], in_coef.reshape(len(points), -1), sums[:, 1 + family.width :]])

    for sample in estimates.batch.parts():
        for piece in estimates.predictor.pieces(sample.points):
            rows = piece.rows
            spread = np.stack([sample.weights[rows], sample.trials[rows], sample.freq_weights[rows]])
            totals += of_piece(sample.y[rows], sample.points.offset[rows].T, spread, piece)
    return totals[:, 0], totals[:, 1:]


def _together(estimates: Estimates, positions: np.ndarray, critical: float) -> np.ndarray:
    """Newton's method for limit and refit at once, in coordinates where the fit's Hessian is the identity."""
    root, centre, scale = _scaled_root(estimates)[0], estimates.raw.params[0], estimates.dispersion[0]
    outward = (root[:, positions] / np.linalg.norm(root[:, positions], axis=0)).T
    outward = np.stack([-outward, outward], 1).reshape(-1, len(root))
    moves, limits, last = critical * outward, np.full(len(outward), np.nan), np.full(len(outward), np.inf)
    # What is left after a step is of the order of its square.
    tolerance = 2e-4 if estimates.batch.dtype == np.float64 else 3e-3
    for some in spans(len(moves), max(256 // estimates.family.width, 1)):
        lanes = np.arange(some.start, some.stop)
        for _ in range(_PASSES):
            values, gradients = _evaluate(estimates, centre + moves[lanes] @ root)
            gradients = gradients @ root.T / (2 * scale)
            slope = (gradients * outward[lanes]).sum(1)
            across = gradients - slope[:, None] * outward[lanes]
            height = np.sqrt((values - misfit(estimates)[0]) / scale - (across**2).sum(1))
            steps = ((critical - height) * height / slope)[:, None] * outward[lanes] - across
            moves[lanes] += steps
            size = np.linalg.norm(steps, axis=1)
            done, closing = lanes[(size < tolerance) & (slope > 0)], (size < 0.8 * last[lanes]) & (slope > 0)
            limits[done] = (centre + moves[done] @ root)[np.arange(len(done)), positions[done // 2]]
            last[lanes] = size
            if not len(lanes := lanes[closing & (size >= tolerance)]):
                break
    return limits.reshape(-1, 2)


class _Search:
    """One limit of one coefficient in every fit, by a safeguarded secant method on the distance from an anchor."""

    def __init__(self, estimates: Estimates, coefficient: int, side: int) -> None:
        self.estimates, self.side, self.position = estimates, side, estimates.positions[coefficient]
        self.estimate = estimates.coef[:, coefficient]
        self.finite = np.isfinite(self.estimate)
        regular, root = _is_regular(estimates)[:, None], _scaled_root(estimates)
        own = np.eye(1, root.shape[2], self.position)
        # A refit starts where a quadratic likelihood would have its optimum, by way of its offset.
        trend = np.einsum("gr,grp->gp", root[..., self.position], root)
        self.trend = np.where(regular, trend / trend[:, self.position, None], own)
        self.start = np.where(regular, estimates.raw.params, own * np.where(self.finite, self.estimate, 0)[:, None])
        self.unit = np.where(self.finite, estimates.se[:, coefficient], 1.0 if self.finite.all() else self._unit())

    def _unit(self) -> np.ndarray:
        """The coefficient that moves a typical row's predictor by 1."""
        estimates, sums = self.estimates, np.zeros((self.estimates.count, 2))
        for piece in estimates.predictor.pieces(estimates.batch.sample.points):
            sizes = abs(as_dense(piece.columns[[self.position % piece.columns.shape[0]]])[0])
            sums += group_sums(np.stack([sizes, sizes**2]), np.ones(len(sizes)), piece.groups, estimates.count)
        return sums[:, 0] / sums[:, 1]

    def _height(self, distance: np.ndarray, active: np.ndarray) -> np.ndarray:
        """The root of the rise in deviance. NaN where the refit fails."""
        estimates, batch, held = self.estimates, self.estimates.batch, held_extras(self.estimates)
        sample, move = batch.sample, np.where(active, self.side * distance * self.unit, 0)
        if sample.points.groups is not None and len(sample.y) > 1 << 17 and active.mean() < 0.25:
            sample = sample.take(np.flatnonzero(active[sample.points.groups]))
        coef = np.nan_to_num(split(estimates.family, self.start + move[:, None] * self.trend)[0])
        shift = [
            apply_by_group(coef, piece.groups, piece.columns).T for piece in estimates.predictor.pieces(sample.points)
        ]
        points = sample.points._replace(offset=sample.points.offset + np.concatenate(shift))
        batch = dataclasses.replace(batch, sample=sample._replace(points=points), progress=False)
        free = estimates.raw.free.copy()
        free[:, self.position] = False
        refitted = refit_free(estimates, free, held, batch=batch)
        rise = (misfit(refitted) - misfit(estimates)) / estimates.dispersion
        return np.where(refitted.has_errors, np.sqrt(rise.clip(0)), np.nan)

    def run(self, wanted: np.ndarray, critical: float) -> np.ndarray:
        """The limits of the `wanted` fits."""
        tolerance = 1e-6 if self.estimates.batch.dtype == np.float64 else 1e-3
        found = np.where(self.finite | (self.side * self.estimate < 0), np.nan, np.inf)
        inside, outside = np.where(self.finite, 0, -np.inf), np.full(len(found), np.inf)
        earlier, earlier_gap = np.where(self.finite, 0, np.nan), np.full(len(found), -critical)
        distance, active = np.where(self.finite, critical, 0.0), wanted & np.isnan(found)
        for _ in range(_REFITS):
            if not active.any():
                break
            gap = self._height(distance, active) - critical
            inside, outside = np.where(gap < 0, distance, inside), np.where(gap < 0, outside, distance)
            secant = distance - gap * (distance - earlier) / (gap - earlier_gap)
            bounded, stride = np.isfinite(outside - inside), 2 * abs(distance) + 1
            trusted = (secant > inside) & (secant < outside) & (abs(secant - distance) < stride)
            trusted &= ~bounded | (abs(gap) < 0.7 * abs(earlier_gap))
            fallback = np.where(bounded, (inside + outside) / 2, distance + np.where(gap < 0, stride, -stride))
            arrived, endless = active & (abs(gap) < tolerance), active & (inside > _FAR) & ~bounded
            found = np.where(arrived, np.where(trusted, secant, distance), np.where(endless, np.inf, found))
            active &= ~(arrived | endless | (outside - inside < 1e-3 * tolerance) | (outside < -_FAR))
            earlier, earlier_gap, distance = distance, gap, np.where(trusted, secant, fallback)
        return self.start[:, self.position] + self.side * found * self.unit
