"""Generalised linear models on JAX."""

import gc

# The imports make many objects and no garbage, so collections would only add a tenth to the wait.
_was_collecting = gc.isenabled()
gc.disable()
try:
    from jaxglm import families
    from jaxglm.alerts import ConvergenceWarning, PredictionWarning, SeparationWarning
    from jaxglm.api.cache import enable_cache
    from jaxglm.api.cross_validation import cross_validate, glm_cross_validate
    from jaxglm.api.fit import fit
    from jaxglm.api.glm import glm
    from jaxglm.api.many import fit_many, glm_many
    from jaxglm.api.path import glm_path, path
    from jaxglm.api.scan import glm_scan, scan
    from jaxglm.api.streams import fit_chunks
    from jaxglm.api.tuning import tune_penalty
    from jaxglm.families import Extra, Family
    from jaxglm.inputs.options import Options
    from jaxglm.inputs.path_options import PathOptions
    from jaxglm.penalties import elastic_net, lasso, ridge
    from jaxglm.results.bootstrap import Bootstrap
    from jaxglm.results.fit import Fit
    from jaxglm.results.fits import Fits
    from jaxglm.results.path import CrossValidation, Path
    from jaxglm.results.saving import load
    from jaxglm.solvers.solution import Solution
    from jaxglm.solvers.solve import solve
    from jaxglm.solvers.status import Status
finally:
    if _was_collecting:
        gc.enable()

__version__ = "0.3.0"
__all__ = [
    "Bootstrap",
    "ConvergenceWarning",
    "CrossValidation",
    "Extra",
    "Family",
    "Fit",
    "Fits",
    "Options",
    "Path",
    "PathOptions",
    "PredictionWarning",
    "SeparationWarning",
    "Solution",
    "Status",
    "cross_validate",
    "elastic_net",
    "enable_cache",
    "families",
    "fit",
    "fit_chunks",
    "fit_many",
    "glm",
    "glm_cross_validate",
    "glm_many",
    "glm_path",
    "glm_scan",
    "lasso",
    "load",
    "path",
    "ridge",
    "scan",
    "solve",
    "tune_penalty",
]
