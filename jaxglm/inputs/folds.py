"""The folds of a cross-validation."""

import heapq
import numbers
from typing import Any

import numpy as np

from jaxglm.families import Likelihood
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.groups import factorize
from jaxglm.inputs.sample import Sample

Split = tuple[np.ndarray, np.ndarray]
"""Which of the sample's rows a fold is fitted to, and which it holds out."""


def read_folds(
    frame: Frame, sample: Sample, family: Likelihood, folds: Any, stratify: Any, cluster: Any, seed: Any
) -> list[Split]:
    """`folds` is a count, a label for each row, or pairs of positions in the input."""

    def codes(option: str, source: Any) -> np.ndarray:
        variable, used = frame.option(option, source), sample.source_rows
        if variable.missing is not None and variable.missing[... if used is None else used].any():
            raise ValueError(f"{variable.title} is missing in some rows that the fit uses")
        return factorize([variable.take(used)])[0].astype(int)

    if isinstance(folds, numbers.Number):
        if stratify is not None and stratify is not False and cluster is not None:
            raise ValueError("folds can be stratified or keep clusters whole, but not both; give folds of your own")
        units = np.arange(len(sample.y)) if cluster is None else codes("cluster", cluster)
        if not (isinstance(folds, numbers.Integral) and 2 <= int(folds) <= units.max() + 1):
            what = "rows" if cluster is None else "clusters"
            raise ValueError(f"folds must be a whole number from 2 to the {units.max() + 1:,} {what}, not {folds!r}")
        stratify = family.response != "numeric" if stratify is None else stratify
        strata = sample.y * stratify if isinstance(stratify, bool | np.bool_) else codes("stratify", stratify)
        random = np.random.default_rng(seed)
        labels = _dealt(strata, int(folds), random) if cluster is None else _packed(units, int(folds), random)
    elif cluster is not None or stratify is not None:
        raise ValueError(
            f"{'stratify' if cluster is None else 'cluster'} is for drawing folds, so folds must be a number"
        )
    elif not isinstance(folds, str) and not hasattr(folds, "shape") and _are_pairs(folds := _listed(folds)):
        return _given_splits(folds, frame.rows, sample.source_rows)
    else:
        labels = codes("folds", folds)
        if not labels.any():
            raise ValueError("folds must have at least two distinct labels")
    return [(labels != fold, labels == fold) for fold in range(labels.max() + 1)]


def _listed(folds: Any) -> list[Any]:
    if not np.iterable(folds):
        raise TypeError(f"folds must be a number, a label for each row, or pairs of row positions, not {folds!r}")
    return list(folds)


def _are_pairs(folds: list[Any]) -> bool:
    return all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in folds)


def _dealt(strata: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Rows sorted by stratum, and dealt round the folds. A response with many values is so balanced as well."""
    order = np.lexsort([random.random(len(strata)), strata])
    labels = np.empty(len(order), int)
    labels[order] = random.permutation(count)[np.arange(len(order)) % count]
    return labels


def _packed(clusters: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Each cluster in turn joins the smallest fold. Only those too large to be evened out later go first."""
    sizes = np.bincount(clusters)
    order = np.lexsort([random.random(len(sizes)), -sizes * (sizes > len(clusters) / (4 * count))])
    labels, heap = np.empty(len(sizes), int), [(0, fold) for fold in range(count)]
    for cluster in order.tolist():
        rows, fold = heap[0]
        labels[cluster] = fold
        heapq.heapreplace(heap, (rows + int(sizes[cluster]), fold))
    return labels[clusters]


def _given_splits(pairs: list[Any], rows: int, source_rows: np.ndarray | None) -> list[Split]:
    def marked(given: Any) -> np.ndarray:
        index, mask = np.asarray(given), np.zeros(rows, bool)
        is_mask = index.dtype == bool and index.shape == (rows,)
        if index.size and not is_mask and (index.dtype.kind not in "iu" or index.min() < 0 or index.max() >= rows):
            raise ValueError(f"each pair in folds must hold positions of rows, from 0 to {rows - 1:,}")
        mask[index if index.size else []] = True
        if not is_mask and mask.sum() < index.size:
            raise ValueError("a pair in folds repeats a row's position; to count a row twice, pass freq_weights")
        return mask if source_rows is None else mask[source_rows]

    if len(pairs) < 2:
        raise ValueError("folds must have at least two pairs of rows to fit and rows to hold out")
    splits = [(marked(train), marked(test)) for train, test in pairs]
    for number, (train, test) in enumerate(splits):
        if not (train.any() and test.any()) or (train & test).any():
            raise ValueError(f"fold {number} must have rows to fit and rows to hold out, and none in both")
    return splits
