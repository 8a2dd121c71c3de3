"""Results to and from files."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from jaxglm.execution.threads import eager_settings
from jaxglm.families import Family
from jaxglm.inference.estimates import FROM_ROWS
from jaxglm.results.base import Study
from jaxglm.results.fit import Fit
from jaxglm.results.fits import Fits
from jaxglm.results.path import CrossValidation, Path
from jaxglm.results.responses import ResponseFits
from jaxglm.storage import archive
from jaxglm.storage.archive import File
from jaxglm.storage.estimates import read_estimates, read_sweep, write_estimates, write_sweep
from jaxglm.storage.models import read_model, write_model
from jaxglm.storage.recipes import read_provenance, read_recipe, write_provenance, write_recipe
from jaxglm.storage.sections import Section
from jaxglm.storage.supplies import Supplies

_KINDS: dict[str, Any] = {
    "fit": Fit,
    "segments": Fits,
    "responses": ResponseFits,
    "path": Path,
    "cross_validation": CrossValidation,
}


def load(file: File, *, family: Family | None = None, functions: Mapping[str, Any] | None = None) -> Any:
    """The `Fit`, `Fits` or `Path` that `save` wrote. It holds no training rows, as with `keep_data=False`.

    >>> model = load("claims.jaxglm", functions={"band": band})

    No code from the file is run: its formula may use only functions that are known to be harmless, and those given.

    Args:
        file: a path, or a binary file that can seek.
        family: the `Family` of a model that had a custom one. It is refused unless it computes what that one did.
        functions: by the name that the formula uses, any function or object of your own.
    """
    title = repr(os.fspath(file)) if isinstance(file, str | os.PathLike) else "the file"
    try:
        with eager_settings():
            return _read(Section(archive.read(file)), Supplies(family, functions))
    except ValueError as error:
        raise ValueError(f"cannot load {title}: {error}") from error
    except (LookupError, TypeError, AttributeError, SyntaxError, ArithmeticError) as error:
        raise ValueError(f"cannot load {title}: it is inconsistent ({error!r})") from error


@eager_settings()
def save(result: Any, file: File) -> None:
    """The fields are read back first, so that whatever `load` would refuse is refused now."""
    supplies = Supplies()
    kind = next(name for name, own in reversed(_KINDS.items()) if isinstance(result, own))
    try:
        fields = {"kind": kind} | (_write_path if isinstance(result, Path) else _write_fits)(result, supplies)
        _read(Section(fields), supplies)
        archive.write(file, fields)
    except ValueError as error:
        raise ValueError(f"cannot save this model: {error}") from error


def _write_fits(result: Fit | Fits, supplies: Supplies) -> dict[str, Any]:
    study = _of_one_segment(result) if isinstance(result, Fit) else result._study
    estimates = study.estimates
    has_pooled = type(result) is Fits and (estimates.has_rows or "pooled" in vars(estimates))
    return {
        "names": study.names,
        "origin": write_provenance(study.provenance),
        "inputs": write_recipe(study.recipe, supplies),
        "model": write_model(estimates.model, supplies),
        "fits": write_estimates(estimates),
        "pooled": write_estimates(estimates.pooled) if has_pooled else None,
    }


def _of_one_segment(fit: Fit) -> Study:
    """Nothing of the other segments goes into the file."""
    for name in FROM_ROWS:  # computed as the fit itself would, to the last digit
        getattr(fit._study.estimates, name)
    study = fit._own_study()
    if (grouping := study.recipe.grouping) is None:
        return study
    own = grouping._replace(keys=grouping.keys[[fit._group]])
    own = own._replace(keys=own.keys.remove_unused_levels()) if own.keys.nlevels > 1 else own
    return study._replace(recipe=dataclasses.replace(study.recipe, grouping=own))


def _write_path(path: Path, supplies: Supplies) -> dict[str, Any]:
    fields = {
        "names": path.names,
        "origin": write_provenance(path._provenance),
        "inputs": write_recipe(path._recipe, supplies),
        "model": write_model(path._model, supplies),
        "path": {"lams": path.lams, "lam_max": float(path.lam_max)} | write_sweep(path._sweep),
    }
    if isinstance(path, CrossValidation):
        best = path.best._study.estimates
        fields["validation"] = {
            "loss": path.loss,
            "fold_losses": path.fold_losses,
            "mean": path.cv_mean,
            "se": path.cv_se,
            "lam_min": path.lam_min,
            "lam_1se": path.lam_1se,
            "model": write_model(best.model, supplies),
            "fits": write_estimates(best),
        }
    return fields


def _read(section: Section, supplies: Supplies) -> Any:
    kind = _KINDS[section.choice("kind", _KINDS)]
    recipe, provenance = read_recipe(section.part("inputs"), supplies), read_provenance(section.part("origin"))
    model = read_model(section.part("model"), recipe, supplies)
    terms = recipe.column_terms
    names = section.listed("names", count=len(recipe.names(model.family, model.layout)))
    count = 1 if recipe.grouping is None else len(recipe.grouping.keys)
    if issubclass(kind, Fits):
        section.require(recipe.grouping is not None, "inputs.by", "be present")
    else:
        section.require(count == 1, "inputs.by", "have one label")

    def read_study(holder: Section) -> Study:
        own = model if holder is section else read_model(holder.part("model"), recipe, supplies)
        return Study(read_estimates(holder.part("fits"), own, count, recipe.absorbed), recipe, provenance, names, terms)

    if not issubclass(kind, Path):
        study = read_study(section)
        if section.has("pooled"):
            study.estimates.pooled = read_estimates(section.part("pooled"), model, 1, None)
        return kind(study, 0 if kind is Fit else None)
    path = section.part("path")
    lams = path.array("lams", "f", None)
    sweep = read_sweep(path, model, len(lams))
    shared = lams, path.get("lam_max", float), names, sweep, model, recipe, provenance, terms, None
    if kind is Path:
        return Path(*shared)
    validation = section.part("validation")
    chosen = {name: validation.get(name, float) for name in ("lam_min", "lam_1se")}
    for name, lam in chosen.items():
        validation.require(lam in lams, name, "be among the lams")
    return CrossValidation(
        *shared,
        loss=validation.get("loss", str),
        fold_losses=validation.array("fold_losses", "f", len(lams), None),
        cv_mean=validation.array("mean", "f", len(lams)),
        cv_se=validation.array("se", "f", len(lams)),
        best=Fit(read_study(validation), 0),
        **chosen,
    )
