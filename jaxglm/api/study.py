"""From a prepared model to its estimates."""

from typing import Any

import numpy as np

from jaxglm.api.specification import Prepared, Specification
from jaxglm.execution.fitting import is_tall
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.sandwich import Covariance
from jaxglm.inference.shrinkage import ShrunkEstimates, choose_strength, fit_shrunk
from jaxglm.inputs.options import Options, read_controls
from jaxglm.inputs.recipe import Recipe
from jaxglm.results.base import Study
from jaxglm.results.fit import Fit
from jaxglm.results.fits import Fits
from jaxglm.results.outcomes import explain, warn_of_failures
from jaxglm.solvers.status import Status


def fit_specification(specification: Specification, options: Options) -> Fit | Fits:
    """One fit, or one for each group."""
    study = run_study(specification.prepare(options), specification.recipe, options)
    return Fit(study, 0) if specification.recipe.grouping is None else Fits(study, None)


def run_study(prepared: Prepared, recipe: Recipe, options: Options) -> Study:
    """Fit each member of the batch, and warn of any failure."""
    estimates = _shrunk(prepared, recipe, options) if "shrink" in options else fit_batch(prepared, options)
    study = Study(estimates, recipe, *prepared[2:])
    if not options.get("keep_data", True):
        estimates.forget_rows()
    warn_of_failures(study)
    return study


def fit_batch(prepared: Prepared, options: Options) -> Estimates:
    """Fit each member of the batch by itself."""
    model, batch, controls = prepared.model, prepared.batch, read_controls(options)
    if "tol" not in options and batch.count == 1 and is_tall(len(batch.sample.y), len(prepared.terms)):
        # Over so many rows the worst one lies far from the average, which is what estimates and errors depend on.
        controls = controls.replace(tol=10 * controls.tol)
    hints: dict[str, Any] = (
        {"coef": _start(options["start"], model.layout.uses, batch.count)} if "start" in options else {}
    )
    outcome = batch.fit(model, controls, **hints)
    if (outcome.estimates.status == Status.INVALID_START).all():
        where = "the start given" if hints else "every start tried; check it on these responses, or pass start="
        raise ValueError(
            f"the log-likelihood of the {model.family.name} family, or a derivative, is NaN or infinite at {where}"
        )
    return Estimates(model, outcome, batch, controls, Covariance.of(options))


def _shrunk(prepared: Prepared, recipe: Recipe, options: Options) -> Estimates:
    batch = prepared.batch
    pooled = fit_batch(prepared._replace(batch=batch.pooled()), options)
    if pooled.status[0] != "converged":
        raise ValueError(f"shrink needs a finite pooled fit. {explain(Study(pooled, recipe, *prepared[2:]), 0)}")
    controls, strength = read_controls(options), options["shrink"]
    strength = choose_strength(batch, pooled, controls) if strength is True or strength == "auto" else float(strength)
    return ShrunkEstimates(fit_shrunk(batch, pooled, controls, strength), batch, pooled, strength)


def _start(start: object, uses: np.ndarray, count: int) -> np.ndarray:
    values = np.asarray(start)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"start must be numbers, not {start!r}")
    if values.shape not in ((uses.sum(),), (count, uses.sum())):
        raise ValueError(f"start must have {uses.sum()} values, one for each coefficient, but has shape {values.shape}")
    if np.isinf(values).any():
        raise ValueError("start must be finite")
    coef = np.zeros((count, *uses.shape))
    coef[:, uses] = np.nan_to_num(values)  # so that the coefficients of an aliased fit will do
    return coef
