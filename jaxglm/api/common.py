"""What `fit` and `glm` do once they have found their variables."""

import numpy as np

from jaxglm import families
from jaxglm.execution.fitting import fit_groups, is_tall
from jaxglm.execution.problem import Problem
from jaxglm.families import Family, Likelihood
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.fitting import pose
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.options import Options, check_combination, read_controls, read_dtype
from jaxglm.inputs.recipe import Recipe
from jaxglm.inputs.sample import ResponseSource, read_sample
from jaxglm.inputs.variables import Variable
from jaxglm.model import Layout, Model, column_precision
from jaxglm.pytrees import cast_floats
from jaxglm.results.base import Study
from jaxglm.results.fit import Fit
from jaxglm.results.fits import Fits
from jaxglm.results.outcomes import warn_of_failures
from jaxglm.solvers.status import Status


def read_family(family: str | Family, options: Options) -> Likelihood:
    """The family, checked against the options."""
    likelihood = families.resolve(family, read_dtype(options))
    check_combination(options, likelihood)
    return likelihood


def remembered_sources(options: Options) -> dict[str, object]:
    """`Recipe.sources` for these options."""
    given = {name: options.get(name) for name in ("offset", "exposure", "weights", "trials") if name in options}
    return {name: source if _is_named(source) else None for name, source in given.items()}


def _is_named(source: object) -> bool:
    return isinstance(source, str) or (
        isinstance(source, list | tuple) and all(isinstance(name, str) for name in source)
    )


def fit_variables(
    frame: Frame,
    recipe: Recipe,
    variables: list[list[Variable]],
    response: ResponseSource,
    family: Likelihood,
    options: Options,
    formula: str | None = None,
) -> Fit | Fits:
    """Read the rows, fit each group, and warn of any failure."""
    controls, dtype = read_controls(options), read_dtype(options)
    sample, family, provenance = read_sample(frame, recipe, variables, response, family, options)
    parts = [[term for term in encoder.terms for _ in term.columns] for encoder in recipe.encoders]
    terms = [term for part in parts for term in part]
    layout = Layout.of(
        family.width,
        np.array([term.is_intercept for term in terms]),
        np.array([column_precision(dtype, *term.dtypes) for term in terms], dtype),
        np.repeat(range(len(parts)), list(map(len, parts))) if len(parts) > 1 else None,
    )
    columns = [name for encoder in recipe.encoders for term in encoder.terms for name in term.columns]
    names = [(family.predictors or ("",))[part] + columns[column] for part, column in np.argwhere(layout.uses)]
    names = [*family.cut_names, *names[1:]] if family.cut_names else names

    model = Model(family, layout, cast_floats(options.get("penalty"), dtype), bool(options.get("firth")))
    problem = pose(sample, model, 1 if recipe.grouping is None else len(recipe.grouping.keys), dtype)
    if "tol" not in options and is_tall(problem.sizes, len(terms)).all():
        # Over so many rows the worst one lies far from the average, which is what estimates and errors depend on.
        controls = controls.replace(tol=10 * controls.tol)
    outcome = fit_groups(_with_start(problem, options["start"]) if "start" in options else problem, controls)
    if (outcome.estimates.status == Status.INVALID_START).all():
        raise ValueError(
            f"the log-likelihood of the {family.name} family, or a derivative, is NaN or infinite at "
            + (
                "the start given"
                if "start" in options
                else "every start tried; check it on these responses, or pass start="
            )
        )

    study = Study(Estimates(model, outcome, sample, dtype), recipe, provenance._replace(formula=formula), names, terms)
    if not options.get("keep_data", True):
        study.estimates.forget_rows()
    warn_of_failures(study)
    return Fit(study, 0) if recipe.grouping is None else Fits(study, None)


def _with_start(problem: Problem, start: object) -> Problem:
    uses, groups, values = problem.model.layout.uses, len(problem.hints.free), np.asarray(start, float)
    if values.shape not in ((uses.sum(),), (groups, uses.sum())):
        raise ValueError(f"start must have {uses.sum()} values, one for each coefficient, but has shape {values.shape}")
    if np.isinf(values).any():
        raise ValueError("start must be finite")
    coef = np.zeros((groups, *uses.shape), problem.dtype)
    coef[:, uses] = np.nan_to_num(values)  # so that the coefficients of an aliased fit will do
    return problem.replace(hints=problem.hints.replace(coef=coef))
