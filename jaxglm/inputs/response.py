"""From a response column to the numbers that a family takes."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxglm.alerts import listing
from jaxglm.families import Likelihood
from jaxglm.inputs.text import MISSING_MARKERS
from jaxglm.inputs.variables import Variable

_AFFIRMATIVE = frozenset(["yes", "y", "true", "t"])
_NEGATIVE = frozenset(["no", "n", "false", "f"])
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
        return Response(*_binary(variable, declared.categories, family))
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


def _binary(variable: Variable, declared: pd.Index, family: Likelihood) -> tuple[np.ndarray, Likelihood, str]:
    labels = variable.values
    used = [str(level).strip().casefold() for level in labels.categories]
    spelt = {str(level).strip().casefold(): str(level) for level in (*declared, *labels.categories)}
    levels = sorted(set(used)) if variable.is_text else list(dict.fromkeys(used))
    if len(levels) == 1 and len(spelt) == 2:
        levels = sorted(spelt) if variable.is_text else list(spelt)

    affirmative, negative = (
        {level for level in levels if level in words} for words in (_AFFIRMATIVE | {"1"}, _NEGATIVE | {"0"})
    )
    markers = [level for level in levels if level in MISSING_MARKERS - {"none", "-"}]
    if len(affirmative) + len(negative) == len(levels) and levels != ["f"]:
        events = affirmative
    elif len(levels) == 2 and not markers:
        events = _AFFIRMATIVE.intersection(levels) or ({levels[0]} if levels[1] in ("no", "false") else {levels[1]})
    else:
        raise ValueError(
            f"{variable.title} must have two outcomes for the {family.name} family, but has "
            f"{listing([repr(spelt[level]) for level in levels])}; "
            + ("turn the missing-value marker into a real missing value" if markers else "recode it as 0 and 1")
        )
    y = np.array([level in events for level in used], float)[labels.codes]
    return y, family, " or ".join(spelt[level] for level in sorted(events)) or f"not {spelt[levels[0]]}"


def _classes(variable: Variable, family: Likelihood) -> Response:
    codes, distinct = pd.factorize(variable.values, sort=True)
    found: list[Hashable] = distinct.tolist()
    levels = family.levels  # type: ignore[attr-defined]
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
