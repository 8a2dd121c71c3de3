"""Saying what went wrong with a fit, and what to do about it."""

import numpy as np

from jaxglm.alerts import ConvergenceWarning, SeparationWarning, listing, warn
from jaxglm.results.base import Study
from jaxglm.solvers.status import Status

EXPLANATIONS = {
    "max_steps": "the solver ran out of steps, and the coefficients are its last iterate. Raise max_steps, "
    "or check that the likelihood has a maximum",
    "boundary": "the likelihood is highest where some means reach the edge of their range, so there is no ordinary "
    "estimate. Use a link that cannot leave the range, such as log or logit",
    "singular": "the likelihood is flat or keeps rising in some direction, so the data do not determine the "
    "parameters. Simplify the model, or add a ridge penalty",
    "stalled": "no step raises the likelihood. It may be highest at the edge of the link's range, or not smooth",
    "invalid_start": "the likelihood or its derivatives are not finite at the start. Pass start=",
    "no_data": "no row has a positive weight",
}


def _separation_remedy(study: Study) -> str:
    model = study.estimates.model
    if model.penalty is not None:
        return "A penalty does not restrain the intercept"
    return f"For finite estimates, use {'firth=True or ' if model.family.takes_firth else ''}penalty=ridge(...)"


def explain(study: Study, group: int) -> str | None:
    """Why one fit did not converge. None if it did."""
    status = study.estimates.status[group]
    if status == "converged":
        return None
    if status != "separation":
        return f"The fit did not converge (status {status!r}): {EXPLANATIONS[status]}."
    diverging = [study.names[j] for j in np.flatnonzero(study.estimates.limits[group])]
    return (
        f"Separation: some responses are predicted perfectly, "
        f"so there is no finite estimate of {listing(diverging, 12)}. "
        f"Any other coefficients are at their limiting values. {_separation_remedy(study)}."
    )


def count_statuses(study: Study) -> dict[str, int]:
    """How many fits ended each way, commonest first."""
    counts = np.bincount(study.estimates.raw.status)
    return {Status(code).name.lower(): int(counts[code]) for code in np.argsort(-counts).tolist() if counts[code]}


def warn_of_failures(study: Study) -> None:
    """One warning, however many fits did not converge."""
    estimates, counts = study.estimates, count_statuses(study)
    failures = {status: count for status, count in counts.items() if status != "converged"}
    if not failures:
        return
    message = explain(study, 0)
    if study.recipe.grouping is not None:
        message = (
            f"{sum(failures.values()):,} of {estimates.count:,} fits did not converge: "
            f"{', '.join(f'{count:,} {status}' for status, count in failures.items())}. "
            "glance() gives each one's status."
        )
        if estimates.separations:
            diverging = [study.names[j] for j in np.flatnonzero(estimates.limits.any(0))]
            message += f" Separation leaves no finite estimate of {listing(diverging, 12)} in some."
            message += f" {_separation_remedy(study)}."
    warn(str(message), SeparationWarning if list(failures) == ["separation"] else ConvergenceWarning)
