import os

import jax
import pytest

from jaxglm.programs import Effort

# This is for what the tests themselves compile, such as derivatives of `solve`. Eager fits choose their own effort.
FLAGS = (f"--{name}={str(value).lower()}" for name, value in Effort.LEAST.options.items())
os.environ["XLA_FLAGS"] = " ".join([*FLAGS, os.environ.get("XLA_FLAGS", "")])


@pytest.fixture(scope="session", autouse=True)
def share_compiled_programs(tmp_path_factory, worker_id):
    """Compiling is most of the suite's time, so the workers of one run share what they compile."""
    if worker_id != "master":
        jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.getbasetemp().parent / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
