"""The inverse of a Hessian, and how far it can be trusted."""

from typing import NamedTuple

from jax import Array

from jaxglm.linalg import diagonal, dot, eliminate, epsilon
from jaxglm.programs import hosted, xp


class Factor(NamedTuple):
    """`root.T @ root` inverts a Hessian over the free parameters, or a positive definite matrix near it."""

    root: Array
    log_determinant: Array
    conditioning: Array
    """The smallest pivot, in size and relative to its diagonal entry."""
    definite: Array

    def solve(self, vector: Array) -> Array:
        """The inverse times a vector."""
        return dot(dot(self.root, vector), self.root)


def conditioning_limit(like: Array) -> float:
    """Below this conditioning an inverse has lost over half its digits."""
    return epsilon(like) ** 0.45


def singular_limit(like: Array) -> float:
    """Below this conditioning a pivot is rounding error."""
    return epsilon(like) ** 0.82


@hosted
def factorise(hessian: Array, free: Array, least_scale: Array | float = 0.0) -> Factor:
    """Factor a Hessian. Each pivot is judged against its diagonal entry, or against `least_scale` if that is more."""
    hessian = xp.where(free & free[:, None], hessian, 0)
    scale = xp.maximum(abs(diagonal(hessian)), least_scale)
    scale = xp.where(scale > 0, scale, 1)
    floors = singular_limit(hessian) * scale
    rows, pivots = eliminate(hessian, floors)
    used = xp.maximum(abs(pivots), xp.where(pivots < -floors, scale / 10, floors))
    return Factor(
        root=rows * xp.where(free, 1 / xp.sqrt(used), 0)[:, None],
        log_determinant=xp.where(free, xp.log(xp.where(pivots > floors, pivots, 0)), 0).sum(),
        conditioning=xp.where(free, abs(pivots) / scale, 1).min(),
        definite=(~free | (pivots > floors)).all(),
    )
