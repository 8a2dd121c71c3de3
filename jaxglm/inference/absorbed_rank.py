"""How many parameters absorbed factors really have."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.sparse

EXACT_LEVELS = 5000
"""With three factors or more, the most levels outside the largest for which the rank is exact."""


class Rank(NamedTuple):
    """Of the factors' indicator columns."""

    value: int
    is_exact: bool
    """If not, it is an upper bound."""
    null: np.ndarray
    """A random combination of all the levels in turn that is zero in every row."""


def _crossing(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> scipy.sparse.csr_array:
    return scipy.sparse.coo_array((np.ones(len(first)), (first, second)), shape).tocsr()


def absorbed_rank(codes: list[np.ndarray], widths: list[int]) -> Rank:
    """Two factors lose one parameter for each set of levels that rows connect."""
    from scipy.sparse.csgraph import connected_components

    counts = [np.bincount(own, minlength=width) for own, width in zip(codes, widths, strict=True)]
    sizes, null = [np.count_nonzero(count) for count in counts], [np.zeros(width) for width in widths]
    order, random = sorted(range(len(codes)), key=lambda j: -sizes[j]), np.random.default_rng(0)
    shared = np.zeros(len(codes), int)
    for a, b in itertools.combinations(order, 2):
        nodes = widths[a] + widths[b]
        count, sets = connected_components(_crossing(codes[a], codes[b] + widths[a], (nodes, nodes)), directed=False)
        shared[b] = max(shared[b], count - (nodes - sizes[a] - sizes[b]))
        shifts = random.uniform(1, 2, count)[sets]
        null[a] += shifts[: widths[a]]
        null[b] -= shifts[widths[a] :]
    largest, *others = (j for j in order if shared[j] < sizes[j])  # the rest are unions of another factor's levels
    if len(others) < 2 or sum(widths[j] for j in others) > EXACT_LEVELS:
        return Rank(int(sum(sizes) - shared.sum()), len(others) < 2, np.concatenate(null))

    def blocks(a: int) -> scipy.sparse.csr_array:
        return scipy.sparse.hstack([_crossing(codes[a], codes[b], (widths[a], widths[b])) for b in others], "csr")

    cross, scale = blocks(largest), np.concatenate([counts[j] for j in others]).clip(1) ** -0.5
    explained = cross.T @ (cross / counts[largest].clip(1)[:, None])
    gram = (scipy.sparse.vstack([blocks(a) for a in others]) - explained).toarray() * scale * scale[:, None]
    rank = scipy.linalg.lapack.dpstrf(gram, tol=1e-10)[2] if gram.max() > 1e-10 else 0
    return Rank(int(sizes[largest] + rank), True, np.concatenate(null))
