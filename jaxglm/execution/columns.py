"""The design matrix on the host: as the caller gave it, and as a fit keeps it."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from jaxglm.execution.blocks import Coded, Compressed, Index, Thin, take_rows
from jaxglm.execution.sizes import spans
from jaxglm.execution.threads import for_each
from jaxglm.rows import block_size

_TRANSPOSED_CELLS = 50_000
"""How much of a matrix can be transposed within a CPU's cache."""


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that JAX can use on the CPU without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    first = -raw.ctypes.data % 64
    return raw[first : first + size].view(dtype).reshape(shape)


class Columns:
    """Blocks of columns side by side: matrices, single columns, thin blocks, or numbers for constant columns."""

    def __init__(self, blocks: Sequence["Block"], rows: int) -> None:
        self.blocks, self.rows = list(blocks), rows
        self.width = sum(map(_block_width, blocks))

    @staticmethod
    def joined(parts: Sequence["Columns"]) -> "Columns":
        """Several sets of columns side by side."""
        return parts[0] if len(parts) == 1 else Columns(parts, parts[0].rows)

    def view(self, index: np.ndarray) -> "Columns":
        """Some of the rows, not copied."""
        return _View(self, index)

    def leaves(self) -> Iterator["Block"]:
        """The blocks, unnested as far as is needed to reach the thin ones."""
        for block in self.blocks:
            yield from block.leaves() if isinstance(block, Columns) and block.entries < block.width else [block]

    @functools.cached_property
    def entries(self) -> float:
        """How many values a row stores, on average."""
        return sum(block.entries if isinstance(block, Columns | Thin) else _block_width(block) for block in self.blocks)

    @functools.cached_property
    def is_sparse(self) -> bool:
        """Whether there are so many zeros that products should skip them."""
        last = self.blocks[-1] if self.blocks else None
        return (isinstance(last, Coded) and last.absorbed) or self.width > max(3 * self.entries, 24)

    def fill(self, out: np.ndarray, index: Index) -> None:
        """Write the chosen rows into `out`, shape (width, ...), in C order."""
        first = 0
        for block in self.blocks:
            target = out[first : first + _block_width(block)]
            first += len(target)
            if isinstance(block, Columns | Thin):
                block.fill(target, index)
            elif not isinstance(block, np.ndarray):
                target[...] = block
            elif block.ndim == 1:
                target[0] = take_rows(block, index).reshape(out.shape[1:])
            else:
                _transpose_into(target, take_rows(block, index).reshape(*out.shape[1:], len(target)))

    def gather(self, index: Index, dtype: DTypeLike = np.float64) -> np.ndarray:
        """The chosen rows, transposed: shape (width, m)."""
        out = np.empty((self.width, _count(self.rows, index)), dtype)
        self.fill(out, index)
        return out

    def times(self, coef: np.ndarray, index: Index) -> np.ndarray:
        """`coef @ gather(index)`, without gathering: from (k, width) to (k, m)."""
        total, first = np.zeros((len(coef), _count(self.rows, index))), 0
        for block in self.blocks:
            own = coef[:, first : (first := first + _block_width(block))]
            if isinstance(block, Columns):
                total += block.times(own, index)
            elif isinstance(block, Thin):
                total += block.take(index).times(own)
            elif np.ndim(block) == 2:
                total += np.einsum("kp,mp->km", own, take_rows(block, index))  # type: ignore[arg-type]
            else:
                total += own * (block if isinstance(block, float) else take_rows(block, index))
        return total

    def matrix(self, index: Index) -> Any:
        """`gather`, but a SciPy array if the columns are sparse."""
        if not self.is_sparse:
            return self.gather(index)
        parts = [
            run.take(index) if isinstance(run, Thin) else Coded.of_numbers(list(run.gather(index)))
            for run in self.runs
            if run.width
        ]
        return scipy.sparse.hstack([part.compressed() for part in parts], "csr", np.float64).T

    def select(self, chosen: np.ndarray | None) -> "Columns":
        """A copy of some columns, or for None these themselves."""
        if chosen is None:
            return self
        size = self.rows if self.is_sparse else max((1 << 22) // self.width, 16)
        parts = [self.matrix(rows)[chosen].T for rows in spans(self.rows, size)]
        return Columns(
            [Compressed(scipy.sparse.csr_array(parts[0])) if self.is_sparse else np.concatenate(parts)], self.rows
        )

    @functools.cached_property
    def runs(self) -> list["Columns | Thin"]:
        """The thin blocks, and the dense columns between them."""
        runs: list[Any] = []
        for is_thin, blocks in itertools.groupby(self.leaves(), lambda block: isinstance(block, Thin)):
            run = list(blocks)
            runs += run if is_thin else [Columns(run, self.rows)]
        return runs

    def copied(self, index: np.ndarray | None, dtype: DTypeLike) -> "Columns":
        """A copy of the chosen rows (None for all), laid out for picking rows at random."""
        rows = self.rows if index is None else len(index)
        if self.is_sparse:
            runs = [run.copied(index) if isinstance(run, Thin) else run.copied(index, dtype) for run in self.runs]
            return Columns(runs, rows)
        leading = [block for block in self.blocks[:1] if isinstance(block, float)]
        rest = Columns(self.blocks[len(leading) :], self.rows)
        copy = aligned_empty((rows, rest.width), dtype)
        size = max((1 << 16) // max(self.width, 1), 64)
        for_each(lambda span: rest.fill(copy[span].T, span if index is None else index[span]), spans(rows, size))
        return Columns([*leading, copy], rows)


Block = np.ndarray | Columns | Thin | float


class _View(Columns):
    def __init__(self, whole: Columns, index: np.ndarray) -> None:
        super().__init__([whole], len(index))
        self.whole, self.index, self.is_sparse = whole, index, whole.is_sparse

    def leaves(self) -> Iterator[Block]:
        return (run.take(self.index) if isinstance(run, Thin) else run.view(self.index) for run in self.whole.runs)

    def fill(self, out: np.ndarray, index: Index) -> None:
        self.whole.fill(out, self.index[index])

    def times(self, coef: np.ndarray, index: Index) -> np.ndarray:
        return self.whole.times(coef, self.index[index])

    def matrix(self, index: Index) -> Any:
        return self.whole.matrix(self.index[index])

    def copied(self, index: np.ndarray | None, dtype: DTypeLike) -> Columns:
        return self.whole.copied(self.index if index is None else self.index[index], dtype)


def _transpose_into(out: np.ndarray, rows: np.ndarray) -> None:
    """Copy from shape (..., p) to (p, ...), a cache-sized part at a time."""
    step, source = max(_TRANSPOSED_CELLS // max(len(out), 1), 256), np.moveaxis(rows, -1, 0)
    for first in range(0, out.shape[-1], step):
        out[..., first : first + step] = source[..., first : first + step]


def _count(rows: int, index: Index) -> int:
    return len(range(rows)[index] if isinstance(index, slice) else index)


def _block_width(block: Block) -> int:
    if isinstance(block, Columns | Thin):
        return block.width
    return block.shape[1] if isinstance(block, np.ndarray) and block.ndim == 2 else 1


def as_dense(matrix: Any) -> np.ndarray:
    """A small piece of what `Columns.matrix` gave."""
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


class TiledColumns(Columns):
    """A copy in tiles of shape (width, block), which the solver reads in place."""

    def __init__(self, source: Columns, index: np.ndarray | None, dtype: DTypeLike) -> None:
        self.width, self.rows = source.width, source.rows if index is None else len(index)
        # Tiles have one shape for each width, so that a new row count compiles nothing.
        self.entries, self.is_sparse, self.block = self.width, False, block_size(self.width)
        if self.width > 128 and self.rows < 2 * self.block:  # padding would be costly
            self.block = 512
        pieces = spans(self.rows, self.block)
        self.stored = aligned_empty((len(pieces), self.width, self.block), dtype)

        def copy_tile(number: int) -> None:
            tile, span = self.stored[number], pieces[number]
            filled = span.stop - span.start
            source.fill(tile[:, :filled], span if index is None else index[span])
            tile[:, filled:] = tile[:, filled - 1, None]

        for_each(copy_tile, range(len(pieces)))

    def __reduce__(self) -> tuple[Any, ...]:
        """The rows once, without their padding. The tiles are made again, aligned."""
        dtype = self.stored.dtype
        return TiledColumns, (Columns([self.gather(slice(None), dtype).T], self.rows), None, dtype)

    def leaves(self) -> Iterator[Block]:
        yield self

    def _parts(self, rows: slice) -> list[np.ndarray]:
        """Views of consecutive rows, one for each tile."""
        first, stop, _ = rows.indices(self.rows)
        starts = range(first - first % self.block, stop, self.block)
        parts = [self.stored[start // self.block, :, max(first - start, 0) : stop - start] for start in starts]
        return parts or [self.stored[0, :, :0]]

    def fill(self, out: np.ndarray, index: Index) -> None:
        if isinstance(index, slice):
            np.concatenate(self._parts(index), 1, out)
        else:
            out[...] = np.moveaxis(self.stored[index // self.block, :, index % self.block], -1, 0)

    def times(self, coef: np.ndarray, index: Index) -> np.ndarray:
        parts = self._parts(index) if isinstance(index, slice) else [self.gather(index)]
        return np.concatenate([np.einsum("kp,pm->km", coef, part) for part in parts], 1)

    def take_runs(self, runs: np.ndarray, length: int) -> np.ndarray:
        """Tiles that are filled with some runs of neighbouring rows. Run r starts at row `r * length`."""
        per_tile = self.block // length
        origins = (runs // per_tile * (self.width * per_tile) + runs % per_tile).reshape(-1, per_tile)
        taken = aligned_empty((len(origins), *self.stored.shape[1:]), self.stored.dtype)

        def copy_tile(number: int) -> None:
            index = origins[number] + per_tile * np.arange(self.width)[:, None]
            self.stored.reshape(-1, length).take(index, 0, taken[number].reshape(*index.shape, length), mode="clip")

        for_each(copy_tile, range(len(origins)))
        return taken

    def copied(self, index: np.ndarray | None, dtype: DTypeLike) -> Columns:
        return Columns([self], self.rows).copied(index, dtype)
