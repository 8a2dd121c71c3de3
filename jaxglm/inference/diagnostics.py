"""Residuals and influence of each training row. A row with frequency weights stands for one of its occurrences."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxglm.execution.rowwise import map_rows
from jaxglm.families import Likelihood
from jaxglm.inference.distributions import Distributions, locate
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.influence import influences
from jaxglm.inputs.sample import Sample
from jaxglm.objective import Curvature


def residual_kind(family: Likelihood, kind: str | None) -> str:
    """The kind asked for if the family has it. By default, the first that it has."""
    has_mean = bool(family.classes) or family.takes_zero or not family.predictors
    offered = {
        "deviance": family.has_deviance and not (family.classes or family.predictors),
        "pearson": family.has_variance,
        "response": has_mean,
        "working": not (family.classes or family.predictors),
        "quantile": family.has_distribution,
    }
    kinds = [name for name, has in offered.items() if has]
    if kind is not None and kind not in offered:
        raise ValueError(f"kind must be one of {', '.join(map(repr, offered))}, not {kind!r}")
    if not kinds or kind not in (None, *kinds):
        others = f"; it has {', '.join(map(repr, kinds))}" if kinds else ""
        raise ValueError(f"the {family.name} family has no {f'{kind} ' if kind else ''}residuals{others}")
    return kind or kinds[0]


def generator(seed: Any) -> np.random.Generator:
    """A stream apart from the seed's own, which may have made the data."""
    return np.random.default_rng(seed).spawn(1)[0]


def _residual(family: Likelihood, kind: str, y: Array, eta: Array, extra: Array, dispersion: Array) -> Array:
    at = family.point(eta, extra)
    if kind == "response":
        observed = y == jnp.arange(len(family.classes))[:, None] if family.classes else y
        return observed - family.mean(at, dispersion)
    # At no dispersion a lognormal's mean is its median, where the residuals of log y change sign.
    centre, slope = jax.jvp(lambda eta: family.mean(family.point(eta, extra), 0.0), (eta,), (jnp.ones_like(eta),))
    if kind == "working" and not family.is_quadratic:
        return (y - centre) / slope
    squared = family.deviance(y, at) if kind == "deviance" else family.squared_residual(y, at)
    return jnp.where(y == centre, 0, jnp.sign(y - centre) * jnp.sqrt(jnp.maximum(squared, 0)))


def residuals(estimates: Estimates, sample: Sample, kind: str, random: Any = None) -> np.ndarray:
    """None is divided by the dispersion, as in R."""
    if kind == "quantile":
        fitted = Distributions(estimates, locate(estimates, sample.points).values, sample.weights, sample.trials)
        below, upto = fitted.cdf_either_side(sample.y * sample.trials)
        return special.ndtri((below + random.random(len(below)) * (upto - below)).clip(1e-300, 1 - 2.0**-53))
    parts = []
    for piece in estimates.predictor.pieces(sample.points):
        rows, dispersion = piece.rows, np.broadcast_to(estimates.dispersion[piece.groups], piece.eta.shape[1])
        values = map_rows(
            _residual, estimates.family, sample.y[rows], piece.eta, piece.extra, dispersion, static=(kind,)
        )
        weighted = kind in ("deviance", "pearson")
        values = values * np.sqrt(sample.weights[rows] * sample.trials[rows]) if weighted else values
        parts.append(np.where(estimates.predictor.has_estimate[piece.groups], values, np.nan).T)
    return np.concatenate(parts)


def check_leverage(estimates: Estimates, feature: str) -> None:
    """Refuse a fit that has no hat matrix."""
    estimates.require_whole(feature)
    family = estimates.family
    if estimates.is_penalised:
        raise ValueError(f"{feature} is not defined for a penalised or shrunk fit")
    if family.predictors or not family.has_variance:
        raise ValueError(f"{feature} needs one predictor and a variance function, which the {family.name} family lacks")


def leverage(estimates: Estimates, sample: Sample) -> np.ndarray:
    """The diagonal of the hat matrix, with the extras held."""
    root = np.nan_to_num(estimates.raw.root)
    for extra in range(-len(estimates.family.extras), 0):
        along = root[..., extra, None] / np.linalg.norm(root[..., extra], axis=1).clip(1e-300)[:, None, None]
        root = root - along @ (along.mT @ root)
    parts = [
        np.where(estimates.has_errors[rows.piece.groups], rows.leverage(root), np.nan)
        for rows in influences(estimates.predictor, sample, Curvature.EXPECTED)
    ]
    return np.concatenate(parts).clip(max=1)


def cooks_distance(estimates: Estimates, sample: Sample) -> np.ndarray:
    """R's one-step approximation. NaN for a row that alone determines some coefficient."""
    hat, groups = leverage(estimates, sample), 0 if sample.points.groups is None else sample.points.groups
    scale = (estimates.df_model * estimates.dispersion)[groups]
    return np.where(hat < 1 - 1e-10, (residuals(estimates, sample, "pearson") / (1 - hat)) ** 2 * hat / scale, np.nan)
