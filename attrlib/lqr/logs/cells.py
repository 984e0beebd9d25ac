"""Cells of text to numbers, seconds and labels, however a logger or a spreadsheet spells them."""

import re
import threading
import unicodedata
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from attrlib.lqr.data import Array

MISSING = r"(?i)[-—–?]*|n/?a|nan|null|none|#(n/a|div/0!|value!|num!|ref!|name\?)"
#: The commonest of those, which pandas can skip at full speed.
MISSING_CELLS = ["-", "--", "?", "—", "–", "#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?"]
_CLOCK = r"(?i)^(?:(?P<hour>\d+):)?(?P<minute>\d+):(?P<second>\d\d(?:\.\d*)?)(?: ?(?P<half>[ap])\.? ?m\.?)?$"
#: What follows a time's first colon: the marks that may stand there, or what its digits are worth in seconds.
_FIELDS: list = [[600.0, 60.0], b":", [10.0, 1.0], b".,", *([0.1**i] for i in range(1, 10))]
_SWITCHES = dict.fromkeys(["True", "TRUE", "true"], "1") | dict.fromkeys(["False", "FALSE", "false"], "0")
_WARNINGS = threading.Lock()  # files are read on several threads, and the warning filters are global


def _grouped(mark: str) -> str:
    """A number whose thousands are set off by ``mark``."""
    return rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[{'.' if mark == ',' else ','}]\d*)?"


def decimal_mark(cells: Sequence[str], separator: str) -> str | None:
    """The decimal mark that the cells imply, or None if every comma could as well set off thousands."""
    numbers = [cell for cell in cells if re.fullmatch(r"[-+\d.,eE]+", cell)]
    votes = {m: sum(m in cell and not re.fullmatch(_grouped(m), cell) for cell in numbers) for m in ".,"}
    if any(votes.values()):
        return "," if votes[","] > votes["."] else "."
    if not any("," in cell for cell in numbers):
        return "."
    return "," if separator == ";" else None


def settles_mark(cell: str) -> bool:
    """Whether this number has a mark that cannot set off thousands."""
    return bool(re.fullmatch(r"[-+\d]*[.,][\d.,eE+-]*", cell)) and not any(
        re.fullmatch(_grouped(m), cell) for m in ".,"
    )


def thousands_in_doubt(values: Array) -> bool:
    """Whether a column reads like 802 beside 1.538: whole hundreds, and small numbers of three decimals."""
    size = np.abs(values[~np.isnan(values)])
    parts = size[size % 1 > 0]
    if (
        not len(parts)
        or parts.min() < 1
        or size.max() >= 1000
        or (np.abs(1000 * parts - np.round(1000 * parts)) > 1e-6).any()
    ):
        return False
    return bool(size[size % 1 == 0].max(initial=0) >= max(100, 2 * parts.max()))


def parse_label(cell: str) -> str | None:
    """A run's label, or None. A space follows it, or pandas would take the labels None and NA as missing."""
    label = " ".join(unicodedata.normalize("NFC", cell).split())
    return None if label.lower() in ("", "nan") else f"{label} "


def _tidy(column: pd.Series) -> pd.Series:
    """Plain signs and digits, 1 and 0 for true and false, and an empty cell for a missing value."""
    text = column.fillna("").str.normalize("NFKC").str.replace("−", "-").str.strip(" \t'\u200b")
    text = text.str.replace(
        r"^([-+]?\d{1,3})((?:[ '’]\d{3})+(?:[.,]\d*)?)$", lambda m: re.sub("[ '’]", "", m[0]), regex=True
    )
    return text.mask(text.str.fullmatch(MISSING), "").replace(_SWITCHES)


def _numbers(text: pd.Series, mark: str) -> pd.Series:
    other = "." if mark == "," else ","
    text = text.mask(text.str.fullmatch(_grouped(other)), text.str.replace(other, ""))
    return pd.to_numeric(
        text.mask(text.str.contains(other, regex=False)).str.replace(",", "."), errors="coerce"
    )


def _clock_seconds(parts: pd.DataFrame, name: str) -> pd.Series:
    """Times without a date, which go round at midnight, or at the hour if they are minutes and seconds."""
    hours, minutes, rest = (parts[field].astype(float) for field in ("hour", "minute", "second"))
    twelve = parts["half"].notna()
    if hours.isna().all() and not twelve.any() and not parts["second"].str.contains(".", regex=False).any():
        raise ValueError(f"{name} could be hours:minutes or minutes:seconds. Write it as hh:mm:ss.")
    total = 3600 * hours.fillna(0) + 60 * minutes + rest
    total = total.mask(twelve & hours.isna(), 60 * total)  # 11:59 PM has no seconds
    total = total.mask(twelve, total % 43200 + 43200 * parts["half"].isin(["p", "P"]))
    period = 3600 if hours.isna().all() and not twelve.any() and minutes.max() < 60 else 86400
    total[:] = np.unwrap(total, discont=period * 23 / 24, period=period)
    return total - total.min()


def seconds(text: pd.Series, name: str) -> pd.Series:
    """Date-times or clock times, as seconds from the first. NaN where a cell is neither.

    Parsing is slow, so the last fields are cut out as digits, and the rest is parsed only where it changes.
    """
    try:
        raw = np.asarray(text).astype("S")
    except UnicodeEncodeError:
        return _parse_times(text.fillna(""), name)
    colon = np.strings.find(raw, b":")
    chars, total, live = raw.view(np.uint8), np.zeros(len(raw)), colon > 0
    # With no date, the minutes must stay, for they tell what kind of clock this is.
    bare = int(colon[live.argmax()] < 6)
    at = np.arange(len(raw)) * raw.itemsize + colon + 1 + 2 * bare
    room = raw.itemsize - colon - 1 - 2 * bare
    for field in _FIELDS[bare:]:
        mark = isinstance(field, bytes)
        found = [chars.take(at + i, mode="clip") for i in range(1 if mark else len(field))]
        room -= len(found)
        for char in found:
            live &= (room >= 0) & ((char == field[0]) | (char == field[-1]) if mark else char - 48 < 10)
        if not live.any():
            break
        for i, char in enumerate(() if mark else found):
            total += field[i] * ((char - 48) * live)
            chars[at[live] + i] = 48
        at += len(found)
    new = np.append(True, raw[1:] != raw[:-1])
    rest = pd.Series(raw[new].astype(str)).replace("nan", "")
    total += _parse_times(rest, name).to_numpy()[new.cumsum() - 1]
    return pd.Series(total - np.fmin.reduce(total), text.index)


def is_dated(cells: pd.Series) -> bool:
    """Whether most of these are dates or clock times."""
    return cells.str.contains(r"\d[-/:T]\d").mean() > 0.5


def _parse_times(text: pd.Series, name: str) -> pd.Series:
    text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    parts = text.str.extract(_CLOCK)
    if (parts["second"].notna() | (text == "")).mean() > 0.5:
        return _clock_seconds(parts.dropna(subset="second"), name).reindex(text.index)
    readings = [pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)]
    if readings[0].isna().mean() > 0.5:
        with _WARNINGS, warnings.catch_warnings(action="ignore"):
            readings = [pd.to_datetime(text, dayfirst=d, errors="coerce", utc=True) for d in (True, False)]
    first, *others = sorted(((r - r.min()).dt.total_seconds() for r in readings), key=lambda r: -r.count())
    if any(other.count() == first.count() and not other.equals(first) for other in others):
        raise ValueError(
            f"{name} could have the day or the month first ({text.iloc[0]}). Write it as 2024-02-01."
        )
    return first


def parse_text(
    frame: pd.DataFrame, header: list[str], clock: int | None, separator: str, mark: str | None
) -> pd.DataFrame:
    """The slow path, for columns that are not plain numbers. The index of ``frame`` is the line number."""
    frame = frame.apply(_tidy)
    cells = frame.to_numpy().ravel()
    if (mark := mark or decimal_mark(cells, separator)) is None:
        example = next(cell for cell in cells if "," in cell)
        raise ValueError(
            f"the comma in {example} could mark decimals or thousands. Pass --decimal , or --decimal ."
        )
    parsed = frame.apply(_numbers, mark=mark)
    if clock is not None and is_dated(frame[clock]):
        parsed[clock] = seconds(frame[clock], header[clock])
        parsed.attrs["dated"] = True
    if len(unread := np.argwhere((parsed.isna() & (frame != "")).to_numpy())):
        row, column = unread[0]
        raise ValueError(
            f"line {frame.index[row]} has {frame.iloc[row, column][:40]!r} in the number column "
            f"{header[frame.columns[column]]}. Correct it, or empty the cell to mark it as missing."
        )
    return parsed
