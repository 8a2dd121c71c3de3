"""Tests of one term in every fit of a batch."""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxglm.execution.fitting import evaluate_groups
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.moderation import moderate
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
    return "moderated" if can_moderate(estimates) and np.median(estimates.nobs - 100 * estimates.df_model) < 0 else "lr"


def wald(estimates: Estimates, chosen: np.ndarray) -> Tested:
    """`chosen` marks coefficients. A fit in which any of them diverges has no Wald test."""
    used = ~estimates.aliased[:, chosen]
    scores = np.where(used, estimates.statistic[:, chosen], 0)
    correlation = estimates.cov[:, chosen][..., chosen] / (
        estimates.se[:, chosen, None] * estimates.se[:, None, chosen]
    )
    valid = np.isfinite(scores.sum(1))
    correlation = np.where(used[:, None] & used[..., None] & valid[:, None, None], correlation, np.eye(used.shape[1]))
    statistic = (scores * np.linalg.solve(correlation, scores[..., None])[..., 0]).sum(1)
    # An aliased column may stand in for the term, and then the term's coefficients do not measure its effect.
    confounded = estimates.confounding(chosen)
    return Tested(
        np.where(valid & ~confounded, statistic, np.nan), used.sum(1), estimates.df_resid if estimates.uses_t else None
    )


def _refit(estimates: Estimates, without: np.ndarray | None, held: np.ndarray | None = None) -> Estimates:
    """The same fits without some coefficients, or with the extras held at given values."""
    size = estimates.raw.free.shape[1]
    free = np.ones(size, bool)
    if without is not None:
        free[estimates.positions[without]] = False
    hints = {}
    if held is not None:
        free[size - held.shape[1] :], hints["extra"] = False, np.nan_to_num(held, nan=1)
    outcome = estimates.batch.fit(
        estimates.model, estimates.controls, free=np.broadcast_to(free, (estimates.count, size)), **hints
    )
    return Estimates(estimates.model, outcome, estimates.batch, estimates.controls)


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
    return _ratio(estimates, _refit(estimates, chosen))


def moderated(estimates: Estimates, chosen: np.ndarray) -> Tested:
    """The likelihood ratio at a moderated dispersion, referred to F."""
    assert isinstance(estimates.batch, Replicas)
    extra, df = moderate(estimates, estimates.batch)
    tested = _ratio(_refit(estimates, None, extra), _refit(estimates, chosen, extra))
    return Tested(np.where(np.isnan(df), np.nan, tested.statistic), tested.df, df)


def score(estimates: Estimates, chosen: np.ndarray) -> Tested:
    """Rao's test, from the fit without the term, which must have converged."""
    null = _refit(estimates, chosen)
    valid = (null.raw.status == Status.CONVERGED) & (estimates.raw.free >= null.raw.free).all(1)
    at_null = {"coef": np.nan_to_num(null.predictor.coef), "extra": null.predictor.extra}
    seen = estimates.batch.fit(estimates.model, estimates.controls, evaluate_groups, **at_null).estimates
    df = (estimates.df_model - null.df_model).clip(0)
    return Tested(np.where(valid & (df > 0), seen.decrement * null.kernel_dispersion**2 / null.dispersion, np.nan), df)


METHODS = {"wald": wald, "score": score, "lr": likelihood_ratio, "moderated": moderated}
