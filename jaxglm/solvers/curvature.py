"""The Hessian as an operator, for fits with too many parameters to form it."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.families.likelihood import Likelihood
from jaxglm.linalg import stored
from jaxglm.model import Layout
from jaxglm.objective import Curvature, Objective, predictors, row_derivatives, split
from jaxglm.rows import Rows, Totals

_MAX_ITERATIONS = 10_000


def _row_curvature(rows: Rows, family: Likelihood, params: Array, kind: Curvature) -> Array:
    eta, extra = predictors(rows, family, params), split(family, params)[1]
    extra = jnp.broadcast_to(extra[:, None], (len(extra), len(rows.y)))
    return stored(row_derivatives(family, kind, rows.y, eta, extra, rows.weights, rows.precision)[1])


def _diagonal(rows: Rows, family: Likelihood, params: Array, kind: Curvature, centred: bool | None) -> Totals:
    curvature = _row_curvature(rows, family, params, kind)
    own, extras = jnp.split(jnp.stack([curvature[k, k] for k in range(len(curvature))]), [family.width])
    own = abs(own)
    diagonal = jnp.concatenate([*map(rows.design.diagonal, own), abs(extras.sum(-1))])
    return Totals((diagonal, own.sum(-1), None if centred is None else rows.design.rmatvec(own)))


def _times(rows: Rows, family: Likelihood, params: Array, kind: Curvature, vectors: Array, thin: bool | None) -> Totals:
    design, curvature = rows.design if thin is None else rows.design.thin(), _row_curvature(rows, family, params, kind)
    coef, extra = split(family, vectors)
    moves = [*(design.matvec(coef[:, k]) for k in range(family.width)), *extra.T[..., None]]
    changes = [sum(entry * move for entry, move in zip(row, moves, strict=True)) for row in curvature]
    parts = [
        design.rmatvec(c) if k < family.width else c.sum(-1, keepdims=True)
        for k, c in enumerate(map(jnp.asarray, changes))
    ]
    return Totals(jnp.concatenate(parts, 1))


class Secant(NamedTuple):
    """A step, the change that it made in the gradient, and their product."""

    step: np.ndarray
    change: np.ndarray
    gain: float


class LocalCurvature:
    """The Hessian at one point, plus a diagonal ridge. Vectors are NumPy arrays, in stacks of shape (K, P)."""

    def __init__(
        self, objective: Objective, params: np.ndarray, ridge: np.ndarray, kind: Curvature, layout: Layout | None = None
    ) -> None:
        """Given the `layout`, the preconditioner allows for each column's overlap with its intercept."""
        self.objective, self.params, self.ridge, self.kind = objective, params, ridge, kind
        centred = layout is not None and layout.has_intercepts
        totals = objective.source.total(_diagonal, objective.family, params, kind, centred or None).sums
        self.diagonal, self.typical = totals[0] + ridge, totals[1]
        """The rows' mean curvature in each predictor is `typical`."""
        self.memory: Sequence[Secant] = ()
        """Earlier steps, which improve the preconditioner."""
        self.moving = np.asarray(objective.free) & (self.diagonal > 0)
        self._scales, self._intercepts = self.diagonal.copy(), None
        if layout is not None and centred:
            self._intercepts = np.flatnonzero((layout.uses & layout.intercept).ravel())
            slopes = split(objective.family, self.moving)[0] & ~layout.intercept
            self._means = np.where(slopes, totals[2] / self.typical[:, None], 0)
            own = split(objective.family, self._scales)[0]
            own[...] = np.maximum(own - self._means * totals[2], np.finfo(own.dtype).eps ** 0.8 * own)

    def times(self, vectors: np.ndarray, thin: bool = False) -> np.ndarray:
        """The products with the Hessian. With `thin`, the entries for a design's dense columns do not matter."""
        if not thin and 1 < len(vectors) <= 8:  # XLA is slow at products of a few vectors with a few dense columns
            return np.concatenate([self.times(vector[None]) for vector in vectors])
        objective = self.objective
        products = objective.source.total(_times, objective.family, self.params, self.kind, vectors, thin or None).sums
        return products + self.ridge * vectors

    def precondition(self, vectors: np.ndarray, moving: np.ndarray) -> np.ndarray:
        """The products with a rough inverse: L-BFGS on top of the diagonal."""
        vectors, weights = vectors.copy(), []
        for secant in reversed(self.memory):
            weights.append(np.einsum("kp,p->k", vectors, secant.step)[:, None] / secant.gain)
            vectors -= weights[-1] * secant.change
        vectors = self._scaled(vectors, moving)
        if self.memory:  # where columns are correlated the diagonal overshoots, and the last step shows by how much
            last = self.memory[-1]
            scale = last.gain / (last.change * self._scaled(last.change[None], moving)).sum()
            vectors *= scale if scale < 0.5 else 1
        for secant, weight in zip(self.memory, reversed(weights), strict=True):
            vectors += (weight - np.einsum("kp,p->k", vectors, secant.change)[:, None] / secant.gain) * secant.step
        return vectors

    def _scaled(self, vectors: np.ndarray, moving: np.ndarray) -> np.ndarray:
        if self._intercepts is None:
            return np.where(moving, vectors / self._scales, 0)
        family, out = self.objective.family, vectors.copy()
        coef = split(family, out)[0]
        coef -= self._means * vectors[:, self._intercepts, None]
        np.copyto(out, np.where(moving, out / self._scales, 0))
        out[:, self._intercepts] -= (self._means * coef).sum(-1)
        return out

    def solve(
        self,
        targets: np.ndarray,
        tolerance: float,
        moving: np.ndarray | None = None,
        sizes: np.ndarray | None = None,
        thin: bool = False,
    ) -> tuple[np.ndarray, bool]:
        """Conjugate gradients over the `moving` parameters, and whether every residual became small.

        The tolerance is relative to each target, or to the root of its entry in `sizes`.
        """
        moving = self.moving if moving is None else self.moving & moving
        solution, residual = np.zeros_like(targets), targets * moving
        direction = self.precondition(residual, moving)
        square = np.einsum("kp,kp->k", residual, direction)
        goal = tolerance**2 * (square if sizes is None else sizes)
        # Dependent columns make the Hessian singular. Slight damping keeps rounding error from growing along them.
        damping, curved = np.finfo(targets.dtype).eps ** 0.85 * self.diagonal, np.ones(len(targets), bool)
        for number in range(_MAX_ITERATIONS):
            if not (curved & (square > goal)).any():
                break
            product = (self.times(direction, thin) + damping * direction) * moving
            curvature = np.einsum("kp,kp->k", direction, product)
            curved &= (curvature > 0) | (square <= goal)
            length = np.where(curved & (square > goal), square / curvature, 0)[:, None]
            solution += (length if number else np.where(curved[:, None], length, 1)) * direction
            residual -= length * product
            shaped = self.precondition(residual, moving)
            square, before = np.einsum("kp,kp->k", residual, shaped), square
            direction = shaped + np.where(length[:, 0] > 0, square / before, 0)[:, None] * direction
        return solution, bool((square <= goal).all())

    def profile(self, chosen: np.ndarray, tolerance: float, thin: bool) -> tuple[np.ndarray, bool]:
        """For each chosen parameter, the direction that moves it by 1 and lets all the unchosen ones adjust."""
        directions, others = np.zeros((len(chosen), len(self.params)), self.params.dtype), self.moving.copy()
        directions[np.arange(len(chosen)), chosen], others[chosen], solved = 1, False, True
        for batch in np.array_split(np.arange(len(chosen)), -(-len(chosen) // 16)):
            adjustment, reached = self.solve(
                self.times(directions[batch]), tolerance, others, self.diagonal[chosen[batch]], thin
            )
            directions[batch] -= adjustment
            solved &= reached
        return directions, solved

    def root(self, chosen: np.ndarray, thin: bool = False) -> np.ndarray:
        """Rows R, one for each chosen parameter, such that `R.T @ R` has their columns of the inverse. Or NaN."""
        directions, solved = self.profile(chosen, np.finfo(self.params.dtype).eps ** 0.5, thin)
        batches = np.array_split(directions, -(-len(chosen) // 16))
        information = directions @ np.concatenate([self.times(batch) for batch in batches]).T
        scale = np.sqrt(self.diagonal[chosen])
        values, vectors = np.linalg.eigh(np.nan_to_num(information / scale / scale[:, None]))
        if not solved or values[0] <= np.finfo(self.params.dtype).eps ** 0.82:
            return np.full_like(directions, np.nan)
        return (vectors / np.sqrt(values)).T / scale @ directions
