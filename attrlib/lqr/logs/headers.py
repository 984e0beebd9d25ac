"""Finding a log's header, and the user's columns in it. Errors are phrased to follow the file's name."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import chain, product
from typing import NamedTuple

import numpy as np

UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0, "day": 86400.0}
SEPARATORS = (",", ";", "\t", "|", " ")
SPELLINGS = {
    "s": "s|sec(ond)?s?",
    "ms": "ms|msecs?|millis|millisec(ond)?s?",
    "us": "[uµμ](s|secs?)|micros|microsec(ond)?s?",
    "ns": "ns|nsecs?|nanos|nanosec(ond)?s?",
    "min": "min(ute)?s?",
    "h": "h|hrs?|hours?",
    "day": "days?",
}
USUAL_TIME = rf"%?(t|(?i:time|time_?stamp|date_?time))([_(\[/](?i:{'|'.join(SPELLINGS.values())})[)\]]?)?"
USUAL_RUN = r"(?i:(run|trajectory|episode|trial)(_?id)?)"


class Layout(NamedTuple):
    """What the user says about the files: the arguments of `read_logs` with these names."""

    states: Sequence[str]
    inputs: Sequence[str]
    disturbances: Sequence[str]
    time: str | None
    run: str | None
    time_unit: str | None
    decimal: str | None
    encoding: str

    @property
    def patterns(self) -> list[str]:
        """Every column that was asked for."""
        return [*self.states, *self.inputs, *self.disturbances, *filter(None, (self.time, self.run))]


def name_key(name: str) -> str:
    """A column's name without what people vary: case, spaces, quotes and invisible marks."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).strip("#\"'\ufeff\u200b")


def _match(pattern: str, header: list[str]) -> list[int]:
    """The columns of this name: exactly; else but for case and spaces, or for a unit; else as a glob."""
    key, keys = name_key(pattern), [name_key(name) for name in header]
    tests = (
        [name.strip() == pattern for name in header],
        [k == key for k in keys],
        [re.sub(r"[(\[].*[)\]]$", "", k) == key for k in keys],
        [bool(name) and fnmatchcase(name.strip(), pattern) for name in header],
        [bool(k) and fnmatchcase(k, key) for k in keys],
    )
    found: list[int] = next((np.flatnonzero(test).tolist() for test in tests if any(test)), [])
    # Natural order, so that a pattern gives the same columns however each file arranges them.
    return sorted(found, key=lambda i: re.sub(r"\d+", lambda digits: digits[0].zfill(9), keys[i]))


def split_line(line: str, separator: str) -> list[str]:
    """The cells of one line."""
    line = line.strip().lstrip("# ") if separator == " " else line
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])


def unit(name: str, below: str) -> str:
    """A column's unit: the cell below its name, or the end of a name such as T (K), T/K or T_K."""
    suffix = re.search(r"[(\[/]([^(\[]+)$|_(mm|cm|m|deg|rad|rpm|[cfk]|m?[va])$", name.strip(), re.IGNORECASE)
    text = below or (suffix[1] or suffix[2] if suffix else "")
    return re.sub(r"[\s()\[\]°]|(?i:deg_?(?=[cfk]\W*$))", "", unicodedata.normalize("NFKC", text))


def is_numeric(cell: str) -> bool:
    """Whether a cell looks like a number or a time, in any spelling."""
    return bool(re.match(r"\W*\d[^a-zA-Z]*($|[eET])", cell))


def _numbered(head: list[str], widest: int) -> tuple[int, str, list[str]] | None:
    """The line above the first row of numbers, its separator, and 1, 2, 3, … as a header."""
    for (number, line), separator in product(enumerate(head), ";\t|, "):
        cells = split_line(line, separator) if line.strip()[:1] not in "#%" else []
        if len(cells) >= widest and 2 * sum(map(is_numeric, cells)) > len(cells):
            names = [cell for cell in cells if cell]
            if any(names == [str(first + i) for i in range(len(names))] for first in (0, 1)):
                return None  # a header after all, such as pandas writes for an array
            return number - 1, separator, [str(i + 1) for i in range(len(cells))]
    return None


def find_header(head: list[str], patterns: list[str]) -> tuple[int, str, list[str]]:
    """The first line that holds every wanted column: its number from 0, its separator and its cells."""
    if all(map(str.isdecimal, patterns)) and (numbered := _numbered(head, max(map(int, patterns)))):
        return numbered
    best: tuple[tuple[int, int], list[str]] = ((-1, 0), [])
    for number, line in enumerate(head):
        for separator in SEPARATORS:
            header = split_line(line, separator)
            found = sum(bool(_match(pattern, header)) for pattern in patterns)
            below = next((text for text in head[number + 1 :] if re.search(r"\d", text)), line)
            if found == len(patterns) and (separator != " " or len(split_line(below, " ")) == len(header)):
                return number, separator, header
            if separator != " " or found > 1:
                best = max(best, ((found, len(header) > 1), header), key=lambda pair: pair[0])
    if any("\0" in line for line in head):
        raise ValueError("this is not UTF-8 text. Save it as CSV, or name its encoding (--encoding utf-16).")
    if not best[1]:
        raise ValueError("the file is empty. Remove it, or leave it out with --exclude.")
    missing = ", ".join(pattern for pattern in patterns if not _match(pattern, best[1]))
    hint = " With no header, give every column by its number, from 1." * any(map(is_numeric, best[1]))
    raise ValueError(f"no column {missing}. The columns are: {', '.join(filter(None, best[1]))[:600]}.{hint}")


def choose_columns(header: list[str], layout: Layout) -> list[list[int]]:
    """The columns of the states, the inputs, the disturbances, the time and the run's label."""
    patterns = (layout.states, layout.inputs, layout.disturbances)
    named = [
        i for pattern in chain(*patterns) if not re.search(r"[*?]", pattern) for i in _match(pattern, header)
    ]
    free = [(i, name.replace(" ", "")) for i, name in enumerate(header) if i not in named]
    clock, label = (
        _match(name, header) if name else [i for i, cell in free if re.fullmatch(usual, cell)][:1]
        for name, usual in ((layout.time, USUAL_TIME), (layout.run, USUAL_RUN))
    )
    # A glob such as T* must not sweep up the time.
    x, u, d = (
        [i for p in group for i in _match(p, header) if i in named or i not in clock + label]
        for group in patterns
    )
    names = [header[i] for i in x + u + d + clock + label]
    doubled = [name for name in names if names.count(name) > 1] + [header[i] for i in clock[1:] + label[1:]]
    if doubled:
        raise ValueError(
            f"the column {doubled[0]} appears twice, or is chosen twice. Give each one name and one role."
        )
    if not (x and u):
        raise ValueError(
            f"no column is left for the states or the inputs. The columns are: {', '.join(header)}."
        )
    return [x, u, d, clock, label]


def time_unit(*texts: str) -> str | None:
    """The unit with which the first such text ends, as in ``time_ms``. A "time of day" names no unit."""
    for text, (unit, spelling) in product(texts, SPELLINGS.items()):
        if re.search(rf"(?i)(^|(?<!of)[\W_])({spelling})\W*$", text):
            return unit
    return None
