"""What the pictures draw, and what notebooks show."""

from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from inference_data import FORMULA, counts
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jaxglm as jg

matplotlib.use("Agg")
DATA = counts()


@pytest.fixture(scope="module")
def fit():
    return jg.glm(FORMULA, DATA, "poisson")


@pytest.fixture
def ax():
    return Figure().subplots()


def texts(labels):
    return [label.get_text() for label in labels]


def test_an_effect_plot_draws_the_grid(fit, ax):
    assert fit.plot_effect("x", at={"g": ["a", "c"]}, ax=ax) is ax
    grid = fit.predict_grid("x", at={"g": "c"})
    assert_allclose(ax.lines[1].get_xydata(), grid[["x", "estimate"]])
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], [grid["low"].min(), grid["high"].max()])
    assert texts(ax.get_legend().get_texts()) == ["a", "c"] and ax.get_ylabel() == "Mean of y"


def test_a_forest_plot_draws_rate_ratios(fit, ax):
    fit.plot_coefficients(ax=ax)
    table = fit.tidy(exponentiate=True)[1:]
    assert texts(ax.get_yticklabels()) == list(table["term"]) and ax.get_xlabel() == "Rate ratio (95% interval)"
    assert_allclose(ax.lines[1].get_xdata(), table["estimate"])
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], table[["low", "high"]])


def test_one_coefficient_across_segments_has_a_row_for_each(ax):
    labels = DATA.segment.map({"north": r"$\nosuch$", "south": "_south"})
    fits = jg.glm(FORMULA, DATA, "poisson", by=labels, weights="w")
    fits.plot_coefficients("x", ax=ax).figure.draw_without_rendering()
    assert_allclose(ax.lines[1].get_xdata(), np.exp(fits.coef[:, 1]))
    assert len(ax.get_yticklabels()) == 2


def test_diagnostic_plots_draw_each_occurrence():
    fit, rows = jg.glm(FORMULA, DATA, "poisson", freq_weights="w"), DATA.dropna()
    left, middle, right = Figure().subplots(1, 3)
    residuals = fit.residuals("pearson").repeat(rows.w)
    assert_allclose(fit.plot_residuals("pearson", ax=left).lines[1].get_ydata(), residuals)
    assert_allclose(fit.plot_qq("pearson", ax=middle).lines[1].get_ydata(), np.sort(residuals))
    lower = fit.fitted <= np.sort(fit.fitted.repeat(rows.w))[(len(residuals) - 1) // 2]
    wanted = [[np.average(v[half], weights=rows.w[half]) for v in (fit.fitted, rows.y)] for half in (lower, ~lower)]
    assert_allclose(fit.plot_calibration(2, ax=right).lines[0].get_xydata(), wanted)


def test_names_and_labels_stay_text_in_html():
    class Reader(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.add(tag)

        def handle_data(self, data):
            shown.append(data)

    data = DATA.assign(g=DATA.g.replace("b", "b<b>&amp;"), segment=DATA.segment.replace("north", "<i>$1</i>"))
    fits = jg.glm(FORMULA, data, "poisson", by="segment", weights="w")
    for result in (fits, fits["<i>$1</i>"]):
        tags, shown = set(), []
        Reader().feed(result._repr_html_())
        assert tags == {"div", "span", "table", "thead", "tbody", "tr", "th", "td"}
        assert "g[T.b<b>&amp;]" in shown and "<i>$1</i>" in "".join(shown)
