"""Deciding from the data alone whether, and where, the likelihood rises for ever.

Each row bounds the directions that do not lower its likelihood by linear inequalities (`Likelihood.margins`), so
those directions form a cone. Non-negative least squares projects onto a cone, which answers every question that a
linear programme would, in microseconds for a small segment.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.execution.sizes import spans
from jaxglm.families import Likelihood

_TIE = 1e-9
"""The angle below which a row counts as lying on a boundary."""
_ROUNDING = 1e-14
"""The relative error of a short chain of operations."""


class Separation(NamedTuple):
    """How the coefficients of one fit, shape (width, p), diverge."""

    direction: np.ndarray
    """A direction that takes every separated row to its limit."""
    flat: np.ndarray
    """Shape (r, width, p): a basis of the directions that leave the other rows as they are."""
    limits: np.ndarray
    """Plus or minus infinity, NaN where even the sign is open, and 0 for a coefficient that stays finite."""
    origin: np.ndarray
    """A typical row, or zeros."""
    tie: float
    floor: float = 0.0
    """The error in any row's move, where `direction` comes from an iteration and `tie` is zero."""

    def moves(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How `direction` moves the predictors of rows given as (p, n), and the rounding error in that."""
        return self.direction @ columns, self._noise(self.direction, columns)

    def undetermined(self, columns: np.ndarray) -> np.ndarray:
        """Which rows have predictors that the finite coefficients do not fix."""
        return (abs(_product(self.flat, columns)).max(1) > self._noise(self.flat, columns)).any(0)

    def _noise(self, directions: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if not self.tie:
            return np.full((*directions.shape[:-2], columns.shape[1]), self.floor)
        centred = columns - self.origin[:, None] if self.origin.any() else columns
        spread = self.tie * abs(centred) + _ROUNDING * abs(columns)
        return (_product(abs(directions), spread) + self.tie * abs(directions @ self.origin)[..., None]).max(-2)


def _product(directions: np.ndarray, columns: Any) -> np.ndarray:
    """`directions @ columns`, for sparse columns too."""
    return (directions.reshape(-1, directions.shape[-1]) @ columns).reshape(*directions.shape[:-1], -1)


def find_separation(
    family: Likelihood, columns: np.ndarray, y: np.ndarray, eta: np.ndarray, free: np.ndarray, intercept: np.ndarray
) -> Separation | None:
    """The separation in rows given as (p, n), among the `free` coefficients. None if the data are not separated."""
    # Centring spares the digits of a column that is far from zero. A median that is a data value keeps ties exact.
    origin = np.partition(columns, len(y) // 2)[:, len(y) // 2].copy()
    centres = origin * ~intercept * (free & intercept).any(1).all()
    part, column = np.nonzero(free)
    uncentre = np.eye(len(part)) - (part[:, None] == part) * intercept[column, None] * centres[column]
    margins = _margin_matrix(family, columns - centres[:, None], y, eta, free)
    return _find(*margins, uncentre, free, intercept[column], origin)


def find_separation_within(
    family: Likelihood, span: np.ndarray, moves: np.ndarray, y: np.ndarray, eta: np.ndarray, intercept: np.ndarray
) -> Separation | None:
    """The same for one predictor, along the columns of `span`, each of which moves the rows by a row of `moves`."""
    margins = _margin_matrix(family, moves, y, eta, np.ones((1, len(moves)), bool))
    return _find(*margins, span, np.ones((1, len(span)), bool), intercept, np.zeros(len(span)))


def _find(
    margins: np.ndarray,
    one_sided: np.ndarray,
    uncentre: np.ndarray,
    free: np.ndarray,
    intercept: np.ndarray,
    origin: np.ndarray,
) -> Separation | None:
    """`uncentre` maps the columns of `margins` to the free coefficients."""
    if not one_sided.any():
        return None
    margins, whitener, unseen, tie = _whiten(margins)
    plane = _null_space(margins[~one_sided], tie)
    candidates = margins[one_sided] @ plane
    separated = _separated(candidates, tie)
    if not separated.any():
        return None
    within = _null_space(candidates[~separated], 10 * tie)
    cone = candidates[separated] @ within
    direction = _deepest_direction(cone, tie)
    if direction is None:
        return None

    # Each coefficient is a linear function of the position in the cone.
    functions, noise = _uncentred(whitener @ (plane @ within), tie * np.linalg.norm(whitener, axis=1), uncentre)
    limits = _limits(cone, functions, direction, tie)
    direction = _levelled(cone, direction, functions[np.isnan(limits) & ~intercept], tie)
    unseen = _uncentred(unseen.T, tie * abs(unseen).max(0, initial=0), uncentre)[0].T
    limits[unseen.any(0)] = np.nan

    def in_place(values: np.ndarray) -> np.ndarray:
        out = np.zeros((*values.shape[:-1], *free.shape))
        out[..., free] = values
        return out

    flat = np.concatenate([_cleaned(functions.T, noise / 10), unseen])
    direction = _cleaned(functions @ direction, noise / 10 * np.linalg.norm(direction))
    return Separation(in_place(direction), in_place(flat), in_place(limits), origin, tie)


def _cleaned(values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Rounding error becomes exactly zero, so that a large value in its column cannot magnify it."""
    return np.where(abs(values) > noise, values, 0)


def _uncentred(functions: np.ndarray, noise: np.ndarray, uncentre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row for each coefficient, from those of the centred columns; and the rounding error in each."""
    real = np.linalg.norm(functions, axis=1) > 100 * noise
    functions, noise = uncentre[:, real] @ functions[real], abs(uncentre[:, real]) @ noise[real]
    return functions * (np.linalg.norm(functions, axis=1) > 100 * noise)[:, None], noise


def _limits(cone: np.ndarray, functions: np.ndarray, inside: np.ndarray, tie: float) -> np.ndarray:
    """What each linear function tends to. Its sign is fixed if it is a non-negative combination of the cone's rows."""
    functions, lengths = _unit_rows(functions)
    limits = np.zeros(len(functions))
    for index in np.flatnonzero(lengths):
        sign = np.copysign(1, functions[index] @ inside)
        limits[index] = sign * np.inf if _in_cone(cone, sign * functions[index], tie) else np.nan
    return limits


def _levelled(cone: np.ndarray, direction: np.ndarray, slopes: np.ndarray, tie: float) -> np.ndarray:
    """A direction that leaves these slopes at zero, if the cone has one: a needless tilt misleads on new rows."""
    if not len(slopes):
        return direction
    level = _null_space(_unit_rows(slopes)[0], tie)
    plainer = _deepest_direction(cone @ level, tie)
    return direction if plainer is None else level @ plainer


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
    rank = (values > _ROUNDING * values[0]).sum()
    whitener, tie = vectors[:rank].T / values[:rank], max(_TIE, _ROUNDING * values[0] / values[rank - 1])
    unseen = vectors[rank:] * (abs(vectors[rank:]) > tie) / typical
    return _unit_rows(margins @ whitener)[0], whitener / typical[:, None], unseen, tie


def _null_space(matrix: np.ndarray, tie: float) -> np.ndarray:
    """Orthonormal columns that every row is orthogonal to."""
    if not matrix.size:
        return np.eye(matrix.shape[1])
    _, values, vectors = np.linalg.svd(_triangle(matrix), full_matrices=len(matrix) < matrix.shape[1])
    return vectors[(values > tie * max(values[0], 1)).sum() :].T


def _non_negative_fit(matrix: np.ndarray, target: np.ndarray, tie: float) -> np.ndarray:
    """Least squares with non-negative multipliers, by Lawson and Hanson's method, for columns of about unit length."""
    from scipy.optimize import nnls

    def gains(multipliers: np.ndarray) -> np.ndarray:
        """How fast each multiplier reduces the residual, in units of what rounding could account for."""
        residual = target - matrix @ multipliers
        return residual @ matrix / (tie / 2 * np.linalg.norm(residual) + _ROUNDING * np.linalg.norm(target) + 1e-300)

    most_steps = 100 * len(matrix) + 1000
    multipliers = nnls(matrix, target, maxiter=most_steps)[0]
    slopes = gains(multipliers)
    if np.where(multipliers > 0, abs(slopes), slopes).max() <= 1:
        return multipliers

    # SciPy's routine is fast, but among tied rows it may take rounding error for a gain, and then returns nonsense.
    multipliers = np.zeros(len(slopes))
    for _ in range(most_steps):
        slopes = np.where(multipliers > 0, 0, gains(multipliers))
        entering = slopes.argmax()
        if slopes[entering] <= 1:
            break
        active = np.append(np.flatnonzero(multipliers), entering)
        wanted = np.linalg.lstsq(matrix[:, active], target)[0]
        if wanted[-1] <= 0:
            break
        while (wanted < 0).any():  # go as far as the first multiplier to reach zero, and drop that
            held = multipliers[active]
            shares = np.divide(held, held - wanted, out=np.full(len(held), np.inf), where=wanted < 0)
            multipliers[active] = np.where(shares > shares.min(), held + shares.min() * (wanted - held), 0)
            active = active[multipliers[active] > 0]
            wanted = np.linalg.lstsq(matrix[:, active], target)[0]
        multipliers[active] = wanted
    return multipliers


def _nearest_in_span(rows: np.ndarray, target: np.ndarray, tie: float) -> np.ndarray:
    """The non-negative combination of the rows that is nearest the target."""
    # A slight cost on the multipliers stops huge ones from exploiting rounding error.
    matrix = np.empty((rows.shape[1] + 1, len(rows)))
    matrix[:-1], matrix[-1] = rows.T, tie / 10
    return _non_negative_fit(matrix, np.append(target, 0), tie) @ rows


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


def _deepest_direction(cone: np.ndarray, tie: float) -> np.ndarray | None:
    """The shortest direction that raises every margin by at least 1 (Lawson and Hanson's least-distance problem)."""
    if not cone.size:
        return None
    matrix = np.vstack([cone.T, np.ones(len(cone))])
    active = _non_negative_fit(matrix, np.eye(len(matrix))[-1], tie) > 0
    direction = np.linalg.lstsq(cone[active], np.ones(active.sum()))[0]
    return direction if (cone @ direction).min() > tie * np.linalg.norm(direction) else None


def _in_cone(rows: np.ndarray, vector: np.ndarray, tie: float) -> bool:
    return rows.shape[1] == 1 or bool(np.linalg.norm(_nearest_in_span(rows, vector, tie) - vector) < 100 * tie)
