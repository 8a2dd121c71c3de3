"""Refusing, before any work, a problem that cannot fit in memory."""

import functools
from pathlib import Path

import psutil

from jaxglm.inputs.options import Options

MAX_COEFFICIENTS = 10_000
"""The most for which a Hessian is formed."""
_SPARSE_RIDGE_COEFFICIENTS = 1_000
"""From here a sparse ridge, which has no standard errors to give, is faster without one."""
WORKING_SET_COEFFICIENTS = 500
"""Beyond so many, a lasso is solved on working sets of columns."""
_WORKING_MATRICES = 12
"""How many P by P matrices the solver may hold at once."""


@functools.cache
def _machine_memory() -> int:
    """The machine's memory, or its container's if that is less."""
    files = map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"))
    caps = [file.read_text().strip() for file in files if file.exists()]
    return min([psutil.virtual_memory().total, *(int(cap) for cap in caps if cap.isdigit())])


def memory_limit() -> int:
    """The bytes that this process could still use at most."""
    process = psutil.Process()
    cap = process.rlimit(psutil.RLIMIT_AS)[0] if hasattr(process, "rlimit") else -1
    used = process.memory_info()
    return min(_machine_memory() - used.rss, cap - used.vms if cap > 0 else _machine_memory())


def uses_working_sets(options: Options, coefficients: int) -> bool:
    """Whether each fit is a lasso or elastic net that is too wide for a Hessian of every column."""
    penalty = options.get("penalty")
    return penalty is not None and penalty.has_l1 and penalty.matrix is None and coefficients > WORKING_SET_COEFFICIENTS


def skips_hessian(options: Options, coefficients: int, sparse: bool) -> bool:
    """Whether a fit has so many coefficients that it goes without a Hessian, and is one that can."""
    penalty = options.get("penalty")
    if uses_working_sets(options, coefficients):
        return True
    if "by" in options or options.get("firth") or options.get("solver", "newton") not in ("newton", "lbfgs"):
        return False
    if penalty is not None and (penalty.matrix is not None or (penalty.has_bounds and not penalty.has_l1)):
        return False
    return coefficients > (_SPARSE_RIDGE_COEFFICIENTS if sparse and penalty is not None else MAX_COEFFICIENTS)


def check_size(rows: int, columns: float, coefficients: int, groups: int = 1, culprit: str = "") -> None:
    """Raise if a dense design and its covariance matrices would be too large. `culprit` names the likely cause."""
    needed = 8 * (rows * columns + (_WORKING_MATRICES + 3 * groups) * coefficients**2)
    if coefficients <= MAX_COEFFICIENTS and (needed < 1 << 27 or needed <= memory_limit()):
        return
    limit = (
        f"the limit is {MAX_COEFFICIENTS:,} coefficients"
        if coefficients > MAX_COEFFICIENTS
        else f"this process has room for {memory_limit() / 1e9:,.1f} GB"
    )
    advice = "Drop columns or merge the rare levels of factors, or fit fewer rows or groups at a time."
    each = f" in each of {groups:,} groups" if groups > 1 else ""
    raise ValueError(
        f"the model is too large: {rows:,} rows, with {coefficients:,} coefficients{each}, need about "
        f"{needed / 1e9:,.1f} GB of memory, and {limit}. {culprit or advice}"
    )
