"""The columns of `tidy`, `glance` and `test`."""

from collections.abc import Sequence

import numpy as np

from jaxglm.alerts import nearest
from jaxglm.execution.threads import eager_settings
from jaxglm.inference.term_tests import METHODS, can_moderate, check_likelihood, check_unpenalised, default_method
from jaxglm.results.base import Study

_GLANCED = (
    "status",
    "steps",
    "nobs",
    "df_model",
    "df_resid",
    "deviance",
    "null_deviance",
    "loglik",
    "aic",
    "bic",
    "dispersion",
)


@eager_settings()
def tidy_columns(study: Study, groups: slice, exponentiate: bool, level: float) -> dict[str, np.ndarray]:
    """One row for each coefficient of each group."""
    estimates = study.estimates
    coef, limits = estimates.coef[groups], estimates.conf_int(level, groups)
    transform = np.exp if exponentiate else np.array
    return {
        "term": np.tile(np.array(study.names, object), len(coef)),
        "estimate": transform(coef).ravel(),
        **{name: getattr(estimates, name)[groups].flatten() for name in ("se", "statistic", "p_value")},
        "low": transform(limits[..., 0]).ravel(),
        "high": transform(limits[..., 1]).ravel(),
    }


def glance_columns(study: Study, groups: slice) -> dict[str, np.ndarray]:
    """One row for each group."""
    columns = {name: getattr(study.estimates, name) for name in _GLANCED} | study.estimates.aux
    return {name: values[groups].copy() for name, values in columns.items()}


def coefficients_of(study: Study, term: str | Sequence[str]) -> np.ndarray:
    """Which coefficients some names of terms or coefficients stand for."""
    if not len(term):
        raise ValueError("term must name at least one term")
    estimates, wanted = study.estimates, dict.fromkeys([term] if isinstance(term, str) else term)
    prefixes = np.array(estimates.family.predictors or ("",))[estimates.positions // len(study.terms)]
    terms = [study.terms[column].name for column in estimates.positions % len(study.terms)]
    spellings = [{name, own, prefix + own} for name, own, prefix in zip(study.names, terms, prefixes, strict=True)]
    known = set().union(*spellings)
    for name in wanted:
        if name not in known:
            raise ValueError(f"the model has no term {name!r}{nearest(name, [*terms, *study.names])}")
    return np.array([not wanted.keys().isdisjoint(own) for own in spellings])


@eager_settings()
def test_columns(study: Study, term: str | Sequence[str], method: str | None) -> dict[str, np.ndarray]:
    """One row for each group."""
    estimates = study.estimates
    check_unpenalised(estimates, "test")
    chosen, method = coefficients_of(study, term), method or default_method(estimates)
    if chosen[: len(estimates.family.cut_names)].any():
        raise ValueError("cut points cannot be tested against zero")
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if method != "wald":
        estimates.require_whole(f"test with method={method!r}")
        check_likelihood(estimates, f"method={method!r}", "method='wald'")
    if method == "moderated" and not can_moderate(estimates):
        raise ValueError("method='moderated' is for many negative binomial responses with theta estimated")
    columns_of = estimates.positions % len(study.terms)
    if method != "wald" and np.isin(columns_of[~chosen], columns_of[chosen]).any():
        raise ValueError(f"method={method!r} drops a term from every predictor; for only some, use method='wald'")
    tested = METHODS[method](estimates, chosen)
    columns = {"estimate": estimates.coef[:, chosen.argmax()].copy()} if chosen.sum() == 1 else {}
    return columns | tested.columns
