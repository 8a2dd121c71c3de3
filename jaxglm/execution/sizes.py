"""Cutting work into parts, of a few sizes."""

import numpy as np


def spans(count: int, size: int) -> list[slice]:
    """Consecutive slices that cover `range(count)`."""
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


def round_up(value: float, steps_per_doubling: int = 1) -> int:
    """The next rung of a ladder, so that similar problems share a shape."""
    unit = max(2 ** int(np.log2(max(value, 1))) // steps_per_doubling, 1)
    return int(-(-max(value, 1) // unit) * unit)
