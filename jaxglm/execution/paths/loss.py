"""The mean loss over some of the columns, in coordinates where they are centred and on the penalty's scale.

Parameters are laid out as in `objective.py`, and arrays of them have a leading axis of lanes, one for each lam.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from jaxglm.execution.paths.responses import Responses
from jaxglm.execution.paths.slabs import Slab, Slabs
from jaxglm.objective import parameter_owners, split


class Coordinates(NamedTuple):
    """Each array has shape (width, p)."""

    units: np.ndarray
    """The coefficient that a parameter of 1 stands for."""
    centres: np.ndarray
    """What is taken from each column, and made up for by the intercept."""
    spreads: np.ndarray
    """The root mean square of the centred column, times the unit."""
    intercept: np.ndarray


class Reading(NamedTuple):
    """The loss at some points."""

    params: np.ndarray
    gradient: np.ndarray
    value: np.ndarray
    size: np.ndarray
    """The mean absolute loss."""
    curvature: np.ndarray
    """The mean curvature in the first predictor."""
    outside: np.ndarray
    """Whether some row's mean has left its range."""
    residuals: np.ndarray
    """The root mean square score in each predictor and each extra."""
    scores: np.ndarray
    """Of objects: each lane's weighted scores in each slab, if the loss `keeps_scores`."""

    def take(self, lanes: np.ndarray | slice) -> "Reading":
        """Some of the lanes."""
        return Reading(*(values[lanes] for values in self))


class Loss:
    """A family's loss on a design. X is never centred or scaled: the coefficients and the sums are."""

    def __init__(
        self, responses: Responses, design: Slabs, coordinates: Coordinates, keeps_scores: bool = False
    ) -> None:
        self.keeps_scores = keeps_scores
        self.responses, self.design, self.coordinates = responses, design, coordinates
        self.family = responses.family
        self.owners = parameter_owners(self.family, design.width)
        self.spreads = np.append(coordinates.spreads, np.ones(len(self.family.extras)))
        self._anchors = np.arange(self.family.width), coordinates.intercept.argmax(1)

    def take(self, columns: np.ndarray) -> "Loss":
        """With the other columns' coefficients at zero. The intercepts must be among these."""
        coordinates = Coordinates(*(values[:, columns] for values in self.coordinates))
        return Loss(self.responses, self.design.take(columns), coordinates, keeps_scores=True)

    def coefficients(self, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the design's own columns, shape (K, width, p), and the extras."""
        slopes, extra = split(self.family, params)
        coef = slopes * self.coordinates.units
        coef[:, *self._anchors] -= np.vecdot(coef, self.coordinates.centres)
        return coef, extra

    def _pulled_back(self, sums: np.ndarray) -> np.ndarray:
        """From a gradient in the `coefficients` to one in the parameters, in place."""
        slopes = split(self.family, sums)[0]
        slopes -= slopes[:, *self._anchors, None] * self.coordinates.centres
        slopes *= self.coordinates.units
        return sums

    def _predictors(self, slab: Slab, coef: np.ndarray) -> np.ndarray:
        return slab.matvec(coef.reshape(-1, coef.shape[-1])).reshape(*coef.shape[:2], -1)

    def _sums(self, rows: Slab | Slabs, values: np.ndarray, *others: np.ndarray) -> np.ndarray:
        """`X.T @ values` for each predictor and their sum for each extra, followed by other sums."""
        lanes, width = len(values), self.family.width
        slopes = rows.rmatvec(values[:, :width].reshape(lanes * width, -1)).reshape(lanes, -1)
        return np.concatenate([slopes, values[:, width:].sum(-1), *others], 1)

    def predictors(self, params: np.ndarray) -> np.ndarray:
        """Eta without the offset, shape (K, width, n)."""
        coef = self.coefficients(params)[0]
        return np.concatenate(self.design.map(lambda slab: self._predictors(slab, coef)), -1)

    def read(self, params: np.ndarray) -> Reading:
        """One pass over the rows serves every lane."""
        coef, extra = self.coefficients(params)
        kept = np.array([{} for _ in params])

        def of_slab(slab: Slab) -> np.ndarray:
            scores, sums = self.responses.slopes(slab.rows, self._predictors(slab, coef), extra)
            for lane, own in zip(kept, scores, strict=True) if self.keeps_scores else ():
                lane[slab.rows.start] = own
            return self._sums(slab, scores, sums)

        totals = self.design.total(of_slab)
        gradient, (value, size, curvature, outside) = totals[:, : params.shape[1]], totals.T[params.shape[1] :][:4]
        residuals = np.sqrt(totals[:, params.shape[1] + 4 :])
        return Reading(params, self._pulled_back(gradient), value, size, curvature, outside > 0, residuals, kept)

    def gradient_at(self, reading: Reading) -> np.ndarray:
        """The gradient in every column, from a reading of a loss over only some."""
        scores = np.stack([np.concatenate([own[first] for first in sorted(own)], -1) for own in reading.scores])
        return self._pulled_back(self._sums(self.design, scores))

    def curvatures(self, params: np.ndarray) -> np.ndarray:
        """Each row's second derivatives at one point, shape (depth, depth, n)."""
        coef, extra = self.coefficients(params[None])
        parts = self.design.map(lambda slab: self.responses.curvatures(slab.rows, self._predictors(slab, coef), extra))
        return np.concatenate(parts, -1)

    def hessian_times(self, curvatures: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """The product with a Hessian that is never formed."""
        (coef, extra), width = self.coefficients(moves), self.family.width

        def of_slab(slab: Slab) -> np.ndarray:
            own, eta = curvatures[..., slab.rows], self._predictors(slab, coef)
            changes = own[0] * eta if len(own) == 1 else np.einsum("den,ken->kdn", own[:, :width], eta)
            return self._sums(slab, changes + np.tensordot(extra, own[width:], 1) if extra.size else changes)

        return self._pulled_back(self.design.total(of_slab))

    def hessian_diagonal(self, curvatures: np.ndarray) -> np.ndarray:
        """The diagonal of that Hessian."""
        own, (units, centres, *_) = curvatures.diagonal().T, self.coordinates
        weights = own[: self.family.width]
        squares = self.design.total(lambda slab: np.stack([slab.squares(part[slab.rows]) for part in weights]))
        squares += centres * (centres * weights.sum(1, keepdims=True) - 2 * self.design.rmatvec(weights))
        return np.append(squares * units**2, own[self.family.width :].sum(1))

    def hessian(self, curvatures: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The Hessian in some parameters, which include the extras, in the dtype of the curvatures."""
        width, extras = self.family.width, len(self.family.extras)
        owners, columns = np.divmod(chosen[: len(chosen) - extras], self.design.width)
        units, centres = (values.astype(curvatures.dtype) for values in self.coordinates[:2])
        # Centring needs the sums of each predictor's intercept, chosen or not.
        summed = [np.union1d(columns[owners == k], self._anchors[1][k]) for k in range(width)]
        anchors = list(map(np.searchsorted, summed, self._anchors[1]))
        blocks = {}
        for k, j in itertools.combinations_with_replacement(range(width), 2):
            gram = self.design.total(functools.partial(_gram, summed[k], summed[j], curvatures[k, j]))
            left, right, across = centres[k, summed[k]], centres[j, summed[j]], gram[anchors[k]]
            gram -= np.stack([left, gram[:, anchors[j]] - left * across[anchors[j]]], 1) @ np.stack([across, right])
            gram *= units[k, summed[k], None]
            gram *= units[j, summed[j]]
            blocks[j, k], blocks[k, j] = gram.T, gram
        hessian = np.block([[blocks[k, j] for j in range(width)] for k in range(width)]) if width > 1 else gram
        if len(hessian) > len(owners):
            kept = np.concatenate([np.isin(own, columns[owners == k]) for k, own in enumerate(summed)])
            hessian = hessian[kept][:, kept]
        if extras:
            hessian = np.pad(hessian, (0, extras))
            across = self._pulled_back(self._sums(self.design, curvatures[width:]))[:, chosen]
            hessian[-extras:], hessian[:, -extras:] = across, across.T
        return hessian


def _gram(left: np.ndarray, right: np.ndarray, weights: np.ndarray, slab: Slab) -> np.ndarray:
    return slab.gram(left, right, weights[slab.rows])
