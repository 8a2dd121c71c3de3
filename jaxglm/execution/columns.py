"""The design matrix on the host: as the caller gave it, and as a fit keeps it."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from jaxglm.execution.threads import for_each, on_cpu, spans
from jaxglm.rows import block_size

Index = slice | np.ndarray


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that JAX can use on the CPU without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    first = -raw.ctypes.data % 64
    return raw[first : first + size].view(dtype).reshape(shape)


def take_rows(array: np.ndarray, index: Index) -> np.ndarray:
    """`array[index]`. `take` is the faster, but first copies an array that is not contiguous."""
    return array.take(index, 0) if isinstance(index, np.ndarray) and array.flags.c_contiguous else array[index]


class Columns:
    """Blocks of columns side by side: matrices, single columns, or numbers that stand for constant columns."""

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

    def fill(self, out: np.ndarray, index: Index) -> None:
        """Write the chosen rows into `out`, shape (width, *index.shape)."""
        first = 0
        for block in self.blocks:
            target = out[first : first + _block_width(block)]
            first += len(target)
            if isinstance(block, Columns):
                block.fill(target, index)
            elif not isinstance(block, np.ndarray):
                target[...] = block
            elif block.ndim == 1:
                target[0] = take_rows(block, index)
            else:
                _transpose_into(target, take_rows(block, index))

    def gather(self, index: Index, dtype: DTypeLike = np.float64) -> np.ndarray:
        """The chosen rows, transposed: shape (width, m)."""
        out = np.empty((self.width, len(range(self.rows)[index] if isinstance(index, slice) else index)), dtype)
        self.fill(out, index)
        return out

    def copied(self, index: np.ndarray | None, dtype: DTypeLike) -> "Columns":
        """A copy of the chosen rows (None for all), laid out for picking rows at random."""
        rows = self.rows if index is None else len(index)
        leading = [block for block in self.blocks[:1] if isinstance(block, float)]
        rest = Columns(self.blocks[len(leading) :], self.rows)
        copy = aligned_empty((rows, rest.width), dtype)
        size = max((1 << 16) // self.width, 64)
        for_each(lambda span: rest.fill(copy[span].T, span if index is None else index[span]), spans(rows, size))
        return Columns([*leading, copy], rows)


Block = np.ndarray | Columns | float


class _View(Columns):
    def __init__(self, whole: Columns, index: np.ndarray) -> None:
        super().__init__([whole], len(index))
        self.index = index

    def fill(self, out: np.ndarray, index: Index) -> None:
        super().fill(out, self.index[index])

    def copied(self, index: np.ndarray | None, dtype: DTypeLike) -> Columns:
        return self.blocks[0].copied(self.index if index is None else self.index[index], dtype)  # type: ignore[union-attr]


def _block_width(block: Block) -> int:
    if isinstance(block, Columns):
        return block.width
    return block.shape[1] if isinstance(block, np.ndarray) and block.ndim == 2 else 1


def _transpose_into(target: np.ndarray, source: np.ndarray) -> None:
    """NumPy transposes several times faster when it is handed cache-sized pieces."""
    whole = len(source) // 256 * 256 if source.ndim == 2 and source.strides[0] > source.strides[1] else 0
    if whole > 256 and target.strides[0] > target.strides[1]:
        for first in range(0, len(source), 256):
            target[:, first : first + 256] = source[first : first + 256].T
    else:
        target[...] = np.moveaxis(source, -1, 0)


class TiledColumns(Columns):
    """A copy in tiles of shape (width, tile_rows), which the solver reads in place. The last is padded."""

    def __init__(self, source: Columns, index: np.ndarray | None, dtype: DTypeLike) -> None:
        self.width, self.rows = source.width, source.rows if index is None else len(index)
        self.tile_rows = tile_rows(self.width)
        self.spans = spans(self.rows, self.tile_rows)
        self.tiles = aligned_empty((len(self.spans), self.width, self.tile_rows), dtype)

        def copy_tile(number: int) -> None:
            span, tile = self.spans[number], self.tiles[number]
            filled = span.stop - span.start
            source.fill(tile[:, :filled], span if index is None else index[span])
            tile[:, filled:] = tile[:, :1]

        for_each(copy_tile, range(len(self.spans)))

    def fill(self, out: np.ndarray, index: Index) -> None:
        if isinstance(index, slice):
            first, stop, _ = index.indices(self.rows)
            for number in range(first // self.tile_rows, -(-stop // self.tile_rows)):
                origin = number * self.tile_rows
                low, high = max(first, origin), min(stop, origin + self.tile_rows)
                out[:, low - first : high - first] = self.tiles[number, :, low - origin : high - origin]
        else:
            out[...] = np.moveaxis(self.tiles[index // self.tile_rows, :, index % self.tile_rows], -1, 0)

    def copied(self, index: np.ndarray | None, dtype: DTypeLike) -> Columns:
        gathered = self.gather(slice(None) if index is None else index, dtype)
        return Columns([gathered.T], gathered.shape[1])


def tile_rows(width: int) -> int:
    """A fixed number of rows for each width, so that a new row count compiles nothing."""
    block = block_size(width)
    if not on_cpu():
        return block
    return block * (max(min((1 << 20) // width, 1 << 16) // block, 2) | 1)  # odd, so columns do not share cache sets
