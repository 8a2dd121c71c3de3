"""Cut points, which an ordinal family reports in place of its intercept."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.execution.rowwise import map_rows
from jaxglm.families import Likelihood


def _cuts_and_slopes(family: Likelihood, params: Array) -> tuple[Array, Array]:
    def cuts(at: Array) -> Array:
        return family.cuts(at[0], at[1:])

    def slopes(direction: Array) -> Array:
        return jax.jvp(cuts, (params,), (jnp.broadcast_to(direction[:, None], params.shape),))[1]

    return cuts(params), jax.vmap(slopes)(jnp.eye(len(params), dtype=params.dtype))


def with_cuts(family: Likelihood, params: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cuts and then the slopes of each group, and the root of their covariance by the delta method."""
    columns = params.shape[1] - len(family.extras)
    order = np.r_[0, columns : params.shape[1], 1:columns]
    params, root, count = params[:, order], root[..., order], len(family.cut_names)
    cuts, slopes = map_rows(_cuts_and_slopes, family, params[:, :count].T)
    params[:, :count] = cuts.T
    root[..., :count] = root[..., :count] @ slopes.T.mT
    return params, root
