"""A family's functions applied to NumPy rows, in pieces of a few fixed sizes."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxglm.execution.columns import aligned_empty
from jaxglm.families import Likelihood
from jaxglm.programs import Effort, program

PIECE = 1 << 16
FEW_ROWS = 1280
"""Up to here, all row counts share their programs."""


def _apply(function: Callable[..., Any], static: tuple[Any, ...], family: Likelihood, *arrays: Any) -> Any:
    return function(family, *static, *arrays)


_PROGRAMS = {
    FEW_ROWS: program(_apply, (0, 1), effort=Effort.LEAST),
    PIECE // 8: program(_apply, (0, 1), serial=True),
    PIECE: program(_apply, (0, 1), effort=Effort.FULL, serial=True),
}


def map_rows(
    function: Callable[..., Any], family: Likelihood, *arrays: np.ndarray, static: tuple[Any, ...] = ()
) -> Any:
    """`function(family, *static, *arrays)`, where rows lie on the last axis of every argument and result."""
    count = arrays[0].shape[-1]
    size = FEW_ROWS if count <= FEW_ROWS else PIECE // 8 if count <= PIECE // 2 else PIECE
    results = []
    for first in range(0, max(count, 1), size):
        pieces = [aligned_empty((*array.shape[:-1], size), family.dtype) for array in arrays]
        for piece, array in zip(pieces, arrays, strict=True):
            piece[..., : count - first], piece[..., count - first :] = array[..., first : first + size], 1
        results.append(_PROGRAMS[size](function, static, family, *pieces))
    return jax.tree.map(lambda *parts: np.concatenate([np.asarray(part) for part in parts], -1)[..., :count], *results)
