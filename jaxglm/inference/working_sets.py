"""Penalised fits with too many coefficients for a Hessian, by the solver of paths."""

from typing import Any

import numpy as np

from jaxglm.execution.paths.freedom import effective_df
from jaxglm.execution.paths.hessians import MAX_FORMED
from jaxglm.execution.paths.posing import Posed
from jaxglm.execution.paths.slabs import Slabs
from jaxglm.execution.paths.tracer import Tracer
from jaxglm.execution.problem import Outcome
from jaxglm.execution.progress import progress_bar
from jaxglm.execution.threads import serial_blas
from jaxglm.inference import measures
from jaxglm.inference.batch import Batch
from jaxglm.inference.estimates import Estimates, lazy
from jaxglm.inference.partial import PartialEstimates
from jaxglm.inference.predictor import Predictor
from jaxglm.inputs.limits import WORKING_SET_COEFFICIENTS
from jaxglm.model import Controls, Model
from jaxglm.solvers.status import Status

_KKT_SHARE = 1e-3
"""A fit's `tol` bounds a step. The gradient must be this much smaller, since the Hessian may magnify it."""


class WorkingSetEstimates(PartialEstimates):
    """One fit or several, none of which has a `raw.root`."""

    limitation = "a penalised fit this wide is found on working sets of columns, and keeps no information matrix"
    withheld = ("cov",)
    alone = Estimates.alone

    @property
    def notes(self) -> list[str]:
        penalty = self.model.penalty
        is_counted = penalty is not None and penalty.l1_ratio == 1 and penalty.groups is None
        is_rough = not is_counted and np.count_nonzero(self.raw.params, 1).max() > MAX_FORMED
        return ["With so many nonzero coefficients, df is a stochastic estimate."] * bool(is_rough)

    @lazy
    def relations(self) -> np.ndarray:
        """`raw.null` is a blend, which ties no column to another."""
        return np.zeros(self.raw.null.shape, bool)

    @lazy
    def pooled(self) -> Estimates:
        batch = self.batch.pooled()
        return type(self)(self.model, fit_working_sets(self.model, batch, self.controls), batch, self.controls)


@serial_blas()
def fit_working_sets(model: Model, batch: Batch, controls: Controls, coef: np.ndarray | None = None) -> Outcome:
    """Fit each member of a batch by a short path down to its lam, or from a start of shape (count, width, p)."""
    assert model.penalty is not None
    lam, extras = float(model.penalty.lam), np.full(len(model.family.extras), np.nan)
    shape = batch.count, model.layout.uses.size + len(extras)
    outcome = Outcome.at(model, np.full(shape, np.nan), Status.NO_DATA, whole=False)
    found = outcome.estimates._replace(null=np.zeros((*outcome.estimates.norms.shape, 1)))
    outcome = outcome._replace(estimates=found)
    with progress_bar(batch.count, batch.progress) as advance:
        for group in np.flatnonzero(batch.nobs()).tolist():
            table = batch.alone(group).table(model)
            posed = Posed(model, table, Slabs.of(table.columns))
            tracer, found.free[group] = Tracer(posed, int(controls.max_steps)), posed.estimated
            found.null[group, :, 0], found.norms[group] = posed.aliasing.relation, posed.aliasing.norms
            if tracer.null_diverges:
                found.status[group] = Status.SINGULAR
                continue
            start = None if coef is None else np.append(coef[group], extras)
            trace = tracer.follow(np.array([lam]), _KKT_SHARE * float(controls.tol), start=start)
            found.params[group], found.status[group], found.steps[group] = trace.params[0], *trace.status, *trace.steps
            if np.isfinite(trace.value[0]):
                found.effective_df[group] = effective_df(posed, trace.params[0], lam)
            advance(1)
    if model.family.free_dispersion:
        found.pearson[:] = measures.total(measures.pearson, Predictor(model, outcome), batch)
    return outcome


def fit_at(model: Model, batch: Batch, near: np.ndarray | None) -> Estimates:
    """The single fit at one of a path's lams, from coefficients near it if there are any."""
    controls = Controls.of(batch.dtype, "newton")
    if model.layout.uses.size > WORKING_SET_COEFFICIENTS:
        return WorkingSetEstimates(model, fit_working_sets(model, batch, controls, near), batch, controls)
    hints: dict[str, Any] = {} if near is None or model.family.extras else {"coef": near}
    return Estimates(model, batch.fit(model, controls, **hints), batch, controls)
