"""The design as slabs of rows on the host, where a changing set of columns compiles nothing."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import scipy.sparse

from jaxglm.execution.blocks import Index
from jaxglm.execution.columns import Columns, TiledColumns
from jaxglm.execution.sizes import spans
from jaxglm.execution.threads import in_parallel, worker_count
from jaxglm.linalg import dot
from jaxglm.programs import program

SLAB_ROWS = 4224
"""Two of the shortest tiles. Longer ones divide into such slabs with little left over."""
_THREADED_ENTRIES = 1 << 20
_LONG_PRODUCT = 2000
_FEW_VECTORS = 4


def _times(vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """`vectors @ matrices`. BLAS first repacks a matrix, which takes as long as a few products with single vectors."""
    if vectors.shape[-2] > _FEW_VECTORS:
        return vectors @ matrices
    return (vectors[..., None, :] @ matrices[:, None])[:, :, 0]


class DenseSlab:
    """Consecutive rows, in blocks: shape (blocks, p, rows of a block)."""

    def __init__(self, blocks: np.ndarray, rows: slice) -> None:
        self.blocks, self.rows, self.entries = blocks, rows, blocks.size

    def take(self, columns: Index) -> "DenseSlab":
        """Some of the columns."""
        return DenseSlab(self.blocks[:, columns], self.rows)

    def shifted(self, shifts: np.ndarray) -> "DenseSlab":
        """A copy with a number taken from each column."""
        return DenseSlab(self.blocks - shifts[:, None], self.rows)

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        """From (K, p) to (K, m)."""
        return _times(coef, self.blocks).swapaxes(0, 1).reshape(len(coef), -1)

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        """From (K, m) to (K, p)."""
        return _times(values.reshape(len(values), len(self.blocks), -1).swapaxes(0, 1), self.blocks.mT).sum(0)

    def squares(self, weights: np.ndarray) -> np.ndarray:
        """Each column's weighted sum of squares."""
        if (weights == weights[0]).all():
            return weights[0] * np.vecdot(self.blocks, self.blocks).sum(0)
        return np.einsum("bpm,bpm,bm->p", self.blocks, self.blocks, weights.reshape(len(self.blocks), -1))

    def gram(self, left: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weighted products of some columns with some others, in the dtype of the weights."""
        symmetric, total = left is right and weights.min() >= 0, 0
        is_whole = np.array_equal(left, np.arange(self.blocks.shape[1]))
        for block, own in zip(self.blocks, weights.reshape(len(self.blocks), -1), strict=True):
            weighted = block.astype(own.dtype) if is_whole else block[left].astype(own.dtype, copy=False)
            weighted *= np.sqrt(own) if symmetric else own
            total += weighted @ (weighted if symmetric else block[right].astype(own.dtype, copy=False)).T
        return np.asarray(total)


class SparseSlab:
    """The same for a SciPy matrix of shape (p, m)."""

    def __init__(self, matrix: Any, rows: slice) -> None:
        self.matrix, self.rows = scipy.sparse.csr_array(matrix), rows
        self.transposed = self.matrix.T
        self.entries = 4 * self.matrix.nnz  # each costs about that many dense ones

    def take(self, columns: Index) -> "SparseSlab":
        return SparseSlab(self.matrix[columns], self.rows)

    def shifted(self, shifts: np.ndarray) -> "SparseSlab":
        ones = scipy.sparse.csr_array(np.ones((1, self.matrix.shape[1])))
        return SparseSlab(self.matrix - scipy.sparse.csr_array(shifts[:, None]) @ ones, self.rows)

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        return (self.transposed @ coef.T).T

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return (self.matrix @ values.T).T

    def squares(self, weights: np.ndarray) -> np.ndarray:
        return self.matrix.power(2) @ weights

    def gram(self, left: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
        weighted = self.matrix[left]
        weighted.data *= weights[weighted.indices]
        return (weighted @ self.matrix[right].T).astype(weights.dtype).toarray()


Slab = DenseSlab | SparseSlab


class Slabs:
    """All the rows. Work on them is shared among the cores, and added up in a fixed order."""

    def __init__(self, slabs: Sequence[Slab], width: int) -> None:
        self.slabs, self.width, self.rows = slabs, width, slabs[-1].rows.stop
        self.entries = sum(slab.entries for slab in slabs)
        self._workers = worker_count() if self.entries + 50 * self.rows > _THREADED_ENTRIES else 1
        self._shares = [slabs[span] for span in spans(len(slabs), -(-len(slabs) // self._workers))]

    @classmethod
    def of(cls, columns: Columns) -> "Slabs":
        """Tiled columns are read in place."""
        if columns.is_sparse:
            size = SLAB_ROWS * max(-(-columns.rows // (SLAB_ROWS * worker_count())), 1)
            return cls([SparseSlab(columns.matrix(rows), rows) for rows in spans(columns.rows, size)], columns.width)
        if not isinstance(columns, TiledColumns) or columns.stored.dtype != np.float64:
            pieces = spans(columns.rows, SLAB_ROWS)
            return cls([*in_parallel(lambda rows: DenseSlab(columns.gather(rows)[None], rows), pieces)], columns.width)
        block, (whole, rest) = columns.block, divmod(columns.rows, columns.block)
        slabs = [
            DenseSlab(columns.stored[own], slice(own.start * block, own.stop * block))
            for own in spans(whole, max(SLAB_ROWS // block, 1))
        ]
        if rest:
            slabs.append(DenseSlab(columns.stored[whole : whole + 1, :, :rest], slice(whole * block, columns.rows)))
        is_long = columns.width >= _LONG_PRODUCT and columns.rows > 0.6 * block
        return _WideSlabs(slabs, columns) if is_long else cls(slabs, columns.width)

    def _shared(self, function: Callable[[Sequence[Slab]], Any]) -> list[Any]:
        return list(in_parallel(function, self._shares)) if len(self._shares) > 1 else [function(self.slabs)]

    def map(self, function: Callable[[Slab], Any]) -> list[Any]:
        """A function's value for each slab."""
        return [value for share in self._shared(lambda slabs: list(map(function, slabs))) for value in share]

    def total(self, function: Callable[[Slab], np.ndarray]) -> np.ndarray:
        """The sum of those values."""
        add = functools.partial(functools.reduce, operator.add)
        return add(self._shared(lambda slabs: add(map(function, slabs))))

    def by_columns(self, function: Callable[[Slab], np.ndarray]) -> np.ndarray:
        """`total` for a value with columns on its last axis. It keeps the cores busy even if the slabs are few."""
        if len(self.slabs) >= 2 * self._workers or self._workers == 1 or isinstance(self.slabs[0], SparseSlab):
            return self.total(function)
        parts = spans(self.width, -(-self.width // self._workers))
        return np.concatenate([*in_parallel(lambda own: sum(function(s.take(own)) for s in self.slabs), parts)], -1)

    def take(self, columns: np.ndarray) -> "Slabs":
        """A copy of some columns."""
        return Slabs(self.map(lambda slab: slab.take(columns)), len(columns))

    def shifted(self, shifts: np.ndarray) -> "Slabs":
        """With a number taken from each column."""
        return Slabs(self.map(lambda slab: slab.shifted(shifts)), self.width) if shifts.any() else self

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        """From (K, n) to (K, p)."""
        return self.by_columns(lambda slab: slab.rmatvec(values[:, slab.rows]))

    def moments(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and variance, under weights that sum to 1. A large mean costs the variance its digits."""
        means = self.rmatvec(weights[None])[0]
        return means, self.by_columns(lambda slab: slab.squares(weights[slab.rows])) - means**2


_product = program(dot)


class _WideSlabs(Slabs):
    """For thousands of columns times a few vectors, XLA is twice as fast as BLAS, which first repacks the matrix."""

    def __init__(self, slabs: Sequence[Slab], columns: TiledColumns) -> None:
        super().__init__(slabs, columns.width)
        self._blocks = [jax.device_put(block) for block in columns.stored[: -(-columns.rows // columns.block)]]

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        count = len(values)
        if count <= 2:
            return super().rmatvec(values)
        padded = np.zeros((len(self._blocks) * self._blocks[0].shape[1], count + -count % 4))
        padded[: self.rows, :count] = values.T
        products = map(_product, self._blocks, np.split(padded, len(self._blocks)))
        return functools.reduce(operator.add, map(np.asarray, products)).T[:count]
