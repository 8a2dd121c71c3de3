"""The labels of `by=`, `cluster=` and `absorb=`."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.inputs.frames import Frame
from jaxglm.inputs.variables import Variable


class Grouping(NamedTuple):
    """The distinct labels, sorted."""

    names: list[str]
    """A heading for each column of labels."""
    keys: pd.Index
    by_name: bool
    """Whether the names are columns of the data."""

    @property
    def labels(self) -> list[Hashable]:
        """One per group: a tuple if there are several columns."""
        return self.keys.tolist()

    def find(self, variables: list[Variable]) -> tuple[np.ndarray, pd.Index]:
        """Each row's position among the rows' own distinct labels, and those labels."""
        if len(variables) != len(self.names):
            raise ValueError(f"by must have {len(self.names)} columns, as in the fit, but has {len(variables)}")
        return factorize(variables)


def read_by(frame: Frame, by: Any, option: str = "by") -> tuple[list[str], list[Variable], bool]:
    """Headings, variables, and whether they were named. `by` is a name, an array, or a list of either."""
    listed = isinstance(by, list | tuple) and len(by) > 0
    named = (
        listed and all(isinstance(part, str) for part in by) and (set(by) <= set(frame.names) or len(by) != frame.rows)
    )
    if named or (listed and any(np.ndim(part) == 1 and not isinstance(part, tuple) for part in by[:8])):
        sources = list(by)
    else:
        sources = list(by.T) if isinstance(by, np.ndarray) and by.ndim == 2 else [by]
    names = [
        source if isinstance(source, str) else f"group{number or ''}"
        for number, source in enumerate(sources, len(sources) > 1)
    ]
    return (
        names,
        [frame.option(option, source) for source in sources],
        all(isinstance(source, str) for source in sources),
    )


def read_clusters(cluster: Any, data: Any, rows: int, index: np.ndarray | None) -> np.ndarray | None:
    """The cluster of each row that a fit used, from a label for each of the `rows` that it was given."""
    if isinstance(cluster, str) != (data is not None):
        raise ValueError("give cluster a label for each row, or the name of a column together with data")
    if cluster is None:
        return None
    frame = Frame({} if data is None else data, rows)
    if frame.rows != rows:
        raise ValueError(f"data must be the {rows:,} rows that the fit was given, but has {frame.rows:,}")
    variable = frame.option("cluster", cluster)
    if variable.missing is not None and variable.missing[... if index is None else index].any():
        raise ValueError(f"{variable.title} is missing in some rows that the fit used")
    return cluster_codes([variable.take(index)])[0]


def cluster_codes(variables: list[Variable]) -> tuple[np.ndarray, ...]:
    """`Sample.clusters`, from no, one or two labels for each row."""
    if len(variables) > 2:
        raise ValueError(f"cluster takes one or two columns, not {len(variables)}")
    codes = []
    for variable in variables:
        own, labels = _factorize(variable)
        if len(labels) < 2:
            raise ValueError(f"{variable.title} must have at least two clusters")
        codes.append(own.astype(np.int64))
    return (*codes, combine_codes(*codes)) if len(codes) == 2 else tuple(codes)


def combine_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A code for each pair that occurs, in order."""
    return pd.factorize(first.astype(np.int64) * (int(second.max(initial=0)) + 1) + second, sort=True)[0]


def factorize(variables: list[Variable]) -> tuple[np.ndarray, pd.Index]:
    """Each row's group, and the groups' labels in order."""
    parts = [_factorize(variable) for variable in variables]
    if len(parts) == 1:
        return parts[0]
    codes = parts[0][0]
    for more, _ in parts[1:]:
        codes = combine_codes(codes, more)
    example = np.zeros(codes.max(initial=-1) + 1, int)
    example[codes] = np.arange(len(codes))
    return codes, pd.MultiIndex([labels for _, labels in parts], [part[example] for part, _ in parts])


def _factorize(variable: Variable) -> tuple[np.ndarray, pd.Index]:
    values = variable.values
    if variable.kind == "labels":
        return values.codes, values.categories
    if values.dtype.kind in "iu" and len(values) and values.min() >= 0 and values.max() < 4 * len(values):
        present = np.bincount(values) > 0
        return (present.cumsum(dtype=np.int32) - 1).take(values), pd.Index(np.flatnonzero(present))
    codes, labels = pd.factorize(values, sort=True)
    return codes, pd.Index(labels)
