"""`fit_many` and `glm_many`: one design against many responses."""

from typing import Any, Unpack

from jax.sharding import Mesh

from jaxglm.api.specification import Specification, from_arrays, from_formula
from jaxglm.api.study import run_study
from jaxglm.execution.mesh import on_mesh, spans_processes
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Family
from jaxglm.inference.replicas import Replicas
from jaxglm.inputs.groups import Grouping
from jaxglm.inputs.limits import check_size, uses_working_sets
from jaxglm.inputs.matrices import Matrix, per_cell_options, response_cells
from jaxglm.inputs.options import Options, given_options, refuse
from jaxglm.results.fits import Fits
from jaxglm.results.responses import ResponseFits


def fit_many(
    X: Any,
    Y: Any,
    family: str | Family = "gaussian",
    *,
    intercept: bool = True,
    mesh: Mesh | None = None,
    **options: Unpack[Options],
) -> Fits:
    """Fit one design to each column of `Y`.

    >>> fits = fit_many(X, counts, "negative_binomial", exposure=library_size)
    >>> fits.test("x0")

    `Y` is a dense or sparse matrix, or a table, with a row for each row of `X`. A NaN in it leaves that row out of
    that one fit. `offset`, `exposure` and `trials` may have a value for each row, or for each cell of `Y`. Each
    response has its own extra parameters. The other arguments are those of `fit`; a `mesh` shares out the responses.
    """
    with eager_settings(), on_mesh(mesh):
        options = given_options(options)
        return _fit_many(from_arrays(X, None, family, intercept, options, many=True), Y, options)


def glm_many(
    formula: str,
    data: Any,
    Y: Any,
    family: str | Family = "gaussian",
    *,
    mesh: Mesh | None = None,
    **options: Unpack[Options],
) -> Fits:
    """`fit_many` with the design given by a formula such as `"~ treatment + batch"`, as in `glm`."""
    with eager_settings(), on_mesh(mesh):
        options = given_options(options)
        return _fit_many(from_formula(formula, data, family, options, many=True), Y, options)


def _fit_many(specification: Specification, Y: Any, options: Any) -> Fits:
    refuse(options, "fit_many or glm_many", "by", "shrink", "absorb")
    if spans_processes():
        raise ValueError("many responses need a mesh of one process: give each process its own columns and devices")
    if specification.family.response in ("classes", "ranks"):
        raise ValueError(f"many responses must be numbers, so they cannot use the {specification.family.name} family")
    responses = Matrix("Y", Y, specification.frame)
    matrices = per_cell_options(options, specification.frame, responses.labels)
    prepared = specification.prepare(options)
    sample, model = prepared.batch.sample, prepared.model
    if not uses_working_sets(options, model.layout.uses.size):
        check_size(len(sample.y), sample.points.columns.entries, model.layout.uses.size, len(responses))
    for matrix in (responses, *matrices.values()):
        matrix.keep(sample.source_rows, copy=True)
    cells = response_cells(responses, matrices, sample, model.family)
    batch = Replicas(sample, len(responses), prepared.batch.dtype, prepared.batch.progress, cells=cells)
    specification.recipe.grouping = Grouping(["response"], responses.labels, by_name=False)
    return ResponseFits(run_study(prepared._replace(batch=batch), specification.recipe, options), None)
