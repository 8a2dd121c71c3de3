"""The warnings that jaxglm gives, and helpers for wording messages."""

import difflib
import sys
import warnings
from collections.abc import Iterable, Sequence
from types import FrameType


class ConvergenceWarning(UserWarning):
    """A fit ended with a status other than "converged"."""


class SeparationWarning(ConvergenceWarning):
    """Some coefficients are infinite, because the predictors fit some responses perfectly."""


class PredictionWarning(UserWarning):
    """Some predictions are NaN, because the fit does not determine them."""


def outside_frame() -> tuple[FrameType, int]:
    """The nearest frame that is not jaxglm's own, and how far above the caller it is."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in (
        "jaxglm",
        "contextlib",
        "functools",
    ):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line."""
    warnings.warn(message, category, stacklevel=outside_frame()[1] + 1)


def listing(items: Sequence[object], most: int = 6) -> str:
    """The first few items, and a count of the rest."""
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    folded = {candidate.casefold().strip(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.casefold(), folded, 1)
    return f"; did you mean {folded[matches[0]]!r}?" if matches else f"; there are: {listing([*folded.values()], 12)}"
