"""Robust, clustered and observed covariances, as R's `sandwich` package defines them.

Each is `root.T @ filling @ root`, where `root` comes from the fit's own information.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxglm.execution.columns import as_dense
from jaxglm.execution.threads import serial_blas
from jaxglm.inference.batch import Batch
from jaxglm.inference.influence import influences
from jaxglm.inference.predictor import Predictor, apply_by_group
from jaxglm.inputs.groups import combine_codes
from jaxglm.inputs.options import Options
from jaxglm.objective import Curvature

_MILD = 1e3
"""The cancellation up to which products may be summed first and whitened afterwards, which is faster."""
Pair = tuple[Any, Any, np.ndarray]
"""Two matrices with a vector in each column, and each column's group (or one group for all)."""


class Covariance(NamedTuple):
    """Which standard errors a fit reports."""

    kind: str = "expected"
    clustered: bool = False

    @classmethod
    def of(cls, options: Options) -> "Covariance":
        """From options that have been checked."""
        return cls(options.get("cov", "expected"), "cluster" in options)

    @property
    def is_robust(self) -> bool:
        """Whether they come from the spread of the scores, so that the dispersion plays no part."""
        return self.clustered or self.kind.startswith("HC")

    def __str__(self) -> str:
        kind = f"robust ({self.kind})" if self.kind.startswith("HC") else f"{self.kind} information"
        return kind if not self.clustered else "clustered" + f", {kind}" * (self.kind != "expected")


MODEL_BASED = Covariance()


class Sandwich(NamedTuple):
    """What a covariance takes from the rows."""

    filling: np.ndarray | None = None
    """Shape (groups, R, R), for a root of R rows."""
    clusters: np.ndarray | None = None
    """How many there are, shape (groups, ways)."""


@serial_blas()
def sandwich(covariance: Covariance, predictor: Predictor, batch: Batch, rank: np.ndarray) -> Sandwich:
    """For any covariance but the model's own."""
    root, bread, clusters = np.nan_to_num(predictor.outcome.estimates.root), None, None
    if covariance.kind == "observed":
        observed = _whitened_sum(lambda: _curvatures(predictor, batch), root, batch.gathered)
        values, vectors = np.linalg.eigh(np.nan_to_num(observed) + np.eye(root.shape[1]) * ~root.any(2)[:, None])
        bread = vectors / np.where(values > 0, values, np.nan)[:, None] @ vectors.mT
        if not covariance.is_robust:
            return Sandwich(bread)
    if covariance.clustered:
        meat, clusters = _clustered(predictor, batch, root)
    else:
        meat = _whitened_sum(lambda: _scores(covariance.kind, predictor, batch), root, batch.gathered)
    if covariance.kind == "HC1":
        nobs = batch.nobs()
        # With a cluster for each row, G / (G - 1) turns n - 1 back into n.
        meat *= np.where(nobs > rank, (nobs - covariance.clustered) / (nobs - rank), np.nan)[:, None, None]
    return Sandwich(meat if bread is None else bread @ meat @ bread, clusters)


def _curvatures(predictor: Predictor, batch: Batch) -> Iterator[Pair]:
    for sample in batch.parts():
        for rows in influences(predictor, sample, Curvature.OBSERVED):
            frequencies = sample.freq_weights[rows.piece.rows]
            for direction, curvature in zip(np.eye(len(rows.score)), rows.curvature, strict=True):
                moved = rows.in_parameters(direction[:, None] * frequencies)
                yield moved, rows.in_parameters(curvature), rows.piece.groups


def _scores(kind: str, predictor: Predictor, batch: Batch) -> Iterator[Pair]:
    power = {"HC2": 0.5, "HC3": 1}.get(kind, 0)
    for sample in batch.parts():
        for rows in influences(predictor, sample, Curvature.EXPECTED if power else Curvature.NONE):
            factor = np.sqrt(sample.freq_weights[rows.piece.rows])
            if power:  # a row that is fitted exactly has no residual to inflate
                slack = 1 - rows.leverage(predictor.outcome.estimates.root)
                factor = np.where(slack > 1e-10, factor / slack**power, 0)
            scores = rows.in_parameters(rows.score * factor)
            yield scores, scores, rows.piece.groups


def _whitened_sum(
    pairs: Callable[[], Iterator[Pair]], root: np.ndarray, gathered: Callable[[Any], list[Any]] = lambda own: [own]
) -> np.ndarray:
    """`root @ (the sum of each group's outer products) @ root.T`."""
    if root.shape[1] == root.shape[2]:
        plain: Any = sum(gathered(_outer_sum(pairs(), root.shape[:2])))
        whitened = root @ plain @ root.mT
        terms = (abs(root) @ np.sqrt(abs(plain.diagonal(0, 1, 2)))[..., None])[..., 0] ** 2
        typical = abs(whitened.diagonal(0, 1, 2)).max(1, keepdims=True)
        if not (terms > _MILD**2 * typical).any():
            return whitened

    def whiten(left: Any, right: Any, groups: np.ndarray) -> Pair:
        first = apply_by_group(root, groups, left)
        return first, first if right is left else apply_by_group(root, groups, right), groups

    return np.sum(gathered(_outer_sum((whiten(*pair) for pair in pairs()), root.shape[:2])), 0)


def _outer_sum(pairs: Iterator[Pair], shape: tuple[int, ...]) -> np.ndarray:
    count, size = shape
    total = np.zeros((count, size, size))
    for left, right, groups in pairs:
        if len(groups) == 1:
            total[groups[0]] += as_dense(left @ right.T)
            continue
        # Spreading each vector into its own group's rows makes all the groups' sums one sparse product.
        present, local = np.unique(groups, return_inverse=True)
        left = scipy.sparse.csc_array(left)
        places = left.indices + np.repeat(local * size, np.diff(left.indptr))
        spread = scipy.sparse.csc_array((left.data, places, left.indptr), (len(present) * size, len(groups)))
        total[present] += as_dense(spread @ right.T).reshape(-1, size, size)
    return total


class _ClusterSums:
    """The total score of each cluster, and the group that it lies in."""

    def __init__(self) -> None:
        self.codes: list[np.ndarray] = []
        self.groups: list[np.ndarray] = []
        self.sums: list[Any] = []

    def add(self, codes: np.ndarray, groups: np.ndarray, scores: Any) -> None:
        self.codes.append(codes)
        self.groups.append(np.broadcast_to(groups, codes.shape))
        self.sums.append(scores.T)
        if sum(map(len, self.codes[1:])) > max(2 * len(self.codes[0]), 1 << 16):
            self.merge()

    def merge(self) -> None:
        """Leave one entry for each cluster, so that memory grows with the clusters and not with the rows."""
        codes, groups = np.concatenate(self.codes), np.concatenate(self.groups)
        merged = combine_codes(groups, codes)
        example = np.zeros(merged.max() + 1, int)
        example[merged] = np.arange(len(merged))
        adding = scipy.sparse.csc_array((np.ones(len(merged)), merged, np.arange(len(merged) + 1)))
        is_sparse = any(map(scipy.sparse.issparse, self.sums))  # chunks of one stream may differ
        sums = (
            scipy.sparse.vstack([*map(scipy.sparse.csr_array, self.sums)]) if is_sparse else np.concatenate(self.sums)
        )
        self.codes, self.groups, self.sums = [codes[example]], [groups[example]], [adding @ sums]

    def gather(self, batch: Batch) -> "_ClusterSums":
        """Take in the sums of any other processes, whose rows may lie in the same clusters."""
        every = batch.gathered((self.codes, self.groups, self.sums))
        self.codes, self.groups, self.sums = (
            [part for own in lists for part in own] for lists in zip(*every, strict=True)
        )
        return self

    def meat(self, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whitened outer products of the totals, times G / (G - 1); and that number of clusters, G."""
        self.merge()
        (groups,), sums = self.groups, self.sums[0].T
        clusters = np.bincount(groups, minlength=len(root))
        meat = _whitened_sum(lambda: iter([(sums, sums, groups[:1] if len(root) == 1 else groups)]), root)
        return meat * np.where(clusters > 1, clusters / (clusters - 1), np.nan)[:, None, None], clusters


def _clustered(predictor: Predictor, batch: Batch, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ways, is_short = [_ClusterSums() for _ in batch.sample.clusters], root.shape[1] < root.shape[2]
    for sample in batch.parts():
        for rows in influences(predictor, sample, Curvature.NONE):
            scores = rows.in_parameters(rows.score * sample.freq_weights[rows.piece.rows])
            scores = apply_by_group(root, rows.piece.groups, scores) if is_short else scores
            for way, codes in zip(ways, sample.clusters, strict=True):
                way.add(codes[rows.piece.rows], rows.piece.groups, scores)
    whitening = np.eye(root.shape[1])[None] if is_short else root
    meats, counts = zip(*(way.gather(batch).meat(whitening) for way in ways), strict=True)
    return meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2], np.stack(counts[:2], 1)
