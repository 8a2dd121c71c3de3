"""The manual's examples and the notebooks run, and the notebooks show what they say they do."""

import json
import re
import runpy
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import jaxglm as jg

matplotlib.use("Agg")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    """A block marked `py` is a fragment, and is left out."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def cells(notebook):
    return json.loads(notebook.read_text(encoding="utf-8"))["cells"]


def run(blocks, title):
    """Run code in one namespace, and return that. A block warns if, and only if, its comments name the warning."""
    names = {"__name__": "__main__"}
    for number, code in enumerate(blocks, 1):
        with warnings.catch_warnings(record=True) as caught:
            for expected in (named := set(re.findall(r"# (\w+Warning)", code))):
                warnings.simplefilter("always", getattr(jg, expected))
            exec(compile(code, f"{title}, block {number}", "exec"), names)
        assert {warning.category.__name__ for warning in caught} == named
    return names


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Examples may write files and show figures."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(pyplot, "show", lambda: pyplot.gcf().canvas.draw())
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_a_page_runs_by_itself(page):
    run(examples(page), page.name)


def test_the_demo_runs(capsys):
    runpy.run_path(str(ROOT / "notebooks" / "demo.py"))
    assert "6 fits by year: 6 converged" in capsys.readouterr().out


def check_regression(additive, poisson, wider, **_):
    assert np.exp(additive.coef[[1, 4]]).round(2).tolist() == [0.08, 0.97]
    assert "the variance is 7.0 times" in str(poisson)
    assert ((wider.se > 2 * poisson.se) & (wider.se < 3 * poisson.se)).all()


def check_insurance_pricing(scores, shrunk, **_):
    assert scores.loc["deviance"].sort_values().index.tolist() == ["shrunk", "separate", "one tariff"]
    assert (abs(scores.loc["cost / price"] - 1) < 0.01).all()
    assert round(shrunk.shrink, -1) == 190


def check_many_responses(discoveries, **_):
    assert len(discoveries) == 5
    assert (discoveries["response"].str.startswith("Dipodomys") == (discoveries["estimate"] < 0)).all()


def check_regularisation_path(chosen, scores, **_):
    first = chosen.coef[np.flatnonzero(chosen.nonzero == 2)[0]]
    assert set(np.array(chosen.names)[first != 0]) == {"Intercept", "tau", "Ab_42"}
    assert scores.loc["deviance"].idxmin() == "lam_min"


def check_differentiable_layer(learning, plain_loss, weighting, weights, corrupted, **_):
    assert learning["test"][-1] < 0.5 * learning["test"][0]
    assert learning["test"][-1] < 0.7 * plain_loss
    assert weighting["test"][-1] < 0.5 * weighting["test"][0]
    assert weighting["test"][-1] < 1.1 * learning["test"][-1]
    assert np.median(weights[corrupted]) < 0.1 and np.median(weights[~corrupted]) > 0.7


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda notebook: notebook.stem)
def test_a_notebook_shows_what_it_says(notebook):
    code = [cell for cell in cells(notebook) if cell["cell_type"] == "code"]
    assert not any(cell["outputs"] for cell in code)
    globals()[f"check_{notebook.stem}"](**run(["".join(cell["source"]) for cell in code], notebook.name))
