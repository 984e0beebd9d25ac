"""Plots for the control chapters."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from attrlib.arguments import checked, index_below
from attrlib.lqr import Audit
from attrlib.lqr.diagnostics.loop import Loop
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
def forecast(audit: Audit, run: int, state: int, ax: Axes) -> Axes:
    """One state of one run, as measured and as the other runs forecast it."""
    data = audit.data
    index_below(data.n, state=state)
    expected, measured = audit.forecast(run)[:, state], data.states[run][:, state]
    time, lag = data.clock(run), audit.model.data.lags + audit.model.data.delay
    restarts = (
        np.arange(lag + 1, len(time), audit.screening.horizon)[1:]
        if audit.screening.horizon > 4
        else np.arange(0)
    )
    ax.plot(time, measured, color=COLOURS["truth"], linewidth=1, label="measured")
    ax.plot(
        *np.insert([time, expected], restarts, np.nan, axis=1),
        color=COLOURS["harmful"],
        linewidth=1.4,
        label="forecast",
    )
    ax.set(xlabel="time (s)" if data.dt else "row", ylabel=data.state_names[state])
    return ax


def _loop(audit: Audit) -> Loop:
    if audit.loop is None:
        raise ValueError(f"This audit has no gain. {audit.failure}")
    return audit.loop


@checked
def poles(audit: Audit, ax: Axes) -> Axes:
    """The open and the closed loop's poles, with the unit circle. Pale ones lack one run."""
    loop, circle = _loop(audit), np.exp(1j * np.linspace(0, 2 * np.pi, 200))
    for z, label, colour, marker in (
        (loop.open_poles, "open", "harmful", "x"),
        (loop.closed_poles, "closed", "helpful", "."),
    ):
        ax.plot(z[1:].real.ravel(), z[1:].imag.ravel(), marker, color=COLOURS[colour], alpha=0.15)
        ax.plot(z[0].real, z[0].imag, marker, color=COLOURS[colour], label=f"{label} loop")
    ax.set_aspect("equal", adjustable="datalim")
    ax.add_artist(Line2D(circle.real, circle.imag, color=COLOURS["random"], linewidth=0.8))
    ax.update_datalim([(1.02, 0)])
    ax.autoscale_view()
    ax.set(xlabel="real part", ylabel="imaginary part")
    ax.legend(fontsize="small")
    return ax


@checked
def step(audit: Audit, state: int, source: int, ax: Axes) -> Axes:
    """How a state answers a unit step that is added to the input ``source``. Pale lines lack one run."""
    loop, data = _loop(audit), audit.data
    index_below(data.n, state=state)
    index_below(data.m, source=source)
    time = np.arange(loop.open_step.shape[1]) * (data.dt or 1)
    for response, label, colour in (
        (loop.open_step, "open", "harmful"),
        (loop.closed_step, "closed", "helpful"),
    ):
        lines = response[:, :, state, source].T
        lines = np.where(
            abs(lines) <= 10 * abs(loop.closed_step[0, :, state, source]).max(), lines, np.nan
        )  # it may diverge
        ax.plot(time, lines[:, 1:], color=COLOURS[colour], linewidth=0.8, alpha=0.25)
        ax.plot(time, lines[:, 0], color=COLOURS[colour], label=f"{label} loop")
    ax.set(
        xlabel=f"{'seconds' if data.dt else 'steps'} after a step in {data.input_names[source]}",
        ylabel=data.state_names[state],
    )
    ax.legend(fontsize="small")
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
