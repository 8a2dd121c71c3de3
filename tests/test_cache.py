import os
import subprocess
import sys

SCRIPT = """
import sys
import jax.numpy as jnp
import jaxglm as jg

jnp.ones(2) + 1  # JAX has compiled before, with no cache
assert jg.enable_cache(sys.argv[1]) == jg.enable_cache(sys.argv[1] + "-other")
jg.fit([[0.0], [1.0], [3.0]], [1.0, 2.0, 2.5])
"""


def test_enable_cache_keeps_programs_in_a_private_directory_and_the_first_one_wins(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    subprocess.run([sys.executable, "-c", SCRIPT, str(tmp_path / "cache")], check=True, env=environment)
    (cache,) = tmp_path.iterdir()
    assert cache.stat().st_mode & 0o777 == 0o700
    assert any("fit_whole" in file.name for file in cache.iterdir())
