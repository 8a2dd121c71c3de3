"""Matrices with a column for each of many fits: responses, offsets, candidates."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import scipy.sparse

from jaxglm.execution.problem import is_constant
from jaxglm.execution.sizes import spans
from jaxglm.execution.threads import for_each, in_parallel
from jaxglm.families import Likelihood
from jaxglm.inputs.frames import Frame, is_frame
from jaxglm.inputs.sample import Sample
from jaxglm.inputs.variables import Variable, as_array


class Stack(Protocol):
    """Gives the values of some fits in each of the sample's rows, shape (fits, n)."""

    def __getitem__(self, fits: np.ndarray, /) -> np.ndarray: ...


class Cells(NamedTuple):
    """What differs between fits that share their rows. NaN marks a cell that is missing."""

    y: Stack | None = None
    freq_weights: Stack | None = None
    trials: Stack | None = None
    offset: Stack | None = None
    """Added to the sample's own."""
    column: Stack | None = None
    """A further column of the design."""
    has_gaps: bool = False


class Matrix:
    """A dense or sparse matrix, or a table of numbers, as a `Stack` of its columns."""

    def __init__(self, title: str, data: Any, frame: Frame) -> None:
        self.title = title
        self.index: np.ndarray | None = None
        names = None
        if is_frame(data):
            table = Frame(data)
            names = list(data.columns) if isinstance(data, pd.DataFrame) else table.names
            if isinstance(data, pd.DataFrame) and len(data) == frame.rows and names:
                frame.loose(title, data.iloc[:, 0])  # refuses an index in another order
            plain = isinstance(data, pd.DataFrame) and all(
                isinstance(d, np.dtype) and d.kind in "iuf" for d in set(data.dtypes)
            )
            data = (
                data.to_numpy() if plain else np.array([table.column(name).numbers_or_nan() for name in table.names]).T
            )
        self.values = scipy.sparse.csr_array(data.T) if scipy.sparse.issparse(data) else as_array(title, data).T
        if self.values.ndim != 2 or self.values.shape[1] != frame.rows or not self.values.shape[0]:
            raise ValueError(
                f"{title} must have {frame.rows:,} rows and a column for each fit, "
                f"but has shape {self.values.shape[::-1]}"
            )
        if self.values.dtype.kind not in "biuf":
            raise ValueError(f"{title} must be numeric, but has dtype {self.values.dtype}")
        self.labels = pd.RangeIndex(self.values.shape[0]) if names is None else pd.Index(names, tupleize_cols=False)
        if self.labels.has_duplicates:
            raise ValueError(f"{title} has more than one column named {self.labels[self.labels.duplicated()][0]!r}")

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, fits: np.ndarray | slice) -> np.ndarray:
        values = self.values[fits]
        values = values if isinstance(values, np.ndarray) else values.toarray()
        return values if self.index is None else values[:, self.index]

    def spans(self) -> list[slice]:
        """Its columns, a cache-sized few at a time."""
        return spans(len(self), max((1 << 17) // self.values.shape[1], 16))

    def keep(self, index: np.ndarray | None, *, copy: bool) -> "Matrix":
        """Use only these rows (None for all). With `copy`, later edits of the caller's matrix change nothing."""
        self.index = index
        if copy and isinstance(self.values, np.ndarray):
            own = np.empty((len(self), self.values.shape[1] if index is None else len(index)), self.values.dtype)
            for_each(lambda span: np.copyto(own[span], self[span]), self.spans())
            self.values, self.index = own, None
        elif copy:
            self.values = self.values.copy()
        return self

    def require(self, holds: Any, requirement: str) -> bool:
        """Refuse the matrix unless `holds(values, span)` in each cell that is not missing. Say whether any is."""

        def check(span: slice) -> bool:
            values = self[span]
            valid = holds(values, span)
            if valid.all():
                return False
            valid |= np.isnan(values)
            column = valid.all(1).argmin()
            label = self.labels[span].tolist()[column]
            Variable(f"column {label!r} of {self.title}", values[column]).require(valid[column], requirement)
            return True

        return any(list(in_parallel(check, self.spans())))


class _Offsets(NamedTuple):
    offset: Matrix | None
    exposure: Matrix | None

    def __getitem__(self, fits: np.ndarray) -> Any:  # type: ignore[override]
        return (0 if self.offset is None else self.offset[fits]) + (
            0 if self.exposure is None else np.log(self.exposure[fits], dtype=float)
        )


def per_cell_options(options: dict[str, Any], frame: Frame, labels: pd.Index) -> dict[str, Matrix]:
    """Take out of `options` those that have a value for each cell, rather than for each row."""
    found, responses = {}, len(labels)
    for name in ("offset", "exposure", "trials"):
        shape: Any = getattr(options.get(name), "shape", ())
        if len(shape) == 2 and (shape[1] != 1 or responses == 1):
            found[name] = Matrix(name, options.pop(name), frame)
            if len(found[name]) != responses:
                raise ValueError(f"{name} must have {responses:,} columns, one for each response, but has {shape[1]:,}")
            if not found[name].labels.equals(labels) and found[name].labels.isin(labels).all():
                raise ValueError(f"{name} has the responses' columns in another order; reorder them")
    return found


def offset_cells(matrices: dict[str, Matrix]) -> tuple[Stack | None, bool]:
    """The sum of per-cell offsets and log exposures, and whether any is missing."""
    offset, exposure = matrices.get("offset"), matrices.get("exposure")
    gaps = offset is not None and offset.require(lambda values, _: np.isfinite(values), "finite")
    gaps |= exposure is not None and exposure.require(
        lambda values, _: (values > 0) & (values < np.inf), "finite and above zero"
    )
    return (None if offset is exposure is None else _Offsets(offset, exposure)), gaps


def response_cells(responses: Matrix, matrices: dict[str, Matrix], sample: Sample, family: Likelihood) -> Cells:
    """Check the responses, and whatever else has a value for each cell."""
    offset, gaps = offset_cells(matrices)
    trials = matrices.get("trials")
    if trials is not None:
        trials.require(lambda values, _: (values >= 0) & (values < np.inf), "finite and not negative")
        gaps |= any(not (trials[span] > 0).all() for span in trials.spans())
    if trials is None and is_constant(sample.trials):
        gaps |= responses.require(
            lambda values, _: family.in_support(values), f"{family.support} for the {family.name} family"
        )
    else:

        def is_count(values: np.ndarray, span: slice) -> np.ndarray:
            whole = (values % 1 == 0) | (not family.has_density)
            return whole & (values >= 0) & ~(values > (sample.trials if trials is None else trials[span]))

        gaps |= responses.require(is_count, "a count of successes between 0 and trials")
    return Cells(responses, None, trials, offset, None, gaps)
