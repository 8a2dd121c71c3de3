"""A formula's Python expressions. A loaded one sees only its columns, plain data, and functions that are allowed.

It never sees a module. For `np.log(x)`, its `np` is an object that holds `log` and nothing else.
"""

import ast
from collections.abc import Collection, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from jaxglm.inputs.expressions import FUNCTIONS, Expression, stateful_calls
from jaxglm.inputs.syntax import syntax_tree
from jaxglm.storage.allowed import LIBRARY, METHODS, NAMES, SYNTAX
from jaxglm.storage.sections import Section
from jaxglm.storage.supplies import Supplies
from jaxglm.storage.values import is_data

_LIBRARY_NAMES = {id(function): name for name, function in sorted(LIBRARY.items(), reverse=True)}


def _parse(code: str, columns: Collection[str]) -> tuple[ast.AST, set[str]]:
    """The very tree that will be evaluated, and the names in it that stand for columns."""
    tree, aliases = syntax_tree(code)
    return tree, {*columns, *(alias for alias, name in aliases.items() if name in columns)}


def _path(node: ast.AST) -> list[str]:
    """The parts of `a.b.c`. Empty for anything that does not start with a name."""
    if isinstance(node, ast.Attribute) and (start := _path(node.value)):
        return [*start, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def _paths(node: ast.AST) -> Iterator[list[str]]:
    if path := _path(node):
        yield path
    else:
        for child in ast.iter_child_nodes(node):
            yield from _paths(child)


def write_expression(code: str, expression: Expression, supplies: Supplies) -> dict[str, Any]:
    """Functions that are not in the library go to `supplies`, and the file has only their names."""
    tree, columns = _parse(code, expression.columns)
    scope = {name: value for name, value in FUNCTIONS.items() if name not in NAMES} | expression.context
    values, functions = {}, {}
    for name, *rest in _paths(tree):
        if name in columns or name not in scope:
            continue
        value = scope[name]
        while rest and not is_data(value):
            name, value = f"{name}.{rest[0]}", getattr(value, rest.pop(0))
        if is_data(value):
            values[name] = value
        else:
            functions[name] = _LIBRARY_NAMES.get(id(value))
            if functions[name] is None:
                supplies.functions[name] = value
    return {"columns": expression.columns, "logical": expression.is_logical, "values": values, "functions": functions}


def read_expression(code: str, section: Section, supplies: Supplies, state: Collection[str] | None) -> Expression:
    """`state` names the calls whose state the file holds. It is None if the expression was never evaluated."""
    references, functions = dict(section.get("values", dict)), section.part("functions")
    for name, known in functions.fields.items():
        functions.require(known is None or known in LIBRARY, name, f"be an allowed function, not {known!r}")
        references[name] = supplies.function(name) if known is None else LIBRARY[known]
    tree, columns = _parse(code, section.listed("columns"))
    if refused := next(_refusals(tree, columns, references), None):
        raise ValueError(
            f"the term {code} uses {refused}, which a saved formula may not; "
            "compute a column first, or move that into a function of your own, which load then takes"
        )
    context = _nested(references)
    for call, _ in stateful_calls(tree, FUNCTIONS | context) if state is not None else ():
        # Without its state, a transform would quietly learn another from the new rows.
        section.require(call in (state or ()), "code", f"have the state of {call}")
    return Expression(section.listed("columns"), context, section.get("logical", bool))


def _refusals(tree: ast.AST, columns: set[str], references: Mapping[str, Any]) -> Iterator[str]:
    """Whatever in the tree is not on the allow-list."""
    paths = [name.split(".") for name in references]
    holders = {".".join(path[:end]) for path in paths for end in range(1, len(path))}
    for name, path in zip(references, paths, strict=True):
        # Were the start a column or a value, the rest would be a real attribute of that.
        if path[0] in columns or name in holders or any(part.startswith("__") for part in path):
            yield name
    for node in ast.walk(tree):
        is_referred = (name := ".".join(_path(node))) in references or name in holders
        if not isinstance(node, SYNTAX):
            yield f"the syntax {type(node).__name__}"
        elif isinstance(node, ast.Name) and not (is_referred or name in columns or name in NAMES):
            yield f"the name {name}"
        elif isinstance(node, ast.Attribute) and not (is_referred or node.attr in METHODS):
            yield f"the attribute .{node.attr}"
        elif isinstance(node, ast.Call) and not isinstance(node.func, ast.Name | ast.Attribute):
            yield f"a call of {ast.unparse(node.func)}"
        elif isinstance(node, ast.keyword) and (node.arg is None or node.arg.startswith("_")):
            yield f"the argument {node.arg or '**'}"


def _nested(references: Mapping[str, Any]) -> dict[str, Any]:
    """From `{"np.log": log}` to a scope in which `np.log` finds that."""
    scope = SimpleNamespace()
    for name, value in references.items():
        *holders, last = name.split(".")
        holder = scope
        for part in holders:
            holder = vars(holder).setdefault(part, SimpleNamespace())
        setattr(holder, last, value)
    return vars(scope)
