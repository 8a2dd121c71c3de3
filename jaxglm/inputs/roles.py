"""Which columns of the design each term and each variable of a model stands behind."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxglm.inputs.encoders import Encoder, Term
from jaxglm.inputs.formulas import FormulaEncoder
from jaxglm.inputs.recipe import Recipe
from jaxglm.inputs.syntax import lone_column


class PlacedTerm(NamedTuple):
    """A term other than an intercept."""

    name: str
    part: int
    """The number of its encoder."""
    columns: np.ndarray
    factors: frozenset[str]
    variables: list[str]

    def contains(self, other: "PlacedTerm") -> bool:
        """Whether this is an interaction of the other term with something."""
        return self.part == other.part and self.factors > other.factors


class Input(NamedTuple):
    """A variable of the formula, or a column of X."""

    name: str
    columns: np.ndarray
    """Those of all the terms that read it."""
    shown_in: int | None
    """A column of the design that holds its values."""
    is_plain: bool
    """Whether all its columns hold just its values."""
    stands_alone: bool
    """Whether no other variable enters those terms."""
    levels: list[Any] | None
    """If it is a factor or a boolean: its levels, in order."""
    reference: Any


def variable_names(recipe: Recipe, part: int) -> list[str]:
    """What one encoder reads, in its order. The columns of a `zero=` matrix are variables of their own."""
    prefix = "zero:" * (part > 0 and recipe.has_zero_matrix)
    return [prefix + name for name in recipe.encoders[part].names]  # type: ignore[attr-defined]


def _composition(encoder: Encoder, names: list[str]) -> Iterator[tuple[Term, frozenset[str], list[str]]]:
    if not isinstance(encoder, FormulaEncoder):
        remaining = iter(names)
        for term in encoder.terms:
            yield term, frozenset([term.name]), [] if term.is_intercept else [next(remaining)]
        return
    for term, (parsed, *_) in zip(encoder.terms, encoder.spec.structure, strict=True):
        yield term, frozenset(factor.expr for factor in parsed.factors), encoder.columns_behind(parsed.factors)


def placed_terms(recipe: Recipe) -> list[PlacedTerm]:
    """In the order of the design."""
    placed, first = [], 0
    for part, encoder in enumerate(recipe.encoders):
        for term, factors, variables in _composition(encoder, variable_names(recipe, part)):
            columns, first = first + np.arange(len(term.columns)), first + len(term.columns)
            if len(columns) and not term.is_intercept:
                placed.append(PlacedTerm("zero:" * part + term.name, part, columns, factors, variables))
    return placed


def model_inputs(recipe: Recipe) -> dict[str, Input]:
    """In the order of their first terms."""
    readers: dict[str, list[PlacedTerm]] = {
        name: [] for part in range(len(recipe.encoders)) for name in variable_names(recipe, part)
    }
    for term in placed_terms(recipe):
        for name in term.variables:
            readers[name].append(term)
    inputs, levels = {}, _levels(recipe)
    for name, terms in readers.items():
        own = [term for term in terms if _is_variable_itself(recipe.encoders[term.part], term, name)]
        columns = np.concatenate([np.zeros(0, int), *(term.columns for term in terms)])
        shown_in = int(own[0].columns[0]) if own else None
        alone = all(term.variables == [name] for term in terms)
        inputs[name] = Input(name, columns, shown_in, len(own) == len(terms), alone, *levels.get(name, (None, None)))
    return inputs


def _is_variable_itself(encoder: Encoder, term: PlacedTerm, name: str) -> bool:
    if not isinstance(encoder, FormulaEncoder):
        return True
    return term.factors == {name} and encoder.kinds[name] == "numbers"


def _levels(recipe: Recipe) -> dict[str | None, tuple[list[Any], Any]]:
    """The levels and the reference level of each variable for which the formula declares or implies them."""
    encoders = [encoder for encoder in recipe.encoders if isinstance(encoder, FormulaEncoder)]
    found: dict[str | None, tuple[list[Any], Any]] = {}
    for encoder in encoders:
        for code, (_, state) in encoder.spec.encoder_state.items():
            if "categories" in state:
                name, levels = lone_column(code) if code in encoder.expressions else code, list(state["categories"])
                base = getattr(getattr(state.get("contrasts"), "contrasts", None), "base", None)
                found.setdefault(name, (levels, base if base in levels else levels[0]))
    booleans = (name for encoder in encoders for name, dtype in encoder.dtypes.items() if dtype == np.bool_)
    return {name: ([False, True], False) for name in booleans} | found
