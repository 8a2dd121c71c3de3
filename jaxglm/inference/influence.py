"""What each training row adds to the score and to the information."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxglm.execution.rowwise import map_rows
from jaxglm.execution.sizes import spans
from jaxglm.inference.predictor import Piece, Predictor, apply_by_group
from jaxglm.inputs.sample import Sample
from jaxglm.objective import Curvature, row_derivatives


def _times_rows(columns: Any, factors: np.ndarray) -> Any:
    if not scipy.sparse.issparse(columns):
        return columns * factors
    data = columns.data * factors.repeat(np.diff(columns.indptr))
    return scipy.sparse.csc_array((data, columns.indices.copy(), columns.indptr.copy()), columns.shape)


class Influence(NamedTuple):
    """Some consecutive rows. A row with frequency weights stands for one of its occurrences."""

    piece: Piece
    score: np.ndarray
    """Shape (C, m), at a dispersion of 1."""
    curvature: Any
    """Shape (C, C, m), or None if not asked for."""

    def in_parameters(self, values: np.ndarray) -> Any:
        """From slopes in each row's predictors and extras to slopes in the parameters: (C, m) to (P, m)."""
        columns, width = self.piece.columns, len(self.piece.eta)
        parts = [_times_rows(columns, part) for part in values[:width]]
        parts += [values[width:]] if len(values) > width else []
        if len(parts) > 1 and scipy.sparse.issparse(columns):
            return scipy.sparse.vstack([scipy.sparse.csc_array(part) for part in parts], "csc")
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def leverage(self, root: np.ndarray) -> np.ndarray:
        """The diagonal of the hat matrix, for a single predictor, from the expected curvature."""
        columns, groups = self.piece.columns, self.piece.groups
        reach = np.zeros(columns.shape[1])
        for some in spans(root.shape[1], 128):
            whitened = apply_by_group(root[:, some, : columns.shape[0]], groups, columns)
            reach += np.einsum("km,km->m", whitened, whitened)
        return self.curvature[0, 0] * reach


def influences(predictor: Predictor, sample: Sample, kind: Curvature) -> Iterator[Influence]:
    """A sample's rows, a piece at a time. `Curvature.EXPECTED` is the information that `root` inverts."""
    family = predictor.model.family
    for piece in predictor.pieces(sample.points):
        weights = sample.weights[piece.rows]
        arrays = sample.y[piece.rows], piece.eta, piece.extra, weights * sample.trials[piece.rows], weights
        score, curvature = map_rows(row_derivatives, family, *arrays, static=(kind,))
        # Where the kernel holds the dispersion, take that out of the predictors' parts.
        scale = np.ones(score.shape)
        scale[: family.width] = family.kernel_dispersion(piece.extra)
        finite = np.isfinite(piece.eta).all(0)  # a separated row is fitted perfectly, whatever the parameters
        if curvature is not None:
            curvature = curvature * np.sqrt(scale * scale[:, None]) if kind is Curvature.OBSERVED else curvature
            curvature = np.where(finite, curvature, 0)
        yield Influence(piece, np.where(finite, score * scale, 0), curvature)
