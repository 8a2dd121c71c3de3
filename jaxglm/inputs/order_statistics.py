"""Exact quantiles of a column that can be read many times, but never held."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxglm.execution.mesh import gathered

_DIGIT = 16
_SIGN = np.uint64(1 << 63)
WINDOW = 1 << 22
"""How many distinct values are held at a time."""


class Column(NamedTuple):
    """`parts()` yields this process's values. Every statistic is over those of all the processes."""

    parts: Callable[[], Iterator[np.ndarray]]

    def reduce(self, of_part: Callable[[np.ndarray], Any], merge: Callable[[Any, Any], Any] = np.add) -> Any:
        """One pass."""
        own = None
        for found in (of_part(part) for part in self.parts() if len(part)):
            own = found if own is None else merge(own, found)
        return functools.reduce(merge, [found for found in gathered(own) if found is not None])

    def extremes(self) -> tuple[float, float]:
        """The least and the greatest value."""
        negated, greatest = self.reduce(lambda x: np.array([-x.min(), x.max()]), np.maximum)
        return float(-negated), float(greatest)

    def between(self, lower: float, upper: float) -> "Column":
        """The values in a closed interval."""
        return Column(lambda: (x[(x >= lower) & (x <= upper)] for x in self.parts()))

    def quantiles(self, count: int) -> list[float]:
        """So many equally spaced inner quantiles, as NumPy interpolates them. It takes five passes."""
        return _interpolated(count, self.reduce(len), self._at_ranks) if count else []

    def _at_ranks(self, ranks: np.ndarray) -> np.ndarray:
        """Each pass settles the next digit of every wanted value, from a histogram of those that match so far."""
        prefixes, ranks = np.zeros(len(ranks), np.uint64), ranks.copy()
        for shift in range(64 - _DIGIT, -1, -_DIGIT):
            distinct, owners = np.unique(prefixes, return_inverse=True)
            counts = self.reduce(functools.partial(_next_digits, distinct, shift))
            for number, own in enumerate(counts[owners]):
                digit = own.cumsum().searchsorted(ranks[number], "right")
                ranks[number] -= own[:digit].sum()
                prefixes[number] = int(prefixes[number]) << _DIGIT | int(digit)
        return np.where(prefixes >= _SIGN, prefixes ^ _SIGN, ~prefixes).view(float)

    def distinct_quantiles(self, count: int) -> list[float]:
        """The same over the distinct values. It takes a pass for each `WINDOW` of them, and one for each quantile."""
        window, floors = functools.lru_cache(1)(self._distinct_above), [-np.inf]
        while count and len(last := window(floors[-1])) == WINDOW:
            floors.append(last[-1])

        def at_ranks(ranks: np.ndarray) -> np.ndarray:
            return np.array([window(floors[rank // WINDOW])[rank % WINDOW] for rank in ranks])

        return _interpolated(count, (len(floors) - 1) * WINDOW + len(last), at_ranks) if count else []

    def _distinct_above(self, floor: float) -> np.ndarray:
        """The least `WINDOW` of them."""
        parts, ceiling, waiting = [np.empty(0)], np.inf, 0
        for x in self.parts():
            parts.append(x[(x > floor) & (x < ceiling)])
            if (waiting := waiting + len(parts[-1])) > WINDOW:
                parts, waiting = [_least(parts)], 0
                ceiling = parts[0][-1] if len(parts[0]) == WINDOW else np.inf
        return _least(gathered(_least(parts)))


def _least(parts: list[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate(parts))[:WINDOW].copy()


def _next_digits(prefixes: np.ndarray, shift: int, x: np.ndarray) -> np.ndarray:
    bits = np.ascontiguousarray(x).view(np.uint64)
    keys = np.where(bits >= _SIGN, ~bits, bits ^ _SIGN) >> shift  # whole numbers in the order of the floats
    leading, digits = keys >> _DIGIT, (keys % (1 << _DIGIT)).astype(np.intp)
    return np.array([np.bincount(digits[leading == prefix], minlength=1 << _DIGIT) for prefix in prefixes])


def _interpolated(count: int, size: int, at_ranks: Callable[[np.ndarray], np.ndarray]) -> list[float]:
    below, fractions = np.divmod(np.linspace(0, 1, count + 2)[1:-1] * (size - 1), 1)
    pairs = at_ranks(np.minimum(below.astype(int)[:, None] + [0, 1], size - 1).ravel()).reshape(-1, 2)
    return [float(np.quantile(pair, fraction)) for pair, fraction in zip(pairs, fractions, strict=True)]
