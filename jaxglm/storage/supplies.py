"""The code that a file cannot hold, and that the caller of `load` therefore passes in."""

from collections.abc import Mapping
from typing import Any

from jaxglm.alerts import listing
from jaxglm.families import Family


class Supplies:
    """Keeps track of what was asked for, so that nothing is missing and nothing ignored."""

    def __init__(self, family: Family | None = None, functions: Mapping[str, Any] | None = None) -> None:
        self.family, self.functions = family, dict(functions or {})
        self._wanted: set[str] = set()

    def function(self, name: str) -> Any:
        """None if it is missing, which `check` will report along with any others."""
        self._wanted.add(name)
        return self.functions.get(name)

    def check(self) -> None:
        """Refuse functions other than those that were asked for."""
        if missing := sorted(self._wanted - self.functions.keys()):
            entries = ", ".join(f"{name!r}: {name}" for name in missing)
            raise ValueError(f"its formula uses code that a file cannot hold; pass functions={{{entries}}}")
        if unused := sorted(self.functions.keys() - self._wanted):
            raise ValueError(f"its formula takes nothing called {listing(unused)} from functions")
