"""How a model reads rows, and what it says of the rows that it was given."""

from typing import Any

import pandas as pd

from jaxglm.inputs.absorbed import Absorbed
from jaxglm.inputs.groups import Grouping
from jaxglm.inputs.recipe import Recipe
from jaxglm.inputs.sample import Provenance
from jaxglm.storage.encoders import read_encoder, write_encoder
from jaxglm.storage.sections import Section
from jaxglm.storage.supplies import Supplies


def write_recipe(recipe: Recipe, supplies: Supplies) -> dict[str, Any]:
    grouping, absorbed = recipe.grouping, recipe.absorbed
    return {
        "designs": [write_encoder(encoder, supplies) for encoder in recipe.encoders],
        "response": recipe.response and write_encoder(recipe.response, supplies),
        "library": recipe.library,
        "options": recipe.sources,
        "zero_matrix": recipe.has_zero_matrix,
        "by": grouping and {"names": grouping.names, "by_name": grouping.by_name, "labels": grouping.keys},
        "absorb": absorbed
        and {
            "names": absorbed.names,
            "by_name": absorbed.by_name,
            "levels": absorbed.levels,
            "divergence": absorbed.divergence,
        },
    }


def read_recipe(section: Section, supplies: Supplies) -> Recipe:
    recipe = Recipe(
        [read_encoder(design, supplies) for design in section.parts("designs")],
        section.get("library", str),
        section.get("options", dict),
        has_zero_matrix=section.get("zero_matrix", bool),
        response=read_encoder(section.part("response"), supplies) if section.has("response") else None,
    )
    supplies.check()
    if section.has("by"):
        by = section.part("by")
        labels = by.get("labels", pd.Index)
        by.require(labels.is_unique, "labels", "be distinct")
        recipe.grouping = Grouping(by.listed("names", count=labels.nlevels), labels, by.get("by_name", bool))
    if section.has("absorb"):
        absorb = section.part("absorb")
        levels = absorb.listed("levels", pd.Index)
        divergence = absorb.array("divergence", "f", sum(map(len, levels)))
        names = absorb.listed("names", count=len(levels))
        recipe.absorbed = Absorbed(names, absorb.get("by_name", bool), levels, divergence)
    return recipe


def write_provenance(provenance: Provenance) -> dict[str, Any]:
    return {
        "formula": provenance.formula,
        "event": provenance.event,
        "incomplete_rows": int(provenance.missing_rows),
        "weightless_rows": int(provenance.idle_rows),
        "rows": int(provenance.input_rows),
    }


def read_provenance(section: Section) -> Provenance:
    return Provenance(
        formula=section.get("formula", str | None),
        event=section.get("event", str | None),
        missing_rows=section.get("incomplete_rows", int),
        idle_rows=section.get("weightless_rows", int),
        input_rows=section.get("rows", int),
    )
