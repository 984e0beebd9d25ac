"""Plots for the control chapters."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from attrlib.arguments import checked
from attrlib.viz.style import COLOURS


@checked
def runs(
    values: ArrayLike, marked: ArrayLike, ax: Axes, *, labels: tuple[str, str] = ("sound", "suspect")
) -> Axes:
    """A stem for each run, numbered from 0, with the marked runs picked out."""
    values, marked = np.asarray(values, dtype=float), np.asarray(marked, dtype=bool)
    if values.ndim != 1 or marked.shape != values.shape:
        raise ValueError("values and marked must be vectors of one length.")
    for rows, label, colour, marker in (
        (~marked, labels[0], "helpful", "o"),
        (marked, labels[1], "harmful", "X"),
    ):
        if rows.any():
            at = np.flatnonzero(rows)
            ax.vlines(at, 0, values[rows], color=COLOURS[colour], linewidth=0.8)
            ax.plot(
                at,
                values[rows],
                marker,
                color=COLOURS[colour],
                markersize=3.5 + 3 * (marker == "X"),
                label=label,
            )
    ax.axhline(0, color=COLOURS["truth"], linewidth=0.6)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("run")
    return ax


@checked
def residuals(point: ArrayLike, error: ArrayLike, ax: Axes) -> Axes:
    """One-step errors against one coordinate of the operating point, with their mean in twelve bins."""
    point, error = np.asarray(point), np.asarray(error)
    if point.ndim != 1 or error.shape != point.shape or not len(point):
        raise ValueError("point and error must be vectors of one length.")
    thin = slice(None, None, 1 + len(point) // 2500)
    ax.plot(point[thin], error[thin], ".", color=COLOURS["random"], markersize=2, alpha=0.5, rasterized=True)
    bins = np.array_split(np.argsort(point), min(12, len(point)))
    ax.plot(
        [point[b].mean() for b in bins],
        [error[b].mean() for b in bins],
        "o-",
        color=COLOURS["harmful"],
        markersize=3,
    )
    ax.axhline(0, color=COLOURS["truth"], linewidth=0.6)
    return ax


@checked
def detection(trials: pd.DataFrame, figure: Figure) -> Figure:
    """Mean AUROC against the fault's size, a panel for each kind, from the ``lqr_faults`` experiment."""
    if "auroc" not in trials:
        raise ValueError('trials must be the table of results.load("lqr_faults").')
    axes = figure.subplots(2, 3, sharex=True, sharey=True)
    for ax, (fault, rows) in zip(axes.flat, trials.groupby("fault", sort=False), strict=True):
        mean = rows.groupby("deviations")[["auroc", "auroc_if2", "auroc_if2_size"]].mean()
        ax.plot(mean.auroc, "o-", color=COLOURS["harmful"], markersize=4, label="held-out residual")
        ax.plot(mean.auroc_if2, "s--", color=COLOURS["IF2"], markersize=4, label="most negative IF2")
        ax.plot(mean.auroc_if2_size, "^:", color=COLOURS["IF2"], markersize=4, label="largest |IF2|")
        ax.axhline(0.5, color=COLOURS["random"], linewidth=0.8)
        ax.set(title=fault, ylim=(-0.04, 1.04))
    axes[1, 1].set_xlabel("change in the one-step error (noise deviations)")
    figure.supylabel("AUROC", fontsize="medium")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
