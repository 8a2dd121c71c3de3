"""Separation in one fit whose rows cannot be held as a dense matrix.

Set aside the rows that Newton's method is driving to their limits. If the others then have a finite fit, a diverging
direction must leave them as they are. That leaves few directions and few rows for the exact analysis.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxglm.execution.problem import Outcome, Problem, Table
from jaxglm.execution.rowwise import PIECE
from jaxglm.execution.separation import Separation, find_separation_within
from jaxglm.execution.sizes import spans
from jaxglm.families import Likelihood
from jaxglm.objective import split
from jaxglm.solvers.status import Status

_MAX_ROUNDS = 12
MAX_CELLS = 1 << 26
"""The largest dense matrix that an analysis of separation may make."""
Heading = tuple[np.ndarray, np.ndarray]
"""Coefficients, and the step from them."""
Rule = Callable[[Table, slice, Any], np.ndarray]
"""Picks among some of a table's rows, given their columns."""


def _pieces(table: Table) -> Iterator[tuple[slice, Any]]:
    size = PIECE if table.columns.is_sparse else PIECE // 8
    return ((rows, table.columns.matrix(rows)) for rows in spans(len(table.y), size))


def without_rows(problem: Problem, rule: Rule) -> Problem:
    """A problem of one group, less the rows that a rule picks."""

    def change(table: Table) -> Table:
        picked = [rule(table, rows, columns) for rows, columns in _pieces(table)]
        return table.take(np.flatnonzero(~np.concatenate([np.zeros(0, bool), *picked])))

    return problem.mapped(change)


def at_their_limit(separation: Separation, _table: Table, _rows: slice, columns: Any) -> np.ndarray:
    """The rule that picks separated rows."""
    move, noise = separation.moves(columns)
    return abs(move[0]) > noise


def _running_away(family: Likelihood, headings: list[Heading], table: Table, rows: slice, columns: Any) -> np.ndarray:
    picked = np.zeros(columns.shape[1], bool)
    for coef, step in headings:
        margins, one_sided = family.margins(table.y[rows], step @ columns, coef @ columns + table.offset[rows].T)
        picked |= (one_sided & (margins > 0.05)).any(0)  # a diverging fit's steps are about 1, or 0.1 for a probit
    return picked


def _directions(rest: Any, free: np.ndarray) -> np.ndarray:
    """Shape (p, r): the combinations of columns that vanish on the remaining rows, free of rounding error."""
    if rest.status[0] == Status.NO_DATA:
        return np.eye(len(free))[:, free]
    chosen = free & rest.null[0].any(0)
    span = rest.null[0][:, chosen]
    sizes = abs(span) * rest.norms[0][:, None]
    return np.where((sizes > 1e-9 * sizes.max(0, initial=0)) | np.eye(len(free), dtype=bool)[:, chosen], span, 0)


def _distinct(values: np.ndarray) -> np.ndarray:
    """Columns that differ in more than their first entry. Most suspects are repeats, in one level of a factor."""
    rows = np.ascontiguousarray(values[1:].T)
    return values[:, np.unique(rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel(), return_index=True)[1]]


def _suspects(problem: Problem, rule: Rule, coef: np.ndarray, span: np.ndarray) -> np.ndarray | None:
    """Eta, y, and the move along each direction, of the rows set aside. None if there are too many."""
    parts, cells = [np.empty((2 + span.shape[1], 0))], 0
    for table, (rows, columns) in ((part, piece) for part in problem.tables() for piece in _pieces(part)):
        picked = np.flatnonzero(rule(table, rows, columns))
        own = columns[:, picked]
        moves = span.T @ own
        moves[abs(moves) <= 1e-9 * (abs(span).T @ abs(own))] = 0
        parts.append(_distinct(np.vstack([coef @ own + table.offset[rows][picked].T, table.y[rows][picked], moves])))
        cells += parts[-1].size
        if cells > MAX_CELLS:
            break
    if problem.joined(np.array([cells > MAX_CELLS])).any():
        return None
    return _distinct(problem.joined(np.concatenate(parts, 1)))


def find_bulky_separation(problem: Problem, ended: Any, attempt: Callable[[Problem], Outcome]) -> Separation | None:
    """The separation of a fit with one predictor that `ended` without converging. None if none can be shown."""
    model, family = problem.model, problem.model.family
    problem = problem.replace(hints=problem.hints.replace(free=ended.free, coef=None))
    free, rest, size = split(family, ended.free[0])[0][0], ended, problem.sizes[0]
    free = free if model.penalty is None else free & ~model.penalty.restrains(model.layout.intercept)
    headings: list[Heading] = []
    rule = functools.partial(_running_away, family, headings)
    while rest.status[0] not in (Status.CONVERGED, Status.NO_DATA):
        headings.append((split(family, rest.params[0])[0], split(family, rest.heading[0])[0]))
        remaining = without_rows(problem, rule)
        if remaining.sizes[0] == size or len(headings) > _MAX_ROUNDS:
            return None
        rest, size = attempt(remaining).estimates, remaining.sizes[0]
    span = _directions(rest, free)
    suspects = _suspects(problem, rule, headings[0][0], span) if span.shape[1] else None
    if suspects is None:
        return None
    return find_separation_within(family, span, suspects[2:], suspects[1], suspects[:1], model.layout.intercept)
