"""`glm`: a model from a formula and a table."""

from typing import Any, Unpack

from jaxglm.api.specification import from_formula
from jaxglm.api.study import fit_specification
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Family
from jaxglm.inputs.options import Options, given_options


def glm(formula: str, data: Any, family: str | Family = "gaussian", **options: Unpack[Options]) -> Any:
    """Fit a generalised linear model given by a formula.

    >>> model = glm("claims ~ age + region", policies, family="poisson", exposure="years")

    Args:
        formula: in formulaic's syntax. It is code: expressions may call the caller's functions.
        data: a pandas, polars or Arrow table, or a dict of columns. Rows that lack a used value are left out.
        family: a `Family`, or the name of one with its default link.
        **options: see `Options`. Those with a value for each row may name a column.

    Returns:
        A `Fit`, or with `by` a `Fits`.
    """
    options = given_options(options)
    with eager_settings():
        return fit_specification(from_formula(formula, data, family, options), options)
