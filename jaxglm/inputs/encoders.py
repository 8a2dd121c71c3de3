"""Encoders turn named variables into the columns of a design, for the training rows and for new ones."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxglm.execution.blocks import Compressed
from jaxglm.execution.columns import Columns
from jaxglm.execution.resident import Resident, is_resident
from jaxglm.execution.sizes import spans
from jaxglm.execution.threads import in_parallel
from jaxglm.inputs.frames import Frame, is_frame
from jaxglm.inputs.variables import Variable, as_array


class Term(NamedTuple):
    """Columns that enter or leave a model together."""

    name: str
    columns: list[str]
    dtypes: list[np.dtype]
    """Those of the variables behind it, which limit its precision."""
    is_intercept: bool = False
    is_factor: bool = False


INTERCEPT = Term("Intercept", ["Intercept"], [], is_intercept=True)


class Encoder:
    """Reading has two stages, so that rows with any value missing can be dropped together in between."""

    terms: list[Term]
    """Known once the training rows are encoded."""
    selected: np.ndarray | None = None
    """For a refit, which of the encoded columns the model keeps. `terms` then lists only those."""

    def read(self, data: Any) -> tuple[Frame, list[Variable]]:
        """The frame of some data, and the variables that the encoder needs from it."""
        raise NotImplementedError

    def encode(self, variables: list[Variable], index: np.ndarray | None, rows: int) -> Columns:
        """The columns of the chosen rows (None for all), which are complete and number `rows`."""
        raise NotImplementedError

    def not_in_design(self, variables: list[Variable]) -> dict[str, Variable]:
        """Copies of the training variables that are not simply columns of the design."""
        return {}

    def for_training_rows(self) -> "Encoder":
        """An encoder for reading the training rows again, on which even a term that depends on all of them holds."""
        return self


class ArrayEncoder(Encoder):
    """The columns of X as they are, after an optional intercept. A table's columns are matched by name."""

    def __init__(self, title: str, intercept: bool) -> None:
        self.title, self.intercept = title, intercept
        self.names: list[str] | None = None
        self.named = False

    def read(self, data: Any) -> tuple[Frame, list[Variable]]:
        if scipy.sparse.issparse(data):
            sparse = _read_sparse(self.title, data)
            self._match(data.shape[1], None)
            return Frame({}, data.shape[0]), [sparse]
        if is_resident(data) and data.ndim == 2:
            self._match(data.shape[1], None)
            return Frame({}, len(data)), [Variable(self.title, data, _missing_resident_rows(self.title, data))]
        if is_frame(data):
            frame = Frame(data)
            names = self.names if self.named else frame.names
            assert names is not None
            self._match(len(names), names)
            return frame, [frame.column(name, "the model") for name in names]
        matrix = as_array(self.title, data)
        matrix = matrix[:, None] if matrix.ndim == 1 else matrix
        if matrix.ndim != 2:
            raise ValueError(f"{self.title} must be a matrix, but has shape {matrix.shape}")
        self._match(matrix.shape[1], None)
        frame = Frame({}, len(matrix))
        frame.index = getattr(data, "index", None) if hasattr(data, "iloc") else None
        if matrix.dtype.kind not in "biuf":
            return frame, [frame.loose(f"column {j} of {self.title}", column) for j, column in enumerate(matrix.T)]
        return frame, [Variable(self.title, matrix, _missing_rows(self.title, matrix))]

    def unchecked_columns(self, data: Any) -> Columns | None:
        """Those of a plain matrix of floats that has the fit's width, whatever its values. None for other data."""
        is_plain = type(data) is np.ndarray and data.dtype.kind == "f" and data.shape[1:] == (len(self.names or ()),)
        return Columns([*[1.0] * self.intercept, data], len(data)) if is_plain and self.selected is None else None

    def _match(self, width: int, names: list[str] | None) -> None:
        if self.names is None:
            self.names, self.named = names or [f"x{j}" for j in range(width)], names is not None
        elif width != len(self.names):
            raise ValueError(f"{self.title} must have {len(self.names)} columns, as in the fit, but has {width}")

    def encode(self, variables: list[Variable], index: np.ndarray | None, rows: int) -> Columns:
        assert self.names is not None
        blocks: list[Any] = [variable.values for variable in variables]
        for variable in variables:
            if variable.kind != "numbers" and rows:
                raise ValueError(f"{variable.title} must be numeric, but holds {variable.kind}; use glm for factors")
            if variable.values.ndim == 1 and rows:
                variable.require(~np.isinf(variable.values), "finite")
        if not hasattr(self, "terms"):
            dtypes = [block.dtype for block in blocks for _ in range(block.shape[1] if block.ndim == 2 else 1)]
            shared = {dtype: [dtype] for dtype in set(dtypes)}  # thousands of lists would wake the garbage collector
            self.terms = [INTERCEPT] * self.intercept + [
                Term(name, [name], shared[dtype]) for name, dtype in zip(self.names, dtypes, strict=True)
            ]
        every = blocks[0].shape[0] if blocks else rows
        blocks = [Compressed(block) if scipy.sparse.issparse(block) else block for block in blocks]
        whole = Columns([*[1.0] * self.intercept, *blocks], every)
        if blocks and is_resident(blocks[0]):
            whole = Resident(blocks[0], self.intercept)
        return whole if index is None else whole.view(index)


def _read_sparse(title: str, data: Any) -> Variable:
    if data.ndim != 2 or data.dtype.kind not in "biuf":
        raise ValueError(f"{title} must be a real matrix, but has shape {data.shape} and dtype {data.dtype}")
    matrix = data if data.format == "csr" else data.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    matrix, missing = scipy.sparse.csr_array(matrix), None
    if not np.isfinite(matrix.data.sum()):
        entries = np.flatnonzero(~np.isfinite(matrix.data))
        rows, infinite = matrix.indptr.searchsorted(entries, "right") - 1, np.isinf(matrix.data[entries])
        if infinite.any():
            row, column = rows[infinite][0], matrix.indices[entries[infinite][0]]
            raise ValueError(f"{title} must be finite, but is infinite in row {row}, column {column}")
        missing = np.isin(np.arange(matrix.shape[0]), rows)
    return Variable(title, matrix, missing)


def _missing_resident_rows(title: str, matrix: Any) -> np.ndarray | None:
    if np.isfinite(matrix.sum()):
        return None
    rows = np.flatnonzero(~np.isfinite(matrix.sum(1)))
    missing = np.zeros(len(matrix), bool)
    missing[rows] = _check_rows(title, np.asarray(matrix[rows]), rows)
    return missing


def _check_rows(title: str, values: np.ndarray, rows: Any) -> np.ndarray:
    """Refuse infinite values, and say which of these rows are missing."""
    if len(infinite := np.argwhere(np.isinf(values))):
        row, column = infinite[0]
        raise ValueError(f"{title} must be finite, but is infinite in row {rows[row]}, column {column}")
    return np.isnan(values).any(1)


def _missing_rows(title: str, matrix: np.ndarray) -> np.ndarray | None:
    if matrix.dtype.kind != "f" or not matrix.size:
        return None
    pieces = spans(len(matrix), max((1 << 20) // matrix.shape[1], 1))
    missing = np.zeros(len(matrix), bool)
    # A sum is the cheapest test, and nearly always passes.
    for piece, total in zip(pieces, in_parallel(lambda span: np.einsum("ij->", matrix[span]), pieces), strict=True):
        if not np.isfinite(total):
            missing[piece] = _check_rows(title, matrix[piece], range(piece.start, piece.stop))
    return missing if missing.any() else None
