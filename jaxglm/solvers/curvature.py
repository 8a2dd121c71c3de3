"""The Hessian as an operator, for fits with too many parameters to form it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.families.likelihood import Likelihood
from jaxglm.model import Layout
from jaxglm.objective import Curvature, Objective, along_predictors, information_loss, predictors, split, total_loss
from jaxglm.rows import Rows, Totals

_MAX_ITERATIONS = 10_000


def _linearised(rows: Rows, family: Likelihood, params: Array, kind: Curvature) -> tuple[Array, Array, Any]:
    eta, extra = predictors(rows, family, params), split(family, params)[1][:, None]
    loss = functools.partial(total_loss, rows, family)
    loss = loss if kind is Curvature.OBSERVED else information_loss(rows, family, eta, extra)  # type: ignore[assignment]
    return eta, extra, jax.linearize(jax.grad(loss, (0, 1)), eta, extra)[1]


def _diagonal(rows: Rows, family: Likelihood, params: Array, kind: Curvature, centred: bool | None) -> Totals:
    eta, extra, slope_changes = _linearised(rows, family, params, kind)
    curvature = along_predictors(lambda move: slope_changes(move, jnp.zeros_like(extra))[0], eta)
    own = abs(jnp.stack([curvature[k, k] for k in range(len(eta))]))
    directions = jnp.eye(len(extra), dtype=eta.dtype)[..., None]
    extras = [abs(slope_changes(jnp.zeros_like(eta), along)[1][j]) for j, along in enumerate(directions)]
    diagonal = jnp.concatenate([*map(rows.design.diagonal, own), *extras])
    sums = None if centred is None else jnp.concatenate([rows.design.rmatvec(part[None]) for part in own])
    return Totals((diagonal, own.sum(-1), sums))


def _times(rows: Rows, family: Likelihood, params: Array, kind: Curvature, vectors: Array) -> Totals:
    slope_changes, (coef, extra) = _linearised(rows, family, params, kind)[2], split(family, vectors)
    moves = rows.design.matvec(coef.reshape(-1, coef.shape[-1])).reshape(*coef.shape[:2], -1)
    in_eta, in_extra = jax.vmap(slope_changes)(moves, extra[..., None])
    in_coef = rows.design.rmatvec(in_eta.reshape(-1, in_eta.shape[-1])).reshape(len(vectors), -1)
    return Totals(jnp.concatenate([in_coef, in_extra[..., 0]], 1))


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
        self.moving = np.asarray(objective.free) & (self.diagonal > 0)
        self._scales, self._intercepts = self.diagonal.copy(), None
        if layout is not None and centred:
            self._intercepts = np.flatnonzero((layout.uses & layout.intercept).ravel())
            slopes = split(objective.family, self.moving)[0] & ~layout.intercept
            self._means = np.where(slopes, totals[2] / self.typical[:, None], 0)
            own = split(objective.family, self._scales)[0]
            own[...] = np.maximum(own - self._means * totals[2], np.finfo(own.dtype).eps ** 0.8 * own)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """The products with the Hessian."""
        objective = self.objective
        products = objective.source.total(_times, objective.family, self.params, self.kind, vectors).sums
        return products + self.ridge * vectors

    def precondition(self, vectors: np.ndarray, moving: np.ndarray) -> np.ndarray:
        """The products with a rough inverse."""
        if self._intercepts is None:
            return np.where(moving, vectors / self._scales, 0)
        family, out = self.objective.family, vectors.copy()
        coef = split(family, out)[0]
        coef -= self._means * vectors[:, self._intercepts, None]
        np.copyto(out, np.where(moving, out / self._scales, 0))
        out[:, self._intercepts] -= (self._means * coef).sum(-1)
        return out

    def solve(
        self, targets: np.ndarray, tolerance: float, moving: np.ndarray | None = None, sizes: np.ndarray | None = None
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
            product = (self.times(direction) + damping * direction) * moving
            curvature = np.einsum("kp,kp->k", direction, product)
            curved &= (curvature > 0) | (square <= goal)
            length = np.where(curved & (square > goal), square / curvature, 0)[:, None]
            solution += (length if number else np.where(curved[:, None], length, 1)) * direction
            residual -= length * product
            shaped = self.precondition(residual, moving)
            square, before = np.einsum("kp,kp->k", residual, shaped), square
            direction = shaped + np.where(length[:, 0] > 0, square / before, 0)[:, None] * direction
        return solution, bool((square <= goal).all())

    def profile(self, chosen: np.ndarray, tolerance: float) -> tuple[np.ndarray, bool]:
        """For each chosen parameter, the direction that moves it by 1 and lets all the unchosen ones adjust."""
        directions, others = np.zeros((len(chosen), len(self.params)), self.params.dtype), self.moving.copy()
        directions[np.arange(len(chosen)), chosen], others[chosen], solved = 1, False, True
        for batch in np.array_split(np.arange(len(chosen)), -(-len(chosen) // 16)):
            adjustment, reached = self.solve(
                self.times(directions[batch]), tolerance, others, self.diagonal[chosen[batch]]
            )
            directions[batch] -= adjustment
            solved &= reached
        return directions, solved

    def root(self, chosen: np.ndarray) -> np.ndarray:
        """Rows R, one for each chosen parameter, such that `R.T @ R` has their columns of the inverse. Or NaN."""
        directions, solved = self.profile(chosen, np.finfo(self.params.dtype).eps ** 0.5)
        batches = np.array_split(directions, -(-len(chosen) // 16))
        information = directions @ np.concatenate([self.times(batch) for batch in batches]).T
        scale = np.sqrt(self.diagonal[chosen])
        values, vectors = np.linalg.eigh(np.nan_to_num(information / scale / scale[:, None]))
        if not solved or values[0] <= np.finfo(self.params.dtype).eps ** 0.82:
            return np.full_like(directions, np.nan)
        return (vectors / np.sqrt(values)).T / scale @ directions
