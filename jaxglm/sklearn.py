"""scikit-learn estimators. `import jaxglm` does not import this module."""

import numbers
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from jax import Array
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from jaxglm import families
from jaxglm.alerts import SeparationWarning, warn
from jaxglm.api.specification import from_arrays
from jaxglm.api.study import fit_batch
from jaxglm.execution.rowwise import map_rows
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Family, Likelihood
from jaxglm.families.links import Quantile, choose_link
from jaxglm.inference.prediction import Predictions, checked_mean
from jaxglm.inputs.options import given_options
from jaxglm.penalties import Penalty, elastic_net, ridge
from jaxglm.results.base import Study
from jaxglm.results.fit import Fit
from jaxglm.results.outcomes import explain, warn_of_failures
from jaxglm.results.predictions import warn_of_gaps

__all__ = ["GLMClassifier", "GLMRegressor"]
_RESCUE = 1e-4
"""The strength of the ridge that stands in where the data determine no unpenalised fit."""
_INPUT: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
_TRAINING_INPUT = _INPUT | {"ensure_all_finite": False}
"""Reading the rows finds NaN and infinity anyway."""


class _GLM(BaseEstimator):
    alpha: float
    l1_ratio: float
    standardize: bool
    fit_intercept: bool
    solver: Any
    tol: float | None
    max_iter: int | None
    keep_data: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _penalty(self) -> Penalty | None:
        if not (isinstance(self.alpha, numbers.Real) and 0 <= float(self.alpha) < np.inf):
            raise ValueError(f"alpha must be a finite number, zero or more, not {self.alpha!r}")
        penalty = elastic_net(self.alpha, self.l1_ratio, standardize=self.standardize)
        return penalty if self.alpha else None

    @eager_settings()
    def _fit(
        self, X: Any, y: Any, family: Likelihood, weights: np.ndarray | None, event: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Set `fit_`, and return each predictor's intercept and slopes. `event` names the class that is 1 in `y`."""
        is_named = hasattr(self, "feature_names_in_") and not scipy.sparse.issparse(X)
        table = pd.DataFrame(X, columns=self.feature_names_in_, copy=False) if is_named else X
        given = {"freq_weights": weights, "solver": self.solver, "tol": self.tol, "max_steps": self.max_iter}

        def attempt(penalty: Penalty | None) -> Study:
            options = given_options(given | {"penalty": penalty})
            specification = from_arrays(table, y, family, self.fit_intercept, options)
            if any(variable.missing is not None for variable in specification.variables[0]):
                raise ValueError(f"X contains NaN, which {type(self).__name__} does not take; impute or drop those")
            prepared = specification.prepare(options)
            study = prepared.study(fit_batch(prepared, options), specification.recipe)
            return study._replace(provenance=study.provenance._replace(event=event))

        penalty = self._penalty()
        study = None if penalty is None and X.shape[1] > X.shape[0] else attempt(penalty)
        if study is None or (penalty is None and _is_undetermined(study)):
            warn(
                f"With alpha=0 these data are separated or have too many columns, so they determine no finite fit. "
                f"A standardised ridge of {_RESCUE:g} was used instead; set alpha to choose the penalty yourself.",
                SeparationWarning,
            )
            study = attempt(ridge(_RESCUE))
        estimates = study.estimates
        if not estimates.predictor.has_estimate[0]:
            raise ValueError(explain(study, 0))
        warn_of_failures(study)
        if not self.keep_data:
            estimates.forget_rows()
        self.fit_, self.n_iter_ = Fit(study, 0), int(estimates.steps[0])
        coef = np.where(estimates.aliased, 0, estimates.coef).reshape(estimates.family.width, -1)
        return (coef[:, 0], coef[:, 1:]) if self.fit_intercept else (np.zeros(len(coef)), coef)

    def _linear(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, reset=False, **_INPUT) @ self.coef_.T + self.intercept_)


def _is_undetermined(study: Study) -> bool:
    """Whether coefficients diverge, or some of the columns already pass through every row."""
    estimates = study.estimates
    if estimates.status[0] in ("separation", "singular"):
        return True
    if not (estimates.aliased.any() and estimates.family.has_deviance):
        return False
    return bool(estimates.deviance[0] < 1e-10 * estimates.null_deviance[0])


def _read_weights(sample_weight: Any, X: Any) -> np.ndarray | None:
    return None if sample_weight is None else _check_sample_weight(sample_weight, X, ensure_non_negative=True)


class GLMRegressor(RegressorMixin, _GLM):
    """A generalised linear model of a numeric response.

    >>> GLMRegressor("poisson", alpha=0.01).fit(X, claims / years, sample_weight=years)

    Args:
        family: a `Family` with one predictor, or the name of one.
        link: the link of a named family. By default, R's.
        alpha: the strength of the penalty: `lam` in `elastic_net`, which is on scikit-learn's scale too.
        l1_ratio: from 0, a ridge, to 1, a lasso.
        standardize: whether the penalty measures each coefficient in standard deviations of its column.
        fit_intercept: whether to add an intercept, which is never penalised.
        solver, tol, max_iter: `solver`, `tol` and `max_steps` in `Options`.
        keep_data: whether `fit_` keeps a copy of the training rows.

    Attributes:
        coef_: shape (features,). Zero for a column that depends on earlier ones.
        intercept_: a number.
        fit_: the `Fit`, for its summary and standard errors.
        n_iter_: the number of steps that the solver took.
    """

    def __init__(
        self,
        family: str | Family = "gaussian",
        *,
        link: Any = None,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        standardize: bool = False,
        fit_intercept: bool = True,
        solver: Any = "newton",
        tol: float | None = None,
        max_iter: int | None = None,
        keep_data: bool = False,
    ) -> None:
        self.family, self.link, self.fit_intercept = family, link, fit_intercept
        self.alpha, self.l1_ratio, self.standardize = alpha, l1_ratio, standardize
        self.solver, self.tol, self.max_iter, self.keep_data = solver, tol, max_iter, keep_data

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        family = families.BUILT_IN[self.family]() if self.family in list(families.BUILT_IN) else self.family
        tags.target_tags.positive_only = isinstance(family, Likelihood) and family.mean_range[0] >= 0
        return tags

    @eager_settings()
    def _family(self) -> Likelihood:
        family = families.resolve(self.family, np.float64)
        if family.response in ("classes", "ranks") or family.predictors:
            raise ValueError(
                f"GLMRegressor needs a family with one predictor and a numeric response, not {family.name}; "
                "use GLMClassifier or jaxglm.fit"
            )
        if self.link is not None and not isinstance(self.family, str):
            raise ValueError("link is for a family given by name; a Family has its own")
        return family if self.link is None else families.BUILT_IN[family.name](self.link)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A weight counts as that many copies of its row."""
        X, y = validate_data(self, X, y, y_numeric=True, **_TRAINING_INPUT)
        intercept, slopes = self._fit(X, y, self._family(), _read_weights(sample_weight, X))
        self.intercept_, self.coef_ = float(intercept[0]), slopes[0]
        return self

    @eager_settings()
    def predict(self, X: Any) -> np.ndarray:
        """The mean of each row. Unlike `Fit.predict`, it takes an aliased coefficient for zero in any row."""
        eta, estimates = self._linear(X), self.fit_._study.estimates
        own = estimates.predictor.extra.T, estimates.dispersion
        arrays = (np.broadcast_to(values, (*values.shape[:-1], len(eta))) for values in own)
        means: np.ndarray = map_rows(checked_mean, estimates.family, eta[None], *arrays)
        warn_of_gaps(Predictions(means, int(np.isnan(means).sum()), 0))
        return means


class GLMClassifier(ClassifierMixin, _GLM):
    """A binomial model of two classes, or a multinomial one of more.

    >>> GLMClassifier(alpha=0.01, l1_ratio=1.0).fit(X, labels).predict_proba(X)

    Args:
        link: "logit", or for two classes also "probit", "cloglog", "loglog" or "cauchit".
        alpha, l1_ratio, standardize, fit_intercept, solver, tol, max_iter, keep_data: as in `GLMRegressor`.

    Attributes:
        classes_: the sorted labels of the rows that have any weight.
        coef_: shape (1, features) for two classes, else (classes, features). Unpenalised, the first class has zeros.
        intercept_: shape (1,) or (classes,).
        fit_, n_iter_: as in `GLMRegressor`.
    """

    def __init__(
        self,
        *,
        link: Any = "logit",
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        standardize: bool = False,
        fit_intercept: bool = True,
        solver: Any = "newton",
        tol: float | None = None,
        max_iter: int | None = None,
        keep_data: bool = False,
    ) -> None:
        self.link, self.fit_intercept = link, fit_intercept
        self.alpha, self.l1_ratio, self.standardize = alpha, l1_ratio, standardize
        self.solver, self.tol, self.max_iter, self.keep_data = solver, tol, max_iter, keep_data

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A weight counts as that many copies of its row."""
        X, y = validate_data(self, X, y, **_TRAINING_INPUT)
        check_classification_targets(y)
        weights = _read_weights(sample_weight, X)
        classes = np.unique(y if weights is None else y[weights > 0])
        if len(classes) < 2:
            raise ValueError("y must have two classes or more among the rows that have any weight, but has one class")
        # A class that is absent has no weight, so its rows may take any label.
        codes = classes[:-1].searchsorted(y)
        if len(classes) == 2:  # as numbers, since among labels the event would be "yes" even where that comes first
            family = families.binomial(choose_link(self.link, "binomial", Quantile))
            self.intercept_, self.coef_ = self._fit(X, codes, family, weights, event=str(classes[1]))
        else:
            family = families.multinomial(choose_link(self.link, "multinomial", Quantile))
            intercept, slopes = self._fit(X, pd.Categorical.from_codes(codes, classes.tolist()), family, weights)
            reference = (len(classes) - len(slopes), 0)
            self.intercept_, self.coef_ = np.pad(intercept, reference), np.pad(slopes, (reference, (0, 0)))
        self.classes_ = classes
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """For two classes the log odds of the second, whatever the link. For more, each one's linear predictor."""
        eta = self._linear(X)
        if len(self.classes_) > 2:
            return eta
        if str(self.fit_.family.link) == "logit":
            return eta[:, 0]
        with eager_settings():
            return np.asarray(map_rows(_log_odds, self.fit_.family, eta[:, 0]))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Shape (rows, classes)."""
        scores = self.decision_function(X)
        return softmax(scores, 1) if scores.ndim == 2 else expit(np.column_stack([-scores, scores]))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Their logarithms, which stay finite where a probability rounds to zero."""
        scores = self.decision_function(X)
        return log_softmax(scores, 1) if scores.ndim == 2 else log_expit(np.column_stack([-scores, scores]))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(1) if scores.ndim == 2 else (scores > 0).astype(int)]


def _log_odds(family: Any, eta: Array) -> Array:
    success, failure = family.link.log_tails(eta)
    return success - failure
