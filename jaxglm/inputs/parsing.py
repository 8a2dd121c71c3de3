"""From the text of a formula to the terms on each side."""

import ast
import functools
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import Factor, Token

from jaxglm.inputs.syntax import QUOTED, Use, names_in, syntax_tree

_PARSER = DefaultFormulaParser()
_ONE = "`1`"
"""The code that reads a column called 1, which formulaic could not tell from the intercept."""


class Side(NamedTuple):
    """One side of a formula."""

    terms: SimpleFormula
    mentioned: tuple[str, ...] = ()
    """Names that must be columns even if no term is left to read them, as in `. - id`."""


def parse(text: str, available: Iterable[str]) -> tuple[Side | None, Side]:
    """The two sides of a formula. A dot stands for the `available` columns that are not on the left."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be text such as 'y ~ x', not {type(text).__name__}; for arrays, use fit")
    return _parse(text, tuple(available) if "." in text else ())


@functools.lru_cache(256)
def _parse(text: str, available: tuple[str, ...]) -> tuple[Side | None, Side]:
    masked = _Masked(text)
    try:
        tokens = masked.tokens()
        mentioned = tuple(token.token for token in tokens if token.kind is Token.Kind.NAME)
        formula = _formula(tokens, available)
    except (FormulaicError, SyntaxError) as error:
        reason = masked.restore(str(error).splitlines()[0].rstrip("."))
        raise ValueError(
            f"cannot read the formula {text!r}: {reason}. A name with spaces or signs goes in backticks, "
            "and within a call a Python keyword goes in Q, as in C(Q('class'))"
        ) from error
    left, right = (None, formula) if isinstance(formula, SimpleFormula) else (formula.lhs, formula.rhs)
    if not isinstance(right, SimpleFormula) or not isinstance(left, SimpleFormula | None):
        raise ValueError(f"the formula {text!r} has several parts; for groups, pass by=")
    if repeated := [term for term in left or () if term in right and term != "1"]:
        raise ValueError(f"the formula {text!r} has the response {repeated[0]} on both sides")
    _refuse_idle_powers(tokens)
    for factor in (factor for term in right for factor in term.factors if factor.expr == _ONE):
        factor.eval_method = Factor.EvalMethod.PYTHON
    return None if left is None else Side(left), Side(right, mentioned)


class _Masked:
    """A formula with a plain word for each string or name in backticks, whose contents formulaic would misread."""

    def __init__(self, text: str) -> None:
        self.quoted: dict[str, re.Match[str]] = {}
        self.text = QUOTED.sub(self._word_for, text)

    def _word_for(self, match: re.Match[str]) -> str:
        self.quoted[word := f"_quoted{len(self.quoted)}_"] = match
        return f" {word} "

    def restore(self, code: str) -> str:
        """Strings come back as Python would write them, so that two spellings make one term."""

        def original(word: re.Match[str]) -> str:
            match = self.quoted[word[0]]
            return ast.unparse(ast.parse(match[0], mode="eval")) if match["name"] is None else match[0]

        return re.sub(r"\b_quoted\d+_\b", original, code)

    def tokens(self) -> list[Token]:
        """Those of the original."""
        tokens = list(_PARSER.get_tokens(self.text))
        for token in tokens:
            if token.kind is Token.Kind.PYTHON:
                token.token = self.restore(token.token)
            elif match := self.quoted.get(token.token):
                token.token = match[0].strip() if match["name"] is None else match["name"]
        return tokens


def _formula(tokens: list[Token], available: Iterable[str]) -> Formula:
    tilde = next((at for at, token in enumerate(tokens) if token == "~" and token.kind is Token.Kind.OPERATOR), 0)
    on_left = {token.token for token in tokens[:tilde] if token.kind is Token.Kind.NAME}
    for token in tokens[:tilde]:
        if token.kind is Token.Kind.PYTHON:
            on_left |= {name for name, use in names_in(*syntax_tree(token.token)) if use is not Use.CALLED}
    for token in tokens[tilde:]:
        if token == "1" and token.kind is Token.Kind.NAME:
            token.token = _ONE
    dot = [_ONE if name == "1" else name for name in available if name not in on_left]
    context = {"__formulaic_variables_available__": dot, "__formulaic_variables_used_lhs__": []}
    tree = _PARSER.get_ast_from_tokens(tokens, context=context)
    return Formula(_PARSER.get_terms_from_ast(tree, context=context)._simplify())


def _refuse_idle_powers(tokens: list[Token]) -> None:
    """Outside `I(...)` a power crosses terms, so `x**2` would quietly be `x`."""
    for base, operator in itertools.pairwise(tokens):
        if operator in ("^", "**") and base.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
            raise ValueError(
                f"in a formula, {operator} crosses terms and leaves {base} as it is; for a square, write I({base}**2)"
            )
