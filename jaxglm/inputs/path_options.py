"""The keyword options of `path` and `cross_validate`."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxglm.families.parameters import checked
from jaxglm.inputs.options import Options, given_options, read_controls, read_dtype, refuse
from jaxglm.penalties import PerColumn, elastic_net

_TOL = 1e-6


class PathOptions(Options, total=False):
    """Those of `fit` that describe the rows, and these. `tol` is the KKT tolerance, by default 1e-6."""

    l1_ratio: float
    """From 0, a ridge, to 1, a lasso, which is the default."""
    lams: ArrayLike | None
    """The lams. By default they fall geometrically from `lam_max`."""
    n_lams: int
    """How many that sequence has: 100."""
    lam_ratio: float
    """Its last over its first: 1e-4, or 1e-2 with more columns than rows."""
    standardize: bool
    """As in `elastic_net`, like the rest."""
    factors: PerColumn
    lower: PerColumn
    upper: PerColumn
    groups: ArrayLike | bool
    matrix: PerColumn


class PathRequest(NamedTuple):
    """Those options, checked."""

    options: Options
    """For reading the rows. The penalty passes for a lasso, since no path needs room for a whole Hessian."""
    has_l1: bool
    """Whether it really has a lasso part."""
    tol: float
    max_steps: int
    lams: np.ndarray | None
    """In decreasing order. None for the automatic sequence."""
    n_lams: int
    lam_ratio: float | None


def read_path_options(options: Any) -> PathRequest:
    """Part the options that describe the rows from those of the penalty and its sequence."""
    given: Any = given_options(options, PathOptions)
    own = {name: given.pop(name) for name in list(given) if name not in Options.__annotations__}
    refuse(given, "a path, which takes l1_ratio, lams and the penalty's other settings directly", "penalty")
    refuse(given, "a path", "by", "shrink", "absorb", "cov", "cluster", "start", "solver", "firth")
    if read_dtype(given) != np.float64:
        raise ValueError("dtype cannot be used with a path, unless it is float64")
    sequence = _read_sequence(*(own.pop(name, None) for name in ("lams", "n_lams", "lam_ratio")))
    penalty, controls = elastic_net(1.0, own.pop("l1_ratio", 1.0), **own), read_controls(given)
    given["penalty"] = penalty.replace(has_l1=True)
    tol = float(controls.tol) if "tol" in given else _TOL
    return PathRequest(given, penalty.has_l1, tol, int(controls.max_steps), *sequence)


def _read_sequence(lams: Any, count: Any, ratio: Any) -> tuple[np.ndarray | None, int, float | None]:
    """The caller's lams in decreasing order, how many lams there will be, and the ratio of an automatic sequence."""
    if lams is None:
        if count is not None and not (isinstance(count, numbers.Integral) and int(count) > 0):
            raise ValueError(f"n_lams must be a whole number above zero, not {count!r}")
        return None, int(count or 100), checked("lam_ratio", ratio, lambda value: 0 < value < 1, "between 0 and 1")
    if count is not None or ratio is not None:
        raise ValueError("n_lams and lam_ratio shape the automatic sequence, so they cannot be combined with lams")
    values = np.asarray(lams)
    if values.ndim != 1 or not len(values) or values.dtype.kind not in "iuf":
        raise ValueError(f"lams must be a sequence of numbers (for how many, use n_lams), not {lams!r}")
    if len(refused := values[~((values >= 0) & (values < np.inf))]):
        raise ValueError(f"every lam must be finite and zero or more, but lams holds {refused[0]}")
    return np.sort(values.astype(float))[::-1].copy(), len(values), None
