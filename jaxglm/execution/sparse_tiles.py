"""Laying sparse columns out in tiles."""

import numpy as np
import scipy.sparse

from jaxglm.designs import Dense, Sparse
from jaxglm.execution.blocks import Coded, Compressed, Index, Thin
from jaxglm.execution.columns import Columns, aligned_empty
from jaxglm.execution.sizes import round_up, spans
from jaxglm.execution.threads import worker_count
from jaxglm.programs import on_cpu

_WASTE = 1 << 21
"""The empty slots that cost about as much as compiling for one more shape."""


def buckets(columns: Columns) -> list[tuple[np.ndarray | None, int]]:
    """Rows (None for all) with similar numbers of entries, and the slots that they need."""
    thin = [run for run in columns.runs if isinstance(run, Thin)]
    fixed = sum(len(run.slots) for run in thin if isinstance(run, Coded))
    counts = [np.diff(run.matrix.indptr) for run in thin if isinstance(run, Compressed)]
    if not counts:
        return [(None, max(fixed, 1))]
    needed = sum(counts[1:], counts[0])
    rows_with = np.bincount(needed)
    limits, waste = [len(rows_with) - 1], 0
    for count in np.flatnonzero(rows_with)[::-1]:
        waste += (limits[-1] - count) * rows_with[count]
        if waste > _WASTE and count < 0.7 * limits[-1]:
            limits.append(count)
            waste = 0
    if len(limits) == 1:
        return [(None, max(fixed + limits[0], 1))]
    members = [
        np.flatnonzero((needed <= top) & (needed > low)) for top, low in zip(limits, [*limits[1:], -1], strict=True)
    ]
    return [(rows, max(fixed + int(top), 1)) for rows, top in zip(members, limits, strict=True)]


def plan_tiles(columns: Columns, totals: int) -> list[tuple[Index, int, int]]:
    """Each tile's rows, length and slots. A tile is long enough to outweigh returning so many `totals`."""
    plan: list[tuple[Index, int, int]] = []
    for members, slots in buckets(columns):
        rows, workers = columns.rows if members is None else len(members), worker_count() if on_cpu() else 1
        longest = max(1 << 19 if on_cpu() else 1 << 27, 4 * totals) / (slots + 2)
        count = 1 if rows * slots < 1 << 16 else workers * int(np.ceil(rows / (workers * longest)))
        pieces = spans(rows, -(-rows // count))
        length = round_up(max(pieces[0].stop, 64 if slots < 1024 else 1), 8 if count > 1 else 1)
        plan += [(piece if members is None else members[piece], length, slots) for piece in pieces]
    return plan


def _side_by_side(parts: list[tuple[int, Compressed]], width: int) -> tuple[int, scipy.sparse.csr_array]:
    """Several matrices, each with its first column, as one."""
    if len(parts) == 1:
        return parts[0][0], parts[0][1].matrix
    shifted = [(part.matrix.data, part.matrix.indices + first, part.matrix.indptr) for first, part in parts]
    matrices = [scipy.sparse.csr_array(arrays, (len(arrays[2]) - 1, width)) for arrays in shifted]
    return 0, sum(matrices[1:], matrices[0])


def _fill_from_matrix(
    codes: np.ndarray, values: np.ndarray, first: int, matrix: scipy.sparse.csr_array, width: int
) -> None:
    counts, starts = np.diff(matrix.indptr), matrix.indptr[:-1].astype(np.intp)
    indices, data = (matrix.indices + first).astype(codes.dtype), matrix.data.astype(values.dtype, copy=False)
    for slot, (own_codes, own_values) in enumerate(zip(codes, values, strict=True)):
        if matrix.nnz:
            indices.take(starts + slot, out=own_codes, mode="clip")
            data.take(starts + slot, out=own_values, mode="clip")
        short = np.flatnonzero(counts <= slot)
        own_codes[short], own_values[short] = width, 0


def sparse_design(columns: Columns, index: Index, length: int, slots: int, dtype: np.dtype) -> Sparse:
    """Some rows as a tile, padded by repeating the last."""
    width, runs = columns.width, columns.runs
    rows = len(range(columns.rows)[index] if isinstance(index, slice) else index)
    firsts = np.cumsum([0, *(run.width for run in runs)]).tolist()
    placed = list(zip(firsts, runs, strict=False))
    plain = [(first, run) for first, run in placed if isinstance(run, Columns)]
    coded = [
        (first, run.width, slot) for first, run in placed if isinstance(run, Coded) for slot in run.take(index).slots
    ]
    matrices = [(first, run.take(index)) for first, run in placed if isinstance(run, Compressed)]

    positions = tuple(column for first, run in plain for column in range(first, first + run.width))
    dense = aligned_empty((len(positions), length), dtype)
    Columns([run for _, run in plain], columns.rows).fill(dense[:, :rows], index)
    codes = aligned_empty((slots, length), np.uint16 if width < 1 << 16 else np.uint32)
    has_values = bool(matrices) or any(slot.values is not None for *_, slot in coded)
    values = aligned_empty((slots * has_values, length), dtype)
    for number, (first, own_width, slot) in enumerate(coded):
        codes[number, :rows] = (
            np.append(np.arange(first, first + own_width), width).astype(codes.dtype).take(slot.codes)
        )
        values[number : number + 1, :rows] = 1 if slot.values is None else slot.values
    rest = np.s_[len(coded) :, :rows]
    if matrices:
        _fill_from_matrix(codes[rest], values[rest], *_side_by_side(matrices, width), width)
    else:
        codes[rest], values[rest] = width, 0
    for array in (dense, codes, values):
        array[:, rows:] = array[:, rows - 1 : rows]
    return Sparse(Dense(dense), codes, values if has_values else None, width, positions)
