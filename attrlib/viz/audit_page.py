"""The HTML page that ``attrlib audit --html`` writes."""

import base64
import io
import os
from collections.abc import Sequence
from html import escape

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from attrlib.arguments import checked
from attrlib.lqr import Audit, findings
from attrlib.lqr.diagnostics.printing import readable
from attrlib.lqr.diagnostics.report import CODE
from attrlib.lqr.diagnostics.saving import write
from attrlib.viz import control
from attrlib.viz.style import use_style

MAX_SUSPECTS = 12
HEADINGS = {
    "residual": "The run's one-step error under a model of the other runs. The median run has 1.",
    "drift": "The same for forecasts of many steps.",
    "leverage": "The run's largest share, from 0 to 1, of what is known about any one direction.",
    "cost effect": "The cost that the model believes without the run, minus that with it.",
    "reference effect": "The same for the gain's cost on the reference. Positive means that the run helps.",
    "gain change": "How far the gain moves if the run is taken out or, for one that is out, put in.",
    "flag": "A SUSPECT run has a fault. The design leans on a critical one.",
}
_STYLE = """body{font:16px/1.5 system-ui,sans-serif;max-width:54em;margin:1.5em auto;padding:0 1em;color:#222;
background:#fff;overflow-wrap:anywhere}h1{font-size:1.5em}h2{font-size:1.15em;margin:1.5em 0 .3em}
p{margin:.4em 0}ul{padding-left:1.2em}
li{margin:.3em 0}pre{white-space:pre-wrap;background:#f2f2f2;padding:.6em;user-select:all}figure{margin:1em 0}
img{width:26em;max-width:100%}figcaption,dl{color:#555;font-size:.9em}dt{font-weight:bold}dd{margin:0 0 .3em}
table{border-collapse:collapse;font-size:.88em;font-variant-numeric:tabular-nums;width:100%}
td,th{padding:.2em .6em;text-align:right;border-bottom:1px solid #ddd;overflow-wrap:normal}
tr>:first-child,tr>:last-child{text-align:left}tbody th{overflow-wrap:anywhere}
@media(max-width:45em){thead,td:empty{display:none}tr{display:flex;flex-wrap:wrap;
border-bottom:1px solid #ddd;padding:.4em 0}tbody th{width:100%}td,th{border:0;padding:0 .8em 0 0}
td::before{content:attr(title)" ";color:#666}}"""


def _axes(rows: int = 1, height: float = 2.8) -> list[Axes]:
    return list(Figure(figsize=(4.2, height)).subplots(rows, sharex=True, squeeze=False).flat)


def _figure(caption: str, *panels: Axes) -> str:
    """Panels side by side, which a phone stacks."""
    images = ""
    for figure in dict.fromkeys(ax.get_figure(root=True) for ax in panels):
        figure.savefig(image := io.BytesIO(), format="png", dpi=170)  # type: ignore[union-attr]
        images += (
            f'<img alt="{escape(caption)}" '
            f'src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
        )
    return f"<figure>{images}<figcaption>{escape(caption)}</figcaption></figure>"


def _suspects(audit: Audit) -> str:
    """Each faulty run as measured and as forecast, beside a typical sound run."""
    table, data, figures = audit.table, audit.data, ""
    sound = (table.drift.fillna(1).sub(1).abs() + 1e6 * table.suspect).idxmin()
    for fault in (
        audit.faults.sort_values("left_out", kind="stable").drop_duplicates("run")[:MAX_SUSPECTS].itertuples()
    ):
        named = [j for j, name in enumerate(data.state_names) if name in fault.column.split(" and ")]
        states, panels = list(dict.fromkeys([*named, *range(data.n)]))[:2], []
        for k, title in ((fault.run, "faulty"), (sound, "sound")):
            axes = _axes(len(states), 1 + 1.2 * len(states))
            for ax, j in zip(axes, states, strict=True):
                control.forecast(audit, k, j, ax).label_outer()
            axes[0].set_title(f"{title}: {data.names[k][-40:]}", fontsize="small")
            axes[0].legend(loc="best", fontsize="small")
            panels += axes
        figures += _figure(
            f"{fault.trajectory}, {fault.column}: {fault.cause}. The forecast restarts from the log every "
            f"{audit.screening.horizon} steps.",
            *panels,
        )
    return figures


def _plots(audit: Audit) -> dict[str, str]:
    data, found = audit.data, audit.screening
    state = int((found.curvature if found.curvature.max() > 0.1 else found.error).argmax())
    columns = list(dict.fromkeys([0, state, data.n]))
    panels = [control.residuals(found.points[:, j], found.errors[:, state], *_axes()) for j in columns]
    for ax, j in zip(panels, columns, strict=True):
        ax.set(xlabel=data.columns[j], ylabel=f"error in {data.state_names[state]}")
    plots = {
        "What to do": _suspects(audit),
        "Model": _figure(
            "One-step errors with no lags. Where the plant is linear, their mean is flat.", *panels
        ),
    }
    if audit.loop is not None:
        steps = [control.step(audit, state, j, *_axes()) for j in range(min(data.m, 3))]
        plots["Loop"] = _figure(
            "The poles, and the response to a unit step that is added to an input. Pale marks and lines are "
            "for the models that lack one run.",
            control.poles(audit, *_axes()),
            *steps,
        )
    return plots


def _text(text: str) -> str:
    """A finding's lines as paragraphs, commands and lists."""
    html = ""
    for line in map(escape, text.split("\n")):
        if line.startswith("- "):
            html += f"<ul><li>{line[2:]}</li></ul>"
        else:
            html += f"<pre>{line.strip()}</pre>" if line.startswith(CODE) else f"<p>{line}</p>"
    return html.replace("</ul><ul>", "")


def _table(audit: Audit) -> str:
    table = readable(audit.table).rename(columns=lambda name: name.replace("_", " "))
    rows = "".join(
        f"<tr><th>{escape(name)}</th>"
        + "".join(
            f'<td title="{heading}">{escape(cell)}</td>'
            for heading, cell in zip(table.columns[1:], cells, strict=True)
        )
        + "</tr>"
        for name, *cells in table.to_numpy()
    )
    terms = "".join(f"<dt>{name}</dt><dd>{text}</dd>" for name, text in HEADINGS.items() if name in table)
    head = "".join(f"<th>{name}</th>" for name in table)
    return f"<dl>{terms}</dl><table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"


@checked
def save_html(audit: Audit, path: str | os.PathLike, command: Sequence[str] = ()) -> None:
    """Write one self-contained page: the `findings`, their plots and the table."""
    with mpl.rc_context(), np.errstate(all="ignore"):
        use_style()
        mpl.rcParams.update({"text.parse_math": False, "axes.formatter.use_mathtext": False})
        plots = _plots(audit)
    sections = (
        f"<h2>{heading}</h2>{_text(text)}{plots.get(heading, '')}"
        for heading, text in findings(audit, command).items()
    )
    write(
        path,
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" '
        'content="width=device-width">'
        f"<title>Audit of control logs</title><style>{_STYLE}</style>"
        f"<h1>Audit of control logs</h1>{''.join(sections)}<h2>Every run</h2>{_table(audit)}</html>",
    )
