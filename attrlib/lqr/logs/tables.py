"""One delimited text file, as people save it, to columns of numbers."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from attrlib.lqr.data import Array
from attrlib.lqr.logs.cells import MISSING, decimal_mark, parse_label, parse_text
from attrlib.lqr.logs.headers import UNITS, Layout, choose_columns, find_header, split_line, time_unit

HEAD_LINES = 200


@dataclass
class Table:
    """The chosen columns of a file. ``values`` holds the states, then the inputs; ``time`` is in seconds.

    ``lines`` gives each row's line number.
    """

    states: list[str]
    inputs: list[str]
    values: Array
    lines: np.ndarray
    time: Array | None
    run: pd.Series | None
    notes: list[str]


def _to_seconds(time: Array, name: str, unit: str | None) -> Array:
    """With no ``unit`` the times are seconds, unless their size suggests otherwise."""
    first = np.nanmin(time)
    if not unit and 36_526 < first < 73_051 and 0 < np.nanmedian(np.diff(time)) < 9e-4:  # 2000 to 2100
        raise ValueError(
            f"{name} could be seconds or a spreadsheet's dates. Pass --time-unit s or --time-unit day."
        )
    if not unit and first > 1e11:  # thousands of years
        raise ValueError(f"{name} is too large for seconds ({first:.3g}). Pass --time-unit ms, us or ns.")
    scale = UNITS[unit or "s"]
    # A date, or the seconds since 1970, would only clutter the names of the runs.
    return (time - first * (first * scale > 1e8)) * scale


@dataclass
class _Body:
    """The rows of a file from line ``start`` on, counted from 0. Frames are indexed by line, from 1."""

    path: Path
    encoding: str
    separator: str
    header: list[str]
    start: int
    label: list[int]

    def numbers(self, wanted: list[int], mark: str, width: int) -> pd.DataFrame:
        """The fast path, for a file whose ``wanted`` columns hold plain numbers."""
        return self._checked(self._load(width, decimal=mark, dtype=dict.fromkeys(wanted, float)))

    def text(self, wanted: list[int], width: int) -> pd.DataFrame:
        """Every cell as text, without empty rows, comments and repeats of the header."""
        with self.path.open(encoding=self.encoding, errors="replace") as file:
            width = max([width, *(line.count(self.separator) + 1 for line in file if line[0] == "#")])
        frame = self._load(width, dtype={i: str for i in range(width) if i not in self.label})
        frame = frame.fillna("").apply(lambda column: column.str.strip(" \t\x1a"))
        # A row may start with # too: with a label such as #3, or with a spreadsheet's error.
        marked = frame[frame[0].str.startswith("#")]
        comments = [
            line
            for line, first, *cells in marked[[0, *wanted]].itertuples()
            if not re.fullmatch(MISSING, first) and 2 * sum(map(_is_numeric, cells)) <= len(cells)
        ]
        frame = frame[frame[wanted[0]] != self.header[wanted[0]]].drop(comments, errors="ignore")
        return self._checked(frame.mask(frame == "")).fillna("")

    def _load(self, width: int, **options: Any) -> pd.DataFrame:
        try:
            frame = pd.read_csv(
                self.path, sep=r"\s+" if self.separator == " " else self.separator, skiprows=self.start,
                names=range(width), index_col=False, skipinitialspace=True, skip_blank_lines=False,
                low_memory=False, encoding=self.encoding, encoding_errors="replace",
                converters=dict.fromkeys(self.label, cache(parse_label)), **options,
            )  # fmt: skip
        except pd.errors.ParserError as error:
            raise ValueError(f"a row has an open quote, or {self._overflow} {str(error).strip()}") from error
        frame.index += self.start + 1
        return frame

    def _checked(self, frame: pd.DataFrame) -> pd.DataFrame:
        if len(long := frame.iloc[:, len(self.header) :].dropna(how="all")):
            raise ValueError(f"line {long.index[0]} has {self._overflow}")
        return frame.dropna(how="all")

    @property
    def _overflow(self) -> str:
        return f"more cells than the header. Quote any cell that holds {self.separator!r}."


def _is_numeric(cell: str) -> bool:
    """Whether a cell looks like a number or a time, in any spelling."""
    return bool(re.match(r"\W*\d[^a-zA-Z]*($|[eET])", cell))


def read_table(path: Path, layout: Layout) -> Table:
    """Read the chosen columns. Errors are phrased to follow the file's name."""
    with path.open(encoding=layout.encoding, errors="replace") as file:
        head = [
            line.lstrip("\ufeff") for line in islice(iter(lambda: file.readline(1 << 20), ""), HEAD_LINES)
        ]
    top, separator, header = find_header(
        head, [*layout.states, *layout.inputs, *filter(None, (layout.time, layout.run))]
    )
    header = [name.strip("# \t") for name in header]
    x, u, clock, label = choose_columns(header, layout)
    wanted = x + u + clock

    def picked(lines: list[str], columns: list[int]) -> list[str]:
        rows = (split_line(line, separator) for line in lines if not line.startswith("#"))
        return [row[i] for row in rows for i in columns if i < len(row)]

    numeric = (i for i in range(top + 1, len(head)) if any(map(_is_numeric, picked([head[i]], wanted))))
    start = next(numeric, top + 1)  # past any row of units
    # One column to spare catches a row with too many cells.
    width = 1 + max([len(header), *(len(split_line(line, separator)) for line in head[start : start + 1])])
    body, numbers = _Body(path, layout.encoding, separator, header, start, label), None
    if mark := layout.decimal or decimal_mark(picked(head[start : start + 20], wanted), separator):
        with suppress(ValueError):  # whatever is wrong, the slow path reads it or names it
            frame = body.numbers(wanted, mark, width)
            numbers = frame[wanted]
    if numbers is None:
        numbers = frame = body.text(wanted, width)
        if len(frame):
            numbers = parse_text(frame[wanted], header, next(iter(clock), None), separator, layout.decimal)
    if len(numbers) < 2:
        raise ValueError("too few samples: there must be two or more rows below the header.")
    values = numbers.to_numpy(dtype=float, copy=True)
    values[np.abs(values) > 1e30] = np.nan  # instruments log an overload as 9.9e37, or as infinity
    if len(empty := np.flatnonzero(np.isnan(values).all(axis=0))):
        raise ValueError(
            f"the column {header[wanted[empty[0]]]} is empty. Choose another, or --exclude the file."
        )
    time = None
    if clock:
        unit = layout.time_unit or time_unit(header[clock[0]], *picked(head[top + 1 : start], clock))
        time = _to_seconds(values[:, -1], header[clock[0]], "s" if numbers.attrs.get("dated") else unit)
    guesses = ((layout.time, clock, "the time"), (layout.run, label, "the run's label"))
    return Table(
        states=[header[i] for i in x],
        inputs=[header[i] for i in u],
        values=values[:, : len(x + u)],
        lines=numbers.index.to_numpy(),
        time=time,
        run=frame[label[0]].replace("", None).ffill().fillna("") if label else None,
        notes=[
            f"Took the column {header[found[0]]} as {role}."
            for given, found, role in guesses
            if found and not given
        ],
    )
