"""Pictures of an empty MiniGrid room: transitions, values by cell, and policies.

Tables have the columns of ``ppo.GridWorld``: ``x``, ``y`` (which grows downwards) and ``direction``, where
0 to 3 are east, south, west and north. ``size`` is the room's width, walls included.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import FancyArrowPatch, Rectangle
from numpy.typing import ArrayLike

from attrlib.arguments import at_least, checked
from attrlib.viz.style import COLOURS

#: MiniGrid's actions, in order. The last four do nothing in an empty room.
ACTIONS = ("left", "right", "forward", "pickup", "drop", "toggle", "done")

_HEADINGS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
_SIGNED = LinearSegmentedColormap.from_list("signed", [COLOURS["harmful"], "white", COLOURS["helpful"]])


@checked
def room(*, size: int = 8, ax: Axes | None = None) -> Axes:
    """Draw the floor, with S on the start and G on the goal."""
    at_least(4, size=size)
    ax = ax or plt.subplots(figsize=(3.8, 3.6))[1]
    cells, edges = range(1, size - 1), np.arange(size - 1) + 0.5
    for lines in (ax.hlines, ax.vlines):
        lines(edges, edges[0], edges[-1], color="#cccccc", linewidth=0.6, zorder=1.5)
    for letter, corner in [("S", 0.5), ("G", size - 2.5)]:
        ax.add_patch(Rectangle((corner, corner), 1, 1, fill=False, color=COLOURS["truth"], zorder=2))
        ax.text(corner + 0.93, corner + 0.96, letter, ha="right", va="bottom", weight="bold", fontsize=9)
    ax.set(xlim=(0.4, size - 1.4), ylim=(size - 1.4, 0.4), xticks=cells, yticks=cells, aspect="equal")
    ax.set(xlabel="column $x$", ylabel="row $y$")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


@checked
def transitions(
    table: pd.DataFrame,
    scores: ArrayLike,
    *,
    limit: float | None = None,
    size: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """Draw each row of ``table``, which also has an ``action``, in the colour of its score's sign.

    A step forward is a straight arrow, a turn is a curved arrow from the old heading to the new one, and an
    action that does nothing is a dot on the side that the agent faces. A mark thickens with its score, up to
    ``limit``, which is by default the largest.
    """
    values = _one_a_row(table, ["x", "y", "direction", "action"], scores, "scores")
    ax = room(size=size, ax=ax)
    shares = np.minimum(abs(values) / (limit or abs(values).max(initial=0) or 1), 1)
    for row in np.argsort(-shares, kind="stable"):  # thin marks go on top, where they can be seen
        x, y, direction, action = table[["x", "y", "direction", "action"]].iloc[row].astype(int)
        centre, ahead, share = np.array([x, y]), _HEADINGS[direction], shares[row]
        colour = COLOURS["helpful" if values[row] > 0 else "harmful"]
        if ACTIONS[action] == "forward":
            # Keeping to the right parts the two directions. A step into a wall stops at the wall.
            lane = centre + 0.08 * _HEADINGS[(direction + 1) % 4]
            free = (centre + ahead).min() >= 1 and (centre + ahead).max() <= size - 2
            start, end, bend = lane + 0.08 * free * ahead, lane + (0.88 if free else 0.5) * ahead, 0.0
        elif ACTIONS[action] in ("left", "right"):
            turn = 1 if ACTIONS[action] == "right" else -1
            start, end = centre + 0.4 * ahead, centre + 0.4 * _HEADINGS[(direction + turn) % 4]
            bend = -0.4 * turn
        else:
            ax.plot(*(centre + 0.22 * ahead), "o", color=colour, markersize=2.5 + 4 * share, zorder=3)
            continue
        arrow = FancyArrowPatch(
            tuple(start),
            tuple(end),
            arrowstyle="-|>",
            connectionstyle=f"arc3,rad={bend}",
            mutation_scale=7 + 4 * share,
            shrinkA=0,
            shrinkB=0,
        )
        arrow.set(color=colour, linewidth=0.6 + 2.2 * share, zorder=3)
        ax.add_patch(arrow)
    return ax


@checked
def heat(
    table: pd.DataFrame,
    values: ArrayLike,
    *,
    label: str,
    limits: tuple[float, float] | None = None,
    size: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """Colour one cell for each row of ``table``, or a quarter of a cell if it has a ``direction``.

    The quarter is the one that the agent faces. By default the ``limits`` of the colour bar lie evenly about
    zero, so that helpful and harmful keep their colours. Limits that start at zero or above give greys.
    """
    keys = ["x", "y", "direction"] if "direction" in table else ["x", "y"]
    numbers = _one_a_row(table, keys, values, "values")
    if table.duplicated(keys).any():
        raise ValueError(f"Some rows would hide others. Sum or average the values by {keys} first.")
    centres = table[["x", "y"]].to_numpy()[:, None]
    if "direction" in table:
        ahead, side = (_HEADINGS[(table["direction"].to_numpy() + turn) % 4] for turn in (0, 1))
        shapes = centres + np.stack([0 * ahead, ahead + side, ahead - side], axis=1) / 2
    else:
        shapes = centres + (_HEADINGS + np.roll(_HEADINGS, 1, axis=0)) / 2
    ax = room(size=size, ax=ax)
    largest = abs(numbers).max(initial=0) or 1
    low, high = limits or (-largest, largest)
    tiles = PolyCollection(list(shapes), array=numbers, cmap=_SIGNED if low < 0 else "Greys", linewidths=0)
    tiles.set_clim(low, high)
    ax.add_collection(tiles)
    ax.figure.colorbar(tiles, ax=ax, label=label, shrink=0.8)
    return ax


def _one_a_row(table: pd.DataFrame, columns: list[str], values: ArrayLike, name: str) -> np.ndarray:
    if missing := [name for name in columns if name not in table]:
        raise ValueError(f"The table lacks the columns {missing}. GridWorld.locate(run.buffers) gives them.")
    numbers = np.asarray(values, dtype=float)
    if numbers.shape != (len(table),) or not np.isfinite(numbers).all():
        raise ValueError(
            f"{name} must hold one finite value for each of the table's {len(table)} rows; these have shape "
            f"{numbers.shape}. Scores of occurrences must first be added up by record."
        )
    return numbers
