"""Telling labels from measurements that were saved as text."""

import re

from jaxglm.alerts import listing
from jaxglm.inputs.variables import Variable

MISSING_MARKERS = frozenset(
    [
        "na",
        "n/a",
        "n.a.",
        "#n/a",
        "<na>",
        "nan",
        "null",
        "none",
        "missing",
        "unknown",
        "-",
        "--",
        ".",
        "?",
        "#value!",
        "#div/0!",
    ]
)
_NUMBER = re.compile(
    r"[(+\-\u2212]?[$€£¥]?\s?[+\-]?(\d+([.,'\s]\d+)*\.?|[.,]\d+)(e[+\-]?\d+)?\s?[%$€£¥)]?|[+\-]?inf", re.I
)


def check_labels(variable: Variable, remedy: str) -> None:
    """Refuse plain text that would make a factor only by accident. `remedy` says how to insist."""
    if not variable.is_text:
        return
    levels = variable.values.categories.tolist()
    stripped = [level.strip() for level in levels]
    numbers = [level for level in stripped if _NUMBER.fullmatch(level)]
    markers = [level for level in stripped if level.casefold() in MISSING_MARKERS]
    words = len(levels) - len(numbers) - len(markers)
    # A few stray entries, such as "<0.5", do not make a factor of many numbers. "0", "1", "2", "3+" is one.
    measured = len(numbers) > 30 or not all(number.isdigit() for number in numbers)
    if numbers and (not words or (measured and len(numbers) >= 4 * words)):
        others = [repr(level) for level in stripped if not _NUMBER.fullmatch(level)]
        mixed = f", mixed with {listing(others, 3)}" if others else ""
        raise ValueError(
            f"{variable.title} is text that looks like numbers ({listing([repr(n) for n in numbers], 3)}{mixed}); "
            f"convert it to numbers, or {remedy}"
        )
    if len(set(stripped)) < len(levels):
        padded = [repr(level) for level in levels if level != level.strip()]
        raise ValueError(
            f"{variable.title} has labels that differ only by spaces ({listing(padded, 3)}); strip them, or {remedy}"
        )
