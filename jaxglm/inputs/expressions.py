"""The Python expressions in a formula: which names they take from the data or the caller, and their values."""

import ast
import builtins
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from formulaic import ModelSpec
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import format_expr
from formulaic.utils.layered_mapping import LayeredMapping

from jaxglm.inputs.frames import Frame
from jaxglm.inputs.syntax import Use, names_in, syntax_tree
from jaxglm.pickling import by_reference

# formulaic's own exp10 computes x ** 10.
FUNCTIONS = {**TRANSFORMS, "sqrt": np.sqrt, "log1p": np.log1p, "exp10": lambda x: 10.0**x}
_R_HABITS = {
    "offset": "pass offset= or exposure= instead",
    "cbind": "use the successes as the response, and pass trials=",
    "factor": "write C(...)",
    "ns": "write cr(x, df=...)",
    "ifelse": "write np.where(...)",
}


class Expression(NamedTuple):
    """What one factor of a formula needs in order to be evaluated."""

    columns: list[str]
    context: dict[str, Any]
    """The caller's values and functions, as they were at the fit."""
    is_logical: bool
    """Whether it uses `&`, `|` or `~`, which need booleans where arithmetic needs 0 and 1."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, tuple(self._replace(context=by_reference(self.context)))


def bind_names(code: str, frame: Frame, caller: Mapping[str, Any]) -> Expression:
    """Look each name up: first among the columns, then in the caller's scope, then among the formula's functions."""
    tree, aliases = syntax_tree(code)
    nodes, columns, context = list(ast.walk(tree)), [], {}
    _refuse_r_syntax(code, nodes, frame)
    for name, use in names_in(tree, aliases):
        is_call = use is Use.CALLED
        if use is Use.QUOTED or (name in frame and not is_call):
            columns.append(name)
        elif name in caller and _takes_precedence(name, caller[name], is_call):
            if _has_rows(caller[name], frame.rows):
                raise ValueError(
                    f"the formula uses {name!r}, which has a value for each row; make it a column of the data"
                )
            context[name] = caller[name]
        elif name in FUNCTIONS or (hasattr(builtins, name) and (is_call or isinstance(getattr(builtins, name), type))):
            continue
        elif is_call:
            advice = f"; {_R_HABITS[name]}" if name in _R_HABITS else ""
            raise ValueError(f"the formula calls {name}(), which is not defined{advice}")
        else:
            columns.append(name)  # so that the frame reports it as a missing column
    return Expression(columns, context, any(isinstance(node, ast.BitAnd | ast.BitOr | ast.Invert) for node in nodes))


def _refuse_r_syntax(code: str, nodes: list[ast.AST], frame: Frame) -> None:
    """Two spellings from R that Python reads as something else."""
    for node in nodes:
        if isinstance(node, ast.BitXor):
            raise ValueError(f"in the term {code}, write ** for a power; ^ is Python's exclusive or")
        if isinstance(node, ast.Attribute) and (dotted := ast.unparse(node)) in frame:
            raise ValueError(f"in the term {code}, put the column's name in backticks: `{dotted}`")


def _takes_precedence(name: str, value: object, is_call: bool) -> bool:
    """A caller's own `C`, `scale = 2.0` or `from math import log` must not hide the formula's functions."""
    if name in FUNCTIONS and value is FUNCTIONS[name]:
        return False
    from_math = getattr(value, "__module__", None) == "math"
    return not is_call or (callable(value) and name != "C" and not (from_math and name in FUNCTIONS))


def _has_rows(value: object, rows: int) -> bool:
    """Such a value would be out of line once incomplete rows are dropped, and absent from new rows."""
    shape = getattr(value, "shape", None)
    return isinstance(shape, tuple) and shape[:1] == (rows,)


def value_of(code: str, operands: Mapping[str, Any], context: Mapping[str, Any], spec: ModelSpec) -> Any:
    """Evaluate code on some columns. Each call of a stateful transform has its state in `spec`, under its text.

    formulaic's own evaluator pastes that text into more code, so it fails on quotes and on a call that is repeated.
    """
    tree, aliases = syntax_tree(code)
    aliased = {alias: operands[name] for alias, name in aliases.items() if name in operands}
    scope = {**FUNCTIONS, **context, **operands, **aliased}
    shared = {"_context": LayeredMapping(LayeredMapping(operands, name="data"), dict(scope)), "_spec": spec}
    for text, call in stateful_calls(tree, scope):
        state, name = spec.transform_state.setdefault(text, {}), f"<{text}>"  # which no code can spell
        scope[name] = functools.partial(_referent(call.func, scope), _state=state, _metadata=None, **shared)
        call.func = ast.Name(name, ast.Load())
    return eval(compile(ast.fix_missing_locations(tree), "<formula>", "eval"), scope)


def check_own_states(expressions: Mapping[str, Expression]) -> None:
    """Refuse calls that read different columns but have one text, since signs in backticks all become underscores."""
    seen: dict[str, tuple[str, list[str]]] = {}
    for code, expression in expressions.items():
        tree, aliases = syntax_tree(code)
        for text, call in stateful_calls(tree, FUNCTIONS | expression.context):
            names = [name for name, _ in names_in(call, aliases)]
            other, others_names = seen.setdefault(text, (code, names))
            if names != others_names:
                column = next(name for name, twin in zip(names, others_names, strict=True) if name != twin)
                raise ValueError(
                    f"the terms {other} and {code} would share what they learn from the rows, since their columns' "
                    f"names differ only in signs; write Q({column!r}) in the second"
                )


def stateful_calls(tree: ast.AST, scope: Mapping[str, Any]) -> list[tuple[str, ast.Call]]:
    """Each call of a stateful transform, after the text under which its state is kept."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [
        (format_expr(call), call)
        for call in calls
        if getattr(_referent(call.func, scope), "__is_stateful_transform__", False)
    ]


def _referent(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    """What a name such as `scale` or `module.scale` stands for. None for any other code."""
    if isinstance(node, ast.Attribute):
        return getattr(_referent(node.value, scope), node.attr, None)
    return scope.get(node.id) if isinstance(node, ast.Name) else None
