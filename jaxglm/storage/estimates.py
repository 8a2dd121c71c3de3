"""What a batch of fits found, and those of its statistics that came from the training rows."""

from typing import Any

import numpy as np

from jaxglm.execution.problem import Outcome
from jaxglm.execution.separation import Separation
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.partial import AbsorbedEstimates, MatrixFreeEstimates
from jaxglm.inference.paths import Sweep
from jaxglm.inference.sandwich import Covariance
from jaxglm.inference.working_sets import WorkingSetEstimates
from jaxglm.inputs.absorbed import Absorbed
from jaxglm.inputs.options import COVARIANCES
from jaxglm.model import Controls, Model
from jaxglm.solvers.status import Status
from jaxglm.storage.sections import Section

_METHODS: dict[str, type[Estimates]] = {
    "absorbed": AbsorbedEstimates,
    "matrix_free": MatrixFreeEstimates,
    "working_sets": WorkingSetEstimates,
    "full": Estimates,
}
_MEASURES = ("nobs", "df_model", "dispersion", "deviance", "null_deviance", "loglik")
_CODES = {status.name.lower(): status.value for status in Status}


def _write_status(codes: np.ndarray) -> list[str]:
    words = {code: word for word, code in _CODES.items()}
    return [words[code] for code in codes.tolist()]


def _read_status(section: Section, count: int) -> np.ndarray:
    words = section.listed("status", count=count)
    section.require(_CODES.keys() >= set(words), "status", f"hold only {', '.join(_CODES)}")
    return np.array([_CODES[word] for word in words], np.int32)


def _size(model: Model) -> int:
    return int(model.layout.uses.size) + len(model.family.extras)


def write_estimates(estimates: Estimates) -> dict[str, Any]:
    raw, controls, covariance = estimates.raw, estimates.controls.portable(), estimates.covariance
    fields = {
        "method": next(name for name, kind in _METHODS.items() if isinstance(estimates, kind)),
        "solver": {"name": controls.solver, "tol": float(controls.tol), "max_steps": int(controls.max_steps)},
        "status": _write_status(raw.status),
        "steps": raw.steps,
        "parameters": raw.params,
        "estimated": raw.free,
        "at_edge": raw.at_edge,
        "root": raw.root,
        "covariance": {"kind": covariance.kind, "clustered": covariance.clustered, "filling": estimates.filling},
        "relations": raw.null,
        "column_norms": raw.norms,
        "separations": [_write_separation(int(fit), found) for fit, found in estimates.separations.items()],
        **{name: getattr(estimates, name) for name in _MEASURES},
        "overdispersion": estimates.excess,
        "shrink": estimates.shrink,
    }
    if isinstance(estimates, AbsorbedEstimates):
        fields |= {"rank": int(estimates.rank), "rank_is_exact": bool(estimates.rank_is_exact)}
        fields["unseen_levels"] = estimates.unseen
    return fields


def read_estimates(section: Section, model: Model, count: int, absorbed: Absorbed | None) -> Estimates:
    """Fits that hold no rows."""
    method, size, width = section.choice("method", _METHODS), _size(model), len(model.layout.intercept)
    section.require((method == "absorbed") == (absorbed is not None), "method", "agree with inputs.absorb")
    is_full, params = method == "full", section.array("parameters", "f", count, size)
    raw = Outcome.at(model, params, whole=False).estimates._replace(
        status=_read_status(section, count),
        steps=section.array("steps", "i", count),
        free=section.array("estimated", "b", count, size),
        at_edge=section.array("at_edge", "b", count),
        root=section.array("root", "f", count, size if is_full else None, size),
        null=section.array("relations", "f", count, width, width if is_full else None),
        norms=section.array("column_norms", "f", count, width),
        effective_df=section.array("df_model", "if", count) - len(model.family.cut_names[1:]),
    )
    separations = dict(_read_separation(own, model, count) for own in section.parts("separations"))
    solver, errors = section.part("solver"), section.part("covariance")
    controls = Controls.of(
        model.layout.precision.dtype, solver.get("name", str), solver.get("tol", float), solver.get("max_steps", int)
    )
    covariance = Covariance(errors.choice("kind", COVARIANCES), errors.get("clustered", bool))

    estimates = _METHODS[method].restored(model, Outcome(raw, separations), None, controls, covariance)
    known: dict[str, Any] = {name: section.array(name, "if", count) for name in _MEASURES}
    known["filling"] = errors.optional_array("filling", "f", count, *[raw.root.shape[1]] * 2)
    errors.require((known["filling"] is None) == (covariance == Covariance()), "filling", "agree with kind")
    known["excess"] = section.optional_array("overdispersion", "f", count, 3)
    estimates.remember(**known, clusters=None)  # a file does not hold their number
    estimates.shrink = section.get("shrink", float | None)
    if isinstance(estimates, AbsorbedEstimates) and absorbed is not None:
        estimates.absorbed, estimates.first_level = absorbed, width - len(absorbed.divergence)
        estimates.rank, estimates.rank_is_exact = section.get("rank", int), section.get("rank_is_exact", bool)
        estimates.unseen = section.array("unseen_levels", "b", len(absorbed.divergence))
        estimates.positions = np.arange(1, estimates.first_level)
    return estimates


def _write_separation(fit: int, separation: Separation) -> dict[str, Any]:
    # The origin holds each column's median, which matters only where some direction moves that column.
    moved = separation.direction.any(0) | separation.flat.any((0, 1))
    return {
        "fit": fit,
        # As lists, since thousands of segments may each have a few small ones.
        "direction": separation.direction.tolist(),
        "limits": separation.limits.tolist(),
        "flat": separation.flat.tolist(),
        "origin": np.where(moved, separation.origin, 0).tolist(),
        "tie": float(separation.tie),
        "floor": float(separation.floor),
    }


def _read_separation(section: Section, model: Model, count: int) -> tuple[int, Separation]:
    fit, shape = section.get("fit", int), model.layout.uses.shape
    section.require(0 <= fit < count, "fit", f"be below {count}")
    lists = ("direction", "flat", "limits", "origin")
    arrays = Section({name: np.array(section.get(name, list), float) for name in lists}, section.title)
    return fit, Separation(
        direction=arrays.array("direction", "f", *shape),
        flat=arrays.array("flat", "f", None, *shape),
        limits=arrays.array("limits", "f", *shape),
        origin=arrays.array("origin", "f", shape[1]),
        tie=section.get("tie", float),
        floor=section.get("floor", float),
    )


def write_sweep(sweep: Sweep) -> dict[str, Any]:
    return {
        "parameters": sweep.params,
        "status": _write_status(sweep.status),
        "steps": sweep.steps,
        "kkt": sweep.kkt,
        "deviance": sweep.deviance,
        "null_deviance": float(sweep.null_deviance),
        "nonzero": sweep.nonzero,
        "dispersion": sweep.dispersion,
    }


def read_sweep(section: Section, model: Model, count: int) -> Sweep:
    return Sweep(
        params=section.array("parameters", "f", count, _size(model)),
        status=_read_status(section, count),
        steps=section.array("steps", "i", count),
        kkt=section.array("kkt", "f", count),
        deviance=section.array("deviance", "f", count),
        null_deviance=section.get("null_deviance", float),
        nonzero=section.array("nonzero", "i", count),
        dispersion=section.array("dispersion", "f", count),
    )
