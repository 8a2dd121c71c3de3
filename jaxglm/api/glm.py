"""`glm`: a model from a formula and a table."""

from collections import ChainMap
from typing import Any, Unpack

from jaxglm.alerts import outside_frame
from jaxglm.api.common import fit_variables, read_family, remembered_sources
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Family
from jaxglm.inputs.encoders import Encoder
from jaxglm.inputs.formulas import FormulaEncoder, parse, read_left_side
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.options import Options, given_options, named_columns
from jaxglm.inputs.recipe import Recipe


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
    options, caller = given_options(options), outside_frame()[0]
    namespace = ChainMap(caller.f_locals, caller.f_globals)
    with eager_settings():
        frame, taken = Frame(data), named_columns(options)
        left, right = parse(formula, [name for name in frame.names if name not in taken])
        likelihood = read_family(family, options)
        response = read_left_side(left, frame, namespace)
        sides = [right, right] if likelihood.takes_zero else [right]
        if "zero" in options:
            unwanted, sides[1] = parse(
                options["zero"], [n for n in frame.names if n not in taken and n not in response.names]
            )
            if unwanted is not None:
                raise ValueError(f"zero must be a formula with nothing left of ~, not {options['zero']!r}")
        encoders: list[Encoder] = [FormulaEncoder(side, frame, namespace) for side in sides]
        recipe = Recipe(encoders, frame.library, remembered_sources(options))
        return fit_variables(frame, recipe, recipe.read(frame)[1], response, likelihood, options, formula)
