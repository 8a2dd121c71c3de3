"""A penalty's settings, from the names of terms to the columns of a design."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxglm.alerts import nearest
from jaxglm.inputs.encoders import Term
from jaxglm.penalties import DEFAULTS, Penalty, check_bounds
from jaxglm.pytrees import cast_floats


def bind_penalty(penalty: Penalty | None, terms: list[Term], names: list[str], dtype: np.dtype) -> Penalty | None:
    """The penalty over columns that have these terms and names."""
    if penalty is None:
        return None
    intercept = np.array([term.is_intercept for term in terms])
    is_named = penalty.groups is True or any(isinstance(value, Mapping) for value in vars(penalty).values())
    slopes = [(term, name) for term, name in zip(terms, names, strict=True) if is_named and not term.is_intercept]
    positions: dict[str, list[int]] = {}
    for position, (term, name) in enumerate(slopes):
        for label in dict.fromkeys([term.name, name]):
            positions.setdefault(label, []).append(position)

    def by_name(setting: str, given: Mapping[str, Any], values: np.ndarray) -> np.ndarray:
        for key, own in given.items():
            if not (chosen := positions.get(key)):
                known = nearest(str(key), positions)
                raise ValueError(f"the penalty's {setting} names {key!r}, which is no penalised term{known}")
            if np.shape(own) not in ((), (len(chosen),) * values.ndim):
                raise ValueError(f"{key!r} has {len(chosen)} columns, but its {setting} has shape {np.shape(own)}")
            values[np.ix_(*[chosen] * values.ndim)] = own
        return values

    changes = {
        setting: by_name(setting, given, np.full((len(slopes),) * (1 if setting in DEFAULTS else 2), default))
        for setting, default in (DEFAULTS | {"matrix": 0.0}).items()
        if isinstance(given := getattr(penalty, setting), Mapping)
    }
    if penalty.groups is True:
        numbers: dict[int, int] = {}
        changes["groups"] = np.array([numbers.setdefault(id(term), len(numbers)) for term, _ in slopes])
    bound = penalty.replace(**changes).for_columns(intercept)
    check_bounds(bound.lower, bound.upper)
    return cast_floats(bound, dtype)
