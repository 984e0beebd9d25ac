"""The page of an `influence.Report`."""

import base64
import io
from html import escape
from numbers import Real

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from attrlib.viz.style import COLOURS, use_style

type Case = tuple[str, pd.DataFrame, dict[int, np.ndarray]]
"""A title, a row for each step, and pictures of some steps."""

TITLE = "What the training data did"
_WIDTH = 5.6  # inches: narrow enough for its labels to be read on a phone
# Every rule is scoped, since the page also stands inside notebooks.
_STYLE = """.attrlib-report{font:16px/1.5 system-ui,sans-serif;max-width:46em;margin:0 auto;padding:.5em 1em;
color:#222;background:#fff;box-sizing:border-box;
& .heading{font-size:1.15em;font-weight:600;margin:1.2em 0 .3em}& p{margin:.4em 0;color:inherit}
& img{max-width:100%}& .note{color:#555;font-size:.88em}& .scroll{overflow-x:auto}
& table{border-collapse:collapse;font-size:.88em;font-variant-numeric:tabular-nums;margin:.4em 0;color:#222}
& td,& th{padding:.2em .45em;text-align:right;border:0;border-bottom:1px solid #ddd;white-space:nowrap;
background:#fff;color:#222}
& details{border-top:1px solid #ddd;padding:.4em 0}& summary{cursor:pointer}
& .film{display:grid;grid-template-columns:repeat(auto-fill,minmax(92px,1fr));gap:.5em;text-align:center}
& .film img{display:block;width:100%;border:1px solid #ddd;box-sizing:border-box}}"""


def document(body: str) -> str:
    """A whole file round a `section`."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f'<meta name="viewport" content="width=device-width"><title>{TITLE}</title>'
        f'<body style="margin:0;background:#fff">{body}</body></html>'
    )


def section(
    findings: str,
    shortlist: pd.DataFrame,
    units: pd.DataFrame,
    episodes: pd.DataFrame,
    repair: tuple[str, pd.DataFrame] | None,
    cases: list[Case],
) -> str:
    """The findings and their table, the scores along the training curve, the repair, and each case."""
    with mpl.rc_context():
        use_style()
        html = [
            _heading(TITLE, level=1),
            f"<p>{escape(findings)}</p>",
            _table(shortlist),
            _note(
                "Positive means helpful. An effect is measured by replays, with an interval from low to "
                "high. A score is the estimate that made the shortlist."
            ),
            _heading("Scores along the training curve"),
            _plot(
                _curve(units, episodes),
                "Scores in the order of training, below the returns if there are any.",
            ),
            _note("Confirmed rows are numbered: blue triangles helped, and orange ones harmed."),
        ]
        if repair:
            html += [_heading("Repair"), f"<p>{escape(repair[0])}</p>", _table(repair[1])]
            html += [_note("Each rule removed the share that had done best for it on other episodes.")]
        if cases:
            html += [_heading("Step by step")]
            html += [_case(*case, shown=k in (0, len(cases) - 1)) for k, case in enumerate(cases)]
    return f'<div class="attrlib-report"><style>{_STYLE}</style>{"".join(html)}</div>'


def _curve(units: pd.DataFrame, episodes: pd.DataFrame) -> Figure:
    played = episodes[episodes.get("finished", True) & episodes.rollout.notna()]
    figure = Figure(figsize=(_WIDTH, 4 if "return" in played else 2.4))
    axes = figure.subplots(1 + ("return" in played), sharex=True, squeeze=False)[:, 0]
    clock = "timestep" if "timestep" in units else units.index.name or "record"

    def times(table: pd.DataFrame) -> pd.Series:
        return table.index.to_series() if clock == (table.index.name or "record") else table[clock]

    if "return" in played:
        # Returns belong to episodes, which a row number of `records` does not place.
        x = (
            played.index.map(units.reset_index().groupby("episode")["index"].last())
            if clock == "record"
            else None
        )
        axes[0].plot(
            times(played) if x is None else x, played["return"], ".", color=COLOURS["truth"], markersize=4
        )
        axes[0].set_ylabel("return in training")
    ax, x = axes[-1], times(units)
    ax.vlines(x, 0, units.score, color=COLOURS["random"], linewidth=1, rasterized=True)
    for index, row in units[units.confirmed.eq(True)].iterrows():
        helpful = row.effect > 0
        colour, point = COLOURS["helpful" if helpful else "harmful"], (x[index], row.score)
        ax.plot(*point, "^" if helpful else "v", color=colour)
        offset, anchor = ((0, 6), "bottom") if row.score > 0 else ((0, -6), "top")
        style = {"color": colour, "size": 8, "rotation": 90, "ha": "center", "va": anchor}
        ax.annotate(str(index), point, offset, textcoords="offset points", **style)
    ax.margins(y=0.25)
    ax.set(xlabel="time step" if clock == "timestep" else clock, ylabel="score")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.ticklabel_format(axis="x", style="plain")
    return figure


def _steps(steps: pd.DataFrame) -> Figure:
    columns = [name for name in ("reward", "action", "score") if name in steps]
    figure = Figure(figsize=(_WIDTH, 0.6 + len(columns)))
    axes, x = figure.subplots(len(columns), sharex=True, squeeze=False)[:, 0], np.arange(len(steps))
    for ax, name in zip(axes, columns, strict=True):
        values = np.stack(steps[name].to_list())
        if name == "score":
            ax.vlines(
                x, 0, values, np.where(values > 0, COLOURS["helpful"], COLOURS["harmful"]), linewidth=1.2
            )
        else:
            ax.plot(x, values, ".", markersize=3, color=COLOURS["truth"] if values.ndim == 1 else None)
        if values.dtype.kind in "iu":
            ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        ax.set_ylabel(name)
    axes[-1].set_xlabel("step, from the first that was recorded")
    axes[-1].xaxis.set_major_locator(MaxNLocator(8, integer=True))
    figure.align_ylabels()
    return figure


def _case(title: str, steps: pd.DataFrame, pictures: dict[int, np.ndarray], shown: bool) -> str:
    body = ""
    if len(steps) > 1 and "reward" in steps and steps.reward.nunique() == 1:
        body, steps = _note(f"Every step paid {steps.reward.iloc[0]:g}."), steps.drop(columns="reward")
    body += _plot(_steps(steps), f"{title}: each step's data and score.") if len(steps) > 1 else _table(steps)
    film = "".join(
        f'<div class="note">{_picture(picture, f"The state at step {step}.")}{_caption(steps, step)}</div>'
        for step, picture in pictures.items()
    )
    if film:
        body += f'<div class="film">{film}</div>' + _note(
            "The steps with the largest scores, of either sign. One step's score is only a hint."
        )
    return f"<details{' open' * shown}><summary>{escape(title)}</summary>{body}</details>"


def _caption(steps: pd.DataFrame, step: int) -> str:
    action = steps.action.iloc[step] if "action" in steps else None
    taken = f"<br>action {action:.3g}" if isinstance(action, Real) else ""
    return f"step {step}{taken}<br>{'helpful' if steps.score.iloc[step] > 0 else 'harmful'}"


def _picture(array: np.ndarray, alt: str) -> str:
    """Channels may come first or last. Of a stack of frames, the latest is shown."""
    if array.ndim == 3:
        array = np.moveaxis(array, 0, -1) if array.shape[0] < array.shape[-1] > 4 else array
        array = array if array.shape[-1] == 3 else array[..., -1]
    # MiniGrid's images, for one, hold only small codes.
    image = Image.fromarray((array * (255 / max(float(array.max()), 1e-9))).clip(0, 255).astype(np.uint8))
    scale = 220 / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    file = io.BytesIO()
    image.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX).save(file, "png")
    return _image(file, alt)


def _plot(figure: Figure, alt: str) -> str:
    figure.savefig(file := io.BytesIO(), format="png")
    return _image(file, alt)


def _image(file: io.BytesIO, alt: str) -> str:
    return (
        f'<img alt="{escape(alt)}" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'
    )


def _heading(text: str, level: int = 2) -> str:
    """A real heading would enter the contents of a notebook or a book."""
    size = ' style="font-size:1.5em;margin-top:.5em"' * (level == 1)
    return f'<div class="heading" role="heading" aria-level="{level}"{size}>{text}</div>'


def _note(text: str) -> str:
    return f'<div class="note">{text}</div>'


def _table(table: pd.DataFrame) -> str:
    return f'<div class="scroll">{table.to_html(border=0)}</div>'
