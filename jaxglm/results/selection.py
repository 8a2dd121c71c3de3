"""What a penalised fit adds."""

from typing import Any, Self

from jaxglm.execution.threads import eager_settings
from jaxglm.inference.refitting import refit
from jaxglm.results.base import Results, Study
from jaxglm.results.outcomes import warn_of_failures


class Selection(Results[float, str]):
    """Part of `Fit`."""

    _group: int

    @eager_settings()
    def refit(self, data: Any = None, **given: Any) -> Self:
        """The fit with no penalty and no bounds, of the columns whose coefficients are not zero.

        It predicts from the same data as this one. Its tests and intervals ignore the selection, so they overstate
        the evidence. A fit that holds no rows takes them as in `with_data`.
        """
        if self._study.estimates.model.penalty is None:
            raise ValueError("refit is for a penalised fit, and this one has no penalty")
        if not self._study.estimates.predictor.has_estimate[self._group]:
            raise ValueError(f"the fit has no estimate (status {self.status!r}), so it selected nothing to refit")
        study = self._holding(data, given)._study
        estimates, recipe = refit(study.estimates.alone(self._group), study.recipe)
        terms = [term for encoder in recipe.encoders for term in encoder.terms for _ in term.columns]
        study = Study(
            estimates, recipe, study.provenance, recipe.names(estimates.family, estimates.model.layout), terms
        )
        warn_of_failures(study)
        return type(self)(study, 0)
