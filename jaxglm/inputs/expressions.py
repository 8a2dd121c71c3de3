"""Which names the Python expressions in a formula take from the data, and which from the caller."""

import ast
import builtins
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from jaxglm.inputs.frames import Frame

FUNCTIONS = {**TRANSFORMS, "sqrt": np.sqrt, "log1p": np.log1p}
_R_HABITS = {
    "offset": "pass offset= or exposure= instead",
    "cbind": "use the successes as the response, and pass trials=",
    "factor": "write C(...)",
}
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")


def bind_names(expression: str, frame: Frame, caller: Mapping[str, Any], context: dict[str, Any]) -> list[str]:
    """The columns that an expression reads. What it takes from the caller is added to `context`."""
    nodes = list(
        ast.walk(
            ast.parse(_QUOTED.sub(lambda match: match[1] or f" Q({match[2]!r}) ", expression).strip(), mode="eval")
        )
    )
    calls = [node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    called = {id(call.func) for call in calls}
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    columns = [
        str(call.args[0].value)
        for call in calls
        if ast.unparse(call.func) == "Q" and call.args and isinstance(call.args[0], ast.Constant)
    ]

    for node in nodes:
        if not isinstance(node, ast.Name) or node.id in local:
            continue
        name, is_call = node.id, id(node) in called
        if name in frame.names and not is_call:
            columns.append(name)
        elif name in caller and _usable(name, caller[name], is_call):
            if (
                hasattr(caller[name], "shape")
                and not callable(caller[name])
                and caller[name].shape[:1] == (frame.rows,)
            ):
                raise ValueError(
                    f"the formula uses {name!r}, which has a value for each row; make it a column of the data"
                )
            context[name] = caller[name]
        elif name in FUNCTIONS or (hasattr(builtins, name) and (is_call or isinstance(getattr(builtins, name), type))):
            continue
        elif is_call:
            raise ValueError(
                f"the formula calls {name}(), which is not defined"
                + (f"; {_R_HABITS[name]}" if name in _R_HABITS else "")
            )
        else:
            columns.append(name)
    return columns


def _usable(name: str, value: Any, is_call: bool) -> bool:
    """A caller's own `C = 1.0` or `from math import log` must not hide the formula's functions."""
    return not is_call or (callable(value) and not (name in FUNCTIONS and getattr(value, "__module__", None) == "math"))
