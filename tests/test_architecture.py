import ast
import gc
import re
from pathlib import Path

import jaxglm as jg

PACKAGE = Path(jg.__file__).parent
TRACEABLE = [
    "programs",
    "pytrees",
    "pickling",
    "linalg",
    "families",
    "designs",
    "penalties",
    "rows",
    "model",
    "objective",
    "solvers",
]
LAYERS = [*TRACEABLE, "alerts", "execution", "inputs", "inference", "storage", "results", "api", "sklearn", "__init__"]


def imports():
    """The layer of each source file, and each module that it imports."""
    for file in PACKAGE.rglob("*.py"):
        layer = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((layer, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((layer, f"{node.module}.{alias.name}") for alias in node.names)


def test_a_layer_imports_only_from_itself_and_earlier_layers():
    own = [(layer, module.split(".")[1]) for layer, module in imports() if module.startswith("jaxglm.")]
    assert own and [pair for pair in own if LAYERS.index(pair[1]) > LAYERS.index(pair[0])] == []


def test_the_traceable_layers_use_no_frame_or_plotting_library():
    used = {module.split(".")[0] for layer, module in imports() if layer in TRACEABLE}
    assert "jax" in used and not used & {"pandas", "formulaic", "narwhals", "matplotlib"}


def test_the_architecture_page_names_every_layer():
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `(\w+)(?:/|\.py)`", page, re.MULTILINE) == LAYERS[:-1]


def test_importing_leaves_the_garbage_collector_on():
    assert gc.isenabled()
