"""Telling labels from measurements and IDs that were saved as text."""

import re
import unicodedata

from jaxglm.alerts import listing
from jaxglm.inputs.limits import MAX_COEFFICIENTS
from jaxglm.inputs.variables import Variable

MISSING_MARKERS = frozenset(
    {"na", "n/a", "n.a.", "<na>", "nan", "null", "none", "missing", "unknown", "-", "--", ".", "?"}
    | {"#n/a", "#value!", "#div/0!"}
)
_NUMBER = re.compile(
    r"""[(+\-\u2212]? [$€£¥]? \s? [+\-]?               # sign and currency
        (\d+ ([.,'\s]\d+)* \.? | [.,]\d+) (e[+\-]?\d+)?  # digits, with any country's separators
        \s? [%$€£¥)]?
      | [+\-]?inf""",
    re.IGNORECASE | re.VERBOSE,
)
_MANY_LEVELS = 30


def as_factor_advice(name: str) -> str:
    """How to insist, in a formula, that a column is a factor."""
    return f"write C({name if name.isidentifier() else f'`{name}`'}) if it is a factor"


def check_labels(variable: Variable, remedy: str) -> None:
    """Refuse plain text that would make a factor only by accident. `remedy` says how to insist."""
    check_not_numbers(variable, remedy)
    seen: dict[str, str] = {}
    for level in _text_levels(variable):
        if (twin := seen.setdefault(_appearance(level), level)) != level:
            raise ValueError(
                f"{variable.title} has labels that differ only by spaces or by how their letters are encoded "
                f"({twin!a} and {level!a}); make them the same, or {remedy}"
            )


def _appearance(label: str) -> str:
    """The same for labels that look alike when printed."""
    return " ".join(unicodedata.normalize("NFKC", label).split())


def _text_levels(variable: Variable) -> list[str]:
    """Empty for a declared factor. More than a model can have are refused anyway, and a sample tells why."""
    if not variable.is_text:
        return []
    levels = variable.values.categories
    return levels[:: len(levels) // (MAX_COEFFICIENTS + 1) + 1].tolist()


def check_not_numbers(variable: Variable, remedy: str) -> None:
    """Refuse plain text that is really measurements, such as "1,5", or numbers mixed with "n/a"."""
    stripped = [level.strip() for level in _text_levels(variable)]
    numbers = [level for level in stripped if _NUMBER.fullmatch(level)]
    others = [level for level in stripped if not _NUMBER.fullmatch(level)]
    words = sum(level.casefold() not in MISSING_MARKERS for level in others)
    # A few stray entries, such as "<0.5", do not make a factor of many numbers. "0", "1", "2", "3+" is one.
    measured = len(numbers) > _MANY_LEVELS or not all(number.isdigit() for number in numbers)
    if numbers and (not words or (measured and len(numbers) >= 4 * words)):
        mixed = f", mixed with {listing([*map(repr, others)], 3)}" if others else ""
        raise ValueError(
            f"{variable.title} is text that looks like numbers ({', '.join(map(repr, numbers[:3]))}{mixed}); "
            f"convert it to numbers, or {remedy}"
        )


def check_not_id(name: str, variable: Variable) -> None:
    """Refuse plain text with a label of its own for nearly every row: an ID, a timestamp or a comment."""
    levels, rows = len(variable.values.categories), len(variable.values)
    if variable.is_text and levels > max(_MANY_LEVELS, 0.9 * rows):
        raise ValueError(
            f"{variable.title} has {levels:,} different labels in {rows:,} rows, and each would get a coefficient; "
            f"drop it if it is an ID, convert it if it holds dates or measurements, or {as_factor_advice(name)}"
        )
