"""Bootstrap resamples, as frequency weights on a fit's own rows."""

from typing import Any

import numpy as np

from jaxglm.execution.problem import is_constant
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.replicas import Replicas
from jaxglm.inputs.matrices import Cells
from jaxglm.inputs.sample import Sample


class Resamples:
    """A `Stack` of frequency weights. Each draw has a seed of its own, so none is stored."""

    def __init__(self, sample: Sample, clusters: np.ndarray | None, seed: Any) -> None:
        self.entropy = np.random.default_rng(seed).integers(1 << 62)
        self.frequencies, self.clusters = sample.freq_weights, clusters
        self.units = len(sample.y) if clusters is None else clusters.max() + 1

    def __getitem__(self, draws: np.ndarray) -> np.ndarray:
        return np.array([self._draw(np.random.default_rng([self.entropy, draw])) for draw in draws], float)

    def _draw(self, random: np.random.Generator) -> np.ndarray:
        if self.clusters is None and not is_constant(self.frequencies):  # the units are the occurrences, not the rows
            total = self.frequencies.sum()
            return random.multinomial(round(total), self.frequencies / total)
        counts = np.bincount(random.integers(self.units, size=self.units), minlength=self.units)
        return counts if self.clusters is None else counts[self.clusters] * self.frequencies


def bootstrap(
    original: Estimates, draws: int, clusters: np.ndarray | None, seed: Any, progress: bool | None
) -> Estimates:
    """Refit one model to resamples of its rows, or of clusters of them: those given, or else the fit's own."""
    original.require_whole("bootstrap")
    sample, hints = original.batch.sample, {}
    if clusters is None and sample.clusters:
        if len(sample.clusters) > 1:
            raise ValueError("the fit has two-way clusters, and a bootstrap resamples one way: choose it with cluster=")
        clusters = np.unique(sample.clusters[0], return_inverse=True)[1]  # a segment holds only some of the codes
    batch = Replicas(
        sample, draws, original.batch.dtype, progress, cells=Cells(freq_weights=Resamples(sample, clusters, seed))
    )
    if original.raw.free.all() and original.status[0] == "converged" and not original.raw.at_edge[0]:
        hints["coef"] = original.predictor.coef.repeat(draws, 0)
    return Estimates(original.model, batch.fit(original.model, original.controls, **hints), batch, original.controls)
