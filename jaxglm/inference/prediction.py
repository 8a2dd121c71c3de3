"""Predictions, and their standard errors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.execution.rowwise import map_rows
from jaxglm.families import Likelihood
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.predictor import Piece, apply_by_group
from jaxglm.inputs.recipe import Points


class Predictions(NamedTuple):
    """Values with rows on the first axis, and why some are NaN."""

    values: np.ndarray
    undetermined: int
    without_estimate: int


def _mean(family: Likelihood, eta: Array, extra: Array, dispersion: Array) -> Array:
    mean = family.mean(family.point(eta, extra), dispersion)
    lower, upper = family.eta_range
    valid = ((eta >= lower) & (eta <= upper)).all(0)
    return jnp.where(valid, mean, jnp.nan)


def predict(estimates: Estimates, points: Points, scale: str) -> Predictions:
    """The mean or the linear predictor of each row."""
    family, predictor = estimates.family, estimates.predictor
    parts: list[Any] = []
    undetermined = without_estimate = 0
    for piece in predictor.pieces(points, check=True, on_link_scale=scale == "link"):
        if scale == "link":
            values = piece.eta if family.predictors else piece.eta[0]
        else:
            dispersion = np.broadcast_to(estimates.dispersion[piece.groups], piece.undetermined.shape)
            values = map_rows(_mean, family, piece.eta, piece.extra, dispersion)
        failed = np.broadcast_to(~predictor.has_estimate[piece.groups], piece.undetermined.shape)
        parts.append(np.where(piece.undetermined | failed, np.nan, values).T)
        without_estimate += failed.sum()
        undetermined += (np.isnan(parts[-1]).reshape(len(failed), -1).any(1) & ~failed).sum()
    if not parts:
        none: Any = np.empty((family.width, 0))
        parts = [
            family.point(none, none).eta.T
            if scale == "link"
            else map_rows(_mean, family, none, predictor.extra[:0].T, none[0]).T
        ]
    return Predictions(np.concatenate(parts), undetermined, without_estimate)


def _interval(family: Likelihood, eta: Array, extra: Array, dispersion: Array, se: Array, margin: Array) -> Array:
    def mean(at: Array) -> Array:
        return family.mean(family.point(jnp.clip(at, *family.eta_range), extra), dispersion)

    slope = jax.jvp(mean, (eta,), (jnp.ones_like(eta),))[1]
    ends = mean(eta - margin), mean(eta + margin)
    return jnp.stack([_mean(family, eta, extra, dispersion), abs(slope) * se, jnp.minimum(*ends), jnp.maximum(*ends)])


def _link_error(estimates: Estimates, piece: Piece) -> np.ndarray:
    root = estimates.raw.root[..., : piece.columns.shape[0]]
    variance = estimates.variance(apply_by_group(root, piece.groups, piece.columns), piece.groups)
    return np.where(np.isfinite(piece.eta[0]), np.sqrt(variance), np.nan)


def predict_interval(estimates: Estimates, points: Points, scale: str, level: float) -> Predictions:
    """Each row's estimate, standard error, and Wald limits, which are taken on the link scale."""
    estimates.require_whole("predict_interval")
    critical, parts = estimates.critical_value(level), [np.empty((0, 4))]
    for piece in estimates.predictor.pieces(points, check=True):
        eta, se = piece.eta, _link_error(estimates, piece)
        margin = critical[piece.groups] * se
        if scale == "link":
            values = np.stack([eta[0], se, eta[0] - margin, eta[0] + margin])
        else:
            dispersion = np.broadcast_to(estimates.dispersion[piece.groups], se.shape)
            values = map_rows(_interval, estimates.family, eta, piece.extra, dispersion, se, margin)
        parts.append(np.where(piece.undetermined, np.nan, values).T)
    values = np.concatenate(parts)
    failed = ~estimates.predictor.has_estimate[np.zeros(len(values), int) if points.groups is None else points.groups]
    return Predictions(values, int((np.isnan(values[:, 0]) & ~failed).sum()), int(failed.sum()))
