"""Smaller models of the same rows, and the measure by which tests and profiles compare them."""

from typing import Any

import numpy as np

from jaxglm.families import Likelihood
from jaxglm.inference import measures
from jaxglm.inference.batch import Batch
from jaxglm.inference.estimates import Estimates
from jaxglm.model import Model


def refit(
    estimates: Estimates, without: np.ndarray | None, held: np.ndarray | None = None, *, model: Model | None = None
) -> Estimates:
    """The same fits without some coefficients, or with the extras held at given values."""
    free = np.ones(estimates.raw.free.shape[1], bool)
    if without is not None:
        free[estimates.positions[without]] = False
    return refit_free(estimates, np.broadcast_to(free, estimates.raw.free.shape), held, model=model)


def refit_free(
    estimates: Estimates,
    free: np.ndarray,
    held: np.ndarray | None,
    *,
    model: Model | None = None,
    batch: Batch | None = None,
) -> Estimates:
    """The same fits with only each one's `free` parameters, and perhaps another penalty or other offsets."""
    model, batch = model or estimates.model, batch or estimates.batch
    hints: dict[str, Any] = {"free": free}
    if held is not None:
        is_coef = np.arange(free.shape[1]) < model.layout.uses.size
        hints = {"free": free & is_coef, "extra": np.nan_to_num(held, nan=1)}
    outcome = batch.fit(model, estimates.controls, **hints)
    return Estimates(model, outcome, batch, estimates.controls, estimates.covariance)


def _holds_extras(family: Likelihood) -> bool:
    return bool(family.extras) and family.has_deviance and family.has_variance


def held_extras(estimates: Estimates) -> np.ndarray | None:
    """The extras of a variance function, such as theta, which R's tables and profiles hold at their estimates."""
    return estimates.predictor.extra if _holds_extras(estimates.family) else None


def misfit_measure(family: Likelihood) -> measures.Measure:
    """What those tables and profiles compare: the deviance, or else minus twice the log-likelihood."""
    return measures.deviance if _holds_extras(family) else measures.misfit


def misfit(estimates: Estimates) -> np.ndarray:
    """The total of that."""
    return estimates.deviance if _holds_extras(estimates.family) else estimates.misfit
