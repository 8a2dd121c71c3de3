"""How array functions run: compiled, with an effort that suits the job, or in NumPy where compiling cannot pay."""

import contextlib
import contextvars
import enum
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Result = TypeVar("Result")
_outermost = contextvars.ContextVar("outermost", default=False)
_on_host = contextvars.ContextVar("on_host", default=False)
_SERIAL = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}

# glibc keeps freed blocks up to the largest yet seen. Without this one, XLA's scratch is paged in afresh for each call.
np.empty(31 << 20, np.uint8)


class Effort(enum.Enum):
    """How hard the compiler tries on a CPU."""

    LEAST = enum.auto()
    """It compiles in a quarter of the time, and loops run several times slower."""
    QUICK = enum.auto()
    """It compiles in half the time, and only scatters and long formulas run slower."""
    FULL = enum.auto()

    @classmethod
    def for_cells(cls, cells: int) -> "Effort":
        """For a whole fit whose design has so many entries, times its family's `row_cost`."""
        return cls.LEAST if cells <= 45_000 else cls.QUICK if cells <= 3_000_000 else cls.FULL

    @property
    def options(self) -> dict[str, Any]:
        """XLA's."""
        # JAX 0.10 has two code generators for the CPU. The older compiles in half the time.
        generator = {"xla_cpu_use_fusion_emitters": self is Effort.FULL} if jax.__version_info__ < (0, 11) else {}
        return generator | {"xla_backend_optimization_level": 0 if self is Effort.LEAST else 3}


class _Namespace:
    """NumPy inside a `hosted` function that is called eagerly, and `jax.numpy` everywhere else."""

    def __getattribute__(self, name: str) -> Any:
        return getattr(np if _on_host.get() else jnp, name)


if TYPE_CHECKING:
    import jax.numpy as xp
else:
    xp = _Namespace()
on_host, is_untraced = _on_host.get, _outermost.get


def on_cpu() -> bool:
    """Whether JAX computes on the host's own cores."""
    return jax.default_backend() == "cpu"


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Declare that no trace is under way. Inside, each `jit` must be a `program`: only the outermost has options."""
    token = _outermost.set(True)
    try:
        yield
    finally:
        _outermost.reset(token)


def program(
    function: Callable[..., Result],
    static: tuple[int, ...] = (),
    *,
    effort: Effort = Effort.QUICK,
    serial: bool = False,
) -> Callable[..., Result]:
    """`jax.jit(function)`.

    A `serial` program never splits a loop among threads, which for a few thousand rows costs more than it saves.
    """
    nested = jax.jit(function, static_argnums=static)

    @functools.cache
    def alone() -> Callable[..., Any]:
        options = effort.options | (_SERIAL if serial else {})
        options = options if on_cpu() else {}
        return jax.jit(function, static_argnums=static, compiler_options=options)

    @functools.wraps(function)
    def run(*args: Any) -> Any:
        if not _outermost.get():
            return nested(*args)
        outermost, host = _outermost.set(False), _on_host.set(False)
        try:
            return alone()(*args)
        finally:
            _outermost.reset(outermost)
            _on_host.reset(host)

    return run


def bookkeeping(function: Callable[..., Result]) -> Callable[..., Result]:
    """A program with so little to compute that compiling is all its cost."""
    return program(function, effort=Effort.LEAST)


def hosted(function: Callable[..., Result]) -> Callable[..., Result]:
    """For a function of the parameters alone, written with `xp`. Between passes that Python drives, NumPy runs it."""
    nested = jax.jit(function)

    @functools.wraps(function)
    def run(*args: Any) -> Any:
        if not _outermost.get():
            return nested(*args)
        if _on_host.get():
            return function(*args)
        leaves, structure = jax.tree.flatten(args)
        if not all(isinstance(leaf, np.ndarray | np.generic) for leaf in leaves):
            leaves = [np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf for leaf in leaves]
            args = jax.tree.unflatten(structure, leaves)
        token = _on_host.set(True)
        try:
            result = function(*args)
        finally:
            _on_host.reset(token)
        if not any(isinstance(leaf, np.ndarray) and leaf.dtype == np.float32 for leaf in leaves):
            return result
        # NumPy widens float32 where it meets an integer array. JAX does not.
        return jax.tree.map(lambda leaf: leaf.astype(np.float32) if leaf.dtype == np.float64 else leaf, result)

    return run
