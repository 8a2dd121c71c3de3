"""The family, the roles of the columns, and the penalty."""

import inspect
from typing import Any

import numpy as np

from jaxglm import families
from jaxglm.families import Family, Likelihood
from jaxglm.families.custom import Custom, check_fingerprint, fingerprint
from jaxglm.families.links import Power
from jaxglm.inputs.recipe import Recipe
from jaxglm.model import Layout, Model
from jaxglm.penalties import Penalty
from jaxglm.storage.sections import Section
from jaxglm.storage.supplies import Supplies


def write_model(model: Model, supplies: Supplies) -> dict[str, Any]:
    layout, penalty = model.layout, model.penalty
    return {
        "family": _write_family(model.family, supplies),
        "uses": layout.uses,
        "intercept": layout.intercept,
        "precision": layout.precision,
        "firth": model.firth,
        "penalty": penalty and _write_penalty(penalty),
    }


def read_model(section: Section, recipe: Recipe, supplies: Supplies) -> Model:
    """The dtype of `precision` is the one that the fit computed in."""
    width = sum(len(term.columns) for encoder in recipe.encoders for term in encoder.terms)
    width += len(recipe.absorbed.divergence) if recipe.absorbed else 0
    intercept, precision = section.array("intercept", "b", width), section.array("precision", "f", width)
    family = _read_family(section.part("family"), precision.dtype, supplies.family)
    uses = section.array("uses", "b", family.width, width)
    return Model(
        family,
        Layout(uses, intercept, precision, bool((uses & intercept).any(1).all())),
        _read_penalty(section.part("penalty"), width) if section.has("penalty") else None,
        section.get("firth", bool),
    )


def _write_family(family: Likelihood, supplies: Supplies) -> dict[str, Any]:
    if isinstance(family, Custom):
        supplies.family = family
        return {"name": family.name, "custom": _outline(family), "fingerprint": fingerprint(family)}
    holder, link = getattr(family, "count", family), family.link
    names = [name for name in inspect.signature(families.BUILT_IN[family.name]).parameters if name != "link"]
    return {
        "name": family.name,
        "custom": None,
        "link": link.exponent if isinstance(link, Power) else link.name,
        "parameters": {name: getattr(holder, name) for name in names},
        "symmetric": getattr(family, "symmetric", False),
        "sums_to_zero": family.has_gauge,
    }


def _outline(family: Custom) -> dict[str, Any]:
    definition = family.source.definition
    return {
        "functions": sorted(definition.functions.keys() - {"link"}),
        "extras": [[name, *map(float, extra)] for name, extra in definition.extras.items()],
        "predictors": list(definition.predictors),
    }


def _read_family(section: Section, dtype: np.dtype, given: Family | None) -> Likelihood:
    name = section.get("name", str)
    if section.has("custom"):
        if given is None:
            raise ValueError(f"its family, {name!r}, is custom code that a file cannot hold; pass family=")
        family = families.resolve(given, dtype)
        if not isinstance(family, Custom) or _outline(family) != section.get("custom"):
            raise ValueError(f"family must be the custom one that it was fitted with: {section.get('custom')}")
        check_fingerprint(family, section.array("fingerprint", "f", None, None))
        return family.replace(label=name)
    if given is not None:
        raise ValueError(f"its family is the built-in {name}, so it takes no family=")
    link = section.get("link", str | float)
    family = families.BUILT_IN[section.choice("name", families.BUILT_IN)](
        link if isinstance(link, str) else families.power_link(link), **section.get("parameters", dict)
    )
    if section.get("symmetric", bool):
        family = family.for_penalty() if section.get("sums_to_zero", bool) else family.for_penalty().without_gauge()
    return families.resolve(family, dtype)


def _write_penalty(penalty: Penalty) -> dict[str, Any]:
    return {
        "lam": penalty.lam,
        "l1_ratio": penalty.l1_ratio,
        "factors": penalty.factors,
        "lower": penalty.lower,
        "upper": penalty.upper,
        "groups": penalty.groups,
        "matrix": penalty.matrix,
        "standardize": penalty.standardize,
        "has_lasso": bool(penalty.has_l1),
    }


def _read_penalty(section: Section, width: int) -> Penalty:
    number = float | np.floating | np.ndarray
    return Penalty(
        lam=section.get("lam", number),
        l1_ratio=section.get("l1_ratio", number),
        factors=section.optional_array("factors", "f", width),
        lower=section.optional_array("lower", "f", width),
        upper=section.optional_array("upper", "f", width),
        groups=section.optional_array("groups", "i", width),
        matrix=section.optional_array("matrix", "f", width, width),
        standardize=section.get("standardize", bool),
        has_l1=section.get("has_lasso", bool),
    )
