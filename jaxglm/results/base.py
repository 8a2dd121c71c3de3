"""What one fit and a batch of fits have in common."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import narwhals as nw
import numpy as np

from jaxglm.alerts import PredictionWarning, warn
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Likelihood
from jaxglm.inference import prediction
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.prediction import Predictions
from jaxglm.inputs.encoders import Term
from jaxglm.inputs.recipe import Points, Recipe
from jaxglm.inputs.sample import Provenance

Value = TypeVar("Value")
Number = TypeVar("Number")
Word = TypeVar("Word")


class Study(NamedTuple):
    """Everything behind a result, for all of its groups."""

    estimates: Estimates
    recipe: Recipe
    provenance: Provenance
    names: list[str]
    terms: list[Term]
    """The term of each column of the design."""


class Statistic(Generic[Value]):
    """An attribute that reads the statistic of the same name from `Estimates`."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, results: "Results[Any, Any] | None", owner: type) -> Value:
        if results is None:
            return self  # type: ignore[return-value]
        value = getattr(results._study.estimates, self.name)
        return (
            {key: results._own(part) for key, part in value.items()} if isinstance(value, dict) else results._own(value)
        )  # type: ignore[return-value]


class Results(Generic[Number, Word]):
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
        return nw.from_dict(columns, backend=self._study.recipe.library).to_native()  # type: ignore[arg-type]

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

    def conf_int(self, level: float = 0.95, method: str = "wald") -> np.ndarray:
        """The lower and upper confidence limit of each coefficient, on the last axis."""
        if method != "wald":
            raise ValueError(f"method must be 'wald', not {method!r}")
        return self._own(self._study.estimates.conf_int(level))

    def predict(self, data: Any = None, scale: str = "response", **given: Any) -> np.ndarray:
        """One prediction for each row of `data`, or of the training rows. NaN where an input is missing.

        Args:
            data: new rows, in the form that the fit was given.
            scale: "response" for the mean (for classes, their probabilities), "link", or "class".
            **given: `offset` and `exposure`, if the fit had them and `data` lacks their columns.
                A `Fits` also takes `by`, each row's segment.
        """
        has_classes = self.family.response in ("classes", "ranks")
        _check_scale(scale, ("response", "link", *["class"] * has_classes))
        values = self._evaluate(data, given, lambda estimates, points: prediction.predict(estimates, points, scale))
        if scale != "class":
            return values
        classes = np.array([*self.family.classes, None], object)  # type: ignore[attr-defined]
        return classes[np.where(np.isnan(values[:, 0]), -1, values.argmax(1))]

    def predict_interval(self, data: Any = None, scale: str = "response", level: float = 0.95, **given: Any) -> Any:
        """A table of `estimate`, `se`, and the `low` and `high` confidence limits, for each row as in `predict`."""
        _check_scale(scale, ("response", "link"))
        if self.family.predictors or self.family.response == "ranks":
            raise ValueError(f"predict_interval needs a family with one mean, not {self.family.name}")
        values = self._evaluate(
            data, given, lambda estimates, points: prediction.predict_interval(estimates, points, scale, level)
        )
        return self._table(dict(zip(("estimate", "se", "low", "high"), values.T, strict=True)))

    @eager_settings()
    def _evaluate(self, data: Any, given: dict[str, Any], predict: Any) -> np.ndarray:
        allowed = () if data is None else ("offset", "exposure", *["by"] * (self._group is None))
        if refused := [name for name in given if name not in allowed]:
            raise TypeError(f"predict takes no {refused[0]}" + (" without data" if data is None else ""))
        if data is None:
            return self._evaluate_training_rows(predict)
        estimates = self._study.estimates
        points, index, rows = self._study.recipe.points(data, self.family, given, routed=self._group is None)
        if self._group is not None and estimates.count > 1:
            points = points._replace(groups=np.full(points.columns.rows, self._group))
        found: Predictions = predict(estimates, points)
        _warn_of_gaps(found)
        if index is None:
            return found.values
        values = np.full((rows, *found.values.shape[1:]), np.nan)
        values[index] = found.values
        return values

    def _evaluate_training_rows(self, predict: Any) -> np.ndarray:
        estimates = self._study.estimates
        sample = estimates.sample

        def of_own_rows(points: Points) -> tuple[np.ndarray, Any]:
            if self._group is None or points.groups is None:
                return predict(estimates, points).values, slice(None)
            own = np.flatnonzero(points.groups == self._group)
            return predict(
                estimates, Points(points.columns.view(own), points.offset[own], points.groups[own])
            ).values, own

        values, own = of_own_rows(sample.points)
        if sample.idle is None or sample.counted is None:
            return values
        idle_values, own_idle = of_own_rows(sample.idle)
        positions = np.concatenate([np.flatnonzero(sample.counted)[own], np.flatnonzero(~sample.counted)[own_idle]])
        return np.concatenate([values, idle_values])[np.argsort(positions)]


def _check_scale(scale: str, allowed: tuple[str, ...]) -> None:
    if scale not in allowed:
        raise ValueError(f"scale must be {' or '.join(map(repr, allowed))}, not {scale!r}")


def _warn_of_gaps(found: Predictions) -> None:
    reasons = {
        "the training rows cannot estimate them (such as a level that was never seen with the others), "
        "or their mean would lie outside the family's range": found.undetermined,
        "their fit has no estimate (see its status)": found.without_estimate,
    }
    if gaps := [f"{count:,} because {reason}" for reason, count in reasons.items() if count]:
        warn(f"some predictions are NaN: {'; '.join(gaps)}", PredictionWarning)
