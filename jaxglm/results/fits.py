"""The result of fitting one model to many groups."""

import dataclasses
import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxglm.alerts import listing
from jaxglm.inference.term_tests import benjamini_hochberg
from jaxglm.inputs.groups import Grouping
from jaxglm.results.fit import Fit
from jaxglm.results.layout import Summary
from jaxglm.results.notes import coefficient_notes
from jaxglm.results.outcomes import warn_of_failures
from jaxglm.results.plots import Plots
from jaxglm.results.summary import summarise_many
from jaxglm.results.tables import glance_columns, test_columns, tidy_columns


class Fits(Plots[np.ndarray, np.ndarray]):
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

    def _position(self, label: Hashable) -> int:
        if label not in self._positions:
            raise KeyError(f"no fit is labelled {label!r}; there are: {listing(self.labels)}")
        return self._positions[label]

    def __getitem__(self, label: Hashable) -> Fit:
        return Fit(self._study, self._position(label))

    @property
    def shrink(self) -> float | None:
        """The strength, given or chosen, with which the segments were pulled towards the pooled fit."""
        return self._study.estimates.shrink

    @property
    def pooled(self) -> Fit:
        """The one model of all the segments' rows."""
        recipe = dataclasses.replace(self._study.recipe, grouping=None)
        study = self._study._replace(estimates=self._study.estimates.pooled, recipe=recipe)
        warn_of_failures(study)
        return Fit(study, 0)

    def summary(self) -> Summary:
        """A count of the statuses and the first few fits, as text."""
        return summarise_many(self._study)

    def tidy(self, *, exponentiate: bool = False, level: float = 0.95) -> Any:
        """The labels, `Fit.tidy` of every fit, and a `note` wherever a segment changes what a term means."""
        columns = tidy_columns(self._study, slice(None), exponentiate, level)
        return self._labelled(columns | {"note": coefficient_notes(self._study).ravel()}, len(self._study.names))

    def test(self, term: str | Sequence[str], method: str | None = None, *, data: Any = None, **given: Any) -> Any:
        """Test in every fit that a term, or a list of terms or coefficients, has no effect.

        Args:
            term: a term of the formula, such as `"batch"`, or one of `names`.
            method: "wald", "score", "lr" (likelihood ratio), or "moderated". The default is "lr"; or "moderated" for
                negative binomial responses with too few rows to estimate each one's theta well; or "wald" for robust
                errors and Firth fits.
            data: with `given`, the training rows, as in `with_data`.

        Returns:
            A table of the labels, `estimate` (for a single coefficient), `statistic`, `df`, `p_value`, `p_adjusted`
            (Benjamini-Hochberg, over the fits that have a test) and `status`.
        """
        columns = test_columns(self._own_study(data, given), term, method)
        more = {"p_adjusted": benjamini_hochberg(columns["p_value"]), "status": self.status.copy()}
        return self._labelled(columns | more, 1)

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
