"""Some complete rows of a stream, as the variables that a model reads, and how to cut and join them."""

import functools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from jaxglm.alerts import listing
from jaxglm.execution.blocks import Index
from jaxglm.execution.sizes import spans
from jaxglm.inputs.variables import Variable, used_levels
from jaxglm.programs import on_cpu
from jaxglm.rows import block_size

PART_CELLS = 1 << 22
_FOLDS = 1021
Key = tuple[str, Any]
"""A role, such as "column", "X" or "offset", and a name or a number within it."""


class Records(NamedTuple):
    """Every variable has the same rows, and no missing value."""

    title: str
    """What messages call the place that they came from."""
    variables: dict[Key, Variable]
    rows: int

    def role(self, role: str) -> list[Variable]:
        """The variables that play a role, in order."""
        return [variable for (own, _), variable in self.variables.items() if own == role]

    @property
    def entries(self) -> float:
        """How many values a row stores, on average."""
        return sum(variable.values.size for variable in self.variables.values()) / max(self.rows, 1)

    def take(self, index: Index) -> "Records":
        """Some of the rows. Declared levels stay, used or not, since they hold the order."""

        def take(variable: Variable) -> Variable:
            values = variable.values[index]
            return variable._replace(values=used_levels(values) if variable.is_text else values, missing=None)

        rows = len(range(self.rows)[index] if isinstance(index, slice) else index)
        return Records(self.title, {key: take(variable) for key, variable in self.variables.items()}, rows)


def checksum(values: Any, before: int) -> int:
    """A number that changes when any value does. It goes on from that of the rows before."""
    if scipy.sparse.issparse(values):
        parts = [values.data, values.indices, values.indptr]
    elif isinstance(values, pd.Categorical):
        parts = [pd.util.hash_array(values.categories.to_numpy(), categorize=False)[values.codes]]
    elif isinstance(values, pd.Index):
        parts = [pd.util.hash_pandas_object(values).to_numpy()]
    elif values.ndim == 1 or values.itemsize > 8:
        parts = [values]
    else:  # most of the bytes. Folding them into a prime number of sums is several times faster than a CRC
        words = values.ravel("A").view(f"u{values.itemsize}")
        rest = len(words) % _FOLDS
        parts = [words[: rest + _FOLDS], words[rest:].reshape(-1, _FOLDS).sum(0, words.dtype)]
    return functools.reduce(lambda total, part: zlib.crc32(np.ascontiguousarray(part).data, total), parts, before)


def joined(parts: list[Records]) -> Records:
    """The rows of each in turn."""
    if len(parts) == 1:
        return parts[0]
    first, last = parts[0], parts[-1]
    variables = {key: _joined([part.variables[key] for part in parts]) for key in first.variables}
    title = first.title if first.title == last.title else f"{first.title} to {last.title}"
    return Records(title, variables, sum(part.rows for part in parts))


def _joined(variables: list[Variable]) -> Variable:
    first, parts = variables[0], [variable.values for variable in variables]
    if scipy.sparse.issparse(first.values):
        return first._replace(values=scipy.sparse.vstack(parts, "csr"))
    if first.kind != "labels":
        return first._replace(values=np.concatenate(parts) if first.kind == "numbers" else parts[0].append(parts[1:]))
    is_text, ordered = all(variable.is_text for variable in variables), any(part.ordered for part in parts)
    levels = _joined_levels(first.title, [part.categories for part in parts], ordered)
    codes = np.concatenate([levels.get_indexer(part.categories)[part.codes] for part in parts])
    return Variable(first.title, pd.Categorical.from_codes(codes, levels, ordered, validate=False), None, is_text)


def _joined_levels(title: str, declared: list[pd.Index], ordered: bool) -> pd.Index:
    """The order of a part that has them all. Or else sorted levels stay sorted, and others come as they appear."""
    union, longest = declared[0].append(declared[1:]).unique(), max(declared, key=len)
    if ordered:
        for levels in declared:
            positions = longest.get_indexer(levels)
            if (positions < 0).any() or (np.diff(positions) < 0).any():
                raise ValueError(
                    f"{title} is ordered as {listing(longest.tolist())} in some rows, and as "
                    f"{listing(levels.tolist())} in others; declare the same levels throughout"
                )
    if len(longest) == len(union):
        return longest
    return union.sort_values() if all(levels.is_monotonic_increasing for levels in declared) else union


def part_rows(entries: float) -> int:
    """How many rows of so many values outweigh the fixed cost of a part, in little memory."""
    return max(int(PART_CELLS / max(entries, 32)), 1)


def recut(stream: Iterable[Records]) -> Iterator[Records]:
    """The same rows in parts of a convenient size."""
    waiting: list[Records] = []
    held = 0
    for records in stream:
        size = part_rows(records.entries) if on_cpu() else block_size(1)
        is_small = records.rows < size // 4
        if is_small:
            waiting.append(records.take(np.arange(records.rows)))  # a copy, since a source may fill one buffer again
            held += records.rows
        if waiting and (held >= size // 2 or not is_small):
            yield joined(waiting)
            waiting, held = [], 0
        if not is_small:
            yield from map(records.take, spans(records.rows, size)) if records.rows > size else [records]
    if waiting:
        yield joined(waiting)
