"""One candidate column at a time, added to a null model."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxglm.execution.columns import aligned_empty
from jaxglm.execution.progress import Advance, progress_bar
from jaxglm.execution.rowwise import map_rows
from jaxglm.execution.sizes import spans
from jaxglm.execution.threads import for_each
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.replicas import Replicas
from jaxglm.inputs.matrices import Cells, Matrix
from jaxglm.linalg import dot
from jaxglm.model import Layout, Model, column_precision
from jaxglm.objective import Curvature, row_derivatives
from jaxglm.programs import Effort, on_cpu, program

_ALIASED = 1e-9
"""The share of a candidate's information, left once the controls have had theirs, that is rounding error."""


class Scanned(NamedTuple):
    """For each candidate."""

    estimate: np.ndarray
    se: np.ndarray
    df: np.ndarray
    """Of the t test; infinite for a z test."""
    status: np.ndarray

    def put(self, members: Any, part: "Scanned") -> None:
        """Record the results of some candidates."""
        for whole, values in zip(self, part, strict=True):
            whole[members] = values


Method = Callable[[Estimates, Model, Replicas], Scanned]


def _unknown(count: int) -> Scanned:
    return Scanned(np.full(count, np.nan), np.full(count, np.nan), np.full(count, np.inf), np.full(count, "", object))


def _score_weights(null: Estimates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows whose products with a candidate give its score and its overlap with the controls; those overlaps' signs;
    and the rows' information."""
    sample = null.batch.sample
    eta, extra = (
        np.concatenate(parts, 1)
        for parts in zip(*((p.eta, p.extra) for p in null.predictor.pieces(sample.points)), strict=True)
    )
    derivatives = map_rows(
        row_derivatives,
        null.family,
        sample.y,
        eta,
        extra,
        sample.likelihood_weights,
        sample.weights,
        static=(Curvature.EXPECTED,),
    )
    score, information = (np.where(np.isfinite(eta[0]), values, 0) for values in derivatives)
    columns = sample.points.columns.gather(slice(None))[null.raw.free[0, : sample.points.columns.width]]
    root = np.sqrt(abs(information[0, 0]) + 1e-8 * abs(information[0, 0]).mean())
    basis = np.linalg.qr((columns * root).T)[0].T / root
    loadings = np.concatenate([basis * information[0, 0], information[0, 1:]])
    whole = np.concatenate(
        [basis @ loadings.T, np.concatenate([information[1:, 0] @ basis.T, information[1:, 1:].sum(-1)], 1)]
    )
    scale = np.r_[np.ones(len(basis)), abs(whole.diagonal()[len(basis) :]).clip(1e-300) ** -0.5]
    values, vectors = np.linalg.eigh(whole * scale * scale[:, None])
    kept = abs(values) > 1e-11
    overlaps = (vectors[:, kept] / np.sqrt(abs(values[kept]))).T @ (loadings * scale[:, None])
    return np.concatenate([score[:1] * null.kernel_dispersion, overlaps]), np.sign(values[kept]), information[0, 0]


@functools.partial(program, effort=Effort.FULL, serial=True)
def _products(candidates: Array, origin: Array, loadings: Array, information: Array) -> tuple[Array, Array]:
    shifted = candidates.astype(loadings.dtype) - origin
    return dot(loadings, shifted), dot(information, shifted * shifted)


def _score_tests(null: Estimates, products: np.ndarray, squares: np.ndarray, signs: np.ndarray) -> Scanned:
    variance = squares - signs @ products[1:] ** 2
    status = np.where(squares == 0, "constant", np.where(variance > _ALIASED * abs(squares), "tested", "aliased"))
    variance = np.where(status == "tested", variance, np.nan)
    se = np.sqrt(null.dispersion / variance)
    return Scanned(products[0] / variance, se, np.full(len(se), np.inf), status.astype(object))


def score_scan(null: Estimates, candidates: Matrix, progress: bool | None) -> Scanned:
    """Score tests from the one null fit. The estimate is a single scoring step from zero."""
    loadings, signs, information = _score_weights(null)
    count, rows = len(candidates), len(information)
    length = min(-(-rows // 256) * 256, 8192 if on_cpu() else 1 << 20)
    lanes = max((1 << 18 if on_cpu() else 1 << 26) // length // 8 * 8, 64)
    blocks = [
        (
            span,
            *jax.device_put(
                [
                    np.pad(values[..., span], [(0, 0)] * (values.ndim - 1) + [(0, span.start + length - span.stop)])
                    for values in (loadings, information)
                ]
            ),
        )
        for span in spans(rows, length)
    ]
    products, squares = np.zeros((len(loadings), count)), np.zeros(count)

    def multiply(span: slice) -> None:
        values, filled = candidates[span].T, span.stop - span.start
        # With an intercept a shift changes nothing. This one saves digits, and makes a constant exactly zero.
        origin = np.zeros(lanes)
        origin[:filled] = values[0] * null.model.layout.has_intercepts
        for block, *weights in blocks:
            tile = aligned_empty((length, lanes), values.dtype)
            tile[: block.stop - block.start, :filled], tile[block.stop - block.start :] = values[block], 0
            found = _products(tile, origin, *weights)
            products[:, span] += np.asarray(found[0])[:, :filled]
            squares[span] += np.asarray(found[1])[:filled]
        advance(filled)

    with progress_bar(count, progress, "candidate") as advance:
        for_each(multiply, spans(count, lanes))
    scanned = _score_tests(null, products, squares, signs)

    # A candidate with missing values has a null model of its own, on the rows where it is known.
    incomplete = np.flatnonzero(~np.isfinite(squares))
    with progress_bar(len(incomplete), progress if len(incomplete) else False, "candidate") as advance:
        _in_batches(null, candidates, incomplete, _score_one_by_one, scanned, advance)
    return scanned


def refit_scan(null: Estimates, candidates: Matrix, progress: bool | None) -> Scanned:
    """A full fit for each candidate."""
    scanned = _unknown(len(candidates))
    with progress_bar(len(candidates), progress, "candidate") as advance:
        _in_batches(null, candidates, np.arange(len(candidates)), _refit, scanned, advance)
    return scanned


def _in_batches(
    null: Estimates, candidates: Matrix, chosen: np.ndarray, method: Method, scanned: Scanned, advance: Advance
) -> None:
    layout, sample = null.model.layout, null.batch.sample
    precision = np.append(layout.precision, column_precision(null.batch.dtype, candidates.values.dtype)).astype(
        null.batch.dtype
    )
    model = null.model.replace(layout=Layout.of(1, np.append(layout.intercept, False), precision))
    for members in Replicas(sample, 0, null.batch.dtype).chunks(chosen):
        values = candidates[members].astype(float)
        if np.isinf(values).any():
            label = candidates.labels[members[np.isinf(values).any(1)]].tolist()[0]
            raise ValueError(f"column {label!r} of candidates must be finite, but holds infinity")
        spread = np.fmax.reduce(values, 1) > np.fmin.reduce(values, 1)
        varies = spread | (~np.isnan(values).all(1) & (not layout.has_intercepts))
        scanned.status[members[~varies]] = "constant"
        if varies.any():
            batch = Replicas(
                sample,
                int(varies.sum()),
                null.batch.dtype,
                cells=Cells(column=values[varies], has_gaps=bool(np.isnan(values[varies]).any())),
            )
            scanned.put(members[varies], method(null, model, batch))
        advance(len(members))


def _fit(null: Estimates, model: Model, batch: Replicas, **hints: Any) -> Estimates:
    if null.status[0] == "converged" and null.raw.free.all() and not null.raw.at_edge[0]:
        hints["coef"] = np.pad(null.predictor.coef, ((0, 0), (0, 0), (0, 1))).repeat(batch.count, 0)
    return Estimates(model, batch.fit(model, null.controls, **hints), batch, null.controls)


def _last_coefficient(fits: Estimates) -> Scanned:
    df = fits.df_resid.astype(float) if fits.uses_t else np.full(fits.count, np.inf)
    return Scanned(
        fits.coef[:, -1].copy(), fits.se[:, -1].copy(), df, np.where(fits.aliased[:, -1], "aliased", fits.status)
    )


def _refit(null: Estimates, model: Model, batch: Replicas) -> Scanned:
    fits = _fit(null, model, batch)
    scanned, diverging = _last_coefficient(fits), np.flatnonzero(fits.limits[:, -1] != 0)
    if len(diverging) and model.family.takes_firth:
        assert batch.cells.column is not None
        again = Replicas(
            batch.sample, len(diverging), batch.dtype, cells=batch.cells._replace(column=batch.cells.column[diverging])
        )
        finite = _last_coefficient(_fit(null, model.replace(firth=True), again))
        scanned.put(diverging, finite._replace(status=np.where(finite.status == "converged", "firth", finite.status)))
    return scanned


def _score_one_by_one(null: Estimates, model: Model, batch: Replicas) -> Scanned:
    last, size = len(model.layout.intercept) - 1, len(model.layout.intercept) + len(model.family.extras)
    without = _fit(null, model, batch, free=np.broadcast_to(np.arange(size) != last, (batch.count, size)))
    scanned = _unknown(batch.count)._replace(status=without.status.copy())
    for member in np.flatnonzero(without.has_errors).tolist():
        own = without.alone(member)
        loadings, signs, information = _score_weights(own)
        candidate = own.batch.sample.points.columns.gather(slice(None))[last:].T
        candidate = candidate - candidate[0] * model.layout.has_intercepts
        scanned.put([member], _score_tests(own, loadings @ candidate, information @ candidate**2, signs))
    return scanned
