"""Wald tests of linear hypotheses about the coefficients."""

import ast
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from jaxglm.alerts import nearest
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.term_tests import Tested, covariance_of, quadratic_form


def read_hypothesis(hypothesis: Any, value: Any, names: Sequence[str]) -> np.ndarray:
    """Independent rows r such that the hypothesis is `r @ [*coef, 1] == 0`."""
    equations = [hypothesis] if isinstance(hypothesis, str) else list(hypothesis)
    if equations and all(isinstance(equation, str) for equation in equations):
        if value is not None:
            raise ValueError("value goes with a matrix; an equation has its own, as in 'x = 1'")
        rows = np.concatenate([_read_equation(equation, names) for equation in equations])
    else:
        matrix = np.atleast_2d(np.asarray(hypothesis, float))
        if matrix.shape[1:] != (len(names),) or np.shape(value) not in ((), matrix.shape[:1]):
            raise ValueError(
                f"hypothesis must have {len(names)} columns, one for each coefficient, and value an entry for each "
                f"of its rows, but they have shapes {matrix.shape} and {np.shape(value)}"
            )
        rows = np.column_stack([matrix, -np.broadcast_to(0.0 if value is None else value, len(matrix))])
    if not (np.isfinite(rows).all() and rows[:, :-1].any()):
        raise ValueError("the hypothesis must be finite, and restrict some coefficient")
    independent = _independent(rows[:, :-1])
    if len(_independent(rows)) > len(independent):
        raise ValueError("the equations of the hypothesis contradict each other")
    return rows[independent]


def _independent(rows: np.ndarray) -> np.ndarray:
    rows = rows / abs(rows).max(0).clip(1e-300)
    triangle, order = scipy.linalg.qr(rows.T / abs(rows).max(1).clip(1e-300), mode="r", pivoting=True)
    return np.sort(order[: (abs(triangle.diagonal()) > 1e-10).sum()])


def _read_equation(text: str, names: Sequence[str]) -> np.ndarray:
    """A row for each `=`. The text is parsed, never run."""
    positions = {name: position for position, name in enumerate(names)}
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w.])`?({known})`?(?![\w.\[:])")
    # Names need not be Python's, so each gives way to a code that the text itself cannot hold.
    prefix = "_" * (text.count("_") + 1)
    codes = {f"{prefix}{positions[name]}": name for name in pattern.findall(text)}
    coded = pattern.sub(lambda match: f"{prefix}{positions[match[1]]}", text)
    unit = np.eye(1, len(names) + 1, len(names))[0]

    def linear(node: ast.expr) -> np.ndarray:
        match node:
            case ast.Constant(value=int(number) | float(number)):
                return number * unit
            case ast.Name(id=code) if code in codes:
                return np.roll(unit, positions[codes[code]] + 1)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                return linear(node.operand) * (-1 if isinstance(node.op, ast.USub) else 1)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return linear(node.left) + linear(node.right) * (-1 if isinstance(node.op, ast.Sub) else 1)
            case ast.BinOp(op=ast.Mult() | ast.Div()):
                left, right = linear(node.left), linear(node.right)
                if not right[:-1].any():
                    return left * right[-1] if isinstance(node.op, ast.Mult) else left / right[-1]
                if not left[:-1].any() and isinstance(node.op, ast.Mult):
                    return left[-1] * right
            case ast.Name() | ast.Subscript() | ast.Call():
                name = re.sub(r"\w+", lambda match: codes.get(match[0], match[0]), ast.unparse(node))
                raise ValueError(f"the model has no coefficient {name!r}{nearest(name, names)}")
        raise ValueError(f"the hypothesis {text!r} is not linear in the coefficients")

    try:
        sides = [linear(ast.parse(side.strip(), mode="eval").body) for side in re.split("==?", coded)]
    except SyntaxError as error:
        example = "such as 'a = b' or '2 * a - b = 1', with the coefficients spelt as in names"
        raise ValueError(f"cannot read the hypothesis {text!r}: write an equation {example}") from error
    return np.array(sides) if len(sides) == 1 else -np.diff(sides, axis=0)


def wald_test(estimates: Estimates, rows: np.ndarray) -> dict[str, np.ndarray]:
    """NaN for a fit in which a coefficient of the hypothesis is aliased or diverges."""
    involved = np.flatnonzero(rows[:, :-1].any(0))
    matrix = rows[:, :-1][:, involved]
    gaps = estimates.coef[:, involved] @ matrix.T + rows[:, -1]
    cov = matrix @ covariance_of(estimates, involved) @ matrix.T
    df = np.full(estimates.count, len(rows))
    tested = Tested(quadratic_form(gaps, cov), df, estimates.df_resid if estimates.uses_t else None)
    return ({"estimate": gaps[:, 0], "se": np.sqrt(cov[:, 0, 0])} if len(rows) == 1 else {}) | tested.columns
