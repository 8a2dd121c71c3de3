"""How variables become columns: the names of an array's, or a formula with all that it has learnt."""

from typing import Any

import numpy as np
from formulaic import SimpleFormula
from formulaic.materializers.base import EncodedTermStructure
from formulaic.materializers.types import EvaluatedFactor, ScopedFactor, ScopedTerm
from formulaic.parser.types import Factor
from formulaic.parser.types import Term as Product
from formulaic.utils.code import format_expr

from jaxglm.inputs.encoders import ArrayEncoder, Encoder, Term
from jaxglm.inputs.formulas import FormulaEncoder
from jaxglm.storage.expressions import read_expression, write_expression
from jaxglm.storage.sections import Section
from jaxglm.storage.supplies import Supplies

_ROLES = {
    "column": Factor.EvalMethod.LOOKUP,
    "expression": Factor.EvalMethod.PYTHON,
    "number": Factor.EvalMethod.LITERAL,
}


def write_encoder(encoder: Encoder, supplies: Supplies) -> dict[str, Any]:
    """A response that is a bare column has never been encoded, and has no terms."""
    terms = [
        {
            "name": term.name,
            "columns": term.columns,
            "dtypes": [dtype.name for dtype in term.dtypes],
            "intercept": term.is_intercept,
            "factor": term.is_factor,
        }
        for term in getattr(encoder, "terms", [])
    ]
    shared = {"terms": terms, "selected": encoder.selected}
    if isinstance(encoder, FormulaEncoder):
        return {"kind": "formula"} | shared | _write_formula(encoder, supplies)
    assert isinstance(encoder, ArrayEncoder)
    own = {"title": encoder.title, "intercept": encoder.intercept, "names": encoder.names, "by_name": encoder.named}
    return {"kind": "matrix"} | shared | own


def read_encoder(section: Section, supplies: Supplies) -> Encoder:
    encoder: Encoder
    if section.choice("kind", ("formula", "matrix")) == "formula":
        encoder = formula = _read_formula(section, supplies)
        width = sum(len(term.columns) for term in formula.spec.structure or ())
    else:
        encoder = matrix = ArrayEncoder(section.get("title", str), section.get("intercept", bool))
        matrix.names, matrix.named = section.listed("names"), section.get("by_name", bool)
        width = len(matrix.names) + matrix.intercept
    encoder.terms = [
        Term(
            term.get("name", str),
            term.listed("columns"),
            list(map(np.dtype, term.listed("dtypes"))),
            term.get("intercept", bool),
            term.get("factor", bool),
        )
        for term in section.parts("terms")
    ]
    encoder.selected = selected = section.optional_array("selected", "i", None)
    section.require(selected is None or ((selected >= 0) & (selected < width)).all(), "selected", f"be below {width}")
    width = width if selected is None else len(selected)
    section.require(sum(len(term.columns) for term in encoder.terms) == width, "terms", f"have {width} columns")
    return encoder


def _write_formula(encoder: FormulaEncoder, supplies: Supplies) -> dict[str, Any]:
    spec, roles = encoder.spec, {method: role for role, method in _ROLES.items()}
    factors = []
    for factor in dict.fromkeys(factor for term in spec.formula for factor in term.factors):
        code, learnt = factor.expr, spec.encoder_state.get(factor.expr, (None, {}))[1]
        levels = list(learnt["categories"]) if "categories" in learnt else None
        own = write_expression(code, encoder.expressions[code], supplies) if code in encoder.expressions else {}
        factors.append({"code": code, "role": roles[factor.eval_method], "levels": levels} | own)

    def write_block(block: ScopedTerm) -> dict[str, Any]:
        codes = [own.factor.expr for own in block.factors]
        return {"factors": codes, "reduced": [own.reduced for own in block.factors], "scale": block.scale}

    return {
        "factors": factors,
        "products": [[factor.expr for factor in term.factors] for term in spec.formula],
        "coding": spec.structure
        and [
            {"blocks": list(map(write_block, blocks)), "columns": list(columns)}
            for _, blocks, columns in spec.structure
        ],
        "state": spec.transform_state,
        "holds": encoder.kinds,
        "dtypes": {name: dtype.name for name, dtype in encoder.dtypes.items()},
        "depends_on_rows": encoder.depending_on_rows(),
    }


def _read_formula(section: Section, supplies: Supplies) -> FormulaEncoder:
    # The keys are code, which another Python may space or bracket in its own way.
    state = {format_expr(call): learnt for call, learnt in section.get("state", dict).items()}
    is_learnt = section.has("coding")
    factors, expressions, levels = {}, {}, {}
    for own in section.parts("factors"):
        code, role = own.get("code", str), own.choice("role", _ROLES)
        factors[code] = Factor(code, eval_method=_ROLES[role])
        if role == "expression":
            expressions[code] = read_expression(code, own, supplies, state if is_learnt else None)
        if own.has("levels"):
            levels[code] = Factor.Kind.CATEGORICAL, {"categories": own.get("levels", list)}
        elif is_learnt and role != "number":
            levels[code] = Factor.Kind.NUMERICAL, {}
    products = [Product(factors[code] for code in codes) for codes in section.listed("products", list)]

    def read_block(block: Section) -> ScopedTerm:
        pairs = zip(block.listed("factors"), block.listed("reduced", bool), strict=True)
        scoped = [ScopedFactor(EvaluatedFactor(factors[code], None), reduced) for code, reduced in pairs]
        return ScopedTerm(scoped, block.get("scale", int | float))

    encoder = FormulaEncoder(SimpleFormula(products, _ordering="none"), expressions)
    if is_learnt:
        structure = [
            EncodedTermStructure(product, list(map(read_block, own.parts("blocks"))), own.listed("columns"))
            for product, own in zip(products, section.parts("coding"), strict=True)
        ]
        encoder.spec = encoder.spec.update(structure=structure, transform_state=state, encoder_state=levels)
        encoder.kinds = {
            name: section.part("holds").choice(name, ("numbers", "labels", "times")) for name in encoder.names
        }
    encoder.dtypes = {name: np.dtype(dtype) for name, dtype in section.get("dtypes", dict).items()}
    encoder.not_rowwise = section.listed("depends_on_rows")
    return encoder
