"""The picture that validates an estimator: its estimates against the truth."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from attrlib.arguments import checked
from attrlib.viz.style import COLOURS


@checked
def scatter(estimate: ArrayLike, truth: ArrayLike, *, method: str, ax: Axes | None = None) -> Axes:
    """Plot estimates against true effects, with the line y = x on which exact estimates would lie.

    ``method`` labels the vertical axis and picks the colour from ``COLOURS``; any other name is grey.
    """
    y, x = np.asarray(estimate, dtype=float), np.asarray(truth, dtype=float)
    if x.ndim != 1 or x.shape != y.shape:
        raise ValueError(f"estimate and truth must be vectors of one length, not {y.shape} and {x.shape}.")
    ax = ax or plt.subplots(figsize=(4.4, 3.8))[1]
    size, alpha = (22, 0.85) if len(x) <= 200 else (9, 0.55)
    ax.scatter(x, y, s=size, alpha=alpha, color=COLOURS.get(method, "grey"), linewidths=0, label=method)
    # A slope of exactly 1 through the origin keeps its precision when the effects are as small as 1e-9.
    ax.axline((0, 0), slope=1, color=COLOURS["truth"], linewidth=0.8, linestyle="--", zorder=0)
    ax.set(xlabel="true effect", ylabel=f"{method} estimate")
    return ax
