"""The minimum of a quadratic model plus the penalty, in every lane at once.

Each round takes Newton's step on the face, joined by the parameters that want to leave zero or a bound. Whatever
passes a kink stops there. A step that does not descend is cut back, so the rounds cannot cycle.
"""

import numpy as np

from jaxglm.execution.paths.hessians import Faces, Hessian

_MAX_ROUNDS = 100
_HASTY_ROUNDS = 10
_MAX_CUTS = 12


def minimise(
    hessian: Hessian, anchor: np.ndarray, gradient: np.ndarray, lams: np.ndarray, scales: np.ndarray, slack: np.ndarray
) -> np.ndarray:
    """The model has this gradient at the anchor. `slack` is the KKT violation that each parameter is allowed."""
    for _ in range(4):
        try:
            return _descend(hessian, anchor, gradient, lams, scales, slack)
        except np.linalg.LinAlgError:
            hessian.convexify()
    return anchor


def _descend(
    hessian: Hessian, at: np.ndarray, gradient: np.ndarray, lams: np.ndarray, scales: np.ndarray, slack: np.ndarray
) -> np.ndarray:
    charges, slope = hessian.charges, gradient + hessian.charges.pull(at, lams)
    live, was_cut, barred = np.ones(len(at), bool), np.zeros(len(at), bool), np.zeros(at.shape, bool)
    for number in range(_MAX_ROUNDS):
        violations = charges.violations(at, slope, lams)
        excess = abs(violations) / slack
        worst = excess.max(1)
        if not number:
            goal = np.maximum(hessian.forcing * worst, 0.2)
        live &= worst > goal
        if not live.any():
            break
        face = charges.face(at)
        entering = (charges.over_groups(excess, np.maximum) > 0.2) & ~(face | barred)
        if was_cut.any():  # first finish with the face, or what was just dropped would come straight back
            entering[was_cut & ((excess * face).max(1) > goal)] = False
        directions = charges.directions(np.where(charges.norms(at) > 0, at, -violations))
        faces = Faces((face | entering) & live[:, None], at, directions, lams, scales)
        step = -hessian.solve(faces, violations, hasty=number < _HASTY_ROUNDS)

        fractions = np.ones(len(at))
        for cuts in range(_MAX_CUTS):
            trial = charges.settle(directions, at + fractions[:, None] * step)
            move = trial - at
            change = scales * hessian.times(move) + charges.pull(move, lams)
            failed = live & ~(np.vecdot(violations + change / 2, move) + charges.detour(directions, trial, lams) < 0)
            if not failed.any():
                break
            if not cuts:  # a step that relied on a move which the kinks forbid is solved again without that move
                blocked = entering & (charges.norms(move) == 0) & failed[:, None]
                again, kink = blocked.any(1), charges.first_kink(at, directions, step)
            if not (failed & ~again).any():
                break
            shorter = np.where(fractions > kink, np.maximum(fractions / 3 * (cuts < 2), kink), fractions / 8)
            fractions = np.where(failed & ~again, shorter, fractions)
        if failed.any():
            trial[failed], change[failed] = at[failed], 0
            live &= ~failed | again | (number < _HASTY_ROUNDS)
        barred = (barred | blocked) & again[:, None] if cuts or failed.any() else barred & False
        at, slope, was_cut = trial, slope + change, live & (fractions < 1)
    return at
