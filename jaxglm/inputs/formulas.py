"""Formulas: parsing them, and encoding their terms with formulaic."""

import copy
import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Factor, Token

from jaxglm.alerts import listing
from jaxglm.execution.columns import Columns
from jaxglm.inputs.encoders import INTERCEPT, Encoder, Term
from jaxglm.inputs.expressions import Expression, bind_names
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.materializer import Materializer
from jaxglm.inputs.sample import ResponseSource
from jaxglm.inputs.text import as_factor_advice, check_labels
from jaxglm.inputs.variables import Variable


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
    try:
        formula = Formula(text, _context={"__formulaic_variables_available__": available})
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"cannot read the formula {text!r}: {str(error).splitlines()[0].rstrip('.')}. A name with spaces or signs "
            "goes in backticks, and within a call a Python keyword goes in Q, as in C(Q('class'))"
        ) from error
    left, right = (None, formula) if isinstance(formula, SimpleFormula) else (formula.lhs, formula.rhs)
    if not isinstance(right, SimpleFormula) or not isinstance(left, SimpleFormula | None):
        raise ValueError(f"the formula {text!r} has several parts; for groups, pass by=")
    if repeated := [term for term in left or () if term in right and term != "1"]:
        raise ValueError(f"the formula {text!r} has the response {repeated[0]} on both sides")
    tokens = list(tokenize(text))
    _refuse_idle_powers(tokens)
    mentioned = tuple(token.token for token in tokens if token.kind is Token.Kind.NAME and token != ".")
    return None if left is None else Side(left), Side(right, mentioned)


def _refuse_idle_powers(tokens: list[Token]) -> None:
    """Outside `I(...)` a power crosses terms, so `x**2` would quietly be `x`."""
    for base, operator in itertools.pairwise(tokens):
        if operator in ("^", "**") and base.kind in (Token.Kind.NAME, Token.Kind.PYTHON) and base != ".":
            raise ValueError(
                f"in a formula, {operator} crosses terms and leaves {base} as it is; for a square, write I({base}**2)"
            )


class FormulaEncoder(Encoder):
    """One side of a formula. It learns levels, knots and scales from the first rows that it encodes."""

    needs_hessian = True
    """If so, a factor with too many levels for one is refused at once."""

    def __init__(self, terms: SimpleFormula, expressions: dict[str, Expression]) -> None:
        self.spec, self.expressions = ModelSpec(terms, output="numpy", na_action="ignore"), expressions
        factors = [factor for term in terms for factor in term.factors]
        self.bare = [factor.expr for factor in factors if factor.eval_method is Factor.EvalMethod.LOOKUP]
        self.names = self.columns_behind(factors)
        self.kinds: dict[str, str] = {}
        self.dtypes: dict[str, np.dtype] = {}
        self.not_rowwise: list[str] = []
        """What `depending_on_rows` has found, once the probes are gone."""
        self._probes: list[tuple[dict[str, Variable], np.ndarray]] = []

    @classmethod
    def of(cls, side: Side, frame: Frame, caller: Mapping[str, Any]) -> "FormulaEncoder":
        """With the names in each expression bound to columns, or to the caller's values."""
        factors = (factor for term in side.terms for factor in term.factors)
        codes = [factor.expr for factor in factors if factor.eval_method is Factor.EvalMethod.PYTHON]
        encoder = cls(side.terms, {code: bind_names(code, frame, caller) for code in codes})
        for name in side.mentioned:
            frame.check_name(name)
        return encoder

    def columns_behind(self, factors: Iterable[Factor]) -> list[str]:
        reads = {name: [name] for name in self.bare} | {code: bound.columns for code, bound in self.expressions.items()}
        return list(dict.fromkeys(name for factor in factors for name in reads.get(factor.expr, [])))

    def read(self, data: Any) -> tuple[Frame, list[Variable]]:
        frame = data if isinstance(data, Frame) else Frame(data)
        return frame, [frame.column(name) for name in self.names]

    def encode(self, variables: list[Variable], index: np.ndarray | None, rows: int) -> Columns:
        named = {name: variable.take(index) for name, variable in zip(self.names, variables, strict=True)}
        if not self.spec.structure:
            return self._learn(named, rows)
        for name, variable in named.items():
            if variable.kind != self.kinds[name]:
                raise ValueError(f"{variable.title} held {self.kinds[name]} in the fit, but now holds {variable.kind}")
            if self.dtypes.get(name) == np.bool_:
                variable.require(np.isin(variable.values, (0, 1)), "true or false, as in the fit")
        self._check_rowwise()
        return self._materialise(named, rows)[0]

    def not_in_design(self, variables: list[Variable]) -> dict[str, Variable]:
        computed = {name for bound in self.expressions.values() for name in bound.columns}
        shown = {term.name for term in self.terms if term.columns == [term.name]}.intersection(self.bare) - computed
        return {
            name: variable._replace(values=variable.values.copy(), missing=None)
            for name, variable in zip(self.names, variables, strict=True)
            if name not in shown
        }

    def for_training_rows(self) -> "FormulaEncoder":
        trusting = copy.copy(self)
        trusting._probes, trusting.not_rowwise = [], []
        return trusting

    def _materialise(self, named: dict[str, Variable], rows: int) -> tuple[Columns, ModelSpec, set[str]]:
        """The columns, the specification with what it has learnt, and the factors that are categorical."""
        materializer = Materializer(self.spec, self.expressions, self.dtypes, named, rows, self.needs_hessian)
        try:
            matrix = materializer.materialise()
        except FormulaicError as error:
            raise ValueError(str(error)) from error
        has_intercept = [term.term == "1" for term in matrix.model_spec.structure[:1]] == [True]
        columns = Columns([1.0, *matrix[1:]] if has_intercept else matrix[:], rows)
        return columns, matrix.model_spec, materializer.categorical

    def _learn(self, named: dict[str, Variable], rows: int) -> Columns:
        self.kinds = {name: variable.kind for name, variable in named.items()}
        self.dtypes = {name: variable.values.dtype for name, variable in named.items() if variable.kind == "numbers"}
        for name in dict.fromkeys(self.bare):
            variable, advice = named[name], as_factor_advice(name)
            if variable.kind == "times":
                raise ValueError(f"{variable.title} holds dates or times; convert them to numbers, or {advice}")
            check_labels(variable, advice)
        columns, self.spec, categorical = self._materialise(named, rows)

        def describe(term: Any, names: list[str]) -> Term:
            dtypes = [self.dtypes[name] for name in self.columns_behind(term.factors) if name in self.dtypes]
            is_factor = any(factor.expr in categorical for factor in term.factors)
            return Term(str(term), list(map(str, names)), dtypes, is_factor=is_factor)

        self.terms = [INTERCEPT if term == "1" else describe(term, names) for term, _, names in self.spec.structure]
        self._keep_probes(named, columns)
        return columns

    def _keep_probes(self, named: dict[str, Variable], columns: Columns) -> None:
        """The rows with the least, and those with the greatest, value of each column that an expression reads."""
        computed = [named[name].values for bound in self.expressions.values() for name in bound.columns]
        for pick in (np.argmin, np.argmax) if computed else ():
            chosen = np.unique([pick(getattr(values, "codes", values)) for values in computed])
            probe = {name: variable.take(chosen) for name, variable in named.items()}
            self._probes.append((probe, columns.gather(chosen)))

    def depending_on_rows(self) -> list[str]:
        """A term such as `I(x - x.mean())` would mean something else on new rows. A few training rows reveal it."""
        for named, expected in self._probes:
            names = [name for term in self.terms for name in term.columns]
            try:
                found = self._materialise(named, expected.shape[1])[0].gather(slice(None))
                rounding = 1e-9 * abs(expected).max(1, keepdims=True) + 1e-13
                same = np.isclose(found, expected, rtol=1e-7, atol=rounding).all(1)[
                    ... if self.selected is None else self.selected
                ]
                changed = [name for name, unchanged in zip(names, same, strict=True) if not unchanged]
            except ValueError:
                changed = list(self.expressions)
            if changed:
                return changed
        return self.not_rowwise

    def _check_rowwise(self) -> None:
        self.not_rowwise, self._probes = self.depending_on_rows(), []
        if self.not_rowwise:
            raise ValueError(
                f"cannot predict: the value of {listing(self.not_rowwise)} depends on the other rows of the data; "
                "use center(), scale() or poly(), which remember the training rows, or compute a column first"
            )


def read_left_side(side: Side | None, frame: Frame, caller: Mapping[str, Any]) -> ResponseSource:
    """The response: a column as it is, or an expression to evaluate on the complete rows."""
    if side is None or len(side.terms) != 1 or len(side.terms[0].factors) != 1:
        raise ValueError(
            "the formula needs one response on the left of ~; wrap arithmetic in I(...), "
            "and for successes out of a number of trials pass trials="
        )
    return response_source(FormulaEncoder.of(side, frame, caller), frame)


def response_source(encoder: FormulaEncoder, frame: Frame) -> ResponseSource:
    """The response that the encoder of a left side reads."""
    variables, title = encoder.read(frame)[1], f"the response {encoder.spec.formula[0].factors[0].expr!r}"
    if encoder.bare:
        return ResponseSource.of(variables[0]._replace(title=title))._replace(
            names=tuple(encoder.names), encoder=encoder
        )

    def evaluate(index: np.ndarray | None, rows: int) -> tuple[Variable, None]:
        columns = encoder.encode(variables, index, rows)
        if columns.width != 1 or encoder.terms[0].is_factor:
            raise ValueError(f"{title} must be one column of numbers; for labels, name their column alone")
        return Variable(title, columns.gather(slice(None))[0]), None

    return ResponseSource(variables, evaluate, tuple(encoder.names), encoder)
