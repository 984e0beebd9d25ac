"""Tables of results with their intervals, for a page or a notebook."""

import html
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pandas as pd

from attrlib.arguments import checked
from attrlib.results.curves import Interval


class Cell(NamedTuple):
    """A figure, with a note in small print below it."""

    text: str
    note: str
    bold: bool = False


@checked
def bracket(interval: Interval, spec: str) -> Cell:
    """A mean above its interval. A ``spec`` with ``+`` marks a difference, which is bold if it is clear."""
    mean, limits = format(interval, spec).split(" ", 1)
    return Cell(mean, limits, bold="+" in spec and interval.sign != 0)


class Table:
    """Rows that each map a heading to a value or a `Cell`. Make it the last line of a notebook's cell."""

    @checked
    def __init__(self, rows: Iterable[Mapping[str, object]]) -> None:
        self._rows = [{_html(heading): _html(value) for heading, value in row.items()} for row in rows]

    def _repr_html_(self) -> str:
        table = pd.DataFrame(self._rows).to_html(index=False, border=0, escape=False)
        return f'<div style="white-space: nowrap">{table}</div>'


def _html(value: object) -> str:
    if not isinstance(value, Cell):
        return html.escape(str(value)).replace("\n", "<br>")
    text = f"<b>{_html(value.text)}</b>" if value.bold else _html(value.text)
    return f"{text}<br><small>{_html(value.note)}</small>"
