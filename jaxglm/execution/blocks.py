"""Blocks of columns that are mostly zeros, on the host."""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np
import scipy.sparse

Index = slice | np.ndarray


def take_rows(array: np.ndarray, index: Index) -> np.ndarray:
    """`array[index]`. `take` is the faster, but first copies an array that is not contiguous."""
    if not isinstance(array, np.ndarray):  # on an accelerator
        return np.asarray(array[index])
    return array.take(index, 0) if isinstance(index, np.ndarray) and array.flags.c_contiguous else array[index]


class Slot(NamedTuple):
    """One entry in each row."""

    codes: np.ndarray
    """Its column. The block's width stands for none."""
    values: np.ndarray | None = None
    """None if they are all 1."""


class Thin:
    """A block that stores only its entries."""

    width: int

    @property
    def entries(self) -> float:
        """How many a row has, on average."""
        raise NotImplementedError

    def take(self, index: Index) -> "Thin":
        """Some of the rows. A slice may share their memory."""
        raise NotImplementedError

    def copied(self, index: np.ndarray | None) -> "Thin":
        """A copy of some rows (None for all)."""
        raise NotImplementedError

    def compressed(self) -> scipy.sparse.csr_array:
        """As a SciPy matrix, shape (n, width)."""
        raise NotImplementedError

    def times(self, coef: np.ndarray) -> np.ndarray:
        """From coefficients of shape (k, width) to predictors of shape (k, n)."""
        return (self.compressed() @ coef.T).T

    def fill(self, out: np.ndarray, index: Index) -> None:
        """Write the chosen rows, zeros and all, into `out`, shape (width, ...)."""
        chosen = self.take(index.ravel() if isinstance(index, np.ndarray) else index)
        out[...] = chosen.compressed().toarray().T.reshape(out.shape)


@dataclasses.dataclass(frozen=True)
class Coded(Thin):
    """The columns of a factor, or of its interactions, as integer codes."""

    slots: list[Slot]
    width: int
    absorbed: bool = False
    """Whether it stays coded however few its columns."""

    @classmethod
    def of_numbers(cls, columns: list[np.ndarray]) -> "Coded":
        """Plain columns, so that they can interact with a factor."""
        return cls([Slot(np.broadcast_to(np.int32(j), len(v)), v) for j, v in enumerate(columns)], len(columns))

    def crossed(self, other: "Coded") -> "Coded":
        """Every product of a column of each. This block's columns vary the faster."""
        width, slots = self.width * other.width, []
        for slow, fast in itertools.product(other.slots, self.slots):
            codes = np.minimum(slow.codes * np.int32(self.width) + fast.codes, np.int32(width))
            codes[fast.codes == self.width] = width
            given = [values for values in (slow.values, fast.values) if values is not None]
            slots.append(Slot(codes, given[0] * given[1] if len(given) == 2 else next(iter(given), None)))
        return Coded(slots, width)

    @property
    def entries(self) -> float:
        return len(self.slots)

    def take(self, index: Index) -> "Coded":
        taken = [Slot(take_rows(c, index), None if v is None else take_rows(v, index)) for c, v in self.slots]
        return Coded(taken, self.width, self.absorbed)

    def copied(self, index: np.ndarray | None) -> "Coded":
        if index is not None:
            return self.take(index)
        return Coded(
            [Slot(codes, None if v is None else v.copy()) for codes, v in self.slots], self.width, self.absorbed
        )

    def compressed(self) -> scipy.sparse.csr_array:
        """An empty slot is stored as a zero in the last column, which spares a pass to squeeze it out."""
        rows, slots = len(self.slots[0].codes), len(self.slots)
        codes, values = np.empty((rows, slots), np.int32), np.empty((rows, slots))
        for number, slot in enumerate(self.slots):
            present = slot.codes < self.width
            codes[:, number] = np.minimum(slot.codes, self.width - 1)
            values[:, number] = present if slot.values is None else present * slot.values
        pointers = np.arange(0, codes.size + 1, slots, dtype=np.int32 if codes.size < 2**31 else int)
        return scipy.sparse.csr_array((values.ravel(), codes.ravel(), pointers), (rows, self.width))

    def times(self, coef: np.ndarray) -> np.ndarray:
        table = np.concatenate([coef, np.zeros((len(coef), 1))], 1)
        terms = (table.take(c, 1) if v is None else table.take(c, 1) * v for c, v in self.slots)
        return functools.reduce(np.add, terms)

    def fill(self, out: np.ndarray, index: Index) -> None:
        columns = np.arange(self.width, dtype=np.int32).reshape(-1, *[1] * (out.ndim - 1))
        for number, (codes, values) in enumerate(self.take(index).slots):
            part = codes.reshape(out.shape[1:]) == columns
            part = part if values is None else part * values.reshape(out.shape[1:])
            out[...] = out + part if number else part


class Compressed(Thin):
    """A SciPy matrix."""

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        self.matrix, self.width = matrix, matrix.shape[1]

    @property
    def entries(self) -> float:
        return self.matrix.nnz / max(self.matrix.shape[0], 1)

    def take(self, index: Index) -> "Compressed":
        if not isinstance(index, slice):
            return Compressed(self.matrix[index])
        first, stop, _ = index.indices(self.matrix.shape[0])
        pointers, view = self.matrix.indptr[first : stop + 1], scipy.sparse.csr_array((stop - first, self.width))
        own = slice(pointers[0], pointers[-1])
        # SciPy's own slicing, and its constructor, would copy the entries.
        view.data, view.indices, view.indptr = self.matrix.data[own], self.matrix.indices[own], pointers - pointers[0]
        return Compressed(view)

    def copied(self, index: np.ndarray | None) -> "Compressed":
        return Compressed(self.matrix.copy()) if index is None else self.take(index)

    def compressed(self) -> scipy.sparse.csr_array:
        return self.matrix
