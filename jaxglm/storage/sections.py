"""Reading the fields of a file, each checked for its type and shape."""

from typing import Any

import numpy as np


class Section:
    """A JSON object. `title` is the way to it, for messages."""

    def __init__(self, fields: dict[str, Any], title: str = "") -> None:
        self.fields, self.title = fields, title

    def require(self, holds: Any, name: str, requirement: str) -> None:
        """Refuse the file unless something holds of a field."""
        if not holds:
            raise ValueError(f"it is inconsistent: {self.title}{name} must {requirement}")

    def has(self, name: str) -> bool:
        """Whether a field that may be null is not."""
        return self.get(name) is not None

    def get(self, name: str, kind: Any = object) -> Any:
        """A field of some type."""
        self.require(name in self.fields, name, "be present")
        self.require(isinstance(self.fields[name], kind), name, f"be of type {getattr(kind, '__name__', kind)}")
        return self.fields[name]

    def choice(self, name: str, allowed: Any) -> str:
        """One of some words."""
        word: str = self.get(name, str)
        self.require(word in allowed, name, f"be one of {', '.join(allowed)}, not {word!r}")
        return word

    def listed(self, name: str, kind: Any = str, count: int | None = None) -> list[Any]:
        """A list of one type."""
        items: list[Any] = self.get(name, list)
        self.require(all(isinstance(item, kind) for item in items), name, f"hold items of type {kind.__name__}")
        self.require(count in (None, len(items)), name, f"have {count} items, not {len(items)}")
        return items

    def array(self, name: str, kinds: str, *shape: int | None) -> np.ndarray:
        """An array with one of these kinds of dtype. An axis of length None may have any."""
        array: np.ndarray = self.get(name, np.ndarray)
        self.require(array.dtype.kind in kinds, name, f"not hold {array.dtype}")
        fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
        self.require(fits, name, f"have shape {shape}, not {array.shape}")
        return array

    def optional_array(self, name: str, kinds: str, *shape: int | None) -> np.ndarray | None:
        """The same, or null."""
        return self.array(name, kinds, *shape) if self.has(name) else None

    def part(self, name: str) -> "Section":
        """An object within."""
        return Section(self.get(name, dict), f"{self.title}{name}.")

    def parts(self, name: str) -> list["Section"]:
        """A list of them."""
        return [Section(item, f"{self.title}{name}[{k}].") for k, item in enumerate(self.listed(name, dict))]
