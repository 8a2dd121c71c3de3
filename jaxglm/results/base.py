"""What one fit and a batch of fits have in common."""

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, Self, TypeVar

import narwhals as nw
import numpy as np

from jaxglm.alerts import PredictionWarning, warn
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Likelihood
from jaxglm.inference import prediction
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.prediction import Predictions
from jaxglm.inference.prediction_limits import describe, prediction_limits
from jaxglm.inference.rereading import with_training_rows
from jaxglm.inference.responses import Responses, locate
from jaxglm.inputs.chunks import in_parts
from jaxglm.inputs.encoders import Term
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.parquet import is_path
from jaxglm.inputs.recipe import Points, Recipe
from jaxglm.inputs.response import response_values
from jaxglm.inputs.sample import Provenance
from jaxglm.results.savable import Savable

Value = TypeVar("Value")
Number = TypeVar("Number")
Word = TypeVar("Word")
INTERVAL = ("estimate", "se", "low", "high")


class Study(NamedTuple):
    """Everything behind a result, for all of its groups."""

    estimates: Estimates
    recipe: Recipe
    provenance: Provenance
    names: list[str]
    terms: list[Term]
    """The term of each column of the design."""


def make_table(columns: Mapping[str, Any], library: Any) -> Any:
    """A pandas, polars or Arrow table."""
    return nw.from_dict(columns, backend=library).to_native()


class Statistic(Generic[Value]):
    """An attribute that reads the statistic of the same name from `Estimates`."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, results: "Results[Any, Any] | None", owner: type) -> Value:
        if results is None:
            return self  # type: ignore[return-value]
        if self.name in results._study.estimates.withheld:
            results._study.estimates.require_whole(self.name)
        value = getattr(results._study.estimates, self.name)
        own: Any = (
            {key: results._own(part) for key, part in value.items()} if isinstance(value, dict) else results._own(value)
        )
        return own


class Results(Savable, Generic[Number, Word]):
    """In a `Fits`, every statistic has a leading axis with one entry for each label."""

    coef = Statistic[np.ndarray](
        "The coefficients, in the order of `names`. NaN where aliased; infinite where separated."
    )
    se = Statistic[np.ndarray]("Their standard errors.")
    statistic = Statistic[np.ndarray]("Their Wald statistics.")
    p_value = Statistic[np.ndarray]("Two-sided Wald p-values: from t where the dispersion is estimated, else from z.")
    cov = Statistic[np.ndarray]("The covariance matrix of the coefficients.")
    aliased = Statistic[np.ndarray]("Which coefficients were left out because their column depends on earlier ones.")
    aux = Statistic[dict[str, Number]]("The family's extra parameters, fixed or estimated.")
    aux_se = Statistic[dict[str, Number]]("The standard errors of those that were estimated.")
    status = Statistic[Word]('"converged", "separation", or a word that names why there is no estimate.')
    steps = Statistic[Number]("The number of steps that the solver took.")
    deviance = Statistic[Number]("The residual deviance.")
    null_deviance = Statistic[Number]("The deviance with the intercept and offset alone.")
    loglik = Statistic[Number]("The log-likelihood with all its constants. NaN for a quasi-likelihood.")
    aic = Statistic[Number]("Akaike's information criterion.")
    bic = Statistic[Number]("The Bayesian information criterion.")
    dispersion = Statistic[Number]("Pearson's statistic over `df_resid`, or 1 where the family fixes it.")
    df_model = Statistic[Number]("The number of coefficients estimated; under a penalty, the effective number.")
    df_resid = Statistic[Number]("`nobs - df_model`.")
    nobs = Statistic[Number]("The number of rows of positive weight, each counted `freq_weights` times.")

    def __init__(self, study: Study, group: int | None) -> None:
        self._study, self._group = study, group

    def _own(self, values: np.ndarray) -> Any:
        """This result's part of an array over all groups."""
        if self._group is None:
            return values
        value = values[self._group]
        return value.item() if isinstance(value, np.generic) else value

    def _table(self, columns: Mapping[str, Any]) -> Any:
        return make_table(columns, self._study.recipe.library)

    def _labelled(self, columns: dict[str, np.ndarray], repeats: int) -> Any:
        """A table with this many rows for each fit."""
        return self._table(columns)

    @property
    def names(self) -> list[str]:
        """The names of the coefficients."""
        return list(self._study.names)

    @property
    def family(self) -> Likelihood:
        """The family, with any levels that were read from the data."""
        return self._study.estimates.family

    @property
    def fitted(self) -> np.ndarray:
        """The fitted mean of each training row that had no missing value, in the order given."""
        return self.predict()

    @eager_settings()
    def with_data(self, data: Any, **given: Any) -> Self:
        """The same result, holding its training rows again. Rows that are not the fit's own are refused.

        Args:
            data: the table that the fit was given, or for arrays `(X, y)`.
            **given: the options with a value for each row, such as `weights`, that did not name a column.
        """
        study = self._study
        estimates = with_training_rows(study.estimates, study.recipe, data, given)
        return type(self)(study._replace(estimates=estimates), self._group)

    def _holding(self, data: Any, given: dict[str, Any]) -> Self:
        """What a method that needs the training rows works on."""
        if data is None:
            check_given(given, ())
        return self if data is None else self.with_data(data, **given)

    def predict(self, data: Any = None, scale: str = "response", **given: Any) -> np.ndarray:
        """One prediction for each row of `data`, or of the training rows. NaN where an input is missing.

        Args:
            data: new rows, in the form that the fit was given.
            scale: "response" for the mean (for classes, their probabilities), "link", or "class".
            **given: `offset` and `exposure`, if the fit had them and `data` lacks their columns.
                `zero` and `absorb`, if the fit had them as values. A `Fits` also takes `by`, each row's segment,
                and `unseen="pooled"` to use the pooled model where the fit has no such segment.
        """
        has_classes = bool(self.family.classes)
        check_scale(scale, ("response", "link", *["class"] * has_classes))
        values = self._evaluate(data, given, lambda estimates, points: prediction.predict(estimates, points, scale))
        return self._classes(np.where(np.isnan(values[:, 0]), np.nan, values.argmax(1))) if scale == "class" else values

    def _classes(self, codes: np.ndarray) -> np.ndarray:
        """The labels of classes, and None for NaN."""
        return np.array([*self.family.classes, None], object)[np.nan_to_num(codes, nan=-1).astype(int)]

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
            values = self._evaluate(
                data, given, functools.partial(prediction.predict_interval, scale=scale, level=level)
            )
        else:
            with eager_settings():
                values = prediction_limits(
                    self._study.estimates, *self._with_spread(data, given, describe), level=level
                )
        return self._table(dict(zip(INTERVAL, values.T, strict=True)))

    def simulate(self, draws: int | None = None, *, seed: Any = None, data: Any = None, **given: Any) -> np.ndarray:
        """Responses drawn from the fitted model: one for each row as in `predict`, or a column for each of `draws`.

        New rows need the `weights` and `trials` that the fit had, as columns or as arguments.
        """
        if draws is not None and not (isinstance(draws, numbers.Integral) and draws > 0):
            raise ValueError(f"draws must be a whole number above zero, not {draws!r}")
        with eager_settings():
            values = self._responses(data, given).draw(draws or 1, np.random.default_rng(seed))
        values = values[:, 0] if draws is None else values
        return self._classes(values) if self.family.classes else values

    def cdf(self, y: Any = None, data: Any = None, **given: Any) -> np.ndarray:
        """For each row as in `simulate`, the fitted probability of a response no greater than `y`.

        `y` is one value, one for each row, or a column of `data`. By default it is the training response.
        """
        with eager_settings():
            responses = self._responses(data, given)
            if y is None:
                if data is not None:
                    raise ValueError("cdf needs y for new rows")
                sample = self._study.estimates.batch.sample
                return responses.cdf(self._training_values(sample.y * sample.trials))
            frame = (
                Frame({}, len(responses.known)) if data is None else self._study.recipe.read(data, given.get("zero"))[0]
            )
            y = [y] * frame.rows if isinstance(y, str) and y in self.family.classes and y not in frame.names else y
            return responses.cdf(response_values(frame.option("y", y), self.family))

    def _responses(self, data: Any, given: dict[str, Any]) -> Responses:
        return Responses(self._study.estimates, *self._with_spread(data, given, locate))

    def _with_spread(self, data: Any, given: dict[str, Any], predict: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
    def _evaluate(self, data: Any, given: dict[str, Any], predict: Any) -> np.ndarray:
        check_given(
            given,
            () if data is None else ("offset", "exposure", "zero", "absorb", *["by", "unseen"] * (self._group is None)),
        )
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

    def _partly_pooled(self, points: Points, predict: Any) -> Predictions:
        assert points.groups is not None
        estimates, unseen = self._study.estimates, points.groups < 0
        own, pooled = (
            predict(estimates, points.take(np.flatnonzero(~unseen))),
            predict(estimates.pooled, points.take(np.flatnonzero(unseen))._replace(groups=None)),
        )
        values = np.empty((len(unseen), *pooled.values.shape[1:]))
        values[~unseen], values[unseen] = own.values, pooled.values
        return Predictions(
            values, own.undetermined + pooled.undetermined, own.without_estimate + pooled.without_estimate
        )

    def _evaluate_training_rows(self, predict: Any) -> np.ndarray:
        estimates = self._study.estimates
        return self._in_training_order(lambda points, own: predict(estimates, points.take(own)).values)

    def _training_values(self, values: np.ndarray) -> np.ndarray:
        """Values of the sample's rows, with NaN for those of weight zero."""
        counted = self._study.estimates.batch.sample.points

        def of_rows(points: Points, own: np.ndarray | None) -> np.ndarray:
            every = values if points is counted else np.full(points.columns.rows, np.nan)
            return every if own is None else every[own]

        return self._in_training_order(of_rows)

    def _in_training_order(self, of_rows: Callable[[Points, np.ndarray | None], np.ndarray]) -> np.ndarray:
        """Join the values of this result's own rows that count, and of those that do not."""
        sample = self._study.estimates.batch.sample
        parts = [sample.points] if sample.idle is None else [sample.points, sample.idle]
        owns = [
            None if self._group is None or p.groups is None else np.flatnonzero(p.groups == self._group) for p in parts
        ]
        values = list(map(of_rows, parts, owns))
        if sample.counted is None:
            return values[0]
        positions = [
            np.flatnonzero(mask)[... if own is None else own]
            for mask, own in zip((sample.counted, ~sample.counted), owns, strict=True)
        ]
        return np.concatenate(values)[np.argsort(np.concatenate(positions))]


def check_scale(scale: str, allowed: tuple[str, ...]) -> None:
    """Refuse a scale that is not offered."""
    if scale not in allowed:
        raise ValueError(f"scale must be {' or '.join(map(repr, allowed))}, not {scale!r}")


def check_given(given: Mapping[str, Any], allowed: tuple[str, ...]) -> None:
    """Refuse keyword arguments that new rows do not take."""
    if refused := [name for name in given if name not in allowed]:
        raise TypeError(f"{refused[0]} cannot be given here" + ("" if allowed else " without data"))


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
