"""Deciding from the data alone whether, and where, the likelihood rises for ever.

Each row bounds the directions that do not lower its likelihood by linear inequalities (`Likelihood.margins`), so
those directions form a cone. Non-negative least squares projects onto a cone, which answers every question that a
linear programme would, in microseconds for a small segment.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from jaxglm.execution.threads import spans
from jaxglm.families import Likelihood

_TIE = 1e-9
"""The angle below which a row counts as lying on a boundary."""


class Separation(NamedTuple):
    """How the coefficients of one fit, shape (width, p), diverge."""

    direction: np.ndarray
    """A direction that takes every separated row to its limit."""
    flat: np.ndarray
    """Shape (r, width, p): a basis of the directions that leave the other rows as they are."""
    limits: np.ndarray
    """Plus or minus infinity, NaN where even the sign is open, and 0 for a coefficient that stays finite."""
    tie: float

    def moves(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How `direction` moves the predictors of rows given as (p, n), and the rounding error in that."""
        return self.direction @ columns, self.tie * (abs(self.direction) @ abs(columns)).max(0)

    def undetermined(self, columns: np.ndarray) -> np.ndarray:
        """Which rows have predictors that the finite coefficients do not fix."""
        return (abs(self.flat @ columns) > self.tie * (abs(self.flat) @ abs(columns)).max(1, keepdims=True)).any((0, 1))


def find_separation(
    family: Likelihood, columns: np.ndarray, y: np.ndarray, eta: np.ndarray, free: np.ndarray
) -> Separation | None:
    """The separation in rows given as (p, n), among the `free` coefficients. None if the data are not separated."""
    margins, one_sided = _margin_matrix(family, columns, y, eta, free)
    if not one_sided.any():
        return None
    margins, whitener, unseen, tie = _whiten(margins)
    plane = _null_space(margins[~one_sided], tie)
    candidates = margins[one_sided] @ plane
    separated = _separated(candidates, tie)
    if not separated.any():
        return None
    within = _null_space(candidates[~separated], 10 * tie)
    cone, flat = candidates[separated] @ within, plane @ within
    direction = _deepest_direction(cone)
    if direction is None:
        return None

    # Each coefficient is a linear function too: its sign is fixed if it lies in the cone that the rows span.
    functions = _unit_rows(whitener)[0] @ flat
    diverges = np.linalg.norm(functions, axis=1) > 100 * tie
    signs = np.sign(functions @ direction) * (abs(functions @ direction) > 100 * tie * np.linalg.norm(direction))
    limits = np.zeros(len(functions))
    for index in np.flatnonzero(diverges):
        function = signs[index] * functions[index]
        fixed = signs[index] and _in_cone(cone, function / np.linalg.norm(function), tie)
        limits[index] = signs[index] * np.inf if fixed else np.nan

    def in_place(values: np.ndarray) -> np.ndarray:
        out = np.zeros((*values.shape[:-1], *free.shape))
        out[..., free] = values
        return out

    flat = whitener @ flat
    limits[unseen.any(0)] = np.nan
    everything = np.concatenate([flat.T * diverges, unseen])
    return Separation(in_place(flat @ direction * abs(signs)), in_place(everything), in_place(limits), tie)


def _margin_matrix(
    family: Likelihood, columns: np.ndarray, y: np.ndarray, eta: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A row for each margin of each row of data, and a column for each free coefficient."""
    blocks = []
    for direction, used in zip(np.eye(family.width), free, strict=True):
        slopes, one_sided = family.margins(y, np.repeat(direction[:, None], len(y), 1), eta)
        blocks.append((columns[used, None] * slopes).reshape(-1, slopes.size))
    margins = (blocks[0] if len(blocks) == 1 else np.concatenate(blocks)).T
    informative = margins.any(1)
    return margins if informative.all() else margins[informative], one_sided.ravel()[informative]


def _unit_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    return matrix / np.where(lengths > 0, lengths, 1)[:, None], lengths


def _triangle(matrix: np.ndarray) -> np.ndarray:
    """A matrix of few rows with the same Gram matrix."""
    size = max(2048, 4 * matrix.shape[1])
    while len(matrix) > size:
        matrix = np.concatenate([np.linalg.qr(matrix[span], "r") for span in spans(len(matrix), size)])
    return matrix


def _whiten(margins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Unit rows in coordinates where neither units, nor outliers, nor near collinearity distort angles.

    Also the map to those coordinates, the directions that no margin sees, and the precision of an angle.
    """
    typical = np.exp2(np.frexp(margins)[1].sum(0) // np.maximum((margins != 0).sum(0), 1))
    margins = _unit_rows(margins / typical)[0]
    _, values, vectors = np.linalg.svd(_triangle(margins), full_matrices=len(margins) < margins.shape[1])
    rank = (values > 1e-14 * values[0]).sum()
    whitener, tie = vectors[:rank].T / values[:rank], max(_TIE, 1e-14 * values[0] / values[rank - 1])
    unseen = vectors[rank:] * (abs(vectors[rank:]) > tie) / typical
    return _unit_rows(margins @ whitener)[0], whitener / typical[:, None], unseen, tie


def _null_space(matrix: np.ndarray, tie: float) -> np.ndarray:
    """Orthonormal columns that every row is orthogonal to."""
    if not matrix.size:
        return np.eye(matrix.shape[1])
    _, values, vectors = np.linalg.svd(_triangle(matrix), full_matrices=len(matrix) < matrix.shape[1])
    return vectors[(values > tie * max(values[0], 1)).sum() :].T


def _nearest_in_span(rows: np.ndarray, target: np.ndarray, tie: float) -> np.ndarray:
    """The non-negative combination of the rows that is nearest the target."""
    # A slight cost on the multipliers stops huge ones from exploiting rounding error.
    matrix = np.empty((rows.shape[1] + 1, len(rows)))
    matrix[:-1], matrix[-1] = rows.T, tie / 10
    return nnls(matrix, np.append(target, 0), maxiter=100 * len(matrix) + 1000)[0] @ rows


def _separated(rows: np.ndarray, tie: float) -> np.ndarray:
    """The largest set of margins that one direction can raise while it lowers none."""
    separated = np.zeros(len(rows), bool)
    live = np.flatnonzero(np.einsum("ij,ij->i", rows, rows) > tie**2)
    while len(live):
        remaining = rows[live]
        pull = remaining.sum(0)
        direction = pull + _nearest_in_span(remaining, -pull, tie)
        gains, length = remaining @ direction, np.linalg.norm(direction)
        raised = gains > 10 * tie * length
        if gains.min() < -tie * length or not raised.any():
            break
        separated[live[raised]] = True
        live = live[~raised]
    return separated


def _deepest_direction(cone: np.ndarray) -> np.ndarray | None:
    """The shortest direction that raises every margin by at least 1 (Lawson and Hanson's least-distance problem)."""
    if not cone.size:
        return None
    matrix = np.vstack([cone.T, np.ones(len(cone))])
    active = nnls(matrix, np.eye(len(matrix))[-1], maxiter=100 * len(matrix) + 1000)[0] > 0
    direction = np.linalg.lstsq(cone[active], np.ones(active.sum()))[0]
    return direction if (cone @ direction).min() > 0 else None


def _in_cone(rows: np.ndarray, vector: np.ndarray, tie: float) -> bool:
    return rows.shape[1] == 1 or bool(np.linalg.norm(_nearest_in_span(rows, vector, tie) - vector) < 100 * tie)
