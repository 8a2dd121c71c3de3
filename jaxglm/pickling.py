"""Standing in for values that pickle cannot write, or would write at great length."""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

_HOMES = ("jax.numpy", "jax.nn", "jax.scipy.special")


class Remade:
    """Unpickles as `function(*args)`."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.function, self.args = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.args


def by_reference(named: Mapping[str, Any]) -> dict[str, Any]:
    """The same values, with stand-ins for modules, and for functions such as `jnp.exp` that pickle cannot look up."""
    return {name: _reference(value) for name, value in named.items()}


def _reference(value: Any) -> Any:
    if isinstance(value, ModuleType):
        return Remade(importlib.import_module, value.__name__)
    name = getattr(value, "__name__", "") if callable(value) else ""
    homes = [home for home in _HOMES if name and getattr(sys.modules.get(home), name, None) is value]
    return Remade(pkgutil.resolve_name, f"{homes[0]}:{name}") if homes else value
