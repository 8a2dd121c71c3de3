"""What a result says of each row, new or old: its mean, intervals, and the distribution of its response."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxglm.alerts import PredictionWarning, warn
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Likelihood
from jaxglm.inference import prediction
from jaxglm.inference.distributions import Distributions, locate
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.prediction import Predictions
from jaxglm.inference.prediction_limits import describe, prediction_limits
from jaxglm.inputs.chunks import in_parts
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.parquet import is_path
from jaxglm.inputs.recipe import Points
from jaxglm.inputs.response import response_values
from jaxglm.results.base import Number, Results, Word, check_given

INTERVAL = ("estimate", "se", "low", "high")
Predict = Callable[[Estimates, Points], Predictions]


class Predicting(Results[Number, Word]):
    """In a `Fits`, each row goes to the fit of its own segment."""

    @property
    def fitted(self) -> np.ndarray:
        """The fitted mean of each training row that had no missing value, in the order given."""
        return self.predict()

    def predict(self, data: Any = None, scale: str = "response", **given: Any) -> np.ndarray:
        """One prediction for each row of `data`, or of the training rows. NaN where an input is missing.

        Args:
            data: new rows, in the form that the fit was given.
            scale: "response" for the mean (for classes, their probabilities), "link", or "class".
            **given: `offset` and `exposure`, if the fit had them and `data` lacks their columns.
                `zero` and `absorb`, if the fit had them as values. A `Fits` also takes `by`, each row's segment,
                and `unseen="pooled"` to use the pooled model where the fit has no such segment.
        """
        check_scale(scale, ("response", "link", *["class"] * bool(self.family.classes)))
        predict = functools.partial(prediction.predict, scale=scale)
        values = None if given else self._evaluate_unchecked(data, predict)
        values = self._evaluate(data, given, predict) if values is None else values
        return likeliest_classes(self.family, values) if scale == "class" else values

    @eager_settings()
    def predict_interval(
        self, data: Any = None, scale: str = "response", level: float = 0.95, *, kind: str = "confidence", **given: Any
    ) -> Any:
        """A table of `estimate`, its `se`, and the limits `low` and `high`, for each row as in `predict`.

        With `kind="confidence"` the limits are for the mean. With "prediction" they are for a new response, and new
        rows need any `weights` and `trials`, as in `simulate`.
        """
        if kind not in ("confidence", "prediction"):
            raise ValueError(f"kind must be 'confidence' or 'prediction', not {kind!r}")
        check_scale(scale, ("response", "link") if kind == "confidence" else ("response",))
        if self.family.classes:
            raise ValueError(
                f"predict_interval needs a family with one mean, not {self.family.name}; "
                "predict_grid gives an interval for each class"
            )
        if kind == "confidence":
            interval = functools.partial(prediction.predict_interval, scale=scale, level=level)
            values = self._evaluate(data, given, interval)
        else:
            values = prediction_limits(self._study.estimates, *self._with_spread(data, given, describe), level)
        return self._table(dict(zip(INTERVAL, values.T, strict=True)))

    @eager_settings()
    def simulate(self, draws: int | None = None, *, seed: Any = None, data: Any = None, **given: Any) -> np.ndarray:
        """Responses drawn from the fitted model: one for each row as in `predict`, or a column for each of `draws`.

        New rows need the `weights` and `trials` that the fit had, as columns or as arguments.
        """
        if draws is not None and not (isinstance(draws, numbers.Integral) and draws > 0):
            raise ValueError(f"draws must be a whole number above zero, not {draws!r}")
        values = self._distributions(data, given).draw(draws or 1, np.random.default_rng(seed))
        values = values[:, 0] if draws is None else values
        return _labels(self.family, values) if self.family.classes else values

    @eager_settings()
    def cdf(self, y: Any = None, data: Any = None, **given: Any) -> np.ndarray:
        """For each row as in `simulate`, the fitted probability of a response no greater than `y`.

        `y` is one value, one for each row, or a column of `data`. By default it is the training response.
        """
        fitted = self._distributions(data, given)
        if y is None:
            if data is not None:
                raise ValueError("cdf needs y for new rows")
            sample = self._study.estimates.batch.sample
            return fitted.cdf(self._training_values(sample.y * sample.trials))
        frame = Frame({}, len(fitted.known)) if data is None else self._study.recipe.read(data, given.get("zero"))[0]
        y = [y] * frame.rows if isinstance(y, str) and y in self.family.classes and y not in frame.names else y
        return fitted.cdf(response_values(frame.option("y", y), self.family))

    def _distributions(self, data: Any, given: dict[str, Any]) -> Distributions:
        return Distributions(self._study.estimates, *self._with_spread(data, given, locate))

    def _with_spread(
        self, data: Any, given: dict[str, Any], predict: Predict
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's prediction, weight and trials."""
        estimates, recipe = self._study.estimates, self._study.recipe
        spread = {name: given.pop(name, None) for name in ("weights", "trials") if data is not None}
        if "unseen" in given:
            raise TypeError("unseen is for predict; for the responses of the pooled model, use fits.pooled")
        found = self._evaluate(data, given, predict)
        if data is None:
            sample = estimates.batch.sample
            return found, self._training_values(sample.weights), self._training_values(sample.trials)
        frame, values = recipe.read(data, given.get("zero"))[0], []
        for name, source in spread.items():
            source = recipe.source(name, frame, source)
            variable = frame.option(name, 1.0 if source is None else source)
            values.append(variable.numbers_or_nan())
            variable.require(~(values[-1] < 0), "zero or more")
        return found, values[0], values[1]

    @eager_settings()
    def _evaluate_unchecked(self, data: Any, predict: Predict) -> np.ndarray | None:
        """Looking for gaps in a matrix costs as much as predicting. None unless the result shows that it has none."""
        estimates, recipe = self._study.estimates, self._study.recipe
        if recipe.grouping is not None or (points := recipe.unchecked_points(data, self.family)) is None:
            return None
        found = predict(estimates, points)
        return found.values if found.has_finite_predictors else None

    @eager_settings()
    def _evaluate(self, data: Any, given: dict[str, Any], predict: Predict) -> np.ndarray:
        routing = ("by", "unseen") if self._group is None else ()
        check_given(given, () if data is None else ("offset", "exposure", "zero", "absorb", *routing))
        if given.get("unseen", "error") not in ("error", "pooled"):
            raise ValueError(f"unseen must be 'error' or 'pooled', not {given['unseen']!r}")
        if data is None:
            return self._evaluate_training_rows(predict)
        if is_path(data) and not given:
            return np.concatenate([self._evaluate(part, given, predict) for part in in_parts(self._study.recipe, data)])
        estimates = self._study.estimates
        points, index, rows = self._study.recipe.points(data, self.family, given, routed=self._group is None)
        if self._group is not None and estimates.count > 1:
            points = points._replace(groups=np.full(points.columns.rows, self._group))
        found = (
            predict(estimates, points)
            if points.groups is None or (points.groups >= 0).all()
            else self._partly_pooled(points, predict)
        )
        warn_of_gaps(found)
        return in_given_rows(found.values, index, rows)

    def _partly_pooled(self, points: Points, predict: Predict) -> Predictions:
        assert points.groups is not None
        estimates, unseen = self._study.estimates, points.groups < 0
        own = predict(estimates, points.take(np.flatnonzero(~unseen)))
        pooled = predict(estimates.pooled, points.take(np.flatnonzero(unseen))._replace(groups=None))
        values = np.empty((len(unseen), *pooled.values.shape[1:]))
        values[~unseen], values[unseen] = own.values, pooled.values
        return Predictions(
            values, own.undetermined + pooled.undetermined, own.without_estimate + pooled.without_estimate
        )

    # Training rows. A sample keeps those that count apart from the idle ones, whose weight is zero.

    def _own_rows(self, points: Points) -> np.ndarray | None:
        """Which of the counted or the idle rows are this result's. None for all."""
        return None if self._group is None or points.groups is None else np.flatnonzero(points.groups == self._group)

    def _among_idle_rows(self, values: np.ndarray, idle: np.ndarray | float = np.nan) -> np.ndarray:
        """From values of this result's rows that count, and of those that do not, to the order of `fitted`."""
        sample = self._study.estimates.batch.sample
        if (counted := sample.counted) is None or sample.idle is None:
            return values
        if self._group is not None and sample.points.groups is not None:
            counted = sample.counted_in(self._group)
        every = np.empty((len(counted), *values.shape[1:]))
        every[counted], every[~counted] = values, idle
        return every

    def _evaluate_training_rows(self, predict: Predict) -> np.ndarray:
        estimates = self._study.estimates
        parts = [points for points in (estimates.batch.sample.points, estimates.batch.sample.idle) if points]
        values = [predict(estimates, points.take(self._own_rows(points))).values for points in parts]
        return self._among_idle_rows(*values)

    def _training_values(self, values: np.ndarray) -> np.ndarray:
        """This result's part of some values of the sample's rows, in the order of `fitted`."""
        own = self._own_rows(self._study.estimates.batch.sample.points)
        return self._among_idle_rows(values if own is None else values[own])


def _labels(family: Likelihood, codes: np.ndarray) -> np.ndarray:
    return np.array([*family.classes, None], object)[np.nan_to_num(codes, nan=-1).astype(int)]


def likeliest_classes(family: Likelihood, probabilities: np.ndarray) -> np.ndarray:
    """Their labels, and None where the probabilities are NaN."""
    return _labels(family, np.where(np.isnan(probabilities[..., 0]), np.nan, probabilities.argmax(-1)))


def check_scale(scale: str, allowed: tuple[str, ...]) -> None:
    """Refuse a scale that is not offered."""
    if scale not in allowed:
        raise ValueError(f"scale must be {' or '.join(map(repr, allowed))}, not {scale!r}")


def in_given_rows(values: np.ndarray, index: np.ndarray | None, rows: int) -> np.ndarray:
    """The values of the complete rows among all the rows, with NaN for the others."""
    if index is None:
        return values
    every = np.full((rows, *values.shape[1:]), np.nan)
    every[index] = values
    return every


def warn_of_gaps(found: Predictions) -> None:
    """Say why predictions are NaN although their inputs are complete."""
    reasons = {
        "the training rows cannot estimate them (such as a level that was never seen with the others), "
        "or their mean would lie outside the family's range": found.undetermined,
        "their fit has no estimate (see its status)": found.without_estimate,
    }
    if gaps := [f"{count:,} because {reason}" for reason, count in reasons.items() if count]:
        warn(f"some predictions are NaN: {'; '.join(gaps)}", PredictionWarning)
