"""`cross_validate` and `glm_cross_validate`: choosing a path's lam by the loss on rows held out."""

import dataclasses
from typing import Any, Unpack

import numpy as np

from jaxglm.alerts import ConvergenceWarning, warn
from jaxglm.api.path import PathJob
from jaxglm.api.specification import from_arrays, from_formula
from jaxglm.execution.progress import progress_bar
from jaxglm.execution.threads import eager_settings, serial_blas
from jaxglm.families import Family
from jaxglm.inference.paths import ROW_LOSSES, FoldLoss, held_out_loss
from jaxglm.inputs.folds import read_folds
from jaxglm.inputs.path_options import PathOptions, read_path_options
from jaxglm.results.path import CrossValidation


def cross_validate(
    X: Any,
    y: Any,
    family: str | Family = "gaussian",
    *,
    intercept: bool = True,
    folds: Any = 10,
    stratify: Any = None,
    seed: Any = 0,
    loss: str | FoldLoss = "deviance",
    **options: Unpack[PathOptions],
) -> CrossValidation:
    """Fit a `path`, and choose lam by the loss on rows held out. Each fold is standardised by itself.

    >>> chosen = cross_validate(X, y, "poisson", cluster=household)
    >>> chosen.lam_min, chosen.best.coef

    Args:
        folds: how many to draw; or each row's fold; or pairs of the positions of rows to fit and to hold out.
        stratify: whether drawn folds balance the response, or labels to balance. By default classes are balanced.
        seed: anything that `numpy.random.default_rng` takes.
        loss: "deviance", "squared_error", "absolute_error", "misclassification", or `loss(y, mean, weights)`.
        **options: see `PathOptions`. Drawn folds keep whole the rows that share a `cluster`.
    """
    cluster = options.pop("cluster", None)
    with eager_settings(), serial_blas():
        request = read_path_options(options)
        job = PathJob(from_arrays(X, y, family, intercept, request.options), request)
        return _cross_validate(job, folds, stratify, cluster, seed, loss)


def glm_cross_validate(
    formula: str,
    data: Any,
    family: str | Family = "gaussian",
    *,
    folds: Any = 10,
    stratify: Any = None,
    seed: Any = 0,
    loss: str | FoldLoss = "deviance",
    **options: Unpack[PathOptions],
) -> CrossValidation:
    """`cross_validate` for a model given by a formula. `folds`, `stratify` and `cluster` may name a column."""
    cluster = options.pop("cluster", None)
    reserved = [name for name in (folds, cluster) if isinstance(name, str)]
    with eager_settings(), serial_blas():
        request = read_path_options(options)
        job = PathJob(from_formula(formula, data, family, request.options, reserved=reserved), request)
        return _cross_validate(job, folds, stratify, cluster, seed, loss)


def _cross_validate(
    job: PathJob, folds: Any, stratify: Any, cluster: Any, seed: Any, loss: str | FoldLoss
) -> CrossValidation:
    follower, family, sample, options = job.follower, job.model.family, job.prepared.batch.sample, job.request.options
    allowed = ROW_LOSSES[: 3 + (family.response != "numeric")]
    if not callable(loss) and loss not in allowed:
        raise ValueError(f"loss must be a function or one of {', '.join(map(repr, allowed))}, not {loss!r}")
    splits = read_folds(job.specification.frame, sample, family, folds, stratify, cluster, seed)
    with progress_bar(job.request.n_lams * (len(splits) + 1), options.get("progress"), "fit") as advance:
        whole, columns = job.trace(advance), []
        for train, test in splits:
            sweep = follower.follow(follower.start(train), whole.lams, advance)
            columns.append(held_out_loss(family, sweep, sample.take(np.flatnonzero(test)), loss))
    losses, weights = np.stack(columns, 1), [follower.table.weights[test].sum() for _, test in splits]
    mean = np.average(losses, 1, weights)
    se = np.sqrt(np.average((losses - mean[:, None]) ** 2, 1, weights) / (len(splits) - 1))
    lam_min, lam_1se = whole.lams[_choose(mean, se, whole.status == "converged")].tolist()

    best = whole.at(lam_min)
    fields = {field.name: getattr(whole, field.name) for field in dataclasses.fields(whole)}
    if not options.get("keep_data", True):
        best._study.estimates.forget_rows()
        fields["_batch"] = None
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", "loss").replace("<lambda>", "loss")
    return CrossValidation(
        **fields, loss=name, fold_losses=losses, cv_mean=mean, cv_se=se, lam_min=lam_min, lam_1se=lam_1se, best=best
    )


def _choose(mean: np.ndarray, se: np.ndarray, converged: np.ndarray) -> list[int]:
    """The position of the least loss, and the first that is within a standard error of that."""
    usable = np.isfinite(mean) & converged
    if not usable.any():
        raise ValueError("no lam has a finite held-out loss in every fold; try fewer folds, or stratify them")
    if failures := np.count_nonzero(np.isnan(mean) & converged):
        warn(f"At {failures:,} lams some fold did not converge, so those lams were not considered.", ConvergenceWarning)
    least = int(np.where(usable, mean, np.inf).argmin())
    return [least, int((usable & (mean <= mean[least] + se[least])).argmax())]
