"""From a response column to the numbers that a family takes."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxglm.alerts import listing
from jaxglm.families import Likelihood
from jaxglm.families.multinomial import Classes
from jaxglm.inputs.text import MISSING_MARKERS, check_not_numbers
from jaxglm.inputs.variables import Variable

_AFFIRMATIVE = frozenset(["yes", "true", "y", "t", "1", "1.0"])
_NEGATIVE = frozenset(["no", "false", "n", "f", "0", "0.0"])
_MARKERS = MISSING_MARKERS - {"none", "-"}  # these two are outcomes in none/some and -/+
_MAX_CLASSES = 1000


class Response(NamedTuple):
    """A response as numbers, with the family that knows its levels."""

    y: np.ndarray
    family: Likelihood
    event: str | None = None
    """The label that counts as 1, if a binary response came as labels."""


def read_response(
    variable: Variable, index: np.ndarray | None, family: Likelihood, trials: np.ndarray | None
) -> Response:
    """Read these rows (None for all) of a response, and check them against the family."""
    declared, variable = variable.values, variable.take(index)
    if family.response in ("classes", "ranks"):
        return _classes(variable, family)
    if family.response == "binary" and trials is None and variable.kind == "labels":
        return _binary(variable, declared.categories, family)
    y = variable.numbers()
    if trials is not None:
        variable.require((y >= 0) & (y <= trials), "a count of successes between 0 and trials")
        if family.has_density:
            variable.require(
                abs(y - y.round()) < 1e-6, "a whole count of successes (for proportions, give the trials as weights=)"
            )
        y /= trials
    variable.require(family.in_support(y), f"{family.support} for the {family.name} family")
    return Response(y, family, "True" if family.response == "binary" and variable.values.dtype == bool else None)


def response_values(variable: Variable, family: Likelihood) -> np.ndarray:
    """Responses to compare with a fitted distribution: numbers as they are, classes by position, NaN if missing."""
    if not family.classes:
        return variable.numbers_or_nan()
    values = np.full(len(variable.values), np.nan)
    present = None if variable.missing is None else np.flatnonzero(~variable.missing)
    values[... if present is None else present] = _classes(variable.take(present), family).y
    return values


def _binary(variable: Variable, declared: pd.Index, family: Likelihood) -> Response:
    """The event is the affirmative label, or else the second. Letter case and padding do not count."""
    labels = variable.values
    used = [_folded(level) for level in labels.categories]
    spelling = {_folded(level): str(level) for level in (*declared, *labels.categories)}
    # If only one of two declared outcomes occurs, the other still tells which is the event.
    levels = list(spelling if len(spelling) == 2 and len(set(used)) == 1 else dict.fromkeys(used))
    levels = sorted(levels) if variable.is_text else levels

    has_marker = not _MARKERS.isdisjoint(levels)
    if set(levels) <= _AFFIRMATIVE | _NEGATIVE:
        events = [level for level in levels if level in _AFFIRMATIVE]
    elif len(levels) == 2 and not has_marker:
        check_not_numbers(variable, "make it a categorical if these are labels")
        # A lone letter or digit is too weak a sign: "t" and "w" may be two teams.
        first, second = levels
        events = [first if first in ("yes", "true") or second in ("no", "false") else second]
    else:
        remedy = "turn the missing-value marker into a real missing value" if has_marker else "recode it as 0 and 1"
        raise ValueError(
            f"{variable.title} must have two outcomes for the {family.name} family, but has "
            f"{listing([repr(spelling[level]) for level in levels])}; {remedy}"
        )
    y = np.array([level in events for level in used], float)[labels.codes]
    return Response(y, family, " or ".join(spelling[level] for level in events) or f"not {spelling[levels[0]]}")


def _folded(label: Hashable) -> str:
    return str(label).strip().casefold()


def _classes(variable: Variable, family: Likelihood) -> Response:
    codes, distinct = pd.factorize(variable.values, sort=True)
    found: list[Hashable] = distinct.tolist()
    assert isinstance(family, Classes)
    levels = family.levels
    if levels is None:
        if variable.kind == "numbers" and variable.values.dtype.kind == "f":
            variable.require(variable.values % 1 == 0, f"labels or whole numbers for the {family.name} family")
            found = [int(level) for level in distinct]
        if not 2 <= len(found) <= _MAX_CLASSES:
            raise ValueError(
                f"{variable.title} must have 2 to {_MAX_CLASSES} classes, but has {len(found):,}: {listing(found)}"
            )
        if family.response == "ranks" and variable.is_text and len(found) > 2:
            raise ValueError(
                f"{variable.title} is text, which has no order; make it an ordered categorical, "
                f"or pass families.{family.name}(levels=[lowest, ..., highest])"
            )
        levels = tuple(found)
    position = {level: number for number, level in enumerate(levels)}
    if unknown := [repr(level) for level in found if level not in position]:
        raise ValueError(f"{variable.title} has classes that are not among the family's levels: {listing(unknown)}")
    return Response(np.array([position[level] for level in found], float)[codes], family.with_levels(levels))
