"""The terms of a formula, encoded with formulaic."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from formulaic import ModelSpec, SimpleFormula
from formulaic.parser.types import Factor

from jaxglm.alerts import listing
from jaxglm.execution.columns import Columns
from jaxglm.inputs.encoders import INTERCEPT, Encoder, Term
from jaxglm.inputs.expressions import Expression, bind_names, check_own_states
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.materializer import Materializer
from jaxglm.inputs.parsing import Side
from jaxglm.inputs.sample import ResponseSource
from jaxglm.inputs.text import as_factor_advice, check_labels
from jaxglm.inputs.variables import Variable


class FormulaEncoder(Encoder):
    """One side of a formula. It learns levels, knots and scales from the first rows that it encodes."""

    needs_hessian = True
    """If so, a factor with too many levels for one is refused at once."""

    def __init__(self, terms: SimpleFormula, expressions: dict[str, Expression]) -> None:
        self.spec, self.expressions = ModelSpec(terms, output="numpy", na_action="ignore"), expressions
        factors = [factor for term in terms for factor in term.factors]
        self.bare = [factor.expr for factor in factors if factor.eval_method is Factor.EvalMethod.LOOKUP]
        """The factors that are columns as they stand. The others are `expressions`, or numbers."""
        self._reads = {name: [name] for name in self.bare} | {code: own.columns for code, own in expressions.items()}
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
        expressions = {code: bind_names(code, frame, caller) for code in dict.fromkeys(codes)}
        check_own_states(expressions)
        for name in side.mentioned:
            frame.check_name(name)
        return cls(side.terms, expressions)

    def columns_behind(self, factors: Iterable[Factor]) -> list[str]:
        """The columns of the data that some factors read."""
        return list(dict.fromkeys(name for factor in factors for name in self._reads.get(factor.expr, [])))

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
        matrix = materializer.materialise()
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
        kept = slice(None) if self.selected is None else self.selected
        for named, expected in self._probes:
            names = [name for term in self.terms for name in term.columns]
            try:
                found = self._materialise(named, expected.shape[1])[0].gather(slice(None))
                rounding = 1e-9 * abs(expected).max(1, keepdims=True) + 1e-13
                same = np.isclose(found, expected, rtol=1e-7, atol=rounding).all(1)[kept]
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
        plain = ResponseSource.of(variables[0]._replace(title=title))
        return plain._replace(names=tuple(encoder.names), encoder=encoder)

    def evaluate(index: np.ndarray | None, rows: int) -> tuple[Variable, None]:
        columns = encoder.encode(variables, index, rows)
        if columns.width != 1 or encoder.terms[0].is_factor:
            raise ValueError(f"{title} must be one column of numbers; for labels, name their column alone")
        return Variable(title, columns.gather(slice(None))[0]), None

    return ResponseSource(variables, evaluate, tuple(encoder.names), encoder)
