"""Plots against lam, which falls from left to right as the model grows."""

from typing import Any

import numpy as np

from jaxglm.results.drawing import axes, text


def _along_lams(ax: Any, lams: np.ndarray, nonzero: np.ndarray, marks: dict[str, float]) -> list[Any]:
    """Set the scale, and count the coefficients along the top. Returns the lines that point out some lams."""
    positive = lams[lams > 0]
    if len(positive) == len(lams):
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=positive.min(initial=1), linscale=0.3)
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("lam")
    above = {"xycoords": ax.get_xaxis_transform(), "textcoords": "offset points", "ha": "center", "fontsize": "small"}
    for k in np.unique(np.linspace(0, len(lams) - 1, 9).round().astype(int)):
        ax.annotate(f"{nonzero[k]:,}", (lams[k], 1), (0, 4), **above)
    ax.set_title("nonzero coefficients", fontsize="small", pad=17)
    styled = zip(marks.items(), ("--", ":"), strict=False)
    return [ax.axvline(lam, color="0.3", linestyle=style, linewidth=1, label=name) for (name, lam), style in styled]


def coefficients(
    lams: np.ndarray,
    nonzero: np.ndarray,
    coef: np.ndarray,
    names: list[str],
    labels: int,
    marks: dict[str, float],
    ax: Any,
) -> Any:
    """A line for each coefficient that is ever used. Those not named are grey."""
    ax, sizes = axes(ax), abs(np.nan_to_num(coef))
    order = np.lexsort([-sizes.max(0), (sizes > 0).argmax(0)])
    order = order[sizes.any(0)[order]]
    rest = coef[:, order[labels:]].T
    # One line with gaps draws far faster than thousands of lines.
    gapped = np.pad(rest, ((0, 0), (0, 1)), constant_values=np.nan)
    ax.plot(np.tile(np.append(lams, np.nan), len(rest)), gapped.ravel(), color="0.75", linewidth=0.6)
    handles = [ax.plot(lams, coef[:, j], label=text(names[j]))[0] for j in order[:labels]]
    handles += _along_lams(ax, lams, nonzero, marks)
    ax.set_ylabel("coefficient")
    if handles:
        texts = [line.get_label() for line in handles]
        ax.legend(handles, texts, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
    return ax


def curve(
    lams: np.ndarray, nonzero: np.ndarray, mean: np.ndarray, se: np.ndarray, loss: str, marks: dict[str, float], ax: Any
) -> Any:
    """The cross-validation curve."""
    ax, shown = axes(ax), np.isfinite(mean)
    ax.errorbar(lams[shown], mean[shown], se[shown], fmt="o", markersize=3, ecolor="0.7", elinewidth=1)
    ax.set_ylabel(f"held-out {loss.replace('_', ' ')}")
    ax.legend(handles=_along_lams(ax, lams, nonzero, marks), frameon=False)
    return ax
