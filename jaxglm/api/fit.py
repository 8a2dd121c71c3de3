"""`fit`: a model from arrays."""

from typing import Any, Unpack

from jaxglm.api.common import fit_variables, read_family, remembered_sources
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Family
from jaxglm.inputs.encoders import ArrayEncoder
from jaxglm.inputs.options import Options, given_options
from jaxglm.inputs.recipe import Recipe
from jaxglm.inputs.sample import ResponseSource


def fit(
    X: Any, y: Any, family: str | Family = "gaussian", *, intercept: bool = True, **options: Unpack[Options]
) -> Any:
    """Fit a generalised linear model to a matrix `X` and a response `y`.

    >>> model = fit(X, y, families.gamma(link="log"), weights=w)

    Args:
        X: a NumPy or JAX matrix, or a table of numeric columns. Rows that hold NaN are left out.
        y: one response for each row.
        family: a `Family`, or the name of one with its default link.
        intercept: whether to add an intercept, which is then `coef[0]`.
        **options: see `Options`.

    Returns:
        A `Fit`, or with `by` a `Fits`.
    """
    options = given_options(options)
    with eager_settings():
        likelihood = read_family(family, options)
        intercept = bool(intercept) or likelihood.response == "ranks"
        titles = ["X", "zero"] if likelihood.takes_zero else ["X"]
        recipe = Recipe([ArrayEncoder(title, intercept) for title in titles], "pandas", remembered_sources(options))
        recipe.has_zero_matrix = "zero" in options
        frame, variables = recipe.read(X, options.get("zero"))
        recipe.library = frame.library
        return fit_variables(frame, recipe, variables, ResponseSource.of(frame.loose("y", y)), likelihood, options)
