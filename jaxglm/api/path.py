"""`path` and `glm_path`: one penalised model at a sequence of lams."""

import dataclasses
from typing import Any, Unpack

import numpy as np

from jaxglm.alerts import ConvergenceWarning, listing, warn
from jaxglm.api.specification import Specification, from_arrays, from_formula
from jaxglm.execution.paths.tracer import Tracer
from jaxglm.execution.progress import Advance, progress_bar
from jaxglm.execution.threads import eager_settings, serial_blas
from jaxglm.families import Family
from jaxglm.inference.paths import Follower
from jaxglm.inputs.path_options import PathOptions, PathRequest, read_path_options
from jaxglm.results.outcomes import EXPLANATIONS
from jaxglm.results.path import Path
from jaxglm.solvers.status import Status


def path(
    X: Any, y: Any, family: str | Family = "gaussian", *, intercept: bool = True, **options: Unpack[PathOptions]
) -> Path:
    """Fit an elastic net at each of a sequence of lams.

    >>> fits = path(X, y, "binomial", l1_ratio=0.9)
    >>> fits.coef[20], fits.predict(new_X, lam=fits.lams[20])

    The options are `PathOptions`. The other arguments are those of `fit`.
    """
    with eager_settings(), serial_blas():
        request = read_path_options(options)
        return _path(PathJob(from_arrays(X, y, family, intercept, request.options), request))


def glm_path(formula: str, data: Any, family: str | Family = "gaussian", **options: Unpack[PathOptions]) -> Path:
    """`path` for a model given by a formula, as in `glm`."""
    with eager_settings(), serial_blas():
        request = read_path_options(options)
        return _path(PathJob(from_formula(formula, data, family, request.options), request))


class PathJob:
    """A penalised model and its rows, ready to follow down the lams."""

    def __init__(self, specification: Specification, request: PathRequest) -> None:
        self.specification, self.request = specification, request
        self.prepared = specification.prepare(request.options)
        model = self.prepared.model
        assert model.penalty is not None
        self.model = model.replace(penalty=model.penalty.replace(has_l1=request.has_l1))
        self.follower = Follower(self.model, self.prepared.batch, request.tol, request.max_steps)

    def _sequence(self, tracer: Tracer) -> np.ndarray:
        if tracer.null_status != Status.CONVERGED or tracer.null_diverges:
            reason = (
                "they predict some responses perfectly, or the response never varies"
                if tracer.null_diverges
                else EXPLANATIONS[tracer.null_status.name.lower()].split(". ")[0]
            )
            raise ValueError(
                f"a path starts from the intercept and unpenalised terms, which have no finite fit: {reason}"
            )
        if self.request.lams is not None:
            return self.request.lams
        if not tracer.lam_max > 0:
            raise ValueError("there is no sequence of lams to choose: no penalised column is related to the response")
        is_wide = len(self.prepared.terms) > len(self.prepared.batch.sample.y)
        return tracer.lam_max * np.geomspace(
            1, self.request.lam_ratio or (1e-2 if is_wide else 1e-4), self.request.n_lams
        )

    def trace(self, advance: Advance) -> Path:
        """The path of all the rows, with a warning if any lam fails."""
        prepared, tracer = self.prepared, self.follower.start()
        lams = self._sequence(tracer)
        if len(aliased := np.flatnonzero(tracer.posed.aliasing.aliased)):
            names = listing(np.take(self.specification.recipe.columns, aliased).tolist())
            warn(f"Unpenalised columns that depend on earlier ones are aliased, and held at 0: {names}.", UserWarning)
        sweep = self.follower.follow(tracer, lams, advance)
        recipe, batch = self.specification.recipe, dataclasses.replace(prepared.batch, progress=False)
        found = Path(
            lams, tracer.lam_max, prepared.names, sweep, self.model, recipe, prepared.provenance, prepared.terms, batch
        )
        if len(failed := np.flatnonzero(sweep.status != Status.CONVERGED)):
            status = found.status[failed[0]]
            warn(
                f"The fit did not converge at {len(failed):,} of {len(lams):,} lams, first at {lams[failed[0]]:.4g} "
                f"(status {status!r}): {EXPLANATIONS[status]}.",
                ConvergenceWarning,
            )
        return found


def _path(job: PathJob) -> Path:
    options = job.request.options
    with progress_bar(job.request.n_lams, options.get("progress"), "lam") as advance:
        found = job.trace(advance)
    return found if options.get("keep_data", True) else dataclasses.replace(found, _batch=None)
