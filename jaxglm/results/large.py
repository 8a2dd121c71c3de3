"""What a fit adds when it absorbs factors or has very many coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxglm.alerts import nearest
from jaxglm.execution.threads import eager_settings
from jaxglm.inference.partial import AbsorbedEstimates
from jaxglm.results.base import Results


class LargeModel(Results[float, str]):
    """Part of `Fit`."""

    @eager_settings()
    def standard_errors(self, names: str | Sequence[str], data: Any = None, **given: Any) -> np.ndarray:
        """The standard errors of some coefficients. A matrix-free fit, which has no `se`, solves for just these."""
        positions = {name: position for position, name in enumerate(self._study.names)}
        names = [names] if isinstance(names, str) else list(names)
        for name in names:
            if name not in positions:
                raise ValueError(f"the model has no coefficient {name!r}{nearest(str(name), positions)}")
        estimates = self._holding(data, given)._study.estimates
        return self._own(estimates.errors_of(np.array([positions[name] for name in names], int)))

    def absorbed_effects(self) -> Any:
        """A table of each absorbed `factor`, `level` (as text) and `effect` on the linear predictor.

        The first factor holds the intercept, and each other one averages zero. A level that separates is infinite.
        """
        estimates = self._study.estimates
        if not isinstance(estimates, AbsorbedEstimates):
            raise ValueError("the fit had no absorb")
        absorbed = estimates.absorbed
        columns = {
            "factor": np.array(absorbed.names, object).repeat([len(levels) for levels in absorbed.levels]),
            "level": np.array([str(level) for levels in absorbed.levels for level in levels.tolist()], object),
            "effect": estimates.effects.copy(),
        }
        return self._table(columns)
