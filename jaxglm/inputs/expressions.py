"""Which names the Python expressions in a formula take from the data, and which from the caller."""

import ast
import builtins
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms import TRANSFORMS

from jaxglm.inputs.frames import Frame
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
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")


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
    plain = _QUOTED.sub(lambda match: match[1] or f" Q({match[2]!r}) ", code).strip()
    nodes = list(ast.walk(ast.parse(plain, mode="eval")))
    _refuse_r_syntax(code, nodes, frame)
    calls = [node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    called = {id(call.func) for call in calls}
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    columns = [
        str(call.args[0].value)
        for call in calls
        if ast.unparse(call.func) == "Q" and call.args and isinstance(call.args[0], ast.Constant)
    ]

    context = {}
    for node in nodes:
        if not isinstance(node, ast.Name) or node.id in local:
            continue
        name, is_call = node.id, id(node) in called
        if name in frame.names and not is_call:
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
        if isinstance(node, ast.Attribute) and (dotted := ast.unparse(node)) in frame.names:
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
