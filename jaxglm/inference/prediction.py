"""Predictions, and their standard errors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxglm.execution.rowwise import map_rows
from jaxglm.families import Likelihood
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.influence import Influence
from jaxglm.inference.predictor import Piece, apply_by_group
from jaxglm.inputs.recipe import Points


class Predictions(NamedTuple):
    """Values with rows on the first axis, and why some are NaN."""

    values: np.ndarray
    undetermined: int
    without_estimate: int
    has_finite_predictors: bool = False


def checked_mean(family: Likelihood, eta: Array, extra: Array, dispersion: Array) -> Array:
    """Each row's mean, or NaN where its predictor is out of range."""
    mean = family.mean(family.point(eta, extra), dispersion)
    lower, upper = family.eta_range
    valid = ((eta >= lower) & (eta <= upper)).all(0)
    return jnp.where(valid, mean, jnp.nan)


def predict(estimates: Estimates, points: Points, scale: str) -> Predictions:
    """The mean or the linear predictor of each row."""
    family, predictor = estimates.family, estimates.predictor
    # The dispersion may cost a pass over the training rows, and few means depend on it.
    dispersions = estimates.dispersion if family.scale_name and scale != "link" else np.ones(estimates.count)

    def of_piece(piece: Piece) -> Predictions:
        if scale == "link":
            values = piece.eta if family.predictors else piece.eta[0]
        else:
            dispersion = np.broadcast_to(dispersions[piece.groups], piece.undetermined.shape)
            values = map_rows(checked_mean, family, piece.eta, piece.extra, dispersion)
        failed = ~predictor.has_estimate[piece.groups]
        if not (failed.any() or piece.undetermined.any() or np.isnan(values).any()):
            return Predictions(values.T, 0, 0, np.isfinite(piece.eta).all().item())
        failed = np.broadcast_to(failed, piece.undetermined.shape)
        values = np.where(piece.undetermined | failed, np.nan, values).T
        return Predictions(values, (np.isnan(values).reshape(len(failed), -1).any(1) & ~failed).sum(), failed.sum())

    if not points.columns.rows:
        none: Any = np.empty((family.width, 0))
        means = map_rows(checked_mean, family, none, predictor.extra[:0].T, none[0])
        return Predictions(np.transpose(family.point(none, none).eta if scale == "link" else means), 0, 0)
    parts = predictor.map(of_piece, points, check=True, on_link_scale=scale == "link")
    values, undetermined, without_estimate, finite = zip(*parts, strict=True)
    return Predictions(np.concatenate(values), sum(undetermined), sum(without_estimate), all(finite))


def _interval(family: Likelihood, eta: Array, extra: Array, dispersion: Array, se: Array, margin: Array) -> Array:
    def mean(at: Array) -> Array:
        return family.mean(family.point(jnp.clip(at, *family.eta_range), extra), dispersion)

    slope = jax.jvp(mean, (eta,), (jnp.ones_like(eta),))[1]
    ends = mean(eta - margin), mean(eta + margin)
    return jnp.stack(
        [checked_mean(family, eta, extra, dispersion), abs(slope) * se, jnp.minimum(*ends), jnp.maximum(*ends)]
    )


def vector_mean(family: Likelihood, eta: Array, extra: Array, dispersion: Array) -> Array:
    """The mean with a leading axis, whose length is 1 or the number of classes."""
    return checked_mean(family, eta, extra, dispersion).reshape(-1, eta.shape[1])


def with_slopes(function: Callable[[Array, Array], Array], eta: Array, extra: Array) -> tuple[Array, Array]:
    """A function of each row's C predictors and extras, shape (K, n), and its slopes in them, shape (K, C, n)."""
    point = jnp.concatenate([eta, extra])
    values, change = jax.linearize(lambda at: function(at[: len(eta)], at[len(eta) :]), point)
    directions = jnp.eye(len(point), dtype=point.dtype)[..., None]
    return values, jax.vmap(lambda direction: change(jnp.broadcast_to(direction, point.shape)), out_axes=1)(directions)


def mean_and_slopes(family: Likelihood, eta: Array, extra: Array, dispersion: Array) -> tuple[Array, Array]:
    """`with_slopes` of the mean."""
    return with_slopes(lambda eta, extra: vector_mean(family, eta, extra, dispersion), eta, extra)


def at_piece(function: Any, estimates: Estimates, piece: Piece, *more: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A function such as `mean_and_slopes` in some rows. Nothing moves a row that is at its limit."""
    dispersion = np.broadcast_to(estimates.dispersion[piece.groups], piece.undetermined.shape)
    values, slopes = map_rows(function, estimates.family, piece.eta, piece.extra, dispersion, *more)
    return values, np.where(np.isinf(piece.eta).any(0), 0, slopes)


def _delta_interval(estimates: Estimates, piece: Piece, critical: np.ndarray) -> np.ndarray:
    """Shape (4, K, m), for a mean of several predictors. The limits are taken on the log or the logit scale."""
    means, slopes = at_piece(mean_and_slopes, estimates, piece)
    whitened = (
        apply_by_group(estimates.raw.root, piece.groups, Influence(piece, own, None).in_parameters(own))
        for own in slopes
    )
    se = np.sqrt([estimates.variance(own, piece.groups) for own in whitened])
    se = np.where(se > 0, se, np.nan)
    margins = np.array([-1, 1])[:, None, None] * critical * se / means
    if estimates.family.classes:
        return np.stack([means, se, *special.expit(special.logit(means) + margins / (1 - means))])
    return np.stack([means, se, *means * np.exp(margins)])[:, 0]


def link_error(estimates: Estimates, piece: Piece) -> np.ndarray:
    """The standard error of each row's first predictor."""
    root = estimates.raw.root[..., : piece.columns.shape[0]]
    variance = estimates.variance(apply_by_group(root, piece.groups, piece.columns), piece.groups)
    return np.where(np.isfinite(piece.eta[0]), np.sqrt(variance), np.nan)


def _wald_interval(estimates: Estimates, piece: Piece, critical: np.ndarray, scale: str) -> np.ndarray:
    """Shape (4, m). The limits are taken on the link scale."""
    eta, se = piece.eta, link_error(estimates, piece)
    if scale == "link":
        return np.stack([eta[0], se, eta[0] - critical * se, eta[0] + critical * se])
    dispersion = np.broadcast_to(estimates.dispersion[piece.groups], se.shape)
    return map_rows(_interval, estimates.family, eta, piece.extra, dispersion, se, critical * se)


def check_has_mean(family: Likelihood, feature: str) -> None:
    """Refuse a custom family with several predictors, whose inverse link need not give a mean."""
    if family.predictors and not (family.classes or family.takes_zero):
        raise ValueError(f"{feature} needs a family with one mean, not {family.name}")


def predict_interval(estimates: Estimates, points: Points, scale: str, level: float) -> Predictions:
    """Each row's estimate, standard error and Wald limits, on the last axis. Classes have the axis before it."""
    estimates.require_whole("predict_interval")
    family, critical = estimates.family, estimates.critical_value(level)
    check_has_mean(family, "an interval")
    is_simple = not (family.predictors or family.classes)
    if scale == "link" and not is_simple:
        raise ValueError(f"the {family.name} family has intervals only with scale='response'")
    parts = [np.empty((0, *[len(family.classes)] * bool(family.classes), 4))]
    for piece in estimates.predictor.pieces(points, check=True):
        own = estimates, piece, critical[piece.groups]
        parts.append(
            np.where(piece.undetermined, np.nan, _wald_interval(*own, scale) if is_simple else _delta_interval(*own)).T
        )
    values = np.concatenate(parts)
    failed = ~estimates.predictor.has_estimate[np.zeros(len(values), int) if points.groups is None else points.groups]
    gaps = np.isnan(values[:, 0, 0] if family.classes else values[:, 0])
    return Predictions(values, int((gaps & ~failed).sum()), int(failed.sum()))
