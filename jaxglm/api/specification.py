"""A model as it is asked for, by arrays or by a formula, before any row is read."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxglm import families
from jaxglm.alerts import outside_frame
from jaxglm.execution.resident import is_resident
from jaxglm.execution.tall import is_tall
from jaxglm.families import Family, Likelihood
from jaxglm.inference.batch import Batch
from jaxglm.inference.estimates import Estimates
from jaxglm.inputs.encoders import ArrayEncoder, Term
from jaxglm.inputs.formulas import FormulaEncoder, read_left_side
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.options import Options, check_combination, named_columns, read_dtype
from jaxglm.inputs.parsing import parse
from jaxglm.inputs.penalty import bind_penalty
from jaxglm.inputs.recipe import Recipe
from jaxglm.inputs.sample import Provenance, ResponseSource, read_sample
from jaxglm.inputs.variables import Variable
from jaxglm.model import Layout, Model, column_precision
from jaxglm.results.base import Study

_RESIDENT_OPTIONS = frozenset(
    ["weights", "offset", "cov", "cluster", "start", "tol", "max_steps", "dtype", "keep_data"]
)


class Prepared(NamedTuple):
    """A model and its rows, ready to fit."""

    model: Model
    batch: Batch
    provenance: Provenance
    names: list[str]
    terms: list[Term]

    def study(self, estimates: Estimates, recipe: Recipe) -> Study:
        """What a result holds, once the model is fitted."""
        return Study(estimates, recipe, self.provenance, self.names, self.terms)


class Specification(NamedTuple):
    """`response` is None where responses come separately."""

    frame: Frame
    recipe: Recipe
    variables: list[list[Variable]]
    response: ResponseSource | None
    family: Likelihood
    formula: str | None = None

    def prepare(self, options: Options) -> Prepared:
        """Read the rows, and lay out the model's columns."""
        recipe, dtype = self.recipe, read_dtype(options)
        sample, family, provenance = read_sample(
            self.frame, recipe, self.variables, self.response, self.family, options
        )
        terms = recipe.column_terms
        intercept = np.array([term.is_intercept for term in terms])
        precision = np.array([column_precision(dtype, *term.dtypes) for term in terms], dtype)
        if recipe.absorbed:  # effects come from an iteration, which is no more precise than float32
            added = (0, len(recipe.absorbed.divergence))
            intercept = np.pad(intercept, added)
            precision = np.pad(precision, added, constant_values=column_precision(np.float32))
        widths = [sum(len(term.columns) for term in encoder.terms) for encoder in recipe.encoders]
        part = np.repeat(range(len(widths)), widths) if len(widths) > 1 else None
        layout = Layout.of(family.width, intercept, precision, part)
        penalty = bind_penalty(options.get("penalty"), terms, recipe.columns, dtype)
        return Prepared(
            Model(family, layout, penalty, bool(options.get("firth"))),
            Batch(sample, 1 if recipe.grouping is None else len(recipe.grouping.keys), dtype, options.get("progress")),
            provenance._replace(formula=self.formula),
            recipe.names(family, layout),
            terms,
        )


def _read_family(family: str | Family, options: Options) -> Likelihood:
    likelihood = families.resolve(family, read_dtype(options))
    check_combination(options, likelihood)
    return likelihood


def _remembered_sources(options: Mapping[str, Any], frame: Frame) -> dict[str, Any]:
    """As `Recipe.sources` holds them."""

    def is_named(source: object) -> bool:
        return len(frame.names_in(source)) == (len(source) if isinstance(source, list | tuple) else 1)

    given = [name for name in ("offset", "exposure", "weights", "freq_weights", "trials", "cluster") if name in options]
    return {name: options[name] if is_named(options[name]) else None for name in given}


def from_arrays(
    X: Any, y: Any, family: str | Family, intercept: bool, options: Options, *, many: bool = False
) -> Specification:
    """With `many`, there is no `y`."""
    likelihood = _read_family(family, options)
    intercept = bool(intercept) or likelihood.response == "ranks" or "absorb" in options
    titles = ["X", "zero"] if likelihood.takes_zero else ["X"]
    recipe = Recipe(
        [ArrayEncoder(title, intercept) for title in titles], "pandas", {}, has_zero_matrix="zero" in options
    )
    frame, variables = recipe.read(X, options.get("zero"))
    recipe.library, recipe.sources = frame.library, _remembered_sources(options, frame)
    if many:
        return Specification(frame, recipe, variables, None, likelihood)
    # A plain response stays on an accelerator too. Anything that needs a closer look gets it on the host.
    stays = is_resident(X) and is_resident(y) and y.shape == (frame.rows,) and is_tall(len(X), X.size // len(X))
    stays = stays and likelihood.response in ("numeric", "binary") and _RESIDENT_OPTIONS.issuperset(options)
    response = Variable("y", y) if stays and np.isfinite(y.sum()) else frame.loose("y", y)
    return Specification(frame, recipe, variables, ResponseSource.of(response), likelihood)


def from_formula(
    formula: str, data: Any, family: str | Family, options: Options, *, many: bool = False, reserved: Iterable[str] = ()
) -> Specification:
    """With `many`, the formula has no left side. A dot leaves out the `reserved` columns."""
    caller = outside_frame()[0]
    namespace = ChainMap(caller.f_locals, caller.f_globals)
    frame = Frame(data)
    taken = named_columns(options, frame).union(reserved)
    left, right = parse(formula, [name for name in frame.names if name not in taken])
    if many and left is not None:
        raise ValueError(f"the responses are the columns of Y, so the formula must start with ~, not be {formula!r}")
    likelihood = _read_family(family, options)
    response = None if many else read_left_side(left, frame, namespace)
    sides = [right, right] if likelihood.takes_zero else [right]
    if "zero" in options:
        taken |= set(response.names if response else ())
        unwanted, sides[1] = parse(options["zero"], [name for name in frame.names if name not in taken])
        if unwanted is not None:
            raise ValueError(f"zero must be a formula with nothing left of ~, not {options['zero']!r}")
    encoders: list[Any] = [FormulaEncoder.of(side, frame, namespace) for side in sides]
    for encoder in encoders:  # without a penalty, so many levels are better absorbed
        encoder.needs_hessian = "penalty" not in options
    recipe = Recipe(encoders, frame.library, _remembered_sources(options, frame))
    recipe.response = response.encoder if response else None
    return Specification(frame, recipe, recipe.read(frame)[1], response, likelihood, formula)
