"""The totals of tiles, on their way from JAX to the host."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxglm.pytrees import Pytree, static
from jaxglm.rows import Totals


class Packed(Pytree):
    """Totals as one vector, since each array that leaves JAX costs time under Python's lock."""

    values: Array
    summed: int = static()
    """How many of the values are sums. The rest are maxima."""
    structure: Any = static()
    shapes: tuple[tuple[int, ...], ...] = static()


def packed(totals: Totals) -> Packed:
    """Within a program, the form in which totals leave it."""
    shapes = tuple(leaf.shape for leaf in jax.tree.leaves(totals))
    summed = sum(leaf.size for leaf in jax.tree.leaves(totals.sums))
    return Packed(ravel_pytree(totals)[0], summed, jax.tree.structure(totals), shapes)


def added(parts: Iterable[Packed]) -> Packed | None:
    """The parts' totals, added up in order on the host. None if there are none."""
    parts = iter(parts)
    if (first := next(parts, None)) is None:
        return None
    total = np.array(first.values)
    sums, maxima = total[: first.summed], total[first.summed :]
    for values in (np.asarray(part.values) for part in parts):
        sums += values[: first.summed]
        np.maximum(maxima, values[first.summed :], out=maxima)
    return first.replace(values=total)


def unpacked(parts: Iterable[Packed]) -> Totals:
    """The same, in the form that the summary gave."""
    total = added(parts)
    assert total is not None
    ends = itertools.pairwise(itertools.accumulate(map(math.prod, total.shapes), initial=0))
    leaves = [total.values[first:stop].reshape(shape) for (first, stop), shape in zip(ends, total.shapes, strict=True)]
    return jax.tree.unflatten(total.structure, leaves)
