"""`enable_cache`: keep compiled programs between runs."""

import os
from pathlib import Path

import jax


def enable_cache(directory: str | os.PathLike[str] = "~/.cache/jaxglm") -> Path:
    """Turn on JAX's persistent compilation cache for this process, and return its directory.

    If JAX already has a directory, that stays and nothing changes. Whoever can write to the directory can run code
    in this process, so it is created for its owner alone. JAX never prunes it.
    """
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return Path(jax.config.jax_compilation_cache_dir)  # type: ignore[attr-defined]
    from jax.experimental.compilation_cache import compilation_cache

    path = Path(directory).expanduser()
    path.mkdir(0o700, parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    compilation_cache.reset_cache()  # JAX decides once whether it has a cache
    return path
