"""The minimum of a quadratic model plus the penalty, in every lane at once.

Each round takes Newton's step on the face, joined by the parameters that want to leave zero or a bound. Whatever
passes a kink stops there. A step that does not descend is cut back, so the rounds cannot cycle.
"""

import numpy as np

from jaxglm.execution.paths.hessians import Faces, Hessian

_MAX_ROUNDS = 100
_HASTY_ROUNDS = 10
_MAX_CUTS = 12
_ENOUGH = 0.2
"""The share of its slack below which a violation is left alone."""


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
    caution = np.zeros(len(at))
    for number in range(_MAX_ROUNDS):
        violations = charges.violations(at, slope, lams)
        excess = abs(violations) / slack
        worst = excess.max(1)
        if not number:
            goal = np.maximum(hessian.forcing * worst, _ENOUGH)
        live &= worst > goal
        if not live.any():
            break
        face = charges.face(at)
        urges = np.where(face | barred, 0, charges.over_groups(excess, np.maximum))
        entering = urges > _ENOUGH
        room = 12 + int(face.sum(1).max()) // 24
        if entering.sum(1).max() > room:  # most of a crowd is content once the keenest have entered
            entering &= urges >= np.partition(urges, -room, 1)[:, -room, None]
        if caution.any():  # where columns are all but dependent, only the keenest may enter
            entering &= urges >= (caution * urges.max(1))[:, None]
            # A cut step leaves work on the face. Until that is done, what was just dropped would come straight back.
            entering[was_cut & ((excess * face).max(1) > goal)] = False
        directions = charges.directions(np.where(charges.norms(at) > 0, at, -violations))
        faces = Faces((face | entering) & live[:, None], at, directions, lams, scales)
        step = -hessian.solve(faces, violations, hasty=number < _HASTY_ROUNDS)

        at, change, fractions, blocked = _search(hessian, faces, violations, step, entering)
        slope, again, failed = slope + change, blocked.any(1), live & (fractions == 0)
        barred = (barred | blocked) & blocked.any(1, keepdims=True)
        was_cut = live & (fractions < 1) & (~failed | (caution > 0))
        live &= ~failed | again | (caution < 1) | (number < _HASTY_ROUNDS)
        caution = np.where(live & (fractions < 1), np.minimum(caution + 0.35, 1), np.maximum(caution - 0.2, 0))
    return at


def _search(
    hessian: Hessian, faces: Faces, violations: np.ndarray, step: np.ndarray, entering: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The new point, the change in the slope, the fraction of the step taken, and what the kinks kept from entering.

    A step that fails because it relied on such a move is not taken at all, so that it can be solved without that.
    """
    charges, (members, at, directions, lams, scales) = hessian.charges, faces
    fractions, blocked, kink = members.any(1).astype(float), np.zeros_like(entering), None
    for cuts in range(_MAX_CUTS + 1):
        trial = charges.settle(directions, at + fractions[:, None] * step)
        move = trial - at
        change = scales * hessian.times(move) + charges.pull(move, lams)
        rise = np.vecdot(violations + change / 2, move) + charges.detour(directions, trial, lams)
        failed = (fractions > 0) & ~(rise < 0)
        if not failed.any():
            break
        if kink is None:
            kink = charges.first_kink(at, directions, step)
            blocked = entering & (charges.norms(move) == 0) & failed[:, None]
        shorter = np.where(fractions > kink, np.maximum(fractions / 3 * (cuts < 2), kink), fractions / 8)
        fractions = np.where(failed, shorter * (cuts < _MAX_CUTS) * ~blocked.any(1), fractions)
        if not fractions[failed].any():
            break
    if kink is not None:
        trial[fractions == 0], change[fractions == 0] = at[fractions == 0], 0
    return trial, change, fractions, blocked
