"""Tests of one term in every fit of a batch."""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxglm.execution.fitting import evaluate_groups
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.moderation import moderate
from jaxglm.inference.refits import refit
from jaxglm.inference.replicas import Replicas
from jaxglm.solvers.status import Status


class Tested(NamedTuple):
    """For each fit. NaN where there is no test."""

    statistic: np.ndarray
    """On the chi-squared scale. An F test divides it by `df`."""
    df: np.ndarray
    denominator_df: np.ndarray | None = None

    @property
    def p_value(self) -> np.ndarray:
        """The upper tail area."""
        statistic, df = np.maximum(self.statistic, 0), np.where(self.df > 0, self.df, np.nan)
        if self.denominator_df is None:
            return special.chdtrc(df, statistic)
        return special.fdtrc(df, self.denominator_df, statistic / df)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """As tables show it."""
        if self.denominator_df is None:
            return {"statistic": self.statistic, "df": self.df, "p_value": self.p_value}
        of_f = {"statistic": self.statistic / self.df, "df": self.df, "df_denominator": np.array(self.denominator_df)}
        return of_f | {"p_value": self.p_value}


def check_unpenalised(estimates: Estimates, feature: str) -> None:
    """Refuse a fit that has no valid inference."""
    if estimates.is_penalised:
        raise ValueError(f"a penalised or shrunk fit has no valid tests or intervals, so {feature} cannot be used")


def has_likelihood_tests(estimates: Estimates) -> bool:
    """Whether the fit maximises its likelihood, and trusts it."""
    return not (estimates.model.firth or estimates.covariance.is_robust)


def check_likelihood(estimates: Estimates, feature: str, instead: str) -> None:
    """Refuse inference from the likelihood where it would contradict the fit."""
    if estimates.model.firth:
        raise ValueError(f"a Firth fit has only {instead}, not {feature}")
    if not has_likelihood_tests(estimates):
        raise ValueError(f"{feature} would ignore the fit's {estimates.covariance} errors; use {instead}")


def benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    """Adjusted p-values. NaN stays NaN, and counts as no test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum.accumulate((p_values[order] * len(order) / np.arange(1, len(order) + 1))[::-1])[::-1]
    return adjusted


def can_moderate(estimates: Estimates) -> bool:
    """Whether the fits are of many responses, each with a negative binomial theta of its own."""
    return isinstance(estimates.batch, Replicas) and estimates.family.takes_moderation and bool(estimates.family.extras)


def default_method(estimates: Estimates) -> str:
    """The likelihood ratio, moderated unless each response has rows enough to pin its own theta down."""
    if not (has_likelihood_tests(estimates) and estimates.limitation is None):
        return "wald"
    return "moderated" if can_moderate(estimates) and np.median(estimates.nobs - 100 * estimates.df_model) < 0 else "lr"


def quadratic_form(values: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """Each fit's `values @ inv(cov) @ values`. NaN where that covariance is singular, as with too few clusters."""
    se = np.sqrt(cov.diagonal(0, 1, 2))
    scores, correlation = values / se, cov / se[:, None] / se[..., None]
    valid = np.isfinite(scores.sum(1) + correlation.sum((1, 2)))
    sizes, vectors = np.linalg.eigh(np.where(valid[:, None, None], correlation, np.eye(values.shape[1])))
    statistic = ((scores[:, None] @ vectors)[:, 0] ** 2 / sizes).sum(1)
    return np.where(valid & (sizes[:, 0] > 1e-13 * sizes[:, -1]), statistic, np.nan)


def covariance_of(estimates: Estimates, chosen: np.ndarray) -> np.ndarray:
    """That of some coefficients, for a Wald test."""
    if "cov" in estimates.withheld:
        estimates.require_whole("a Wald test")
    return estimates.cov_of(chosen)


def wald(estimates: Estimates, chosen: np.ndarray) -> Tested:
    """`chosen` marks coefficients. A fit in which any of them diverges has no Wald test."""
    used = ~estimates.aliased[:, chosen]
    cov = np.where(used[:, None] & used[..., None], covariance_of(estimates, chosen), np.eye(used.shape[1]))
    statistic = quadratic_form(np.where(used, estimates.coef[:, chosen], 0), cov)
    # An aliased column may stand in for the term, and then the term's coefficients do not measure its effect.
    confounded = estimates.confounding(chosen) | ~used.any(1)
    return Tested(
        np.where(confounded, np.nan, statistic), used.sum(1), estimates.df_resid if estimates.uses_t else None
    )


def _ratio(full: Estimates, null: Estimates) -> Tested:
    scaled = full.family.free_dispersion and not full.family.extras  # otherwise the misfit is a likelihood already
    statistic = (null.misfit - full.misfit) / (full.dispersion if scaled else 1)
    valid = full.has_errors & null.has_errors & (full.df_model > null.df_model)
    return Tested(
        np.where(valid, statistic.clip(0), np.nan),
        (full.df_model - null.df_model).clip(0),
        full.df_resid if scaled else None,
    )


def likelihood_ratio(estimates: Estimates, chosen: np.ndarray) -> Tested:
    """The extras are estimated under both hypotheses. It holds under separation too."""
    return _ratio(estimates, refit(estimates, chosen))


def moderated(estimates: Estimates, chosen: np.ndarray) -> Tested:
    """The likelihood ratio at a moderated dispersion, referred to F."""
    assert isinstance(estimates.batch, Replicas)
    extra, df = moderate(estimates, estimates.batch)
    tested = _ratio(refit(estimates, None, extra), refit(estimates, chosen, extra))
    return Tested(np.where(np.isnan(df), np.nan, tested.statistic), tested.df, df)


def rao(larger: Estimates, null: Estimates) -> np.ndarray:
    """The score's square in the inverse information of `larger`, at a `null` that converged and a dispersion of 1."""
    valid = (null.raw.status == Status.CONVERGED) & (larger.raw.free >= null.raw.free).all(1)
    free = np.where(np.arange(null.raw.free.shape[1]) < null.model.layout.uses.size, larger.raw.free, null.raw.free)
    at_null = {"coef": np.nan_to_num(null.predictor.coef), "extra": null.predictor.extra, "free": free}
    seen = larger.batch.fit(larger.model, larger.controls, evaluate_groups, **at_null).estimates
    return np.where(valid, seen.decrement * null.kernel_dispersion**2, np.nan)


def score(estimates: Estimates, chosen: np.ndarray) -> Tested:
    """Rao's test, from the fit without the term."""
    null = refit(estimates, chosen)
    df = (estimates.df_model - null.df_model).clip(0)
    return Tested(np.where(df > 0, rao(estimates, null) / null.dispersion, np.nan), df)


METHODS = {"wald": wald, "score": score, "lr": likelihood_ratio, "moderated": moderated}
