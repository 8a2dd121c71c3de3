"""A formula's factors on part of a stream, and the state of its transforms over all of it."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS

from jaxglm.inputs.chunks import naming
from jaxglm.inputs.formulas import FormulaEncoder
from jaxglm.inputs.materializer import Materializer
from jaxglm.inputs.order_statistics import Column
from jaxglm.inputs.reader import Reader
from jaxglm.inputs.records import Records
from jaxglm.inputs.variables import Variable

State = dict[str, Any]
_NOT_EXACT = "cannot be used when the rows are not all in one table"
_PROBES = 8


def factors_of(encoder: FormulaEncoder) -> list[Factor]:
    """Those that read the data."""
    factors = (factor for term in encoder.spec.formula for factor in term.factors)
    return [factor for factor in dict.fromkeys(factors) if factor.eval_method is not Factor.EvalMethod.LITERAL]


def _variables_of(encoder: FormulaEncoder, factor: Factor, records: Records) -> dict[str, Variable]:
    return {name: records.variables["column", name] for name in encoder.columns_behind([factor])}


def evaluate(encoder: FormulaEncoder, factor: Factor, records: Records, stand_ins: dict[str, Any] | None = None) -> Any:
    """A `Categorical`, or numbers with the rows on their first axis. `stand_ins` replace the formula's functions."""
    named = {name: variable.take(None) for name, variable in _variables_of(encoder, factor, records).items()}
    dtypes = {name: variable.values.dtype for name, variable in named.items() if variable.kind == "numbers"}
    expressions = encoder.expressions
    if stand_ins:
        bound = expressions[factor.expr]
        expressions = {factor.expr: bound._replace(context=stand_ins | bound.context)}
    return Materializer(encoder.spec, expressions, dtypes, named, records.rows).values_of(factor)


def check_rowwise(encoder: FormulaEncoder, sample: Records) -> None:
    """Refuse an expression such as `I(x - x.mean())`. Rows that are evaluated alone reveal it."""
    for factor in (factor for factor in factors_of(encoder) if factor.expr in encoder.expressions):
        together = np.asarray(evaluate(encoder, factor, sample))
        inputs = [getattr(v.values, "codes", v.values) for v in _variables_of(encoder, factor, sample).values()]
        telling = [*inputs, *([together.reshape(sample.rows, -1)[:, 0]] if together.dtype.kind in "biuf" else [])]
        rows = [pick(values) for values in telling for pick in (np.argmin, np.argmax)]
        for row in np.unique([*rows, *np.linspace(0, sample.rows - 1, _PROBES).astype(int)]):
            try:
                alone = np.asarray(evaluate(encoder, factor, sample.take(slice(row, row + 1))))[0]
                is_same = _is_same(alone, together[row], together)
            except ValueError:
                is_same = False
            if not is_same:
                raise ValueError(
                    f"the term {factor.expr} depends on other rows than its own, so it {_NOT_EXACT}; "
                    "use center(), scale(), poly(), bs() or cr(), or compute a column first"
                )


def _is_same(found: Any, wanted: Any, among: np.ndarray) -> bool:
    if among.dtype.kind != "f":
        return np.array_equal(found, wanted)
    return np.allclose(found, wanted, rtol=1e-10, atol=1e-13 * abs(among).max())


def _scale(x: Column, _function: Any, given: dict[str, Any]) -> State:
    """For `center`, `scale` and `standardize`."""
    center, scale = given.get("center", True), given.get("scale", given.get("rescale", False))
    ddof, state = given.get("ddof", 1), {}
    if center is True or scale is True:
        rows, total = x.reduce(lambda part: np.stack(np.broadcast_arrays(len(part), part.sum(0))))
    state["center"] = total / rows if center is True else None if center is False else np.array(center)
    origin = 0 if center is False else state["center"]
    if scale is True:
        state["scale"] = np.sqrt(x.reduce(lambda part: ((part - origin) ** 2).sum(0)) / (rows - ddof))
    return {"ddof": ddof, "scale": None if scale is False else np.array(scale)} | state


def _poly(x: Column, _function: Any, given: dict[str, Any]) -> State:
    """The three-term recurrence, with a pass for each degree."""
    alpha: dict[int, float] = {}
    norms: dict[int, float] = {}

    def moments(part: np.ndarray) -> np.ndarray:
        before, now = 0 * part, np.ones_like(part)
        for k in range(len(alpha)):
            before, now = now, (part - alpha[k]) * now - (norms[k] / norms[k - 1] if k else 0) * before
        return np.array([(now**2).sum(), (part * now**2).sum()])

    for degree in range(given["degree"] + 1):
        norms[degree], weighted = x.reduce(moments)
        alpha[degree] = weighted / norms[degree]
    return {"alpha": {k: alpha[k] for k in range(given["degree"])}, "norms2": norms}


def _bounds(x: Column, given: dict[str, Any]) -> dict[str, float]:
    names = ("lower_bound", "upper_bound")
    found = x.extremes() if any(given[name] is None for name in names) else (0.0, 0.0)
    return {name: own if given[name] is None else given[name] for name, own in zip(names, found, strict=True)}


def _learnt_from(function: Any, points: list[float], given: dict[str, Any]) -> State:
    """Let the transform itself lay out its state, from arguments that leave nothing to the data."""
    state: State = {}
    function(np.array(points, float), **given, _state=state)
    return state


def _basis_spline(x: Column, function: Any, given: dict[str, Any]) -> State:
    bounds = _bounds(x, given)
    inner = (given["df"] or 0) - given["degree"] - bool(given["include_intercept"])
    if given["knots"] is None and inner > 0:
        extends = getattr(given["extrapolation"], "value", given["extrapolation"]) in ("extend", "raise")
        given = given | {"df": None, "knots": (x if extends else x.between(*bounds.values())).quantiles(inner)}
    return _learnt_from(function, [*bounds.values()], given | bounds)


def _cubic_spline(x: Column, function: Any, given: dict[str, Any]) -> State:
    bounds, constraints = _bounds(x, given), given["constraints"]
    state = _learnt_from(function, [*bounds.values()], given | bounds)
    if given["knots"] is None:
        inner = x.between(*bounds.values()).distinct_quantiles(len(state["knots"]) - 2)
        state["knots"] = [state["knots"][0], *inner, state["knots"][-1]]
    if isinstance(constraints, str):  # which asks for columns of mean zero
        is_zeroed = getattr(given["extrapolation"], "value", given["extrapolation"]) == "zero"
        options = given | {"extrapolation": "extend"} if is_zeroed else given

        def sums(part: np.ndarray) -> np.ndarray:
            free = function(part, **options, _state=state | {"constraints": None})
            return np.array([len(part), *(column.sum() for column in free.values())])

        totals = x.reduce(sums)
        state["constraints"] = totals[None, 1:] / totals[0]
    return state


_LEARNERS: dict[str, Callable[[Column, Any, dict[str, Any]], State]] = {
    **dict.fromkeys(("center", "scale", "standardize"), _scale),
    **dict.fromkeys(("cr", "cs", "cc"), _cubic_spline),
    "poly": _poly,
    "bs": _basis_spline,
}


class _Unlearnt(BaseException):
    """Ends an evaluation at the first transform that has no state yet. formulaic would wrap an `Exception`."""

    def __init__(self, name: str, data: Any, given: dict[str, Any], state: State) -> None:
        self.name, self.data, self.given, self.state = name, data, given, state


def _stand_in(name: str) -> Any:
    function: Any = TRANSFORMS[name]

    def call(data: Any, *args: Any, _state: State, _context: Any, _metadata: Any, _spec: Any, **options: Any) -> Any:
        if _state:
            return function(data, *args, _state=_state, **options)
        bound = inspect.signature(function).bind(data, *args, **options)
        bound.apply_defaults()
        given = {key: value for key, value in [*bound.arguments.items()][1:] if key != "_state"}
        if given.get("raw"):
            return function(data, **given)
        if isinstance(data, dict):
            raise ValueError(f"{name}() of a spline's columns {_NOT_EXACT}")
        raise _Unlearnt(name, np.asarray(data, float), given, _state)

    call.__is_stateful_transform__ = True  # type: ignore[attr-defined]
    return call


_STAND_INS = {name: _stand_in(name) for name in _LEARNERS}


def _next_unlearnt(encoder: FormulaEncoder, factor: Factor, records: Records) -> _Unlearnt | None:
    states = encoder.spec.transform_state
    known = {call for call, state in states.items() if state}
    try:
        with naming(records.title):
            evaluate(encoder, factor, records, _STAND_INS)
        reached = None
    except _Unlearnt as unlearnt:
        reached = unlearnt
    if foreign := [call for call, state in states.items() if state and call not in known]:
        raise ValueError(f"the transform {foreign[0]} learns from the rows in a way of its own, so it {_NOT_EXACT}")
    return reached


def _arguments(reader: Reader, encoder: FormulaEncoder, factor: Factor) -> Iterator[np.ndarray]:
    """What the first transform without a state is applied to."""
    for records in reader.records(encoder.columns_behind([factor])):
        reached = _next_unlearnt(encoder, factor, records)
        assert reached is not None
        if not np.isfinite(reached.data).all():
            raise ValueError(f"in {records.title}, the term {factor.expr} must be finite, but is not in every row")
        yield reached.data


def learn_transforms(reader: Reader, example: Records) -> None:
    """Give each transform the state that it would learn from all the rows at once. Inner ones go first."""
    for encoder in reader.formulas:
        for factor in factors_of(encoder):
            x = Column(functools.partial(_arguments, reader, encoder, factor))
            while factor.expr in encoder.expressions and (reached := _next_unlearnt(encoder, factor, example)):
                reached.state.update(_LEARNERS[reached.name](x, TRANSFORMS[reached.name], reached.given))
