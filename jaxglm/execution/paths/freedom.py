"""The effective number of coefficients of a fit that has no whole Hessian."""

import numpy as np

from jaxglm.execution.paths.hessians import MAX_FORMED, Faces, Formed, Hessian
from jaxglm.execution.paths.posing import Posed

_PROBES = 16


def effective_df(posed: Posed, params: np.ndarray, lam: float) -> float:
    """The size of the face less the trace of the shrinkage on it.

    On a face too large to factor, the trace is estimated from vectors of random signs.
    """
    at, charges, extras = posed.imported(params), posed.charges, len(posed.family.extras)
    chosen = np.flatnonzero(charges.face(at[0]) & posed.free)
    count = len(chosen) - extras
    if not count or (charges.ridge is None and charges.groups is None):
        return count
    kind = Formed if len(chosen) <= MAX_FORMED else Hessian
    hessian = kind(posed.loss, charges, chosen, posed.loss.curvatures(at[0]))
    charges, at = hessian.charges, at[:, chosen]
    lams, directions = np.full((1, 1), lam), charges.directions(at)

    def penalty_times(moves: np.ndarray) -> np.ndarray:
        return charges.pull(moves, lams) + charges.bend(at, lams) * charges.across(directions, moves)

    try:
        if isinstance(hessian, Formed):
            matrix = hessian.on_face(Faces(np.ones(at.shape, bool), at, directions, lams, np.ones((1, 1))), 0)
            return count - np.linalg.solve(matrix, penalty_times(np.eye(len(chosen)))).trace()
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(chosen)))
        faces = Faces(np.ones(probes.shape, bool), at, directions, lams, np.ones((_PROBES, 1)))
        return count - np.vecdot(probes, hessian.solve(faces, penalty_times(probes), accuracy=1e-3)).mean()
    except np.linalg.LinAlgError:
        return np.nan
