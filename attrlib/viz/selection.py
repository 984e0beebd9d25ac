"""Pictures of data selection: learning curves, a grid of settings, and the scores that a filter drops."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter
from numpy.typing import ArrayLike

from attrlib.arguments import at_least, checked
from attrlib.viz.rl import _SIGNED
from attrlib.viz.style import COLOURS

#: The label and line of each method, by its name in the stored results.
LINES: dict[str, dict[str, Any]] = {
    "unfiltered": {"label": "unfiltered", "color": COLOURS["unfiltered"]},
    "iif": {"label": "IIF", "color": COLOURS["IIF"]},
    "lif": {"label": "LIF", "color": COLOURS["LIF"]},
    "sliding": {"label": "sliding LIF", "color": COLOURS["sliding LIF"]},
    "lif_local": {"label": "LIF, local target", "color": COLOURS["second order"]},
    "random": {"label": "random discard", "color": COLOURS["random"]},
    "advantage": {"label": "small advantages", "color": COLOURS["first order"]},
    "tuned": {"label": "unfiltered, tuned", "color": COLOURS["unfiltered"], "linestyle": "--"},
    "sb3_defaults": {"label": "SB3's defaults", "color": COLOURS["unfiltered"], "linestyle": ":"},
}


@checked
def learning_curves(
    bands: pd.DataFrame, *, lines: Mapping[Any, Mapping[str, Any]] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a line for each value of the first column, with a band of one standard error on either side.

    ``bands`` is what `attrlib.results.curves.bands` returns. ``lines`` gives keywords of ``Axes.plot``, such
    as ``label`` and ``color``, to add to those in `LINES`. Call ``legend`` to show the labels.
    """
    if missing := [name for name in ("env_steps", "mean", "error") if name not in bands]:
        raise ValueError(f"The table lacks the columns {missing}. results.curves.bands(table) gives them.")
    ax = ax or plt.subplots()[1]
    for name, band in bands.groupby(bands.columns[0], sort=False):
        steps, mean, error = band.sort_values("env_steps")[["env_steps", "mean", "error"]].to_numpy().T
        style = {"label": str(name), **LINES.get(str(name), {}), **(lines or {}).get(name, {})}
        (line,) = ax.plot(steps, mean, **style)
        ax.fill_between(steps, mean - error, mean + error, color=line.get_color(), alpha=0.16, linewidth=0)
    ax.set(xlabel="env steps", ylabel="mean return")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return ax


@checked
def grid(
    gains: pd.DataFrame,
    *,
    chosen: tuple[int, float] | None = None,
    digits: int = 2,
    ax: Axes | None = None,
) -> Axes:
    """Draw a heat map with a row for each horizon and a column for each discard ratio, and print its numbers.

    Gains above zero take the colour of helpful data, and losses that of harmful data. A frame marks the
    ``chosen`` horizon and ratio.
    """
    at_least(0, digits=digits)
    if chosen and (chosen[0] not in gains.index or chosen[1] not in gains.columns):
        raise ValueError(f"{chosen} is not among the rows {[*gains.index]} and columns {[*gains.columns]}.")
    ax = ax or plt.subplots(figsize=(3.8, 3.2))[1]
    values = gains.to_numpy(dtype=float)
    reach = 1.6 * np.nanmax(abs(values)) or 1  # pale enough for black text
    ax.pcolormesh(values, cmap=_SIGNED, vmin=-reach, vmax=reach)
    for (row, column), value in np.ndenumerate(values):
        text = "" if np.isnan(value) else f"{value:+.{digits}f}".replace("-", "−")
        ax.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=9.5, in_layout=False)
    if chosen:
        corner = gains.columns.get_loc(chosen[1]), gains.index.get_loc(chosen[0])
        ax.add_patch(Rectangle(corner, 1, 1, fill=False, color=COLOURS["truth"], linewidth=2, clip_on=False))
    ax.set_xticks(np.arange(len(gains.columns)) + 0.5, [f"{p:g}" for p in gains.columns])
    ax.set_yticks(np.arange(len(gains)) + 0.5, [f"{h:g}" for h in gains.index])
    ax.set(xlabel="discard ratio $p$", ylabel="horizon $H$")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


@checked
def dropped_scores(scores: ArrayLike, kept: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw a histogram of ``scores``, with logarithmic counts, and colour those that are not ``kept``."""
    values, mask = np.asarray(scores, dtype=float), np.asarray(kept)
    if values.ndim != 1 or mask.shape != values.shape or mask.dtype != bool:
        raise ValueError("scores must be a vector, and kept the mask that filtering.keep returns for it.")
    ax = ax or plt.subplots()[1]
    edges = np.linspace(-1, 1, 61) * (abs(values).max(initial=0) or 1)  # zero is an edge
    for label, part, colour in [("kept", values, "random"), ("dropped", values[~mask], "harmful")]:
        ax.stairs(np.histogram(part, edges)[0], edges, fill=True, color=COLOURS[colour], label=label)
    ax.set(xlabel="score", ylabel="occurrences", yscale="log")
    ax.set_ylim(bottom=0.7)
    ax.minorticks_off()
    ax.legend(handlelength=1)
    return ax
