"""The pictures of a result. Each draws on the axes `ax`, or on a new figure, and returns the axes."""

import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxglm.execution.threads import eager_settings
from jaxglm.inference import diagnostics, prediction
from jaxglm.inference.estimates import Estimates, normal_critical_value
from jaxglm.inputs.sample import Sample
from jaxglm.results import drawing
from jaxglm.results.analysis import Analysis
from jaxglm.results.base import Number, Word
from jaxglm.results.drawing import text
from jaxglm.results.tables import coefficients_of

_MOST_SERIES = 10
"""matplotlib's colours repeat after this many."""
_MOST_ROWS = 200
_MOST_OCCURRENCES = 1_000_000
_RATIOS = {"log": "Ratio of means", "logit": "Odds ratio"}


class Plots(Analysis[Number, Word]):
    """A `Fits` draws a series for each label, or pools the rows of its fits."""

    def _series(self) -> tuple[list[str], list[str]]:
        """What the labels are of, and each fit's. Both are empty for a single fit."""
        grouping = self._study.recipe.grouping
        if self._group is not None or grouping is None:
            return [], []
        labels = [", ".join(map(str, np.atleast_1d(np.array(key, object)))) for key in grouping.labels]
        return [", ".join(grouping.names)], labels

    @property
    def _response(self) -> str:
        formula = self._study.provenance.formula
        return text((formula or "").partition("~")[0].strip() or "response")

    @eager_settings()
    def plot_effect(
        self,
        variable: str,
        values: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        scale: str = "response",
        level: float = 0.95,
        ax: Any = None,
        data: Any = None,
        **given: Any,
    ) -> Any:
        """`predict_grid` as curves with confidence bands: one for each label, class, and combination of `at`."""
        (titles, fits), classes = self._series(), self.family.classes
        _check_count(len(fits), _MOST_SERIES, "fits", "plot fits[label]")
        grid, intervals = self._grid(self._own_study(data, given), variable, values, at, scale, level)
        varied = {name: own for name, own in grid.axes.items() if len(own) > 1 and name != variable}
        parts = [fits] * bool(fits) + [[_label(value) for value in own] for own in varied.values()]
        labels = [", ".join(map(str, own)) for own in itertools.product(*parts, *[classes] * bool(classes))]
        _check_count(len(labels), 3 * _MOST_SERIES, "curves", "give at fewer values")
        x = grid.axes[variable]
        series = intervals.reshape(-1, len(x), *intervals.shape[2:]).swapaxes(1, 2).reshape(-1, len(x), 4)
        series = series[..., [0, 2, 3]]  # without the standard errors
        ax, title = drawing.axes(ax), ", ".join([*titles, *varied, *["class"] * bool(classes)])
        if grid.is_factor:
            drawing.levels(ax, x, series, labels, title)
        else:
            drawing.curves(ax, np.asarray(x), series, labels, title)
        is_chance = bool(classes) or self.family.takes_trials
        mean = f"Probability of {self._response}" if is_chance else f"Mean of {self._response}"
        mean += f" = {text(event)}" if (event := self._study.provenance.event) else ""
        mean += " per unit of exposure" * ("exposure" in self._study.recipe.sources and not grid.has_exposure)
        ax.set(xlabel=text(variable), ylabel=mean if scale == "response" else "Linear predictor")
        return ax

    @eager_settings()
    def plot_coefficients(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        exponentiate: bool | None = None,
        level: float = 0.95,
        ax: Any = None,
    ) -> Any:
        """A forest plot with Wald intervals, of all but the intercepts or of some `terms`.

        By default it shows odds or rate ratios under a logit or log link. A `Fits` has a series for each label, or
        for a single coefficient a row for each label.
        """
        study, (titles, fits), link = self._own_study(), self._series(), str(self.family.link)
        estimates = study.estimates
        chosen = estimates.coefficients_in(np.flatnonzero(~estimates.model.layout.intercept))
        chosen = (chosen if chosen.any() else ~chosen) if terms is None else coefficients_of(study, terms)
        names = [name for name, shown in zip(study.names, chosen, strict=True) if shown]
        intervals = np.concatenate([estimates.coef[..., None], estimates.conf_int(level)], 2)[:, chosen]
        log = link in _RATIOS if exponentiate is None else exponentiate
        ratio = "Rate ratio" if link == "log" and self.family.is_discrete and not self.family.takes_trials else None
        measure = (ratio or _RATIOS.get(link, "exp(coefficient)")) if log else "Coefficient"
        if log and self.family.takes_zero and any(name.startswith("zero:") for name in names):
            measure += ", or odds ratio in the zero part"
        ylabel = ""
        if fits and len(names) == 1:
            measure, ylabel = f"{measure} of {text(names[0])}", text(titles[0])
            names, intervals = fits, intervals.swapaxes(0, 1)
        _check_count(len(intervals), _MOST_SERIES, "fits", "name one coefficient in terms, which gives each fit a row")
        _check_count(len(names), _MOST_ROWS, "rows", "choose some terms, or plot from tidy()")
        ax = drawing.axes(ax, 1.2 + len(names) * max(0.28, 0.13 * len(intervals) + 0.1))
        drawing.forest(ax, names, intervals, fits, "".join(titles), log)
        ax.set(xlabel=measure + f" ({100 * level:.4g}% interval)" * bool(estimates.has_errors.any()), ylabel=ylabel)
        return ax

    def _plotted_residuals(self, kind: str, seed: Any, data: Any, given: dict[str, Any]) -> np.ndarray:
        """The finite residual of each occurrence of a row, after its predictor (for two parts, its log mean)."""
        family, random, parts = self.family, diagnostics.generator(seed), [np.empty((2, 0))]
        if family.classes and kind != "quantile":
            raise ValueError(f"the {family.name} family has a {kind} residual for each class; plot kind='quantile'")
        for estimates in self._pieces(self._own_study(data, given)):
            sample = _occurrences(estimates.batch.sample, random)
            if len(sample.y):
                x = prediction.predict(estimates, sample.points, "response" if family.takes_zero else "link").values
                x = np.log(x) if family.takes_zero else x.reshape(len(x), -1)[:, 0]
                parts.append(np.stack([x, diagnostics.residuals(estimates, sample, kind, random)]))
        values = np.concatenate(parts, 1)
        values = values[:, np.isfinite(values).all(0)]
        if not values.size:
            raise ValueError("the fit has no residuals to plot; see its status")
        return values

    @eager_settings()
    def plot_residuals(
        self, kind: str | None = None, *, seed: Any = 0, ax: Any = None, data: Any = None, **given: Any
    ) -> Any:
        """Residuals against the linear predictor, with their local mean. By default, quantile ones for counts."""
        family = self.family
        if family.predictors and not family.takes_zero:
            raise ValueError(f"the {family.name} family has several predictors; use plot_qq or plot_calibration")
        # Other residuals of a discrete response fall in stripes, however good the model.
        kind = kind or ("quantile" if family.is_discrete and family.has_distribution else None)
        kind = diagnostics.residual_kind(family, kind)
        x, residuals = self._plotted_residuals(kind, seed, data, given)
        drawing.residual_cloud(ax := drawing.axes(ax), x, residuals)
        xlabel = "Log of the fitted mean" if family.takes_zero else "Linear predictor"
        ax.set(xlabel=xlabel, ylabel=f"{kind.title()} residual")
        return ax

    @eager_settings()
    def plot_qq(self, kind: str | None = None, *, seed: Any = 0, ax: Any = None, data: Any = None, **given: Any) -> Any:
        """Residuals against normal quantiles. By default quantile ones, which a true model keeps within the band."""
        kind = diagnostics.residual_kind(self.family, kind or ("quantile" if self.family.has_distribution else None))
        residuals = self._plotted_residuals(kind, seed, data, given)[1]
        drawing.normal_quantiles(ax := drawing.axes(ax), residuals, band=kind == "quantile")
        ax.set(xlabel="Normal quantile", ylabel=f"{kind.title()} residual")
        return ax

    @eager_settings()
    def plot_calibration(
        self, bins: int = 10, *, level: float = 0.95, ax: Any = None, data: Any = None, **given: Any
    ) -> Any:
        """The mean response against the mean prediction in bins of the training rows, with a series for each class."""
        if not (isinstance(bins, numbers.Integral) and bins > 1):
            raise ValueError(f"bins must be a whole number above 1, not {bins!r}")
        family, critical = self.family, normal_critical_value(level)
        prediction.check_has_mean(family, "plot_calibration")
        pieces = self._pieces(self._own_study(data, given))
        y, weights, counts, *means = np.concatenate([_outcomes(own, own.batch.sample) for own in pieces], 1)
        if not len(y):
            raise ValueError("the fit has no predictions to plot; see its status")
        is_chance = bool(family.classes) or family.takes_trials
        series = [
            _calibration(mean, y == k if family.classes else y, weights, counts, bins, critical, is_chance)
            for k, mean in enumerate(means)
        ]
        ax = drawing.axes(ax)
        drawing.calibration(ax, series, [str(label) for label in family.classes], "class")
        labels = ("Predicted probability", "Observed share") if is_chance else ("Predicted mean", "Observed mean")
        ax.set(xlabel=labels[0], ylabel=labels[1])
        return ax


def _label(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e4 else str(value)


def _check_count(count: int, most: int, what: str, remedy: str) -> None:
    if count > most:
        raise ValueError(f"a picture can show {most} {what}, not {count:,}; {remedy}")


def _occurrences(sample: Sample, random: np.random.Generator) -> Sample:
    """The rows, each as often as it occurred; or a sample of the occurrences, if they are very many."""
    counts = sample.freq_weights
    if (counts == 1).all():
        return sample
    if (counts % 1).any() or counts.sum() > _MOST_OCCURRENCES:
        counts = random.multinomial(min(round(counts.sum()), _MOST_OCCURRENCES), counts / counts.sum())
    return sample.take(np.arange(len(counts)).repeat(counts.astype(int)))


def _outcomes(estimates: Estimates, sample: Sample) -> np.ndarray:
    """The response, weight, frequency and predicted means of each row that has a prediction."""
    means = prediction.predict(estimates, sample.points, "response").values
    rows = np.column_stack([sample.y, sample.likelihood_weights, sample.freq_weights, means])
    return rows[np.isfinite(rows).all(1)].T


def _calibration(
    mean: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    bins: int,
    critical: float,
    is_chance: bool,
) -> np.ndarray:
    """Each bin's mean prediction and response, and limits for that: Wilson's for a share, else from the residuals."""
    index, total, predicted, observed = drawing.binned(mean, y, weights, bins)
    if is_chance:
        centre = (observed * total + critical**2 / 2) / (total + critical**2)
        margin = critical * np.sqrt(observed * (1 - observed) * total + critical**2 / 4) / (total + critical**2)
    else:
        gaps, rows = y - mean - (observed - predicted)[index], np.bincount(index, counts)
        centre = observed
        margin = critical * np.sqrt(np.bincount(index, (weights * gaps) ** 2 / counts) * rows / (rows - 1)) / total
    return np.stack([predicted, observed, centre - margin, centre + margin])
