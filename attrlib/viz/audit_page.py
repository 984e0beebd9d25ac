"""The HTML page that ``attrlib audit --html`` writes."""

import base64
import io
from html import escape
from typing import TYPE_CHECKING

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from attrlib.viz.control import residuals, runs
from attrlib.viz.style import COLOURS, use_style

if TYPE_CHECKING:
    from attrlib.lqr import Audit

_STYLE = """body{font:16px/1.5 system-ui,sans-serif;max-width:62em;margin:2em auto;padding:0 1em;
color:#222;background:#fff}
h2{font-size:1.15em;margin:1.6em 0 .3em}p{white-space:pre-line;overflow-wrap:anywhere;margin:.3em 0}
img{max-width:100%}figure{margin:1em 0}figcaption{color:#555;font-size:.9em}.scroll{overflow-x:auto}
table{border-collapse:collapse;font-size:.88em;font-variant-numeric:tabular-nums}
td,th{padding:.2em .7em;text-align:right;border:0;border-bottom:1px solid #ddd;white-space:nowrap}
td:nth-child(2),th:nth-child(2),td:last-child,
th:last-child{text-align:left;white-space:normal;overflow-wrap:anywhere;min-width:6em}"""


def _signals(audit: Audit) -> Figure:
    data, suspect = audit.model.data, audit.screening.suspect
    columns = [*range(min(data.outputs, 4)), *range(data.n, data.n + min(data.m, 2))]
    figure = Figure(figsize=(9, 0.6 + 1.3 * len(columns)))
    axes = figure.subplots(len(columns), sharex=True)
    for k in [*np.flatnonzero(~suspect)[:20], *np.flatnonzero(suspect)[:10]]:
        steps = np.arange(len(data.inputs[k]))[:: 1 + len(data.inputs[k]) // 2000]
        rows = np.hstack([data.states[k][steps], data.inputs[k][steps]])
        for ax, j in zip(axes, columns, strict=True):
            ax.plot(
                steps * (data.dt or 1),
                rows[:, j],
                color=COLOURS["harmful" if suspect[k] else "random"],
                linewidth=0.8,
            )
            ax.set_ylabel(data.columns[j])
    axes[-1].set_xlabel(f"{'seconds' if data.dt else 'steps'} from the start of the run")
    return figure


def _operating_point(audit: Audit) -> Figure:
    data, found = audit.model.data, audit.screening
    state = int((found.curvature if found.curvature.max() > 0.1 else found.error).argmax())
    columns = [*range(min(data.outputs, 4)), data.n]
    figure = Figure(figsize=(9, 2.6))
    axes = figure.subplots(1, len(columns), sharey=True)
    for ax, j in zip(axes, columns, strict=True):
        residuals(found.points[:, j], found.errors[:, state], ax).set_xlabel(data.columns[j])
    axes[0].set_ylabel(f"error in {data.state_names[state]}")
    return figure


def _stems(table: pd.DataFrame, **labels: str) -> Figure:
    figure = Figure(figsize=(9, 2.6))
    for ax, (column, label) in zip(figure.subplots(1, len(labels)), labels.items(), strict=True):
        runs(table[column], table.suspect, ax).set(ylabel=label, xlabel="run (numbered as in the table)")
    return figure


def _experiments(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 2.8))
    ax, best = figure.subplots(), table.head(8)[::-1]
    ax.barh(
        range(len(best)), best.fall, color=COLOURS["helpful"], tick_label=best.experiment.str.slice(0, 80)
    )
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel("expected fall in excess cost")
    return figure


def _figure(figure: Figure, caption: str) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png")
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<figure><img alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'


def audit_page(audit: Audit, findings: dict[str, str], table: pd.DataFrame) -> str:
    """One self-contained page: each finding with its plot, then the table. Names from the logs stay text."""
    with mpl.rc_context():
        use_style()
        mpl.rcParams.update({"text.parse_math": False, "axes.formatter.use_mathtext": False})
        plots = {
            "Verdict": _figure(
                _operating_point(audit),
                "Held-out one-step errors against the operating point. Where "
                "the plant is linear, their mean is flat.",
            ),
            "Data": _figure(
                _signals(audit),
                "The first signals of up to 20 sound runs, in grey, and of up to 10 suspects, in orange.",
            ),
            "Corrupted data": _figure(
                _stems(audit.table, residual="one-step error", drift="multi-step error"),
                "Held-out errors, as multiples of the median run. Crosses are suspects.",
            ),
            "Critical data": _figure(
                _stems(audit.table, cost_effect="effect on believed cost", leverage="leverage"),
                "The change in the believed cost without each run, and its largest share of any direction.",
            ),
        }
        if len(audit.experiments):
            plots["What to collect next"] = _figure(
                _experiments(audit.experiments), "The best candidates for one more run."
            )
    sections = [
        f"<h2>{heading}</h2><p>{escape(text)}</p>{plots.get(heading, '')}"
        for heading, text in findings.items()
    ]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>Audit of control logs</title><style>{_STYLE}</style>"
        f"<h1>Audit of control logs</h1>{''.join(sections)}<h2>Every run</h2>"
        f'<div class="scroll">{table.to_html(border=0)}</div></html>'
    )
