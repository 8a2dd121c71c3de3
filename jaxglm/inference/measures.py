"""Deviance, log-likelihood and other sums over the training rows."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.execution.problem import Outcome
from jaxglm.execution.rowwise import map_rows
from jaxglm.families import Likelihood
from jaxglm.families.likelihood import Point, Spread
from jaxglm.inference.batch import Batch
from jaxglm.inference.predictor import Piece, Predictor
from jaxglm.inputs.sample import Sample
from jaxglm.model import Controls, Layout, Model

Measure = Callable[[Likelihood, Array, Point, Spread], Array]


def deviance(family: Likelihood, y: Array, at: Point, spread: Spread) -> Array:
    """A row's share of the deviance."""
    return spread.weights * spread.trials * family.deviance(y, at)


def pearson(family: Likelihood, y: Array, at: Point, spread: Spread) -> Array:
    """A row's share of Pearson's statistic."""
    return spread.weights * spread.trials * family.squared_residual(y, at)


def loglik(family: Likelihood, y: Array, at: Point, spread: Spread) -> Array:
    """A row's share of the log-likelihood."""
    return family.log_density(y, at, spread)


def misfit(family: Likelihood, y: Array, at: Point, spread: Spread) -> Array:
    """A row's share of the deviance, or of minus twice the log-likelihood where extras change its meaning."""
    if family.has_deviance and not family.extras:
        return deviance(family, y, at, spread)
    return -2 * loglik(family, y, at, spread)


def of_rows(family: Likelihood, measure: Measure, y: Array, eta: Array, extra: Array, spread: Array) -> Array:
    """A measure of each row, in the form that `map_rows` takes."""
    values = measure(family, y, family.point(eta, extra, spread[0]), Spread(*spread))
    # A separated row is fitted perfectly, though its formula may multiply zero by infinity.
    return jnp.where(jnp.isinf(eta).any(0) & ~jnp.isfinite(values), 0, values)


def total(measure: Measure, predictor: Predictor, batch: Batch, dispersion: np.ndarray | None = None) -> np.ndarray:
    """The sum of a measure over each fit's rows."""
    totals, family = np.zeros(batch.count), predictor.model.family

    def of_piece(sample: Sample, piece: Piece) -> tuple[np.ndarray, Any]:
        rows, scale = piece.rows, 1.0 if dispersion is None else dispersion[piece.groups]
        spread = np.stack(np.broadcast_arrays(sample.weights[rows], sample.trials[rows], scale))
        values = map_rows(of_rows, family, sample.y[rows], piece.eta, piece.extra, spread, static=(measure,))
        values = values * sample.freq_weights[rows]
        return piece.groups, values if len(piece.groups) > 1 else values.sum()

    for sample in batch.parts():
        for groups, values in predictor.map(functools.partial(of_piece, sample), sample.points):
            np.add.at(totals, groups, values)
    return np.where(predictor.has_estimate, sum(batch.gathered(totals)), np.nan)


def null_deviance(predictor: Predictor, batch: Batch) -> np.ndarray:
    """The deviance of the `null_predictor`."""
    batch = batch.intercept_only()
    return total(deviance, null_predictor(predictor, batch), batch)


def null_predictor(predictor: Predictor, batch: Batch) -> Predictor:
    """The fit to a column of ones and the offsets, with the extras that shape the deviance held."""
    family, layout = predictor.model.family, predictor.model.layout
    has_intercept = (layout.uses & layout.intercept).any(1, keepdims=True)
    model = Model(family, Layout(has_intercept, np.ones(1, bool), layout.precision[:1] * 0, True))
    hints = {}
    params = np.concatenate([np.zeros((batch.count, family.width)), predictor.extra], 1)
    if not has_intercept.any():
        return Predictor(model, Outcome.at(model, params))
    if family.null_holds_extras:
        hints = {
            "free": np.broadcast_to(np.arange(params.shape[1]) < family.width, params.shape),
            "extra": predictor.extra,
        }
    outcome = dataclasses.replace(batch, progress=False).fit(model, Controls.of(batch.dtype, "newton"), **hints)
    return Predictor(model, outcome)
