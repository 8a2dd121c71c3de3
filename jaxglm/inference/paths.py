"""A model fitted at each of several lams: its statistics, its predictions, and its loss on rows held out."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxglm.execution.paths.posing import Posed
from jaxglm.execution.paths.slabs import Slabs
from jaxglm.execution.paths.tracer import Tracer
from jaxglm.execution.problem import Outcome
from jaxglm.execution.progress import Advance
from jaxglm.execution.rowwise import PIECE, map_rows
from jaxglm.execution.sizes import spans
from jaxglm.families import Likelihood
from jaxglm.inference import measures
from jaxglm.inference.batch import Batch
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.prediction import checked_mean
from jaxglm.inputs.recipe import Points
from jaxglm.inputs.sample import Sample
from jaxglm.model import Controls, Model
from jaxglm.objective import split
from jaxglm.solvers.status import Status

FoldLoss = Callable[[np.ndarray, np.ndarray, np.ndarray], float]
"""From the responses, fitted means and weights of the rows held out, to a mean loss."""
ROW_LOSSES = ("deviance", "squared_error", "absolute_error", "misclassification")


class Sweep(NamedTuple):
    """The fits at every lam, which is the leading axis of each array."""

    params: np.ndarray
    status: np.ndarray
    steps: np.ndarray
    kkt: np.ndarray
    deviance: np.ndarray
    null_deviance: float
    nonzero: np.ndarray
    dispersion: np.ndarray
    """From the deviance and the count of coefficients. Only a lognormal mean depends on it."""


class Follower:
    """The rows of a batch of one, ready to be fitted whole or in part."""

    def __init__(self, model: Model, batch: Batch, tol: float, max_steps: int) -> None:
        self.model, self.sample, self.tol, self.max_steps = model, batch.sample, tol, max_steps
        self.table = batch.table(model)
        self.design = Slabs.of(self.table.columns)

    def start(self, rows: np.ndarray | float = 1.0) -> Tracer:
        """The null model of the rows that are marked. They are standardised by themselves."""
        table = self.table._replace(weights=self.table.weights * rows)
        return Tracer(Posed(self.model, table, self.design), self.max_steps)

    def follow(self, tracer: Tracer, lams: np.ndarray, advance: Advance) -> Sweep:
        """Go on from there."""
        trace = tracer.follow(lams, self.tol, advance)
        family, sample, counted = self.model.family, self.sample, tracer.loss.responses.weights > 0
        # The solver's loss differs from the deviance by terms that no parameter changes.
        eta, extra = tracer.null_predictors + sample.points.offset.T, split(family, tracer.null.params)[1]
        null = float(_misfits(family, sample, slice(None), eta[None], extra)[0, counted].sum())
        deviance = null + 2 * self.table.weights[counted].sum() * (trace.value - tracer.null.value)
        used = split(family, (trace.params > 0) | (trace.params < 0))[0]
        df_resid = sample.freq_weights[counted].sum() - used.sum((1, 2))
        dispersion = (
            np.where(df_resid > 0, deviance / df_resid, np.nan) if family.free_dispersion else np.ones(len(lams))
        )
        nonzero = (used & ~self.model.layout.intercept).sum((1, 2))
        return Sweep(trace.params, trace.status, trace.steps, trace.kkt, deviance, null, nonzero, dispersion)


def reported(model: Model, sweep: Sweep) -> Estimates:
    """The fits as a batch, for their `coef` and `aux`."""
    outcome = Outcome.at(model, sweep.params, whole=False)
    outcome.estimates.status[:], outcome.estimates.free[:] = sweep.status, True
    estimates = Estimates(model, outcome, None, Controls.of(np.float64, "newton"))
    return estimates.remember(dispersion=sweep.dispersion, df_resid=np.full(estimates.count, np.nan))


def _predictors(coef: np.ndarray, points: Points) -> Iterator[tuple[slice, np.ndarray]]:
    """Some rows at a time, and their predictors at each lam: shape (L, width, m)."""
    flat = coef.reshape(-1, coef.shape[-1])
    size = PIECE if points.columns.is_sparse else max((1 << 22) // points.columns.width, 16)
    for rows in spans(points.columns.rows, min(size, 1 + (1 << 22) // len(flat))) or [slice(0, 0)]:
        eta = flat @ points.columns.matrix(rows) if rows.stop else np.empty((len(flat), 0))
        yield rows, eta.reshape(*coef.shape[:2], eta.shape[1]) + points.offset[rows].T


def _cells(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """From shape (L, k, m), or less, to (k, L * m)."""
    lams, parts, rows = shape[0], values.shape[-2], shape[2]
    return np.broadcast_to(values, (lams, parts, rows)).swapaxes(0, 1).reshape(parts, lams * rows)


def _misfits(family: Likelihood, sample: Sample, rows: slice, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
    y, weights, trials = (values[rows] for values in (sample.y, sample.weights, sample.trials))
    spread = np.stack([weights, trials, np.ones(len(y))])
    arrays = [_cells(part, eta.shape) for part in (y[None], eta, extra[..., None], spread)]
    values = map_rows(measures.of_rows, family, arrays[0][0], *arrays[1:], static=(measures.misfit,))
    return values.reshape(len(eta), -1) * sample.freq_weights[rows]


def means(family: Likelihood, params: np.ndarray, dispersion: np.ndarray, points: Points) -> np.ndarray:
    """Each row's mean at each lam: shape (n, L), and then the classes if there are any."""
    (coef, extra), parts = split(family, params), []
    for _, eta in _predictors(coef, points):
        arrays = [_cells(part, eta.shape) for part in (eta, extra[..., None], dispersion[:, None, None])]
        values = map_rows(checked_mean, family, *arrays[:2], arrays[2][0])
        parts.append(values.reshape(*values.shape[:-1], len(eta), eta.shape[2]).T)
    return np.concatenate(parts)


def links(model: Model, params: np.ndarray, points: Points) -> np.ndarray:
    """The same for the linear predictor, which leaves out any cut points."""
    family = model.family
    coef = split(family, params)[0] * ~(model.layout.intercept & bool(family.cut_names))
    eta = np.concatenate([eta.transpose(2, 0, 1) for _, eta in _predictors(coef, points)])
    return eta if family.predictors else eta[..., 0]


def held_out_loss(family: Likelihood, sweep: Sweep, held: Sample, loss: str | FoldLoss) -> np.ndarray:
    """The weighted mean at each lam. It is infinite where some row's mean is out of range, and NaN with no fit."""
    weights, fitted = held.likelihood_weights, sweep.status == Status.CONVERGED
    if loss == "deviance":
        coef, extra = split(family, sweep.params)
        total = sum(_misfits(family, held, rows, eta, extra).sum(1) for rows, eta in _predictors(coef, held.points))
        losses = np.asarray(total / weights.sum())
    else:
        at_each = means(family, sweep.params, sweep.dispersion, held.points).swapaxes(0, 1)
        y = held.y.astype(int) if family.classes else held.y
        losses = np.full(len(fitted), np.nan)
        for k in np.flatnonzero(fitted):
            mean = at_each[k]
            losses[k] = (
                loss(y, mean, weights) if callable(loss) else np.average(_row_loss(loss, y, mean), weights=weights)
            )
    return np.where(fitted, np.where(np.isnan(losses), np.inf, losses), np.nan)


def _row_loss(name: str, y: np.ndarray, mean: np.ndarray) -> Any:
    if name == "misclassification":
        return mean.argmax(1) != y if mean.ndim == 2 else np.where(mean > 0.5, 1 - y, y)
    errors = abs(mean - (y[:, None] == np.arange(mean.shape[1]))) if mean.ndim == 2 else abs(mean - y)[:, None]
    return (errors**2 if name == "squared_error" else errors).sum(1)
