import jax
import pytest


@pytest.fixture(scope="session", autouse=True)
def share_compiled_programs(tmp_path_factory, worker_id):
    """Compiling is most of the suite's time, so the workers of one run share what they compile."""
    if worker_id != "master":
        jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.getbasetemp().parent / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
