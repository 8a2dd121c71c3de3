"""The result of a bootstrap."""

from typing import Any

import numpy as np

from jaxglm.alerts import ConvergenceWarning, warn
from jaxglm.execution.threads import eager_settings
from jaxglm.inference.estimates import Estimates, check_level
from jaxglm.results.base import Study, make_table


class Bootstrap:
    """A model's coefficients in each resample.

    Attributes:
        coef: shape (draws, k). NaN where a resample does not determine a coefficient, infinite where it diverges.
        aux: the family's extra parameters in each resample.
        status: each resample's, as in `Fit.status`.
    """

    def __init__(self, study: Study, original: np.ndarray, draws: Estimates) -> None:
        self.names, self._library, self._original = list(study.names), study.recipe.library, original
        # A resample that lacks a level can change what other coefficients mean.
        changed = draws.relative & (draws.aliased != np.isnan(original)).any(1, keepdims=True)
        ran_out = (draws.status == "max_steps")[:, None]
        self.coef, self.aux, self.status = np.where(changed | ran_out, np.nan, draws.coef), draws.aux, draws.status
        if partial := int((~np.isfinite(self.coef) & np.isfinite(original)).any(1).sum()):
            warn(
                f"{partial:,} of {len(self.coef):,} resamples lack a finite estimate of some coefficient. "
                "Standard errors use the finite draws, and percentile intervals the infinite ones too.",
                ConvergenceWarning,
            )

    def __repr__(self) -> str:
        return f"Bootstrap of {len(self.coef):,} draws\n{self.tidy()}"

    @property
    def se(self) -> np.ndarray:
        """The standard deviation of each coefficient's finite draws."""
        return np.ma.masked_invalid(self.coef).std(0, ddof=1).filled(np.nan)

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """Percentile intervals, shape (k, 2)."""
        tail = (1 - check_level(level)) / 2
        known = np.count_nonzero(~np.isnan(self.coef), 0)
        rank = np.maximum(np.floor((known + 1) * tail + 1e-9).astype(int) - 1, 0)
        return np.take_along_axis(np.sort(self.coef, 0), np.stack([rank, known - 1 - rank]), 0).T

    @eager_settings()
    def tidy(self, *, exponentiate: bool = False, level: float = 0.95) -> Any:
        """A table of each `term`, its original `estimate`, and the bootstrap's `se`, `low` and `high`."""
        transform = np.exp if exponentiate else np.array
        low, high = transform(self.conf_int(level)).T
        columns = {"term": np.array(self.names, object), "estimate": transform(self._original), "se": self.se}
        return make_table(columns | {"low": low, "high": high}, self._library)
