"""Formulas: parsing them, and encoding their terms with formulaic."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor

from jaxglm.alerts import listing
from jaxglm.execution.columns import Columns
from jaxglm.inputs.encoders import INTERCEPT, Encoder, Term
from jaxglm.inputs.expressions import FUNCTIONS, bind_names
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.materializer import Materializer
from jaxglm.inputs.sample import ResponseSource
from jaxglm.inputs.text import check_labels
from jaxglm.inputs.variables import Variable


def parse(text: str, available: Iterable[str]) -> tuple[SimpleFormula | None, SimpleFormula]:
    """The two sides of a formula. A dot stands for the `available` columns that are not on the left."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be text such as 'y ~ x', not {type(text).__name__}; for arrays, use fit")
    return _parse(text, tuple(available) if "." in text else ())


@functools.lru_cache(256)
def _parse(text: str, available: tuple[str, ...]) -> tuple[SimpleFormula | None, SimpleFormula]:
    try:
        formula = Formula(text, _context={"__formulaic_variables_available__": available})
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"cannot read the formula {text!r}: {str(error).splitlines()[0]}") from error
    left, right = (None, formula) if isinstance(formula, SimpleFormula) else (formula.lhs, formula.rhs)  # type: ignore[attr-defined]
    if not isinstance(right, SimpleFormula) or not isinstance(left, SimpleFormula | None):
        raise ValueError(f"the formula {text!r} has several parts; for groups, pass by=")
    return left, right


class FormulaEncoder(Encoder):
    """One side of a formula. It learns levels, knots and scales from the first rows that it encodes."""

    def __init__(self, side: SimpleFormula, frame: Frame, caller: Mapping[str, Any]) -> None:
        self.spec = ModelSpec(side, output="numpy", na_action="ignore")
        self.context: dict[str, Any] = {}
        self.reads: dict[str, list[str]] = {}
        """The columns behind each factor."""
        self.bare: set[str] = set()
        for factor in (factor for term in side for factor in term.factors):
            if factor.eval_method is Factor.EvalMethod.LOOKUP:
                self.bare.add(factor.expr)
                self.reads[factor.expr] = [factor.expr]
            elif factor.eval_method is Factor.EvalMethod.PYTHON:
                self.reads[factor.expr] = bind_names(factor.expr, frame, caller, self.context)
        self.names = list(dict.fromkeys(name for names in self.reads.values() for name in names))
        self.kinds: dict[str, str] = {}
        self.dtypes: dict[str, Any] = {}
        self._probes: list[tuple[dict[str, Variable], np.ndarray]] = []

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
        self._check_rowwise()
        return self._materialise(named, rows)[0]

    def _materialise(self, named: dict[str, Variable], rows: int) -> tuple[Columns, ModelSpec, Materializer]:
        materializer = Materializer(named, rows, self.dtypes, FUNCTIONS | self.context)
        try:
            matrix: Any = materializer.get_model_matrix(self.spec)
        except FormulaicError as error:
            raise ValueError(str(error)) from error
        has_intercept = [term.term == "1" for term in matrix.model_spec.structure[:1]] == [True]
        return Columns([1.0, *matrix[1:]] if has_intercept else matrix[:], rows), matrix.model_spec, materializer

    def _learn(self, named: dict[str, Variable], rows: int) -> Columns:
        for name, variable in named.items():
            self.kinds[name], self.dtypes[name] = (
                variable.kind,
                variable.values.dtype if variable.kind == "numbers" else None,
            )
            if name in self.bare:
                check_labels(variable, f"write C({name if name.isidentifier() else f'`{name}`'}) if it is a factor")
        columns, self.spec, materializer = self._materialise(named, rows)

        def describe(term: Any, names: list[str]) -> Term:
            read = [name for factor in term.factors for name in self.reads.get(factor.expr, [])]
            dtypes = [self.dtypes[name] for name in read if self.dtypes[name] is not None]
            return Term(
                str(term),
                list(map(str, names)),
                dtypes,
                is_factor=any(f.expr in materializer.levels for f in term.factors),
            )

        assert self.spec.structure is not None
        self.terms = [INTERCEPT if term == "1" else describe(term, names) for term, _, names in self.spec.structure]
        computed = {name for factor, names in self.reads.items() if factor not in self.bare for name in names}
        for pick in (np.argmin, np.argmax) if computed else ():
            chosen = np.unique([pick(getattr(named[name].values, "codes", named[name].values)) for name in computed])
            self._probes.append(
                ({name: variable.take(chosen) for name, variable in named.items()}, columns.gather(chosen))
            )
        return columns

    def _check_rowwise(self) -> None:
        """A term such as `I(x - x.mean())` would mean something else on new rows. A few training rows reveal it."""
        names = [name for term in self.terms for name in term.columns]
        for named, expected in self._probes:
            try:
                found = self._materialise(named, expected.shape[1])[0].gather(slice(None))
                same = np.isclose(
                    found, expected, rtol=1e-7, atol=1e-9 * abs(expected).max(1, keepdims=True) + 1e-13
                ).all(1)
                changed = [name for name, unchanged in zip(names, same, strict=True) if not unchanged]
            except ValueError:
                changed = [factor for factor in self.reads if factor not in self.bare]
            if changed:
                raise ValueError(
                    f"cannot predict: the value of {listing(changed)} depends on the other rows of the data; "
                    "use center(), scale() or poly(), which remember the training rows, or compute a column first"
                )
        self._probes = []


def read_left_side(side: SimpleFormula | None, frame: Frame, caller: Mapping[str, Any]) -> ResponseSource:
    """The response: a column as it is, or an expression to evaluate on the complete rows."""
    if side is None or len(side) != 1 or len(side[0].factors) != 1:
        raise ValueError(
            "the formula needs one response on the left of ~; wrap arithmetic in I(...), "
            "and for successes out of a number of trials pass trials="
        )
    encoder = FormulaEncoder(side, frame, caller)
    variables, title = encoder.read(frame)[1], f"the response {side[0].factors[0].expr!r}"
    if encoder.bare:
        return ResponseSource.of(variables[0]._replace(title=title))._replace(names=tuple(encoder.names))

    def evaluate(index: np.ndarray | None, rows: int) -> tuple[Variable, None]:
        columns = encoder.encode(variables, index, rows)
        if columns.width != 1 or encoder.terms[0].is_factor:
            raise ValueError(f"{title} must be one column of numbers; for labels, name their column alone")
        return Variable(title, columns.gather(slice(None))[0]), None

    return ResponseSource(variables, evaluate, tuple(encoder.names))
