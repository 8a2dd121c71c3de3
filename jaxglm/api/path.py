"""`path` and `cross_validate`, and their formula forms: one penalised model at a sequence of lams."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from jaxglm.alerts import ConvergenceWarning, listing, nearest, warn
from jaxglm.api.specification import Specification, from_arrays, from_formula
from jaxglm.execution.paths.tracer import Tracer
from jaxglm.execution.progress import Advance, progress_bar
from jaxglm.execution.threads import eager_settings, serial_blas
from jaxglm.families import Family
from jaxglm.families.parameters import checked
from jaxglm.inference.paths import ROW_LOSSES, FoldLoss, Follower, held_out_loss
from jaxglm.inputs.folds import read_folds
from jaxglm.inputs.options import Options, given_options, read_controls, read_dtype, refuse
from jaxglm.penalties import PerColumn, elastic_net
from jaxglm.results.outcomes import EXPLANATIONS
from jaxglm.results.path import CrossValidation, Path
from jaxglm.solvers.status import Status

_TOL = 1e-6


class PathOptions(Options, total=False):
    """Those of `fit` that describe the rows, and these. `tol` is the KKT tolerance, by default 1e-6."""

    l1_ratio: float
    """From 0, a ridge, to 1, a lasso, which is the default."""
    lams: ArrayLike | None
    """The lams. By default they fall geometrically from `lam_max`."""
    n_lams: int
    """How many that sequence has: 100."""
    lam_ratio: float
    """Its last over its first: 1e-4, or 1e-2 with more columns than rows."""
    standardize: bool
    """As in `elastic_net`, like the rest."""
    factors: PerColumn
    lower: PerColumn
    upper: PerColumn
    groups: ArrayLike | bool
    matrix: PerColumn


def path(
    X: Any, y: Any, family: str | Family = "gaussian", *, intercept: bool = True, **options: Unpack[PathOptions]
) -> Path:
    """Fit an elastic net at each of a sequence of lams.

    >>> fits = path(X, y, "binomial", l1_ratio=0.9)
    >>> fits.coef[20], fits.predict(new_X, lam=fits.lams[20])

    The options are `PathOptions`. The other arguments are those of `fit`.
    """
    with eager_settings(), serial_blas():
        return _Job(lambda given: from_arrays(X, y, family, intercept, given), options).path()


def glm_path(formula: str, data: Any, family: str | Family = "gaussian", **options: Unpack[PathOptions]) -> Path:
    """`path` for a model given by a formula, as in `glm`."""
    with eager_settings(), serial_blas():
        return _Job(lambda given: from_formula(formula, data, family, given), options).path()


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
        job = _Job(lambda given: from_arrays(X, y, family, intercept, given), options)
        return job.cross_validate(folds, stratify, cluster, seed, loss)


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
        job = _Job(lambda given: from_formula(formula, data, family, given, reserved=reserved), options)
        return job.cross_validate(folds, stratify, cluster, seed, loss)


class _Job:
    def __init__(self, specify: Callable[[Options], Specification], options: Any) -> None:
        for name in options:
            if name not in PathOptions.__annotations__:
                raise TypeError(f"unknown option {name!r}{nearest(name, PathOptions.__annotations__)}")
        own = {
            name: value for name, value in options.items() if name not in Options.__annotations__ and value is not None
        }
        given = self.options = given_options(
            {name: options[name] for name in options if name in Options.__annotations__}
        )
        refuse(given, "a path, which takes l1_ratio, lams and the penalty's other settings directly", "penalty")
        refuse(
            given,
            "a path",
            "by",
            "shrink",
            "absorb",
            "cov",
            "cluster",
            "start",
            "solver",
            *["firth"] * bool(given.get("firth")),
        )
        refuse(given, "a path, unless it is float64", *["dtype"] * (read_dtype(given) != np.float64))
        self.lams, self.count, self.ratio = _read_sequence(
            *(own.pop(name, None) for name in ("lams", "n_lams", "lam_ratio"))
        )
        penalty, controls = elastic_net(1.0, own.pop("l1_ratio", 1.0), **own), read_controls(given)
        # Rows are read as for a lasso, since no path needs room for a whole Hessian.
        given["penalty"] = penalty.replace(has_l1=True)
        self.specification = specify(given)
        self.prepared = self.specification.prepare(given)
        model = self.prepared.model
        assert model.penalty is not None
        self.model = model.replace(penalty=model.penalty.replace(has_l1=penalty.has_l1))
        tol = float(controls.tol) if "tol" in given else _TOL
        self.follower = Follower(self.model, self.prepared.batch, tol, int(controls.max_steps))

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
        if self.lams is not None:
            return self.lams
        if not tracer.lam_max > 0:
            raise ValueError("there is no sequence of lams to choose: no penalised column is related to the response")
        is_wide = len(self.prepared.terms) > len(self.prepared.batch.sample.y)
        return tracer.lam_max * np.geomspace(1, self.ratio or (1e-2 if is_wide else 1e-4), self.count)

    def _path(self, advance: Advance) -> Path:
        prepared, tracer = self.prepared, self.follower.start()
        lams = self._sequence(tracer)
        if len(aliased := np.flatnonzero(tracer.posed.aliasing.aliased)):
            columns = [
                name for own in self.specification.recipe.encoders for term in own.terms for name in term.columns
            ]
            names = listing([columns[j] for j in aliased])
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

    def path(self) -> Path:
        with progress_bar(self.count, self.options.get("progress"), "lam") as advance:
            found = self._path(advance)
        return found if self.options.get("keep_data", True) else dataclasses.replace(found, _batch=None)

    def cross_validate(
        self, folds: Any, stratify: Any, cluster: Any, seed: Any, loss: str | FoldLoss
    ) -> CrossValidation:
        follower, family, sample = self.follower, self.model.family, self.prepared.batch.sample
        allowed = ROW_LOSSES[: 3 + (family.response != "numeric")]
        if not callable(loss) and loss not in allowed:
            raise ValueError(f"loss must be a function or one of {', '.join(map(repr, allowed))}, not {loss!r}")
        splits = read_folds(self.specification.frame, sample, family, folds, stratify, cluster, seed)
        with progress_bar(self.count * (len(splits) + 1), self.options.get("progress"), "fit") as advance:
            whole, columns = self._path(advance), []
            for train, test in splits:
                sweep = follower.follow(follower.start(train), whole.lams, advance)
                columns.append(held_out_loss(family, sweep, sample.take(np.flatnonzero(test)), loss))
        losses, weights = np.stack(columns, 1), [follower.table.weights[test].sum() for _, test in splits]
        mean = np.average(losses, 1, weights)
        se = np.sqrt(np.average((losses - mean[:, None]) ** 2, 1, weights) / (len(splits) - 1))
        converged = whole.status == "converged"
        usable = np.isfinite(mean) & converged
        if not usable.any():
            raise ValueError("no lam has a finite held-out loss in every fold; try fewer folds, or stratify them")
        if failures := np.count_nonzero(np.isnan(mean) & converged):
            warn(
                f"At {failures:,} lams some fold did not converge, so those lams were not considered.",
                ConvergenceWarning,
            )
        least = np.where(usable, mean, np.inf).argmin()
        lam_min, lam_1se = (
            float(whole.lams[least]),
            float(whole.lams[(usable & (mean <= mean[least] + se[least])).argmax()]),
        )
        best, fields = (
            whole.at(lam_min),
            {field.name: getattr(whole, field.name) for field in dataclasses.fields(whole)},
        )
        if not self.options.get("keep_data", True):
            best._study.estimates.forget_rows()
            fields["_batch"] = None
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", "loss").replace("<lambda>", "loss")
        return CrossValidation(
            **fields, loss=name, fold_losses=losses, cv_mean=mean, cv_se=se, lam_min=lam_min, lam_1se=lam_1se, best=best
        )


def _read_sequence(lams: Any, count: Any, ratio: Any) -> tuple[np.ndarray | None, int, float | None]:
    """The caller's lams in decreasing order, how many lams there will be, and the ratio of an automatic sequence."""
    if lams is None:
        if count is not None and not (isinstance(count, numbers.Integral) and int(count) > 0):
            raise ValueError(f"n_lams must be a whole number above zero, not {count!r}")
        return None, int(count or 100), checked("lam_ratio", ratio, lambda value: 0 < value < 1, "between 0 and 1")
    if count is not None or ratio is not None:
        raise ValueError("n_lams and lam_ratio shape the automatic sequence, so they cannot be combined with lams")
    values = np.asarray(lams)
    if values.ndim != 1 or not len(values) or values.dtype.kind not in "iuf":
        raise ValueError(f"lams must be a sequence of numbers (for how many, use n_lams), not {lams!r}")
    if len(refused := values[~((values >= 0) & (values < np.inf))]):
        raise ValueError(f"every lam must be finite and zero or more, but lams holds {refused[0]}")
    return np.sort(values.astype(float))[::-1].copy(), len(values), None
