"""One Hessian of the loss that serves several lanes, and Newton's step on each lane's own face."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from jaxglm.execution.paths.charges import Charges
from jaxglm.execution.paths.loss import Loss

_DAMPING = {8: 1e-11, 4: 2e-6}
"""Relative to the diagonal, for each size of float. It lets columns be dependent, and moves no optimum."""
MAX_FORMED = 2500
_QUICK_TO_FACTOR = 150
_PATIENCE = 50
_MAX_CG_STEPS = 250


class Faces(NamedTuple):
    """Where each lane stands. Its matrix is `scales * hessian` plus the penalty's."""

    members: np.ndarray
    at: np.ndarray
    directions: np.ndarray
    lams: np.ndarray
    scales: np.ndarray


class Hessian:
    """Over the `chosen` parameters. It is known only by its products, and steps come from conjugate gradients."""

    forcing = 0.1
    """The share of a step's KKT violations that is not worth removing."""

    def __init__(self, loss: Loss, charges: Charges, chosen: np.ndarray, curvatures: np.ndarray) -> None:
        self.loss, self.charges, self.chosen = loss, charges.take(chosen), chosen
        self.curvature = abs(curvatures[0, 0]).sum(dtype=float)
        self._whole = charges
        self._exact: Formed | None = None
        """Takes over if conjugate gradients prove slow."""
        self._prepare(curvatures)

    @staticmethod
    def at(loss: Loss, charges: Charges, chosen: np.ndarray, params: np.ndarray, rough: bool) -> "Hessian":
        """The kind that should be quicker. A `rough` matrix is in float32, where its entries allow that."""
        curvatures = np.nan_to_num(loss.curvatures(params))
        if not Hessian.price(loss, len(chosen)):
            return Hessian(loss, charges, chosen, curvatures)
        units, centres, spreads, _ = loss.coordinates
        sizes = np.append((spreads / units)[units > 0], [spreads.min(), spreads.max(), abs(curvatures[0, 0]).sum()])
        rough = rough and bool((abs(centres * units) <= 3 * spreads).all() and (abs(np.log10(sizes)) < 6).all())
        return Formed(loss, charges, chosen, curvatures.astype(np.float32) if rough else curvatures)

    @staticmethod
    def price(loss: Loss, size: int) -> float:
        """What one of this size costs to make, in multiplications. Zero if it would be quicker never to form it."""
        entries = loss.design.entries * size / loss.design.width
        is_formed = size <= 600 or (size <= MAX_FORMED and size**3 <= 2000 * entries)
        return is_formed * (entries**2 / loss.design.rows / 2 + 20 * entries + size**3)

    def _prepare(self, curvatures: np.ndarray) -> None:
        self._curvatures = curvatures
        diagonal = abs(self.loss.hessian_diagonal(curvatures)[self.chosen])
        self._damping = _damping(diagonal)
        self._diagonal = diagonal + self._damping

    def convexify(self) -> None:
        """Turn negative curvature into positive. `solve` raises `LinAlgError` when it meets some."""
        self._exact = None
        self._prepare(_absolute(self._curvatures.T).T)

    def times(self, moves: np.ndarray) -> np.ndarray:
        """The product with each lane's vector."""
        every = np.zeros((len(moves), len(self.loss.owners)))
        every[:, self.chosen] = moves
        return self.loss.hessian_times(self._curvatures, every)[:, self.chosen] + self._damping * moves

    def solve(self, faces: Faces, slopes: np.ndarray, *, hasty: bool = False, accuracy: float = 0.05) -> np.ndarray:
        """Each lane's matrix on its face, inverted, times its slope. A `hasty` answer may have lost digits."""
        if self._exact is not None:
            return self._exact.solve(faces, slopes)
        charges, (members, at, directions, lams, scales) = self.charges, faces
        bend = 0.0 if charges.groups is None else charges.bend(at, lams)
        diagonal = scales * self._diagonal + lams * charges.ridge_diagonal

        def precondition(values: np.ndarray) -> np.ndarray:
            if charges.groups is None:
                return values / diagonal
            shared, across = charges.over_groups(diagonal, np.maximum), charges.across(directions, values)
            return (values - across) / shared + across / (shared + bend)

        solution, residual = np.zeros_like(slopes), slopes * members
        search = precondition(residual)
        size = np.vecdot(residual, search)
        goal = accuracy**2 * size
        can_factor = len(self.chosen) <= MAX_FORMED
        for _ in range(_PATIENCE + len(self.chosen) // 20 if can_factor else _MAX_CG_STEPS):
            live = size > goal
            if not live.any():
                return solution
            product = charges.pull(search, lams) + np.zeros_like(search)
            product[live] += scales[live] * self.times(search[live])
            if charges.groups is not None:
                product += bend * charges.across(directions, search)
            curvature = np.vecdot(search, product)
            if (curvature[live] <= 0).any():
                raise np.linalg.LinAlgError
            length = np.where(live, size / curvature, 0)[:, None]
            solution += length * search
            residual -= length * members * product
            eased, previous = precondition(residual), size
            size = np.vecdot(residual, eased)
            search = eased + np.where(live, size / previous, 0)[:, None] * search
        if not can_factor:
            return solution
        self._exact = (
            self if isinstance(self, Formed) else Formed(self.loss, self._whole, self.chosen, self._curvatures)
        )
        return self._exact.solve(faces, slopes)


class Formed(Hessian):
    """Held as a matrix, so that steps are exact."""

    forcing = 0.03

    def _prepare(self, curvatures: np.ndarray) -> None:
        self._curvatures = curvatures
        self._hold(self.loss.hessian(curvatures, self.chosen))

    def _hold(self, matrix: np.ndarray) -> None:
        matrix.flat[:: len(matrix) + 1] += _damping(abs(matrix.diagonal()))
        self.matrix, self._diagonal, self._swept_lam = matrix, abs(matrix.diagonal()), 0.0
        self._factors: dict[int, tuple[bytes, np.ndarray]] = {}
        self._swept: _Swept | None = None

    def convexify(self) -> None:
        if self.matrix.dtype == np.float32:  # rounding may be the cause
            self._prepare(self._curvatures.astype(float))
            return
        roots = np.sqrt(abs(self.matrix.diagonal()))
        self._hold(_absolute(self.matrix / roots / roots[:, None]) * roots * roots[:, None])

    def times(self, moves: np.ndarray) -> np.ndarray:
        return (moves.astype(self.matrix.dtype, copy=False) @ self.matrix).astype(float, copy=False)

    def on_face(self, faces: Faces, lane: int) -> np.ndarray:
        """One lane's matrix, over its scale."""
        charges, own = self.charges, np.flatnonzero(faces.members[lane])
        matrix, lam = self.matrix[own].take(own, 1).astype(float, copy=False), faces.lams[lane] / faces.scales[lane]
        if charges.ridge is not None and charges.ridge.ndim == 2:
            matrix += lam * charges.ridge[np.ix_(own, own)]
        elif charges.ridge is not None:
            matrix.flat[:: len(own) + 1] += lam * charges.ridge[own]
        if charges.groups is not None:
            direction, groups = faces.directions[lane, own], charges.groups[own]
            radial = (groups == groups[:, None]) * direction * direction[:, None]
            across = np.eye(len(own)) * (1 + 1e-13) - radial  # rounding must not make it indefinite
            matrix += charges.bend(faces.at[lane], lam)[own] * across
        return matrix

    def _factor(self, faces: Faces, lane: int) -> np.ndarray:
        key = faces.members[lane].tobytes()
        if self.charges.ridge is not None:
            key += (faces.lams[lane] / faces.scales[lane]).tobytes()
        for known, factor in self._factors.values() if self.charges.groups is None else ():
            if known == key:
                return factor
        self._factors[lane] = key, _cholesky(self.on_face(faces, lane))
        return self._factors[lane][1]

    def _shared_table(self, faces: Faces, live: np.ndarray) -> "_Swept | None":
        """For the face that most lanes are near, with the ridge of the middle one."""
        ridge = self.charges.ridge
        lam = 0 if ridge is None else np.median(faces.lams[live] / faces.scales[live])
        if len(live) > 2 and (self._swept is None or not 0.8 * lam <= self._swept_lam <= 1.25 * lam):
            matrix = self.matrix
            if ridge is not None:
                matrix = matrix + (lam * (ridge if ridge.ndim == 2 else np.diag(ridge))).astype(matrix.dtype)
            self._swept, self._swept_lam = _Swept(matrix, faces.members[live].mean(0) > 0.5), lam
        return self._swept if self._swept and self._swept.is_accurate and (ridge is None or len(live) > 2) else None

    def solve(self, faces: Faces, slopes: np.ndarray, *, hasty: bool = False, accuracy: float = 0.05) -> np.ndarray:
        charges, live, solution = self.charges, np.flatnonzero(faces.members.any(1)), np.zeros_like(slopes)
        if not len(live):
            return solution
        # A ridge or a group makes each lane's matrix its own, so what the lanes can share is only approximate.
        hasty = hasty and (len(self.chosen) > _QUICK_TO_FACTOR or (charges.ridge is None and charges.groups is None))
        if hasty and charges.groups is not None:
            return super().solve(faces, slopes, accuracy=accuracy)
        if hasty and (table := self._shared_table(faces, live)):
            solution[live] = table.solve(faces.members[live], slopes[live])
            return solution / faces.scales
        for lane in live.tolist():
            own = faces.members[lane]
            solution[lane, own] = lapack.dpotrs(self._factor(faces, lane), slopes[lane, own], lower=True)[0]
        return solution / faces.scales


class _Swept:
    """A matrix swept on one face. Any face near that one then needs only a small system in what differs."""

    def __init__(self, matrix: np.ndarray, base: np.ndarray) -> None:
        self.order, self.size = np.argsort(~base, kind="stable"), int(base.sum())
        self.restore, size = np.argsort(self.order), self.size
        self.table = table = matrix[self.order].take(self.order, 1)
        factor = _cholesky(table[:size, :size].copy())
        self.is_accurate = (
            size > 0 and (factor.diagonal() ** 2 > np.finfo(table.dtype).eps ** 0.4 * table.diagonal()[:size]).all()
        )
        if self.is_accurate:
            inverse = lapack.get_lapack_funcs("potri", [table])(factor, lower=True, overwrite_c=True)[0]
            np.add(inverse, inverse.T, out=table[:size, :size])
            table[range(size), range(size)] /= 2
            regressions = table[:size, :size] @ table[:size, size:]
            table[size:, size:] -= table[size:, :size] @ regressions
            table[:size, size:], table[size:, :size] = regressions, -regressions.T

    def solve(self, members: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The table maps slopes on the base and steps off it to steps on the base and slopes off it."""
        members, size = members.take(self.order, 1), self.size
        given = (slopes.take(self.order, 1) * members).astype(self.table.dtype, copy=False)
        differs = members.copy()
        differs[:, :size] ^= True
        wanted = given.copy()
        given[:, size:] = wanted[:, :size] = 0
        found = given[:, :size] @ self.table[:size]
        union = np.flatnonzero(differs.any(0))
        if len(union):
            rows, gaps = self.table[union], (wanted - found).take(union, 1)
            small, changes = rows.take(union, 1).astype(float), np.zeros_like(gaps)
            for lane, own in enumerate(differs.take(union, 1)):
                if len(own := own.nonzero()[0]):
                    changes[lane, own] = lapack.dgesv(small[own].take(own, 1).T, gaps[lane, own], True, True)[2]
            found += changes @ rows
            given[:, union] = changes
        found[:, size:] = given[:, size:]
        return (found * members).take(self.restore, 1)


def _damping(diagonal: np.ndarray) -> np.ndarray:
    return _DAMPING[diagonal.itemsize] * np.where(diagonal > 0, diagonal, diagonal.max(initial=0) or 1)


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    factor, failure = lapack.get_lapack_funcs("potrf", [matrix])(matrix.T, lower=True, overwrite_a=True)
    if failure:
        raise np.linalg.LinAlgError
    return factor


def _absolute(matrices: np.ndarray) -> np.ndarray:
    """Symmetric matrices with the sign of each negative eigenvalue flipped."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * abs(values)[..., None, :]) @ vectors.mT
