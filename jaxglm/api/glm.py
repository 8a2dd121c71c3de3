"""`glm`: a model from a formula and a table."""

from typing import Any, Unpack

from jax.sharding import Mesh

from jaxglm.api.specification import from_formula
from jaxglm.api.streams import fit_table, glm_on_files
from jaxglm.execution.mesh import on_mesh
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Family
from jaxglm.inputs.options import Options, given_options
from jaxglm.inputs.parquet import is_path


def glm(
    formula: str, data: Any, family: str | Family = "gaussian", *, mesh: Mesh | None = None, **options: Unpack[Options]
) -> Any:
    """Fit a generalised linear model given by a formula.

    >>> model = glm("claims ~ age + region", policies, family="poisson", exposure="years")

    Args:
        formula: in formulaic's syntax. It is code: expressions may call the caller's functions.
        data: a pandas, polars or Arrow table, or a dict of columns. Rows that lack a used value are left out.
            A Parquet path, glob or directory, or a list of them, is streamed as in `fit_chunks`.
        family: a `Family`, or the name of one with its default link.
        mesh: a `jax.sharding.Mesh`, whose devices share the rows, or with `by` the groups. If it spans processes,
            each makes the same call with its own rows.
        **options: see `Options`. Those with a value for each row may name a column.

    Returns:
        A `Fit`, or with `by` a `Fits`.
    """
    with eager_settings(), on_mesh(mesh):
        options = given_options(options)
        if is_path(data):
            return glm_on_files(formula, data, family, options)
        return fit_table(from_formula(formula, data, family, options), data, None, options)
