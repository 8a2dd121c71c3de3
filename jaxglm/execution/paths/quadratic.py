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
    for _ in range(3):
        try:
            return _descend(hessian, anchor, gradient, lams, scales, slack)
        except np.linalg.LinAlgError:
            hessian.convexify()
    return anchor


def _descend(
    hessian: Hessian, at: np.ndarray, gradient: np.ndarray, lams: np.ndarray, scales: np.ndarray, slack: np.ndarray
) -> np.ndarray:
    charges, slope = hessian.charges, gradient + hessian.charges.pull(at, lams)
    live, was_cut = np.ones(len(at), bool), np.zeros(len(at), bool)
    for number in range(_MAX_ROUNDS):
        violations = charges.violations(at, slope, lams)
        excess = abs(violations) / slack
        worst = excess.max(1)
        if not number:
            goal = np.maximum(hessian.forcing * worst, 0.2)
        live &= worst > goal
        if not live.any():
            break
        members, entering = charges.face(at), charges.over_groups(excess, np.maximum) > 0.2
        if was_cut.any():  # first finish with the face, or what was just dropped would come straight back
            entering[was_cut & ((excess * members).max(1) > goal)] = False
        members = (members | entering) & live[:, None]
        directions = charges.directions(np.where(charges.norms(at) > 0, at, -violations))
        hasty = number < _HASTY_ROUNDS
        step = -hessian.solve(Faces(members, at, directions, lams, scales), violations, hasty=hasty)

        fractions = np.ones(len(at))
        for cuts in range(_MAX_CUTS):
            trial = charges.settle(directions, at + fractions[:, None] * step)
            move = trial - at
            change = scales * hessian.times(move) + charges.pull(move, lams)
            falls = np.vecdot(violations + change / 2, move) + charges.detour(directions, trial, lams) < 0
            if (falls | ~live).all():
                break
            kink = charges.first_kink(at, directions, step)
            shorter = np.where(fractions > kink, np.maximum(fractions / 3 * (cuts < 2), kink), fractions / 8)
            fractions = np.where(falls, fractions, shorter)
        else:
            trial, change = np.where(falls[:, None], trial, at), np.where(falls[:, None], change, 0)
            live &= falls
        at, slope, was_cut = trial, slope + change, live & (fractions < 1)
    return at
