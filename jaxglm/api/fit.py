"""`fit`: a model from arrays."""

from typing import Any, Unpack

from jax.sharding import Mesh

from jaxglm.api.specification import from_arrays
from jaxglm.api.streams import fit_table
from jaxglm.execution.mesh import on_mesh
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Family
from jaxglm.inputs.options import Options, given_options


def fit(
    X: Any,
    y: Any,
    family: str | Family = "gaussian",
    *,
    intercept: bool = True,
    mesh: Mesh | None = None,
    **options: Unpack[Options],
) -> Any:
    """Fit a generalised linear model to a matrix `X` and a response `y`.

    >>> model = fit(X, y, families.gamma(link="log"), weights=w)

    Args:
        X: a NumPy or JAX matrix, or a table of numeric columns. Rows that hold NaN are left out.
        y: one response for each row.
        family: a `Family`, or the name of one with its default link.
        intercept: whether to add an intercept, which is then `coef[0]`.
        mesh: a `jax.sharding.Mesh`, whose devices share the rows, or with `by` the groups. If it spans processes,
            each makes the same call with its own rows.
        **options: see `Options`.

    Returns:
        A `Fit`, or with `by` a `Fits`.
    """
    with eager_settings(), on_mesh(mesh):
        options = given_options(options)
        return fit_table(from_arrays(X, y, family, intercept, options), X, y, options)
