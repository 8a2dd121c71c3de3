"""The family's derivatives in each row's predictors, for several fits at once. Nothing else here is compiled."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.execution.columns import aligned_empty
from jaxglm.execution.paths.slabs import SLAB_ROWS
from jaxglm.execution.problem import Table
from jaxglm.families import Likelihood
from jaxglm.linalg import dot
from jaxglm.programs import program

MAX_LANES = 16
"""How many fits a pass over the rows can serve."""


def _linearised(family: Likelihood, data: Array, at: Array) -> tuple:
    """Each row's score, a map from moves to changes in it, and each row's loss. The extras count as predictors.

    `data` stacks y, the weights, the precisions and the offsets.
    """

    def losses(at: Array) -> Array:
        precision = data[2] if family.needs_precision else None
        return -family.kernel(data[0], family.point(at[: family.width], at[family.width :], precision))

    def scores(at: Array) -> tuple[Array, Array]:
        values, pull_back = jax.vjp(losses, at)
        return pull_back(jnp.ones_like(values))[0], values

    return jax.linearize(scores, at.at[: family.width].add(data[3:]), has_aux=True)


@functools.partial(program, serial=True)
def _slopes(family: Likelihood, data: Array, points: Array, lanes: Array) -> tuple[Array, Array]:
    weights, (lower, upper) = data[1], family.eta_range

    def one_lane(lane: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        at = points[lane]
        score, change, loss = _linearised(family, data, at)
        eta = at[: family.width] + data[3:]
        outside = ((eta <= lower) | (eta >= upper)).any(0) & (math.isfinite(lower) or math.isfinite(upper))
        curvature = change(jnp.zeros_like(at).at[0].set(1))[0]
        parts = jnp.concatenate([jnp.stack([loss, abs(loss), abs(curvature), outside]), score * score])
        sums = dot(jnp.where(weights > 0, parts, 0), weights)
        return found[0].at[lane].set(jnp.where(weights > 0, score * weights, 0)), found[1].at[lane].set(sums)

    empty = jnp.zeros_like(points), jnp.zeros((len(points), 4 + points.shape[1]), points.dtype)
    return lax.fori_loop(0, lanes, one_lane, empty)


@functools.partial(program, serial=True)
def _curvatures(family: Likelihood, data: Array, at: Array) -> Array:
    change = _linearised(family, data, at)[1]
    directions = jnp.broadcast_to(jnp.eye(len(at), dtype=at.dtype)[..., None], (len(at), *at.shape))
    return jnp.where(data[1] > 0, jax.vmap(change)(directions) * data[1], 0)


class Responses:
    """All that the rows have but the design. Rows of weight zero count for nothing, so a fold needs no copy."""

    def __init__(self, family: Likelihood, table: Table) -> None:
        self.family, self.weights = family, table.weights / table.weights.sum()
        self.depth = family.width + len(family.extras)
        self._size = 512 if len(table.y) <= 1024 else SLAB_ROWS
        self._data = [table.y, self.weights, table.y if table.precision is None else table.precision, *table.offset.T]
        self._pieces: dict[tuple[int, int], list[tuple[slice, Array]]] = {}

    def _pieces_of(self, rows: slice) -> list[tuple[slice, Array]]:
        """Their places among these rows, and their data, padded to one size."""
        key = rows.start, rows.stop
        if key not in self._pieces:
            count = rows.stop - rows.start
            data = np.zeros((len(self._data), count + -count % self._size), self.family.dtype)
            data[:, :count] = [values[rows] for values in self._data]
            self._pieces[key] = [
                (slice(first, min(first + self._size, count)), jax.device_put(data[:, first : first + self._size]))
                for first in range(0, count, self._size)
            ]
        return self._pieces[key]

    def _points(self, lanes: int, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        points = aligned_empty((lanes, self.depth, self._size), self.family.dtype)
        points[: len(eta), : self.family.width, : eta.shape[-1]] = eta
        points[: len(eta), : self.family.width, eta.shape[-1] :] = 0
        points[: len(eta), self.family.width :] = extra[..., None]
        return points

    def slopes(self, rows: slice, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted scores, shape (K, depth, m), and each lane's weighted sums.

        Those are of the loss, its size, the first predictor's curvature, the rows out of range, and each squared score.
        """
        lanes, scores, sums = len(eta), [], 0
        for own, data in self._pieces_of(rows):
            found = _slopes(self.family, data, self._points(MAX_LANES, eta[..., own], extra), np.int32(lanes))
            scores.append(np.asarray(found[0])[:lanes, :, : own.stop - own.start])
            sums = sums + np.asarray(found[1])[:lanes]
        return scores[0] if len(scores) == 1 else np.concatenate(scores, -1), np.asarray(sums)

    def curvatures(self, rows: slice, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """The weighted second derivatives of one lane, shape (depth, depth, m)."""
        parts = []
        for own, data in self._pieces_of(rows):
            found = _curvatures(self.family, data, self._points(1, eta[..., own], extra)[0])
            parts.append(np.asarray(found)[..., : own.stop - own.start])
        return np.concatenate(parts, -1, dtype=float)
