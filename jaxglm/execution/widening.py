"""Unused columns, added to small designs so that similar models share a compiled program."""

import jax
import numpy as np

from jaxglm.execution.problem import Problem
from jaxglm.model import Hints, Model
from jaxglm.solvers.procedure import Estimate

SMALL_CELLS = 200_000
"""Up to here, padding costs less than the compilations that it saves."""


def roomy_width(problem: Problem, groups: np.ndarray, least: int = 0) -> int:
    """Small fits have room for further terms, so that adding one compiles nothing."""
    width = problem.table.columns.width
    roomy = -(-max(width, problem.least_width, least) // 8) * 8
    return roomy if (problem.sizes[groups] + 16).sum() * roomy * problem.model.family.width < SMALL_CELLS else width


class Widening:
    """From a model's own parameters to those of the same model on `width` columns, and back."""

    def __init__(self, model: Model, width: int) -> None:
        self.columns = len(model.layout.intercept)
        self.added = width - self.columns
        real = np.concatenate(
            [np.tile(np.arange(width) < self.columns, model.family.width), np.ones(len(model.family.extras), bool)]
        )
        self.size, self.positions = len(real), np.flatnonzero(real)
        layout, penalty = jax.tree.map(self._more_columns, model.layout), model.penalty
        self.model = model.replace(layout=layout, penalty=penalty and penalty.widened(self.added))

    def _more_columns(self, array: np.ndarray) -> np.ndarray:
        return np.concatenate([array, np.zeros((*array.shape[:-1], self.added), array.dtype)], -1)

    def _more_parameters(self, array: np.ndarray) -> np.ndarray:
        wide = np.zeros((*array.shape[:-1], self.size), array.dtype)
        wide[..., self.positions] = array
        return wide

    def hints(self, hints: Hints) -> Hints:
        """A batch of hints for the wider model."""
        if not self.added:
            return hints
        return hints.replace(
            free=self._more_parameters(hints.free),
            coef=None if hints.coef is None else self._more_columns(hints.coef),
            pin=None if hints.pin is None else self._more_parameters(self._more_parameters(hints.pin).swapaxes(1, 2)),
        )

    def narrowed(self, wide: Estimate) -> Estimate:
        """A batch of estimates for the model itself."""
        if not self.added:
            return wide
        wide, own, columns = jax.tree.map(np.asarray, wide), self.positions, self.columns
        return wide._replace(
            params=wide.params[:, own],
            root=wide.root[:, own[:, None], own],
            free=wide.free[:, own],
            heading=wide.heading[:, own],
            null=None if wide.null is None else wide.null[:, :columns, :columns],
            norms=None if wide.norms is None else wide.norms[:, :columns],
        )
