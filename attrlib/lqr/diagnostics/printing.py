"""An audit as text for a terminal."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd

from attrlib.arguments import at_least, checked
from attrlib.lqr.diagnostics.audit import Audit
from attrlib.lqr.diagnostics.report import CODE, findings

MAX_ROWS = 40


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """The table as text, suspects first and then by the size of the effect."""
    table = table.assign(size=table.cost_effect.abs()).sort_values(
        ["suspect", "size"], ascending=False, na_position="first"
    )
    flag = (
        np.select([table.suspect, table.critical], ["SUSPECT ", "critical "], "")
        + table.note.str.partition(" (")[0]
    )
    formats = {
        "residual": "{:.2f}",
        "drift": "{:.2f}",
        "leverage": "{:.3f}",
        "cost_effect": "{:+.3g}",
        "reference_effect": "{:+.3g}",
        "gain_change": "{:.1%}",
    }
    columns = {
        name: table[name].map(form.format).mask(table[name].isna(), "n/a")
        for name, form in formats.items()
        if name in table
    }
    return pd.DataFrame({"trajectory": table.trajectory, **columns, "flag": flag.str.strip()})


@checked
def summary(audit: Audit, width: int = 92, command: Sequence[str] = ()) -> str:
    """What ``attrlib audit`` prints: the verdict, the table and the findings."""
    at_least(20, width=width)
    shown = readable(audit.table)
    rows = [list(shown.columns), *shown.head(MAX_ROWS).to_numpy().tolist()]
    sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            [row[0].ljust(sizes[0]), *map(str.rjust, row[1:-1], sizes[1:-1], strict=True), row[-1]]
        ).rstrip()
        for row in rows
    ]
    if len(shown) > MAX_ROWS:
        lines.append(f"... and {len(shown) - MAX_ROWS:,} more rows; --csv writes them all.")
    fill = textwrap.TextWrapper(
        width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    ).fill
    parts = [
        "\n".join(line if line.startswith(CODE) else fill(line) for line in f"{heading}: {text}".split("\n"))
        for heading, text in findings(audit, command).items()
    ]
    return "\n\n".join([*parts[:6], "\n".join(lines), *parts[6:]])
