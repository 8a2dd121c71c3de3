"""Pictures of arrays. matplotlib is an extra, imported only when there are no axes to draw on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

_MOST_DOTS = 5000
_GUIDE = {"color": "0.45", "linewidth": 0.8, "linestyle": "--", "zorder": 1}


def axes(ax: Any, height: float | None = None) -> Any:
    """The caller's axes, or those of a new figure."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError('plots need matplotlib: pip install "jaxglm[plot]"') from error
    return pyplot.subplots(figsize=height and (6.4, height), layout="constrained")[1]


def text(label: object) -> str:
    """A name as it is spelt: matplotlib would read dollar signs as mathematics."""
    return str(label).replace("$", r"\$")


def _legend(ax: Any, handles: list[Any], labels: Sequence[str], title: str) -> None:
    if len(handles) > 1:
        ax.legend(handles, list(map(text, labels)), title=text(title), edgecolor="0.85")


def _dodges(count: int) -> np.ndarray:
    """Small shifts that keep several series at one position apart."""
    return (np.arange(count) - (count - 1) / 2) * min(0.7 / count, 0.18)


def curves(ax: Any, x: np.ndarray, intervals: np.ndarray, labels: Sequence[str], title: str) -> None:
    """A line with a band for each series of `intervals`, shape (series, points, 3): the estimate and its limits."""
    order, handles = np.argsort(x), []
    for estimate, low, high in intervals[:, order].swapaxes(1, 2):
        handles += ax.plot(x[order], estimate)
        ax.fill_between(x[order], low, high, color=handles[-1].get_color(), alpha=0.18, linewidth=0)
    _legend(ax, handles, labels, title)


def levels(ax: Any, names: Sequence[object], intervals: np.ndarray, labels: Sequence[str], title: str) -> None:
    """The same for a factor, as dots with bars."""
    places, handles = np.arange(len(names)), []
    for dodge, (estimate, low, high) in zip(_dodges(len(intervals)), intervals.swapaxes(1, 2), strict=True):
        handles += ax.plot(places + dodge, estimate, "o")
        ax.vlines(places + dodge, low, high, color=handles[-1].get_color())
    slanted = {"rotation": 45, "ha": "right"} if sum(len(str(name)) + 2 for name in names) > 60 else {}
    ax.set_xticks(places, list(map(text, names)), **slanted)
    ax.set_xlim(-0.5, len(names) - 0.5)
    _legend(ax, handles, labels, title)


def forest(ax: Any, names: Sequence[str], intervals: np.ndarray, labels: Sequence[str], title: str, log: bool) -> None:
    """A row for each name, from the top down. An infinite estimate is an arrowhead at the edge."""
    from matplotlib import ticker

    places, handles = np.arange(len(names)), []
    ax.axvline(float(log), **_GUIDE)
    for dodge, own in zip(_dodges(len(intervals)), intervals, strict=True):
        estimate, low, high = np.where(np.isfinite(own), np.exp(own.clip(-230, 230)) if log else own, np.nan).T
        handles += ax.plot(estimate, places + dodge, "o", markersize=5)
        colour = handles[-1].get_color()
        ax.hlines(places + dodge, low, high, color=colour)
        for limit, edge, marker in ((-np.inf, 0.015, "<"), (np.inf, 0.985, ">")):
            if len(rows := places[own[:, 0] == limit]):
                ax.plot(0 * rows + edge, rows + dodge, marker, color=colour, transform=ax.get_yaxis_transform())
    if log:
        ax.set_xscale("log")
        decades = np.log10(np.divide(*ax.get_xlim()[::-1]))
        plain = ticker.MaxNLocator(8, steps=[1, 2, 5, 10])
        ticks = plain if decades < 0.8 else ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
        ax.xaxis.set(major_locator=ticks, major_formatter="{x:g}", minor_locator=ticker.NullLocator())
    ax.set_yticks(places, list(map(text, names)))
    ax.set_ylim(len(names) - 0.5, -0.5)
    _legend(ax, handles, labels, title)


def binned(x: np.ndarray, y: np.ndarray, weights: np.ndarray, bins: int) -> tuple[np.ndarray, ...]:
    """For bins of x of about equal weight that keep ties together: each row's bin, their weights, mean x and y."""
    edges = np.quantile(x, np.arange(1, bins) / bins, weights=weights, method="inverted_cdf")
    index = np.unique(edges.searchsorted(x), return_inverse=True)[1]
    total = np.bincount(index, weights)
    return index, total, np.bincount(index, weights * x) / total, np.bincount(index, weights * y) / total


def residual_cloud(ax: Any, x: np.ndarray, residuals: np.ndarray) -> None:
    """The residuals, or a sample and one from each occupied cell of a grid, and a line through local means."""
    shown = np.arange(len(x))
    if len(x) > _MOST_DOTS:
        across, up = (((own - own.min()) * 99 / (np.ptp(own) or 1)).astype(int) for own in (x, residuals))
        outline = np.unique(100 * across + up, return_index=True)[1]
        shown = np.union1d(np.random.default_rng(0).choice(len(x), _MOST_DOTS, replace=False), outline)
    ax.axhline(0, **_GUIDE)
    ax.plot(x[shown], residuals[shown], ".", alpha=0.6 if len(x) < 500 else 0.25, markeredgewidth=0, markersize=7)
    ax.plot(*binned(x, residuals, np.ones(len(x)), int(np.clip(len(x) ** 0.5 / 2, 2, 30)))[2:], linewidth=2)


def normal_quantiles(ax: Any, residuals: np.ndarray, band: bool) -> None:
    """Sorted residuals against normal quantiles. With `band`, a standard normal's line and pointwise 95% limits."""
    count = len(residuals)
    ranks = np.arange(count)
    if count > _MOST_DOTS:  # even steps on the normal scale keep every point of the tails
        reach = special.ndtri(0.5 / count)
        ranks = np.unique((special.ndtr(np.linspace(reach, -reach, _MOST_DOTS)) * count).astype(int))
    expected = special.ndtri((ranks + 0.5) / count)
    if band:
        limits = special.ndtri(special.betaincinv(ranks + 1, count - ranks, [[0.025], [0.975]]))
        ax.fill_between(expected, *limits, color="0.5", alpha=0.2, linewidth=0)
    quartiles = special.ndtri([0.25, 0.75])
    lower, upper = quartiles if band else np.quantile(residuals, [0.25, 0.75])
    ax.plot(expected, (lower + upper) / 2 + expected * (upper - lower) / (2 * quartiles[1]), **_GUIDE)
    ax.plot(expected, np.sort(residuals)[ranks], ".")


def calibration(ax: Any, series: list[np.ndarray], labels: Sequence[str], title: str) -> None:
    """Each series has the bins' mean predictions, mean responses, and the limits of those."""
    handles = []
    for predicted, observed, low, high in series:
        handles += ax.plot(predicted, observed, "o-", linewidth=1, markersize=5)
        ax.vlines(predicted, low, high, color=handles[-1].get_color(), linewidth=1)
    every = np.concatenate([own[0] for own in series])
    ax.plot(*[[every.min(), every.max()]] * 2, **_GUIDE)
    if 0 < 30 * min(own[:2].min() for own in series) < every.max():  # the small bins would be one blot
        ax.set(xscale="log", yscale="log")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter("{x:g}")
    _legend(ax, handles, labels, title)
