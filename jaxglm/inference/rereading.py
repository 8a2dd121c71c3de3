"""Reading the training rows again, for a fit that does not hold them."""

import dataclasses
from typing import Any

import numpy as np

from jaxglm.inference import measures
from jaxglm.inference.batch import Batch
from jaxglm.inference.estimates import Estimates
from jaxglm.inputs.formulas import FormulaEncoder, response_source
from jaxglm.inputs.recipe import Recipe
from jaxglm.inputs.sample import ResponseSource, read_sample

_NOT_OWN = "data must be the rows that the model was fitted to"


def with_training_rows(estimates: Estimates, recipe: Recipe, data: Any, given: dict[str, Any]) -> Estimates:
    """The same fits, holding the rows in `data`: a table, or a pair of the inputs and the response."""
    is_pair = isinstance(data, tuple) and len(data) == 2
    if not is_pair and recipe.response is None:
        raise TypeError("the fit was given its response separately, so data must be the pair (X, y)")
    reader = dataclasses.replace(recipe, encoders=[encoder.for_training_rows() for encoder in recipe.encoders])
    frame, variables = reader.read(data[0] if is_pair else data, given.get("zero"))
    if is_pair:
        response = ResponseSource.of(frame.loose("y", data[1]))
    else:
        assert isinstance(recipe.response, FormulaEncoder)
        response = response_source(recipe.response.for_training_rows(), frame)
    dtype = np.asarray(estimates.controls.tol).dtype
    options: Any = _options(recipe, given) | {"dtype": dtype}
    if estimates.model.penalty is not None:  # it raises the limit on the number of columns
        options["penalty"] = estimates.model.penalty
    sample = read_sample(frame, reader, variables, response, estimates.family, options)[0]
    if _labels(reader) != _labels(recipe):
        raise ValueError(
            f"{_NOT_OWN}, but its {'segments' if recipe.grouping else 'absorbed levels'} are not the fit's"
        )
    batch = Batch(sample, estimates.count, dtype)
    _check_rows(estimates, batch)
    return estimates.with_rows(batch)


def _labels(recipe: Recipe) -> list[Any]:
    if recipe.absorbed is not None:
        return [levels.tolist() for levels in recipe.absorbed.levels]
    return [] if recipe.grouping is None else recipe.grouping.labels


def _options(recipe: Recipe, given: dict[str, Any]) -> dict[str, Any]:
    """Each option with a value for each row: as it is given now, or else the column that the fit named."""
    remembered = dict(recipe.sources)
    if recipe.grouping is not None:
        remembered["by"] = recipe.grouping.names if recipe.grouping.by_name else None
    if recipe.absorbed is not None:
        remembered["absorb"] = recipe.absorbed.names if recipe.absorbed.by_name else None
    if recipe.has_zero_matrix:
        remembered["zero"] = None
    if refused := [name for name, value in given.items() if name not in remembered and value is not None]:
        raise TypeError(f"the fit had no {refused[0]} with a value for each row, so its data take none")
    options = {name: source if given.get(name) is None else given[name] for name, source in remembered.items()}
    for name, source in options.items():
        if source is None:
            raise ValueError(f"the fit was given {name} as values, so its data need them too: pass {name}=")
    return options


def _check_rows(estimates: Estimates, batch: Batch) -> None:
    """Any change to a row that matters changes the deviance, or the log-likelihood."""
    tolerance, has_deviance = 1e-8 if batch.dtype == np.float64 else 1e-4, estimates.family.has_deviance
    counted = batch.nobs()
    total = measures.total(measures.deviance if has_deviance else measures.loglik, estimates.predictor, batch)
    name, own = ("deviance", estimates.deviance) if has_deviance else ("log-likelihood", estimates.loglik)
    for what, found, wanted in (("number of observations", counted, estimates.nobs), (name, total, own)):
        same = np.isclose(found, wanted, rtol=tolerance, atol=1e-14 * counted, equal_nan=True)
        if not same.all():
            first = same.argmin()
            raise ValueError(f"{_NOT_OWN}, but its {what} is {found[first]:,.10g}, not {wanted[first]:,.10g}")
