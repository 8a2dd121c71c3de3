"""`jit`, with the compiler's effort chosen for the job."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")
_outermost = contextvars.ContextVar("outermost", default=False)
# JAX 0.10 has two code generators for the CPU. The older compiles in half the time; only its scatters are slower.
_OPTIONS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
_SERIAL = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_HASTY = {"xla_backend_optimization_level": 0}


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Declare that no trace is under way. Only then may a program have options of its own."""
    token = _outermost.set(True)
    try:
        yield
    finally:
        _outermost.reset(token)


def program(
    function: Callable[..., Result],
    static: tuple[int, ...] = (),
    *,
    hasty: bool = False,
    scatters: bool = False,
    serial: bool = False,
) -> Callable[..., Result]:
    """`jax.jit(function)`. On a CPU a `hasty` program compiles twice as fast, and runs several times slower.

    A `serial` one never splits a loop among threads, which for a few thousand rows costs more than it saves.
    """
    nested = jax.jit(function, static_argnums=static)

    @functools.cache
    def alone() -> Callable[..., Any]:
        options = ({} if scatters else _OPTIONS) | (_HASTY if hasty else {}) | (_SERIAL if serial else {})
        options = options if jax.default_backend() == "cpu" else {}
        return jax.jit(function, static_argnums=static, compiler_options=options)

    @functools.wraps(function)
    def run(*args: Any) -> Any:
        if not _outermost.get():
            return nested(*args)
        token = _outermost.set(False)
        try:
            return alone()(*args)
        finally:
            _outermost.reset(token)

    return run


def bookkeeping(function: Callable[..., Result]) -> Callable[..., Result]:
    """A program with so little to compute that compiling is all its cost."""
    return program(function, hasty=True)
