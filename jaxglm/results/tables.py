"""The columns of `tidy` and `glance`, for any selection of groups."""

import numpy as np

from jaxglm.execution.threads import eager_settings
from jaxglm.results.base import Study

_GLANCED = (
    "status",
    "steps",
    "nobs",
    "df_model",
    "df_resid",
    "deviance",
    "null_deviance",
    "loglik",
    "aic",
    "bic",
    "dispersion",
)


@eager_settings()
def tidy_columns(study: Study, groups: slice, exponentiate: bool, level: float) -> dict[str, np.ndarray]:
    """One row for each coefficient of each group."""
    estimates = study.estimates
    coef, limits = estimates.coef[groups], estimates.conf_int(level, groups)
    transform = np.exp if exponentiate else np.array
    return {
        "term": np.tile(np.array(study.names, object), len(coef)),
        "estimate": transform(coef).ravel(),
        **{name: getattr(estimates, name)[groups].flatten() for name in ("se", "statistic", "p_value")},
        "low": transform(limits[..., 0]).ravel(),
        "high": transform(limits[..., 1]).ravel(),
    }


def glance_columns(study: Study, groups: slice) -> dict[str, np.ndarray]:
    """One row for each group."""
    columns = {name: getattr(study.estimates, name) for name in _GLANCED} | study.estimates.aux
    return {name: values[groups].copy() for name, values in columns.items()}
