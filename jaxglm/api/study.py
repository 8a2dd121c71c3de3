"""From a prepared model to its estimates."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jaxglm.api.specification import Prepared, Specification
from jaxglm.execution.absorbing import fit_absorbed
from jaxglm.execution.matrix_free import fit_matrix_free
from jaxglm.execution.problem import Outcome
from jaxglm.execution.tall import is_tall
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.partial import AbsorbedEstimates, MatrixFreeEstimates
from jaxglm.inference.replicas import Replicas
from jaxglm.inference.sandwich import Covariance
from jaxglm.inference.shrinkage import ShrunkEstimates, choose_strength, fit_shrunk
from jaxglm.inference.streams import StreamedBatch
from jaxglm.inference.working_sets import WorkingSetEstimates, fit_working_sets
from jaxglm.inputs.absorbed import Absorbed
from jaxglm.inputs.limits import check_size, skips_hessian, uses_working_sets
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
    estimates = (
        _shrunk(prepared, recipe, options) if "shrink" in options else fit_batch(prepared, options, recipe.absorbed)
    )
    study = prepared.study(estimates, recipe)
    if not options.get("keep_data", True):
        estimates.forget_rows()
    warn_of_failures(study)
    return study


def fit_batch(prepared: Prepared, options: Options, absorbed: Absorbed | None = None) -> Estimates:
    """Fit each member of the batch by itself."""
    model, batch, controls = prepared.model, prepared.batch, read_controls(options)
    if "tol" not in options and batch.count == 1 and is_tall(len(batch.sample.y), _stored_columns(prepared)):
        # Over so many rows the worst one lies far from the average, which is what estimates and errors depend on.
        controls = controls.replace(tol=10 * controls.tol)
    hints: dict[str, Any] = {}
    if "start" in options:
        hints["coef"] = _start(options["start"], model.layout.uses, batch.count)
    covariance = Covariance.of(options)
    fit, kind = _route(prepared, options, covariance, absorbed)
    outcome = fit(controls, **hints)
    if (outcome.estimates.status == Status.INVALID_START).all():
        where = "the start given" if hints else "every start tried; check it on these responses, or pass start="
        raise ValueError(
            f"the log-likelihood of the {model.family.name} family, or a derivative, is NaN or infinite at {where}"
        )
    return kind(model, outcome, batch, controls, covariance)


def _stored_columns(prepared: Prepared) -> int:
    return min(int(prepared.batch.sample.points.columns.entries), len(prepared.terms))


def _route(
    prepared: Prepared, options: Options, covariance: Covariance, absorbed: Absorbed | None
) -> tuple[Callable[..., Outcome], Callable[..., Estimates]]:
    """The solver that suits the model, and the kind of estimates that it gives."""
    model, batch, size = prepared.model, prepared.batch, prepared.model.layout.uses.size
    if absorbed is not None:
        runner = partial(fit_absorbed, len(absorbed.names), covariance.kind == "observed")
        return partial(batch.fit, model, runner=runner), partial(AbsorbedEstimates, absorbed=absorbed)
    if uses_working_sets(options, size):
        if not isinstance(batch, StreamedBatch):  # working sets would see only its sample
            return partial(fit_working_sets, model, batch), WorkingSetEstimates
        advice = "A wider lasso needs its rows in the memory of one process."
        check_size(len(batch.sample.y), _stored_columns(prepared), size, culprit=advice)
    elif skips_hessian(options, size, batch.sample.points.columns.is_sparse) and not isinstance(batch, Replicas):
        if covariance.kind in ("HC2", "HC3"):
            raise ValueError(
                f"cov={covariance.kind!r} needs leverages, which a matrix-free fit lacks; use 'HC0' or 'HC1'"
            )
        return partial(batch.fit, model, runner=fit_matrix_free), MatrixFreeEstimates
    return partial(batch.fit, model), Estimates


def _shrunk(prepared: Prepared, recipe: Recipe, options: Options) -> Estimates:
    batch = prepared.batch
    pooled = fit_batch(prepared._replace(batch=batch.pooled()), options)
    if pooled.status[0] != "converged":
        raise ValueError(f"shrink needs a finite pooled fit. {explain(prepared.study(pooled, recipe), 0)}")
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
