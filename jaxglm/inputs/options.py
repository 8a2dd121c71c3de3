"""The keyword options of `fit` and `glm`."""

import numbers
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxglm.alerts import nearest
from jaxglm.families import Likelihood
from jaxglm.families.parameters import checked
from jaxglm.inputs.frames import Frame
from jaxglm.model import Controls
from jaxglm.penalties import Penalty, check_penalty

Source = Any
"""The name of a column, or one value for each row."""
COVARIANCES = ("expected", "observed", "HC0", "HC1", "HC2", "HC3")


class Options(TypedDict, total=False):
    """An option that is None counts as left out."""

    weights: Source
    """Precisions: R's prior weights. A row of weight zero is left out of the fit."""
    freq_weights: Source
    """How many times each row occurred."""
    offset: Source
    """Added to the linear predictor."""
    exposure: Source
    """Multiplies the mean, under a log link."""
    trials: Source
    """Binomial trials. The response is then the count of successes."""
    by: Source
    """Fit one model for each distinct label, or combination of labels."""
    shrink: float | str | bool
    """With `by`: pull each segment towards the pooled fit with this many rows' weight, or "auto" to choose."""
    cov: str
    """Standard errors from "expected" information (the default), "observed" information, or "HC0" to "HC3"."""
    cluster: Source
    """Standard errors that allow for dependence within the groups of one or two labels."""
    absorb: Source
    """One or more factors whose levels get an effect each, but no coefficient."""
    zero: Any
    """The zero part of a two-part family: a formula for `glm`, a matrix for `fit`. By default, the count part's."""
    penalty: Penalty | None
    firth: bool
    """Maximise the likelihood with Firth's penalty, which keeps estimates finite under separation."""
    solver: Any
    """"newton", "lbfgs" or an optax optimiser."""
    start: ArrayLike | None
    """Starting coefficients, in the order of `names`."""
    tol: float | None
    """The change in any row's linear predictor, relative to a typical residual, below which a fit has converged."""
    max_steps: int | None
    dtype: DTypeLike
    """float64 or float32."""
    progress: bool | None
    """Whether to show a progress bar. By default one appears on a terminal when a batch runs long."""
    keep_data: bool
    """Whether the result keeps a copy of the training rows."""


def given_options(options: Any, known: type = Options) -> Options:
    """The options that ask for something, after refusing those that are not `known`."""
    for name in options:
        if name not in known.__annotations__:
            raise TypeError(f"unknown option {name!r}{nearest(name, known.__annotations__)}")
    for name in ("firth", "keep_data", "progress"):
        if not isinstance(options.get(name), bool | np.bool_ | None):
            raise TypeError(f"{name} must be True or False, not {options[name]!r}")
    given: Any = {name: value for name, value in options.items() if value is not None}
    for name in ("firth", "shrink"):
        if isinstance(given.get(name), bool | np.bool_) and not given[name]:
            del given[name]
    return given


def refuse(options: Options, where: str, *names: str) -> None:
    """Refuse options that an entry point does not take."""
    for name in names:
        if name in options:
            raise ValueError(f"{name} cannot be used with {where}")


def named_columns(options: Options, frame: Frame) -> set[str]:
    """The columns that options name. A dot in a formula leaves them out."""
    per_row = ("weights", "freq_weights", "offset", "exposure", "trials", "by", "cluster", "absorb")
    return {name for option in per_row for name in frame.names_in(options.get(option))}


def read_dtype(options: Options) -> np.dtype:
    """The dtype that the solver computes in."""
    given = options.get("dtype", np.float64)
    for dtype in map(np.dtype, (np.float64, np.float32)):
        if given in (dtype.name, dtype.type) or (not isinstance(given, str) and dtype == given):
            return dtype
    raise ValueError(f"dtype must be float64 or float32, not {given!r}")


def read_controls(options: Options) -> Controls:
    """How the solver should run."""
    tol = checked("tol", options.get("tol"), lambda value: 0 < value < 1, "between 0 and 1")
    max_steps = options.get("max_steps")
    if max_steps is not None and not (isinstance(max_steps, numbers.Integral) and 0 < max_steps < 2**30):
        raise ValueError(f"max_steps must be a whole number above zero, not {max_steps!r}")
    return Controls.of(read_dtype(options), options.get("solver", "newton"), tol, max_steps)


def check_combination(options: Options, family: Likelihood) -> None:
    """Refuse options that the family, or another option, rules out."""
    solver = options.get("solver", "newton")
    penalty = check_penalty(options.get("penalty"), solver)
    if "trials" in options and not family.takes_trials:
        raise ValueError(f"trials is for binomial families, not {family.name}")
    if "shrink" in options:
        if penalty is not None and not penalty.is_smooth:
            raise ValueError("shrink cannot be combined with a penalty that has a lasso part or bounds")
        if "by" not in options:
            raise ValueError("shrink pulls segments towards their pooled fit, so it needs by")
        if options["shrink"] is not True and options["shrink"] != "auto":
            checked("shrink", options["shrink"], lambda value: 0 < value < np.inf, '"auto", or finite and above zero')
    if "zero" in options and not family.takes_zero:
        raise ValueError(f"zero is for zero-inflated and hurdle families, not {family.name}")
    if "start" in options and family.response == "ranks":
        raise ValueError(f"start cannot be used with the {family.name} family")
    if "exposure" in options and not family.takes_exposure:
        raise ValueError(f"exposure needs a log link, but the family is {family}; use offset")
    _check_covariance(options, family)
    if "absorb" in options:
        refuse(options, "absorb", "by", "penalty", "start", "firth")
        if solver != "newton":
            raise ValueError("solver cannot be used with absorb, unless it is 'newton'")
        if family.takes_zero or family.response in ("classes", "ranks"):
            raise ValueError(f"absorb cannot be used with the {family.name} family")
    if "firth" in options:
        if not family.takes_firth:
            raise ValueError(f"firth is for the binomial and poisson families, not {family.name}")
        if penalty is not None or solver != "newton":
            raise ValueError(f"firth cannot be combined with {'penalty' if penalty else 'a solver other than newton'}")


def _check_covariance(options: Options, family: Likelihood) -> None:
    cov, given = options.get("cov", "expected"), [name for name in ("cov", "cluster") if name in options]
    if not isinstance(cov, str) or cov not in COVARIANCES:
        raise ValueError(f"cov must be one of {', '.join(map(repr, COVARIANCES))}, not {cov!r}")
    for other in ("penalty", "shrink"):
        if given and other in options:
            raise ValueError(f"{given[0]} cannot be combined with {other}, which leaves no valid standard errors")
    if cov in ("HC2", "HC3"):
        refuse(options, f"cov={cov!r}; use 'HC0' or 'HC1'", "cluster", "absorb")
        if family.takes_zero or family.response in ("classes", "ranks"):
            raise ValueError(f"cov={cov!r} needs leverages, which the {family.name} family lacks; use 'HC0' or 'HC1'")
