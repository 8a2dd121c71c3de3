"""`fit`: a model from arrays."""

from typing import Any, Unpack

from jaxglm.api.specification import from_arrays
from jaxglm.api.study import fit_specification
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Family
from jaxglm.inputs.options import Options, given_options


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
        return fit_specification(from_arrays(X, y, family, intercept, options), options)
