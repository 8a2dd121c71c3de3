"""What one fit and a batch of fits have in common."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, Self, TypeVar

import narwhals as nw
import numpy as np

from jaxglm.execution.threads import eager_settings
from jaxglm.families import Likelihood
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.rereading import with_training_rows
from jaxglm.inputs.encoders import Term
from jaxglm.inputs.recipe import Recipe
from jaxglm.inputs.sample import Provenance
from jaxglm.results.result import Result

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
        own: Value = results._own(value)
        return own


class Results(Result, Generic[Number, Word]):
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

    def _own(self, values: np.ndarray | dict[str, np.ndarray]) -> Any:
        """This result's part of an array over all groups, or of several."""
        if isinstance(values, dict):
            return {name: self._own(part) for name, part in values.items()}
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
        if data is not None:
            return self.with_data(data, **given)
        check_given(given, ())
        return self


def check_given(given: Mapping[str, Any], allowed: tuple[str, ...]) -> None:
    """Refuse keyword arguments that new rows do not take."""
    if refused := [name for name in given if name not in allowed]:
        raise TypeError(f"{refused[0]} cannot be given here" + ("" if allowed else " without data"))
