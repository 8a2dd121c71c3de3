"""The result of fitting a model at a sequence of lams."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxglm.execution.threads import eager_settings
from jaxglm.families import Likelihood
from jaxglm.families.parameters import checked
from jaxglm.inference import paths
from jaxglm.inference.batch import Batch
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.paths import Sweep
from jaxglm.inference.prediction import Predictions
from jaxglm.inference.working_sets import fit_at
from jaxglm.inputs.encoders import Term
from jaxglm.inputs.recipe import Recipe
from jaxglm.inputs.sample import Provenance
from jaxglm.model import Model
from jaxglm.objective import split
from jaxglm.results import path_plots
from jaxglm.results.base import Study, check_given, make_table
from jaxglm.results.fit import Fit
from jaxglm.results.layout import Summary, Table, formatted
from jaxglm.results.outcomes import warn_of_failures
from jaxglm.results.predictions import check_scale, in_given_rows, likeliest_classes, warn_of_gaps
from jaxglm.results.result import Result
from jaxglm.results.summary import model_heading

_SHOWN_LAMS = 12


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Path(Result):
    """A penalised model at each of `lams`, which decrease. Every array has a row for each."""

    lams: np.ndarray
    lam_max: float
    """The least lam at which every penalised coefficient is zero."""
    names: list[str]
    """The names of the coefficients."""
    _sweep: Sweep
    _model: Model
    _recipe: Recipe
    _provenance: Provenance
    _terms: list[Term]
    _batch: Batch | None
    """The training rows, which only `at` needs."""

    @functools.cached_property
    def _estimates(self) -> Estimates:
        return paths.reported(self._model, self._sweep)

    @property
    def family(self) -> Likelihood:
        """The family, with any levels that were read from the data."""
        return self._model.family

    @property
    def coef(self) -> np.ndarray:
        """The coefficients, in the order of `names` and on the columns' own scale."""
        return self._estimates.coef

    @property
    def aux(self) -> dict[str, np.ndarray]:
        """The family's extra parameters."""
        return self._estimates.aux

    @property
    def status(self) -> np.ndarray:
        """As in `Fit.status`."""
        return self._estimates.status

    @property
    def steps(self) -> np.ndarray:
        """The number of passes over the rows."""
        return self._sweep.steps

    @property
    def kkt(self) -> np.ndarray:
        """The largest violation of the KKT conditions by any column, on the scale of `tol`."""
        return self._sweep.kkt

    @property
    def nonzero(self) -> np.ndarray:
        """How many coefficients other than intercepts are not zero."""
        return self._sweep.nonzero

    @property
    def deviance(self) -> np.ndarray:
        """The deviance. Minus twice the log-likelihood stands in, if the family has none or estimates extras."""
        return self._sweep.deviance

    @property
    def null_deviance(self) -> float:
        """The same with every penalised coefficient at zero."""
        return self._sweep.null_deviance

    def __len__(self) -> int:
        return len(self.lams)

    def _lam(self, lam: Any) -> float:
        return checked("lam", lam, lambda value: 0 <= value < np.inf, "zero or more")

    def _position(self, lam: Any) -> int:
        lam = self._lam(lam)
        nearest = int(abs(self.lams - lam).argmin())
        if abs(self.lams[nearest] - lam) > 1e-9 * lam:
            raise ValueError(
                f"lam={lam:g} is not among lams, whose nearest is {self.lams[nearest]}; use at(lam) to fit there"
            )
        return nearest

    @eager_settings()
    def at(self, lam: Any) -> Fit:
        """The `Fit` at any lam, on the path or not, to the accuracy of `fit`."""
        assert self._model.penalty is not None
        if self._batch is None:
            raise ValueError("at needs the training rows, which this path does not hold; use predict(data, lam=...)")
        lam = self._lam(lam)
        model = self._model.replace(penalty=self._model.penalty.replace(lam=np.float64(lam)))
        distances = np.where(np.isfinite(self.deviance) & (self.lams <= 2 * lam), abs(self.lams - lam), np.inf)
        near = split(self.family, self._sweep.params[[distances.argmin()]])[0] if distances.min() <= lam else None
        study = Study(fit_at(model, self._batch, near), self._recipe, self._provenance, self.names, self._terms)
        warn_of_failures(study)
        return Fit(study, 0)

    @eager_settings()
    def predict(self, data: Any, scale: str = "response", lam: Any = "all", **given: Any) -> np.ndarray:
        """As `Fit.predict`, at one of `lams`. At "all" of them, the second axis has an entry for each."""
        classes, sweep = self.family.classes, self._sweep
        check_scale(scale, ("response", "link", *["class"] * bool(classes)))
        check_given(given, ("offset", "exposure", "zero"))
        every = isinstance(lam, str) and lam == "all"
        own = np.arange(len(self)) if every else np.array([self._position(lam)])
        points, index, rows = self._recipe.points(data, self.family, given, routed=False)
        if scale == "link":
            values = paths.links(self._model, sweep.params[own], points)
        else:
            values = paths.means(self.family, sweep.params[own], sweep.dispersion[own], points)
        gaps, failed = np.isnan(values).any(tuple(range(2, values.ndim))), np.isnan(sweep.deviance[own])
        warn_of_gaps(Predictions(values, int(gaps[:, ~failed].sum()), int(gaps[:, failed].sum())))
        values = in_given_rows(values if every else values[:, 0], index, rows)
        return likeliest_classes(self.family, values) if scale == "class" else values

    def _measures(self) -> dict[str, np.ndarray]:
        columns = {"lam": self.lams, "nonzero": self.nonzero, "deviance": self.deviance}
        if self.family.has_deviance and not self.family.extras and self.null_deviance > 0:
            columns["explained"] = (1 - self.deviance / self.null_deviance).round(10) + 0.0
        return columns | self.aux

    def glance(self) -> Any:
        """A table with a row for each lam: its measures of fit, `status`, `steps` and `kkt`."""
        columns = self._measures() | {"status": self.status, "steps": self.steps, "kkt": self.kkt}
        return make_table(columns, self._recipe.library)

    def tidy(self, *, zeros: bool = False) -> Any:
        """A table of `lam`, `term` and `estimate`, which leaves out estimates of zero unless asked for."""
        lam, term = np.nonzero((self.coef != 0) | zeros)
        columns = {"lam": self.lams[lam], "term": np.array(self.names, object)[term], "estimate": self.coef[lam, term]}
        return make_table(columns, self._recipe.library)

    def plot_coefficients(self, ax: Any = None, *, labels: int = 10) -> Any:
        """Each coefficient but the intercepts against lam. The first `labels` to enter are named. Returns the axes."""
        slopes = np.flatnonzero(~self._model.layout.intercept[self._estimates.positions % len(self._terms)])
        names = [self.names[j] for j in slopes]
        return path_plots.coefficients(self.lams, self.nonzero, self.coef[:, slopes], names, labels, self._marks(), ax)

    def plot(self, ax: Any = None) -> Any:
        """`plot_coefficients`."""
        return self.plot_coefficients(ax)

    def _marks(self) -> dict[str, float]:
        """Lams that plots and summaries point out."""
        return {}

    def _heading(self) -> Iterator[str]:
        penalty, provenance = self._model.penalty, self._provenance
        yield from model_heading(self.family, provenance)
        yield f"Penalty: {', '.join(part for part in str(penalty).split(', ') if not part.startswith('lam ='))}"
        rows = provenance.input_rows - provenance.missing_rows - provenance.idle_rows
        dropped = f" ({provenance.input_rows - rows:,} left out)" * (rows < provenance.input_rows)
        yield f"Path:    {len(self):,} lams, {len(self.names):,} coefficients, {rows:,} rows{dropped}"

    def summary(self) -> Summary:
        """The model, and its measures at some of the lams."""
        marks = {name: self._position(lam) for name, lam in self._marks().items()}
        shown = sorted({*np.linspace(0, len(self) - 1, _SHOWN_LAMS).round().astype(int).tolist(), *marks.values()})
        columns = self._measures()

        def row(k: int) -> list[str]:
            cells = [f"{own[k]:,}" if own.dtype.kind == "i" else formatted(own[k]) for own in columns.values()]
            remarks = [name for name, position in marks.items() if position == k]
            return [*cells, " ".join(remarks + [f"({self.status[k]})"] * (self.status[k] != "converged"))]

        rest = ["... glance() gives every lam."] * (len(shown) < len(self))
        return Summary.of([*self._heading(), "", Table([*columns, ""], list(map(row, shown))), *rest])


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(Path):
    """A `Path` of all the rows, with each lam's loss on rows that were held out."""

    loss: str
    """The name of that loss."""
    fold_losses: np.ndarray
    """Its mean in each fold, shape (lams, folds)."""
    cv_mean: np.ndarray
    """The mean of those, weighted as the folds' rows are."""
    cv_se: np.ndarray
    """Its standard error, from their spread."""
    lam_min: float
    """The lam of least `cv_mean`."""
    lam_1se: float
    """The largest lam within one standard error of that."""
    best: Fit
    """The fit to all the rows at `lam_min`."""

    def _marks(self) -> dict[str, float]:
        return {"lam_min": self.lam_min, "lam_1se": self.lam_1se}

    def _lam(self, lam: Any) -> float:
        if isinstance(lam, str) and lam not in self._marks():
            raise ValueError(f"lam must be a number, 'lam_min' or 'lam_1se', not {lam!r}")
        return self._marks()[lam] if isinstance(lam, str) else super()._lam(lam)

    def predict(self, data: Any, scale: str = "response", lam: Any = "lam_min", **given: Any) -> np.ndarray:
        """As `Path.predict`. `lam` may also be "lam_min" or "lam_1se"."""
        return super().predict(data, scale, lam, **given)

    def plot(self, ax: Any = None) -> Any:
        """The held-out loss against lam, with bars of one standard error. Returns the axes."""
        return path_plots.curve(self.lams, self.nonzero, self.cv_mean, self.cv_se, self.loss, self._marks(), ax)

    def _measures(self) -> dict[str, np.ndarray]:
        return super()._measures() | {"cv_mean": self.cv_mean, "cv_se": self.cv_se}

    def _heading(self) -> Iterator[str]:
        yield from super()._heading()
        yield f"Loss:    {self.loss}, held out in {self.fold_losses.shape[1]:,} folds"
