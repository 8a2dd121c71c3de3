"""Segments pulled towards their pooled fit.

A segment maximises its likelihood less `strength / 2 * d @ M @ d`, where d is its coefficients' distance from the
pooled ones and M is the pooled information of one row. So the strength is a number of rows' worth of credibility.
"""

import dataclasses
import math

import numpy as np

from jaxglm.execution.fitting import fit_plainly
from jaxglm.execution.problem import Outcome
from jaxglm.execution.progress import progress_bar
from jaxglm.inference import measures
from jaxglm.inference.batch import Batch
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.predictor import Predictor
from jaxglm.model import Controls
from jaxglm.solvers.status import Status

_FOLDS = 4
_RATIO = 3.0
"""Between the strengths that cross-validation compares."""


class ShrunkEstimates(Estimates):
    """Segments share the pooled dispersion, and have no standard errors."""

    def __init__(self, outcome: Outcome, batch: Batch, pooled: Estimates, strength: float) -> None:
        super().__init__(pooled.model, outcome, batch, pooled.controls)
        self.pooled, self.shrink = pooled, strength
        self.remember(dispersion=pooled.dispersion.repeat(self.count))


def fit_shrunk(batch: Batch, pooled: Estimates, controls: Controls, strength: float) -> Outcome:
    """Fit each segment. The extras stay at their pooled values."""
    raw, count, points = pooled.raw, batch.count, batch.sample.points
    size = pooled.model.layout.uses.size
    free = raw.free[0] & (np.arange(raw.free.shape[1]) < size) & raw.root[0].any(0)
    pieces = pooled.predictor.pieces(points._replace(groups=None))
    centred = points._replace(offset=np.concatenate([piece.eta.T for piece in pieces]))
    batch = dataclasses.replace(batch, sample=batch.sample._replace(points=centred))

    cov = raw.root[0][:, free].T @ raw.root[0][:, free]
    scale = np.outer(*[np.sqrt(cov.diagonal())] * 2)
    information = np.zeros(raw.root.shape[1:])
    information[np.ix_(free, free)] = np.linalg.inv(cov / scale) / scale / (pooled.nobs * pooled.kernel_dispersion)
    outcome = batch.fit(
        pooled.model.replace(penalty=None, firth=False, anchored=True),
        controls,
        fit_plainly,
        free=np.broadcast_to(free, (count, len(free))),
        extra=pooled.predictor.extra.repeat(count, 0),
        coef=np.zeros((count, *pooled.model.layout.uses.shape)),
        pin=information * (strength / batch.totals(batch.sample.likelihood_weights))[:, None, None],
    )
    found = outcome.estimates
    empty = found.status == Status.NO_DATA
    found.params[empty], found.status[empty] = raw.params[0] * (np.arange(len(free)) >= size), Status.CONVERGED
    found.params[:, :size] += raw.params[0, :size]
    found.free[:], found.at_edge[:], found.null[:], found.norms[:] = raw.free, raw.at_edge, raw.null, raw.norms
    return outcome


def choose_strength(batch: Batch, pooled: Estimates, controls: Controls) -> float:
    """The strength with the best likelihood on held-out rows, by a walk downhill from a typical one."""
    sample = batch.sample
    folds = np.random.default_rng(0).permutation(len(sample.y)) % _FOLDS
    # One fold of a large sample holds enough rows to tell strengths apart.
    held_out = [folds == fold for fold in range(1 if len(folds) > 200_000 else min(_FOLDS, len(folds) - 1))]
    splits = [
        [dataclasses.replace(batch, sample=sample.take(np.flatnonzero(rows)), progress=False) for rows in (~held, held)]
        for held in held_out
    ]
    losses: dict[int, float] = {}

    def held_out_misfit(train: Batch, test: Batch, strength: float) -> float:
        predictor = Predictor(pooled.model, fit_shrunk(train, pooled, controls, strength))
        return measures.total(measures.misfit, predictor, test).sum()

    with progress_bar(12, batch.progress, "strength") as advance:

        def loss(power: int) -> float:
            if power not in losses:
                total = sum(held_out_misfit(train, test, _RATIO**power) for train, test in splits)
                losses[power] = total if np.isfinite(total) else math.inf
                advance(1)
            return losses[power]

        best, highest = 4, math.ceil(math.log(100 * pooled.nobs[0], _RATIO))
        for step in (1, -1):
            while -2 <= best + step <= highest and (
                loss(best + step) < loss(best) or (step > 0 and loss(best) == math.inf)
            ):
                best += step
    below, here, above = (losses.get(best + step, math.inf) for step in (-1, 0, 1))
    bend = below - 2 * here + above
    return _RATIO ** (best + ((below - above) / (2 * bend) if 0 < bend < math.inf else 0))
