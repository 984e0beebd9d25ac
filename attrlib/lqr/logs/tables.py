"""One file, as people save it, to columns of numbers."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import scipy.io

from attrlib.lqr.data import Array
from attrlib.lqr.logs.cells import (
    MISSING,
    MISSING_CELLS,
    decimal_mark,
    is_dated,
    parse_label,
    parse_text,
    seconds,
    settles_mark,
    thousands_in_doubt,
)
from attrlib.lqr.logs.headers import (
    UNITS,
    Layout,
    choose_columns,
    find_header,
    is_numeric,
    split_line,
    time_unit,
    unit,
)

HEAD_LINES, DATE_BYTES = 200, 36
_is_missing = re.compile(MISSING).fullmatch


@dataclass
class Table:
    """The chosen columns of a file.

    ``values`` holds the states, inputs and disturbances, which ``columns`` names. ``time`` is in seconds, and
    ``lines`` gives each row's line number.
    """

    columns: list[list[str]]
    units: list[str]
    values: Array
    lines: np.ndarray
    time: Array | None
    run: pd.Series | None
    notes: list[str]


def _to_seconds(time: Array, name: str, unit: str | None) -> Array:
    """With no ``unit`` the times are seconds, unless their size suggests otherwise."""
    first, steps = np.nanmin(time), np.abs(np.diff(time[~np.isnan(time)][:1000]))
    step = np.median(steps[steps > 0]) if steps.any() else 0
    if not unit and 36_526 < first < 73_051 and 0 < step < 9e-4:  # 2000 to 2100
        raise ValueError(
            f"{name} could be seconds or a spreadsheet's dates. Pass --time-unit s or --time-unit day."
        )
    if not unit and 1e18 < first < 4e18:  # only nanoseconds since 1970 come to this, as ROS writes them
        unit = "ns"
    if not unit and first > 1e11:  # thousands of years
        raise ValueError(f"{name} is too large for seconds ({first:.3g}). Pass --time-unit ms, us or ns.")
    # A logger's stamp may count milliseconds or microseconds since it started.
    usual = step % 60 == 0 and 86400 % step == 0 or 1e9 < first < 4e9 and step < 1000 if step > 0 else True
    if not unit and not usual and step >= (2 if "stamp" in name.lower() else 1000):
        raise ValueError(f"{name} steps by {step:g}, and names no unit. Pass --time-unit s, ms, us or ns.")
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

    def numbers(self, wanted: list[int], dated: list[int], mark: str, width: int) -> pd.DataFrame:
        """The fast path, for ``wanted`` columns that hold plain numbers, or times if they are ``dated``."""
        types = dict.fromkeys(wanted, "float") | dict.fromkeys(dated, f"S{DATE_BYTES}")
        frame = self._load(width, decimal=mark, dtype=types, na_values=dict.fromkeys(wanted, MISSING_CELLS))
        for i in dated:  # as bytes, since a Python string for each would double the time
            cells, frame[i] = frame[i].to_numpy(), seconds(frame[i], self.header[i])
            unread = (cell.decode() for cell in cells[frame[i].isna()])
            if cells.view(np.uint8)[DATE_BYTES - 1 :: DATE_BYTES].any() or not all(map(_is_missing, unread)):
                raise ValueError("some cell is too long, or is no time")
            frame.attrs["dated"] = True
        return self._checked(frame)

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
            if not _is_missing(first) and 2 * sum(map(is_numeric, cells)) <= len(cells)
        ]
        frame = frame[frame[wanted[0]] != self.header[wanted[0]]].drop(comments, errors="ignore")
        return self._checked(frame.mask(frame == "")).fillna("")

    def _load(self, width: int, **options: Any) -> pd.DataFrame:
        try:
            with self.path.open(encoding=self.encoding, errors="replace") as file:
                for _ in range(self.start):  # pandas would skip by records, which a quote in a title prolongs
                    file.readline()
                frame = pd.read_csv(
                    file, sep=r"\s+" if self.separator == " " else self.separator, names=range(width),
                    index_col=False, skipinitialspace=True, skip_blank_lines=False, low_memory=False,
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


def _read_text(path: Path, layout: Layout) -> tuple[list[str], list[str], pd.DataFrame]:
    """The header, the row of units or empty cells, and the chosen columns by their number."""
    with path.open(encoding=layout.encoding, errors="replace") as file:
        head = [
            line.lstrip("\ufeff") for line in islice(iter(lambda: file.readline(1 << 20), ""), HEAD_LINES)
        ]
    top, separator, header = find_header(head, layout.patterns)
    header = [name.strip("# \t") for name in header]
    x, u, d, clock, label = choose_columns(header, layout)
    wanted = x + u + d + clock

    def picked(lines: list[str], columns: Iterable[int]) -> list[str]:
        rows = (split_line(line, separator) for line in lines if not line.startswith("#"))
        return [row[i] for row in rows for i in columns if i < len(row)]

    numeric = (i for i in range(top + 1, len(head)) if any(map(is_numeric, picked([head[i]], wanted))))
    start = next(numeric, top + 1)  # past any row of units
    # One column to spare catches a row with too many cells.
    width = 1 + max([len(header), *(len(split_line(line, separator)) for line in head[start : start + 1])])
    body, first = _Body(path, layout.encoding, separator, header, start, label), head[start : start + 20]
    frame = pd.DataFrame()
    if mark := layout.decimal or decimal_mark(picked(first, wanted), separator):
        with suppress(ValueError):  # whatever is wrong, the slow path reads it or names it
            frame = body.numbers(
                wanted, clock * int(is_dated(pd.Series(picked(first, clock), dtype=str))), mark, width
            )
    if frame.empty and len(frame := body.text(wanted, width)):
        numbers = parse_text(frame[wanted], header, next(iter(clock), None), separator, layout.decimal)
        frame[wanted], frame.attrs = numbers, numbers.attrs
    if separator != "," and not layout.decimal and not any(map(settles_mark, picked(head[start:], wanted))):
        for i in (i for i in x + u + d if len(frame) and thousands_in_doubt(frame[i].to_numpy())):
            raise ValueError(
                f"{header[i]} has whole hundreds beside numbers such as "
                f"{frame[i][frame[i] % 1 > 0].iloc[0]:.3f}, whose mark "
                "could set off thousands. Name the decimal mark, with --decimal , or --decimal ."
            )
    below = [
        next((cell for cell in picked(head[top + 1 : start], [i]) if not _is_missing(cell)), "")
        for i in range(len(header))
    ]
    return header, below, frame


def _read_mat(path: Path, layout: Layout) -> tuple[list[str], list[str], pd.DataFrame]:
    """Likewise for MATLAB's variables and their fields. A matrix y has the columns y1, y2, …"""
    try:
        pending = list(scipy.io.loadmat(path, simplify_cells=True).items())
    except Exception as error:  # SciPy raises a dozen kinds
        raise ValueError(f"this is no MATLAB file that SciPy reads ({error}). Save it with -v7.") from error
    columns = {}
    for name, value in pending:
        if isinstance(value, dict):
            pending += [(f"{name}.{field}", item) for field, item in value.items()]
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim == 1:
            columns[name] = value.astype(float)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim == 2:
            pending += [
                (f"{name}{i}", row)
                for i, row in enumerate(value.T if len(value) > len(value.T) else value, 1)
            ]
    if not columns:
        raise ValueError("there is no vector or matrix of numbers. Save each signal as one.")
    header = list(columns)
    find_header([",".join(header)], layout.patterns)  # refuses a missing column
    *_, label = groups = choose_columns(header, layout)
    chosen = {i: columns[header[i]] for i in chain(*groups)}
    if len({len(column) for column in chosen.values()}) > 1:
        lengths = ", ".join(f"{header[i]} has {len(column)}" for i, column in chosen.items())
        raise ValueError(f"the columns differ in length: {lengths}. Save them with a row for each sample.")
    frame = pd.DataFrame(chosen | {i: [parse_label(f"{value:g}") for value in chosen[i]] for i in label})
    return header, [""] * len(header), frame


def read_table(path: Path, layout: Layout) -> Table:
    """Read the chosen columns. Errors are phrased to follow the file's name."""
    header, below, frame = (_read_mat if path.suffix.lower() == ".mat" else _read_text)(path, layout)
    *groups, clock, label = choose_columns(header, layout)
    signals = list(chain(*groups))
    if len(frame) < 2:
        raise ValueError("too few samples: there must be two or more rows below the header.")
    values = frame[signals + clock].to_numpy(dtype=float, copy=True)
    values[np.abs(values) > 1e30] = np.nan  # instruments log an overload as 9.9e37, or as infinity
    if len(empty := np.flatnonzero(np.isnan(values).all(axis=0))):
        raise ValueError(
            f"the column {header[(signals + clock)[empty[0]]]} is empty. Choose another, or --exclude the "
            "file."
        )
    time = None
    for i in clock:
        given = "s" if frame.attrs.get("dated") else layout.time_unit or time_unit(header[i], below[i])
        time = _to_seconds(values[:, -1], header[i], given)
    guesses = ((layout.time, clock, "the time"), (layout.run, label, "the run's label"))
    return Table(
        columns=[[header[i] for i in group] for group in groups],
        units=[unit(header[i], below[i]) for i in signals],
        values=values[:, : len(signals)],
        lines=frame.index.to_numpy(),
        time=time,
        run=frame[label[0]].replace("", None).ffill().fillna("") if label else None,
        notes=[
            f"Took the column {header[found[0]]} as {role}."
            for given, found, role in guesses
            if found and not given
        ],
    )
