"""Linear predictors from fitted coefficients, for any rows."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxglm.execution.columns import Columns, as_dense
from jaxglm.execution.problem import Outcome
from jaxglm.execution.rowwise import PIECE
from jaxglm.execution.separation import Separation
from jaxglm.execution.sizes import spans
from jaxglm.execution.threads import Result, in_parallel
from jaxglm.families import Likelihood
from jaxglm.inputs.recipe import Points
from jaxglm.model import Model
from jaxglm.objective import split
from jaxglm.solvers.status import Status


class Piece(NamedTuple):
    """Some consecutive rows, evaluated."""

    rows: slice
    groups: np.ndarray
    """Each row's group, or one entry that holds for all."""
    read_columns: Callable[[], Any]
    eta: np.ndarray
    """Shape (width, m). For a separated fit, predictors whose mean is the limit."""
    extra: np.ndarray
    undetermined: np.ndarray
    """Which rows lie outside what the training rows could estimate."""

    @property
    def columns(self) -> Any:
        """Shape (p, m): a NumPy array, or a SciPy one if the design is sparse. Gathered when first read."""
        return self.read_columns()


def apply_by_group(matrices: np.ndarray, groups: np.ndarray, columns: Any) -> np.ndarray:
    """Each row's own group's matrix, from shape (groups, k, p), times that row: shape (k, m)."""
    if len(groups) == 1:
        one = matrices[groups[0]]
        # BLAS would start threads for a product that is over before they wake.
        return (
            np.einsum("kp,pm->km", one, columns) if len(one) < 4 and isinstance(columns, np.ndarray) else one @ columns
        )
    if isinstance(columns, np.ndarray):
        if matrices[0].size <= 256:
            return np.einsum("mkp,pm->km", matrices.take(groups, 0), columns)
        return np.stack([np.einsum("mp,pm->m", part.take(groups, 0), columns) for part in matrices.swapaxes(0, 1)])
    entries = columns.tocoo()
    owners = groups[entries.col]
    parts = matrices.swapaxes(0, 1)
    return np.stack([np.bincount(entries.col, part[owners, entries.row] * entries.data, len(groups)) for part in parts])


def group_sums(values: Any, weights: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """The weighted sum over each group's rows, from dense or sparse values of shape (k, m) to (count, k)."""
    if len(groups) == 1:
        sums = np.zeros((count, values.shape[0]))
        sums[groups[0]] = np.einsum("km,m->k", values, weights) if isinstance(values, np.ndarray) else values @ weights
        return sums
    adding = scipy.sparse.csc_array((weights, groups, np.arange(len(groups) + 1)), (count, len(groups)))
    return as_dense(adding @ values.T)


class Predictor:
    """The fitted models of all groups."""

    def __init__(self, model: Model, outcome: Outcome) -> None:
        self.model, self.outcome = model, outcome
        estimates = outcome.estimates
        self.has_estimate = np.isin(estimates.status, (Status.CONVERGED, Status.SEPARATION, Status.MAX_STEPS))
        self.coef, self.extra = split(model.family, np.where(self.has_estimate[:, None], estimates.params, np.nan))

    @functools.cached_property
    def link_coef(self) -> np.ndarray:
        """The coefficients as users see them: infinite at an edge, and with no intercept beside cut points."""
        family, intercept = self.model.family, self.model.layout.intercept
        if family.cut_names:
            return np.where(intercept, 0, self.coef)
        at_edge = self.outcome.estimates.at_edge[:, None, None]
        return (
            self.coef
            if family.edge is None
            else np.where(at_edge & (self.coef == family.edge.value), -np.inf, self.coef)
        )

    def pieces(self, points: Points, *, check: bool = False, on_link_scale: bool = False) -> Iterator[Piece]:
        """Evaluate rows a piece at a time. `check` looks for undetermined rows, which training rows never are."""
        return map(*self._evaluation(points, check, on_link_scale))

    def map(
        self, function: Callable[[Piece], Result], points: Points, *, check: bool = False, on_link_scale: bool = False
    ) -> Iterator[Result]:
        """A function of each of the `pieces`, on every core."""
        evaluate, pieces = self._evaluation(points, check, on_link_scale)
        return in_parallel(lambda rows: function(evaluate(rows)), pieces)

    def _evaluation(
        self, points: Points, check: bool, on_link_scale: bool
    ) -> tuple[Callable[[slice], Piece], list[slice]]:
        size = PIECE if points.columns.is_sparse or self.coef[0].size <= 64 else PIECE // 8
        aliased = np.flatnonzero(self.outcome.estimates.null.any((0, 1))).tolist() if check else []
        coef = self.link_coef if on_link_scale else self.coef

        def evaluate(rows: slice) -> Piece:
            columns = functools.cache(functools.partial(points.columns.matrix, rows))
            groups = np.zeros(1, int) if points.groups is None else points.groups[rows]
            eta = (
                points.columns.times(coef[groups[0]], rows)
                if len(groups) == 1
                else apply_by_group(coef, groups, columns())
            )
            eta = eta + points.offset[rows].T
            undetermined = np.zeros(eta.shape[1], bool)
            if aliased:
                undetermined = self._off_the_span(columns(), groups, aliased)
            for separation, members in self._separated(groups):
                move, noise = separation.moves(own := columns()[:, members])
                if check:
                    settled = (abs(move) > noise).any(0)
                    undetermined[members] |= separation.undetermined(own) & ~settled
                    undetermined[members] &= ~settled | (separation.floor == 0)
                if on_link_scale and self.model.family.cut_names:
                    move = move - separation.direction[:, :1]
                limit = Likelihood.limit if on_link_scale else type(self.model.family).limit
                eta[:, members] = limit(self.model.family, eta[:, members], move, noise)
            extra = np.broadcast_to(self.extra[groups].T, (self.extra.shape[1], eta.shape[1]))
            return Piece(rows, groups, columns, eta, extra, undetermined)

        return evaluate, spans(points.columns.rows, size)

    def grid(self, columns: Columns, groups: np.ndarray) -> np.ndarray:
        """Some groups' predictors for the same rows, without offsets: shape (groups, width, n)."""
        values, coef = columns.matrix(slice(None)), self.coef[groups]
        eta = (coef.reshape(-1, columns.width) @ values).reshape(*coef.shape[:2], -1)
        for position, group in enumerate(groups.tolist()):
            if separation := self.outcome.separations.get(group):
                eta[position] = self.model.family.limit(eta[position], *separation.moves(values))
        return eta

    def _off_the_span(self, columns: Any, groups: np.ndarray, aliased: list[int]) -> np.ndarray:
        """Which rows break a linear relation that made a column aliased."""
        estimates, off = self.outcome.estimates, np.zeros(columns.shape[1], bool)
        for some in spans(len(aliased), 64):
            relations = estimates.null[..., aliased[some]].mT
            sizes = np.maximum(10 * self.model.layout.precision, 1e-9) * abs(relations)
            slack = apply_by_group(sizes, groups, abs(columns)) + (sizes @ estimates.norms[..., None])[groups, :, 0].T
            off |= (abs(apply_by_group(relations, groups, columns)) > slack).any(0)
        return off

    @functools.cached_property
    def _is_separated(self) -> np.ndarray:
        return np.isin(np.arange(len(self.coef)), list(self.outcome.separations))

    def _separated(self, groups: np.ndarray) -> Iterator[tuple[Separation, np.ndarray | slice]]:
        separations = self.outcome.separations
        rows = np.flatnonzero(self._is_separated[groups])
        if len(rows) and len(groups) == 1:
            yield separations[groups[0]], slice(None)
        elif len(rows):
            rows = rows[np.argsort(groups[rows])]
            for members in np.split(rows, np.flatnonzero(np.diff(groups[rows])) + 1):
                yield separations[groups[members[0]]], members
