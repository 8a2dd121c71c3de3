"""The result of one fit."""

from typing import Any

from jaxglm.results.base import Results
from jaxglm.results.summary import Summary, summarise_one
from jaxglm.results.tables import glance_columns, tidy_columns


class Fit(Results[float, str]):
    """A fitted model. Printing it shows the summary. Tables are in the library of the input, or pandas for arrays."""

    _group: int

    def __repr__(self) -> str:
        return str(self.summary())

    def summary(self) -> Summary:
        """The coefficients and measures of fit, as text."""
        return summarise_one(self._study, self._group)

    def tidy(self, *, exponentiate: bool = False, level: float = 0.95) -> Any:
        """A table with each coefficient's `term`, `estimate`, `se`, `statistic`, `p_value`, `low` and `high`.

        `exponentiate` turns the estimate and its limits into odds or rate ratios; `se` stays on the link scale.
        """
        return self._table(tidy_columns(self._study, slice(self._group, self._group + 1), exponentiate, level))

    def glance(self) -> Any:
        """A table of one row, with the status, the size and the measures of fit."""
        return self._table(glance_columns(self._study, slice(self._group, self._group + 1)))
