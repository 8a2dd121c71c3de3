"""The result of fitting one model to many groups."""

import functools
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from jaxglm.alerts import listing
from jaxglm.inputs.groups import Grouping
from jaxglm.results.base import Results
from jaxglm.results.fit import Fit
from jaxglm.results.summary import Summary, summarise_many
from jaxglm.results.tables import glance_columns, tidy_columns


class Fits(Results[np.ndarray, np.ndarray]):
    """One fit for each label. `fits[label]` is a `Fit`, and iterating gives the labels, as with a dict."""

    @property
    def _grouping(self) -> Grouping:
        assert self._study.recipe.grouping is not None
        return self._study.recipe.grouping

    @functools.cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {label: position for position, label in enumerate(self.labels)}

    @property
    def labels(self) -> list[Hashable]:
        """The groups' labels, in the order of every leading axis. Tuples if `by` had several columns."""
        return self._grouping.labels

    def __len__(self) -> int:
        return self._study.estimates.count

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.labels)

    def __contains__(self, label: Hashable) -> bool:
        return label in self._positions

    def __getitem__(self, label: Hashable) -> Fit:
        if label not in self._positions:
            raise KeyError(f"no fit is labelled {label!r}; there are: {listing(self.labels)}")
        return Fit(self._study, self._positions[label])

    def __repr__(self) -> str:
        return str(self.summary())

    def summary(self) -> Summary:
        """A count of the statuses and the first few fits, as text."""
        return summarise_many(self._study)

    def tidy(self, *, exponentiate: bool = False, level: float = 0.95) -> Any:
        """`Fit.tidy` of every fit in one long table, after the labels."""
        return self._labelled(tidy_columns(self._study, slice(None), exponentiate, level), len(self._study.names))

    def glance(self) -> Any:
        """`Fit.glance` of every fit, after the labels."""
        return self._labelled(glance_columns(self._study, slice(None)), 1)

    def _labelled(self, columns: dict[str, np.ndarray], repeats: int) -> Any:
        names, keys = self._grouping.names, self._grouping.keys
        labels = {
            f"by_{name}" if name in columns else name: keys.get_level_values(level).to_numpy().repeat(repeats)
            for level, name in enumerate(names)
        }
        return self._table(labels | columns)
