"""The limiting model of a separated fit: what the finite coefficients tend to as the others diverge."""

import numpy as np

from jaxglm.execution.problem import Problem
from jaxglm.execution.separation import Separation, find_separation
from jaxglm.objective import split


def find_separations(problem: Problem, params: np.ndarray, free: np.ndarray) -> dict[int, Separation]:
    """The separated groups of a problem whose table is in order, from each group's last iterate."""
    model, found = problem.model, {}
    coef, free = (split(model.family, values)[0] for values in (params, free))
    if model.penalty is not None:
        free = free & ~model.penalty.restrains(model.layout.intercept)
    for group, rows in enumerate(map(slice, problem.bounds, problem.bounds[1:])):
        columns = problem.table.columns.gather(rows)
        eta = coef[group] @ columns + problem.table.offset[rows].T
        separation = find_separation(
            model.family, columns, problem.table.y[rows], eta, free[group], model.layout.intercept
        )
        if separation is not None:
            found[group] = separation
    return found


def limiting_problem(problem: Problem, separations: list[Separation]) -> Problem:
    """The same groups with their separated margins taken to the limit. The problem's table is in order."""
    table, family = problem.table, problem.model.family
    offset, size = table.offset.copy(), problem.hints.free.shape[1]
    pins = np.zeros((len(separations), size, size)) if family.predictors else None
    for group, (separation, *bounds) in enumerate(zip(separations, problem.bounds, problem.bounds[1:], strict=False)):
        rows = slice(*bounds)
        columns = table.columns.gather(rows)
        offset[rows] = family.limit(offset[rows].T, *separation.moves(columns)).T
        if pins is not None:
            pin = _pin(separation.flat, columns)
            pins[group, : len(pin), : len(pin)] = pin

    # A row whose scalar predictor is infinite drops out, and what it alone determined becomes aliased.
    finite = np.isfinite(offset).all(1)
    bounds = np.concatenate([[0], finite.cumsum()])[problem.bounds]
    weights = np.add.reduceat(table.weights * finite, problem.bounds[:-1])
    hints = problem.hints.replace(total_weight=weights, coef=None, pin=pins)
    return problem.replace(
        table=table._replace(offset=offset), order=np.flatnonzero(finite), bounds=bounds, hints=hints
    )


def _pin(flat: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A penalty on the part of the predictors that lies along the flat directions."""
    moves = np.linalg.qr((flat @ columns).reshape(len(flat), -1).T)[0].T.reshape(len(flat), flat.shape[1], -1)
    loadings = (moves @ columns.T).reshape(len(flat), -1)
    return loadings.T @ loadings / columns.shape[1]
