"""Deviance, log-likelihood and other sums over the training rows."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.execution.columns import Columns
from jaxglm.execution.fitting import fit_groups
from jaxglm.execution.problem import Outcome
from jaxglm.execution.rowwise import map_rows
from jaxglm.families import Likelihood
from jaxglm.families.likelihood import Point, Spread
from jaxglm.inference.fitting import pose
from jaxglm.inference.predictor import Predictor
from jaxglm.inputs.sample import Sample
from jaxglm.model import Controls, Layout
from jaxglm.solvers.status import Status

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


def _of_rows(family: Likelihood, measure: Measure, y: Array, eta: Array, extra: Array, spread: Array) -> Array:
    values = measure(family, y, family.point(eta, extra, spread[0]), Spread(*spread))
    # A separated row is fitted perfectly, though its formula may multiply zero by infinity.
    return jnp.where(jnp.isinf(eta).any(0) & ~jnp.isfinite(values), 0, values)


def total(measure: Measure, predictor: Predictor, sample: Sample, dispersion: np.ndarray | None = None) -> np.ndarray:
    """The sum of a measure over each group's rows."""
    count = len(predictor.coef)
    totals = np.zeros(count)
    for piece in predictor.pieces(sample.points):
        rows = piece.rows
        scale = 1.0 if dispersion is None else dispersion[piece.groups]
        spread = np.stack(np.broadcast_arrays(sample.weights[rows], sample.trials[rows], scale))
        values = map_rows(
            _of_rows, predictor.model.family, sample.y[rows], piece.eta, piece.extra, spread, static=(measure,)
        )
        values = values * sample.freq_weights[rows]
        np.add.at(totals, piece.groups, values if len(piece.groups) > 1 else values.sum())
    return np.where(predictor.has_estimate, totals, np.nan)


def null_deviance(predictor: Predictor, sample: Sample, dtype: np.dtype) -> np.ndarray:
    """The deviance with intercepts and offsets alone, and with the extras that shape the deviance held."""
    model, count = predictor.model, len(predictor.coef)
    family, has_intercept = model.family, (model.layout.uses & model.layout.intercept).any(1, keepdims=True)
    layout = Layout(has_intercept, np.ones(1, bool), model.layout.precision[:1] * 0, True)
    sample = sample._replace(points=sample.points._replace(columns=Columns([1.0], len(sample.y))))
    problem = pose(sample, model.replace(layout=layout, penalty=None, firth=False), count, dtype)
    if has_intercept.any():
        if family.null_holds_extras:
            free = np.broadcast_to(np.arange(problem.hints.free.shape[1]) < family.width, problem.hints.free.shape)
            problem = problem.replace(hints=problem.hints.replace(free=free, extra=predictor.extra.astype(dtype)))
        outcome = fit_groups(problem.replace(least_width=len(model.layout.intercept)), Controls.of(dtype, "newton"))
    else:
        outcome = Outcome.empty(problem)
        outcome.estimates.params[:] = np.concatenate([np.zeros((count, family.width)), predictor.extra], 1)
        outcome.estimates.status[:] = Status.CONVERGED
    return total(deviance, Predictor(problem.model, outcome), sample)
