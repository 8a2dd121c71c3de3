"""What the summary of a fit says, in the order in which R says it."""

import textwrap
from collections.abc import Iterator

import numpy as np

from jaxglm.alerts import listing
from jaxglm.families import Likelihood
from jaxglm.inference.overdispersion import dispersion_test
from jaxglm.inference.sandwich import MODEL_BASED
from jaxglm.inputs.sample import Provenance
from jaxglm.results.base import Study
from jaxglm.results.layout import Summary, Table, aligned, formatted
from jaxglm.results.outcomes import count_statuses, explain

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_REFITTED = "Refitted on the columns that a penalty selected from these same rows, so the p-values are too small."
_SHOWN_GROUPS = 10
_CHECKED_ROWS = 5_000_000
"""Beyond this, a pass over all the rows of a batch would make printing it slow."""
_SHOWN_COEFFICIENTS = 1000
_SHOWN_ZEROS = 50


def model_heading(family: Likelihood, provenance: Provenance) -> Iterator[str]:
    """The first lines of every summary."""
    if provenance.formula:
        yield f"Formula: {provenance.formula}"
    yield f"Family:  {family}"
    if provenance.event:
        yield f"Event:   {provenance.event}"


def _heading(study: Study) -> Iterator[str]:
    model = study.estimates.model
    yield from model_heading(model.family, study.provenance)
    if model.penalty is not None or model.firth:
        yield f"Penalty: {model.penalty or 'Firth'}"
    if study.estimates.covariance != MODEL_BASED:
        yield f"Errors:  {study.estimates.covariance}"
    if study.estimates.shrink is not None:
        yield f"Shrunk towards the pooled fit with the weight of {study.estimates.shrink:,.4g} rows"


def _dropped_rows(study: Study) -> Iterator[str]:
    for count, reason in (
        (study.provenance.missing_rows, "missing values"),
        (study.provenance.idle_rows, "zero weight"),
    ):
        if count:
            yield f"({count:,} row{'s' * (count > 1)} with {reason} left out{' in all' * bool(study.recipe.grouping)})"


def _coefficients(study: Study, group: int) -> Iterator[str | Table]:
    estimates = study.estimates
    coef, aliased = estimates.coef[group], estimates.aliased[group].sum()
    listed = np.flatnonzero(coef) if estimates.model.has_kinks and len(coef) > _SHOWN_ZEROS else np.arange(len(coef))
    shown = listed if len(listed) <= _SHOWN_COEFFICIENTS else listed[:20]
    coef, names = coef[shown], [study.names[j] for j in shown]
    yield "Coefficients:" + (f" ({aliased} not defined because of singularities)" if aliased else "")
    if len(listed) < len(study.names):
        yield f"({len(study.names) - len(listed):,} are zero, and not shown.)"
    if len(coef) < len(listed):
        yield f"(The first {len(coef)} of {len(listed):,}; tidy() gives them all.)"
    if estimates.is_penalised:
        yield Table(["", "Estimate"], list(zip(names, aligned(coef), strict=True)))
        yield "(A penalised fit has no valid standard errors or p-values.)"
        return
    se, statistic, p_value = (values[group, shown] for values in (estimates.se, estimates.statistic, estimates.p_value))
    numbers, letter = aligned(np.concatenate([coef, se])), "t" if estimates.uses_t else "z"
    columns = [
        names,
        numbers[: len(coef)],
        numbers[len(coef) :],
        ["NA" if np.isnan(z) else f"{z:.3f}" for z in statistic],
        ["<2e-16" if p < 2e-16 else formatted(p, 3) for p in p_value],
        [next((stars for cut, stars in _STARS if p < cut), "") for p in p_value],
    ]
    rows = list(zip(*columns, strict=True))
    yield Table(["", "Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)", ""], rows)
    if any(row[-1] for row in rows):
        yield "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1"


def _measures(study: Study, group: int) -> Iterator[str]:
    estimates, family = study.estimates, study.estimates.family
    for name, values in estimates.aux.items():
        if np.isinf(values[group]):
            yield f"{name}: inf. The likelihood is highest in that limit, so this is the fit of the limiting model."
        elif name in estimates.aux_se:
            yield f"{name}: {formatted(values[group])} (std. error {formatted(estimates.aux_se[name][group], 3)})"
        else:
            yield f"{name}: {formatted(values[group])} (fixed)"
    if estimates.raw.at_edge[group]:
        yield family.edge.note  # type: ignore[union-attr]
    if family.free_dispersion or not family.extras:
        source = "estimated" if family.free_dispersion else "fixed"
        yield f"Dispersion: {formatted(estimates.dispersion[group])} ({source})"
    if family.has_deviance:
        layout = estimates.model.layout
        null_df = estimates.nobs[group] - max((layout.uses & layout.intercept).sum(), len(family.cut_names))
        for label, deviance, df in (
            ("Null", estimates.null_deviance[group], null_df),
            ("Residual", estimates.deviance[group], estimates.df_resid[group]),
        ):
            yield f"{label:>8} deviance: {formatted(deviance)} on {round(df, 2):,.10g} degrees of freedom"
    if family.has_density:
        yield "  ".join(
            f"{label}: {formatted(getattr(estimates, name)[group])}"
            for label, name in (("Log-likelihood", "loglik"), ("AIC", "aic"), ("BIC", "bic"))
        )
    clusters = [] if estimates.clusters is None else [f"{n:,.0f}" for n in np.nan_to_num(estimates.clusters[group])]
    yield f"Observations: {estimates.nobs[group]:,.10g}" + f" in {' and '.join(clusters)} clusters" * bool(clusters)


def _overdispersion(study: Study, group: int | None) -> Iterator[str]:
    """Said only where it is beyond doubt, and large enough to matter to the standard errors."""
    estimates = study.estimates
    family = estimates.family
    if family.overdispersion is None or family.free_dispersion or estimates.covariance.is_robust:
        return
    if estimates.excess is None:
        return
    test = dispersion_test(estimates.excess, estimates.df_model, estimates.df_resid)
    found = (test["dispersion"] > 1.25) & (test["p_value"] < 0.001)
    if group is None and found.any():
        finding = f"Overdispersed: {found.sum():,} of the fits (see overdispersion()), whose"
    elif group is not None and found[group]:
        finding = f"Overdispersed: the variance is {test['dispersion'][group]:,.1f} times the model's, so the"
    else:
        return
    yield from textwrap.wrap(
        f'{finding} standard errors are too small. Use {family.overdispersion.remedy}, or cov="HC0".', 100
    )


def summarise_one(study: Study, group: int) -> Summary:
    """The summary of one fit."""
    lines: list[str | Table] = [*_heading(study)]
    if grouping := study.recipe.grouping:
        lines.append(f"Segment: {', '.join(grouping.names)} = {grouping.keys[[group]].tolist()[0]}")
    steps = study.estimates.steps[group]
    ending = explain(study, group) or f"Converged in {steps} step{'s' * int(steps != 1)}."
    lines += [
        "",
        *_coefficients(study, group),
        "",
        *_measures(study, group),
        *_dropped_rows(study),
        *study.estimates.notes,
        *[_REFITTED] * (study.recipe.encoders[0].selected is not None),
        *_overdispersion(study, group),
        *textwrap.wrap(ending, 100),
    ]
    return Summary.of(lines)


def summarise_many(study: Study) -> Summary:
    """The statuses of a batch, and the coefficients of its first few fits."""
    estimates, grouping = study.estimates, study.recipe.grouping
    assert grouping is not None
    statuses = listing([f"{count:,} {status}" for status, count in count_statuses(study).items()], 10)
    shown, names = slice(_SHOWN_GROUPS), study.names[:6]
    columns = [
        [str(label) for label in grouping.keys[shown].tolist()],
        [f"{nobs:,.10g}" for nobs in estimates.nobs[shown]],
        estimates.status[shown],
        *(aligned(estimates.coef[shown, j]) for j in range(len(names))),
    ]
    lines: list[str | Table] = [
        *_heading(study),
        f"{estimates.count:,} fits by {', '.join(grouping.names)}: {statuses}",
        *_dropped_rows(study),
        "",
    ]
    lines.append(Table(["", "nobs", "status", *names], list(zip(*columns, strict=True))))
    if estimates.count > _SHOWN_GROUPS or len(names) < len(study.names):
        lines.append("... tidy() and glance() give the rest.")
    if estimates.nobs.sum() <= _CHECKED_ROWS:
        lines += _overdispersion(study, None)
    return Summary.of(lines)
