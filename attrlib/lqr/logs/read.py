"""Files and folders of logs to `Trajectories`."""

import glob
import hashlib
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import chain
from numbers import Integral, Real
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from attrlib.arguments import checked
from attrlib.lqr.data import RATE_TOLERANCE, Trajectories
from attrlib.lqr.logs import sampling
from attrlib.lqr.logs.headers import UNITS, Layout, name_key
from attrlib.lqr.logs.sampling import Log
from attrlib.lqr.logs.tables import Table, read_table

MAX_BYTES = 8 * 10**9
AUTO_SEGMENTS = 20
type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def find_logs(paths: Paths) -> list[Path]:
    """Expand globs and folders. A folder gives its .csv and .tsv files, or else its .txt and .mat files."""
    found: list[Path] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(given).expanduser()
        names = [path] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        matches = sorted(map(Path, names))
        files = [match for match in matches if not match.is_dir()]
        for folder in filter(Path.is_dir, matches):
            inside = sorted(file for file in folder.iterdir() if file.is_file() and file.name[0] not in ".~")
            tables = [file for file in inside if file.suffix.lower() in (".csv", ".tsv")]
            files += tables or [file for file in inside if file.suffix.lower() in (".txt", ".mat")]
        if not files:
            raise ValueError(f"Found no logs at {given}. Give files, a glob, or a folder of .csv files.")
        found += files
    return list({file.resolve(): file for file in found}.values())


def _printable(name: str) -> str:
    """A file's name, with any bytes that are not UTF-8 spelt out."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _names(value: str | Sequence[str]) -> list[str]:
    return (
        [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else list(value)
    )


class _Exclusions:
    """Patterns for runs to drop, and which of them have found something."""

    def __init__(self, patterns: str | Sequence[str], root: Path) -> None:
        self.patterns, self.root = (
            list(map(_printable, [patterns] if isinstance(patterns, str) else patterns)),
            root,
        )
        self.used: set[str] = set()

    def hit(self, file: str, *names: str) -> bool:
        """Whether a pattern matches the file, or one of these other names."""
        names = (file, Path(file).name, Path(file).stem, *names)
        hits = {p for p in self.patterns if p in names or any(fnmatchcase(name, p) for name in names)}
        hits |= {p for p in self.patterns if Path(p).resolve() == (self.root / file).resolve()}
        self.used |= hits
        return bool(hits)

    def drops(self, log: Log, *names: str) -> bool:
        label = log.label.removeprefix("run ")
        return bool(self.patterns) and self.hit(log.file, log.run, log.label, label, *names)


class _File(NamedTuple):
    """One log. ``columns`` has its names for the states, the inputs and the disturbances."""

    name: str
    columns: list[list[str]]
    units: list[str]
    notes: list[str]
    runs: list[Log]


def _read(path: Path, layout: Layout, dt: float | None, exclusions: _Exclusions) -> _File | None:
    """An excluded file is read only to recognise its copies, so it may be unreadable, and is then None."""
    name = _printable(path.relative_to(exclusions.root).as_posix())
    try:
        try:
            table = read_table(path, layout)
        except ValueError as error:
            raise ValueError(f"In {name}, {error}") from error
        return _File(name, table.columns, table.units, table.notes, _runs(table, name, dt))
    except ValueError:
        if exclusions.hit(name):
            return None
        raise


def _require_same_columns(files: list[_File]) -> None:
    columns = [list(chain(*file.columns)) for file in files]
    for file, own in zip(files, columns, strict=True):
        if list(map(name_key, own)) != list(map(name_key, columns[0])):
            raise ValueError(
                f"{file.name} has the columns {', '.join(own)}, but {files[0].name} has "
                f"{', '.join(columns[0])}. Choose the same columns in every log."
            )
        for name, ours, theirs in zip(own, file.units, files[0].units, strict=True):
            if ours and theirs and ours != theirs:
                raise ValueError(
                    f"{file.name} gives {name} in {ours}, but {files[0].name} in {theirs}. Convert one of "
                    "them."
                )


def _runs(table: Table, file: str, dt: float | None) -> list[Log]:
    """The table's runs, each on a regular clock."""
    groups = (
        {"": slice(None)}
        if table.run is None
        else table.run.groupby(table.run.to_numpy(), sort=False).indices
    )
    logs = []
    for label, rows in groups.items():
        values = table.values[rows]
        log = Log(file, label and f"run {label.rstrip()}", np.arange(float(len(values))), values, None)
        if table.time is None:
            log = replace(log, time=log.time * (dt or 1), step=dt)
            logs.append(sampling.unclocked(log, table.lines, rows))
        elif np.count_nonzero(~np.isnan(table.time[rows])) > 1:
            logs.append(sampling.regular(replace(log, time=table.time[rows]), len(table.columns[0]), dt))
        else:
            logs.append(log)
    return logs


def _usable(log: Log, states: int) -> bool:
    """Whether the run has one complete step: a full row, and the next row's states."""
    known = ~np.isnan(log.values)
    return bool((known[:-1].all(axis=1) & known[1:, :states].all(axis=1)).any())


def _breaks(log: Log) -> int:
    """The number of stretches of incomplete rows."""
    missing = np.isnan(log.values[:-1].sum(axis=1))
    return int((np.diff(missing, prepend=False) & missing).sum())


def _note(notes: list[str], what: str, names: list[str]) -> None:
    """Note what happened to these runs, if there are any."""
    if names:
        rest = f"; and {len(names) - 8} more" if names[8:] else ""
        notes.append(f"{what}: {'; '.join(names[:8])}{rest}.")


def _distinct(logs: list[Log], exclusions: _Exclusions, notes: list[str]) -> list[Log]:
    """One of each set of identical runs. Excluding any copy excludes them all."""
    copies: dict[bytes, list[Log]] = {}
    for log in logs:
        copies.setdefault(hashlib.sha1(log.values.tobytes(), usedforsecurity=False).digest(), []).append(log)
    twins = [" = ".join(log.run for log in group) for group in copies.values() if group[1:]]
    _note(notes, "Duplicates, each counted once under its first name", twins)
    dropped = {key: [log.run for log in group if exclusions.drops(log)] for key, group in copies.items()}
    _note(notes, "Excluded", [name for group in dropped.values() for name in group])
    return [group[0] for key, group in copies.items() if not dropped[key]]


def _kept(logs: list[Log], states: int, exclusions: _Exclusions, notes: list[str]) -> list[Log]:
    """The runs that have a complete step and are not excluded."""
    kept, short, dropped = [], [], []
    for log in logs:
        if not _usable(log, states):
            short.append(log.run)
        elif exclusions.drops(log, log.name):
            dropped.append(log.name)
        else:
            kept.append(log)
    _note(notes, "No complete step in", short)
    _note(notes, "Excluded", dropped)
    if unused := set(exclusions.patterns) - exclusions.used:
        raise ValueError(
            f"Nothing to exclude matches {min(unused)!r}. Give a file, a run's label or a row's name."
        )
    if not kept:
        raise ValueError(f"Too few samples: no run is left with a complete step. {' '.join(notes)}")
    return kept


def _common_step(logs: list[Log]) -> float | None:
    """The median run's time step, or None if no run has a clock."""
    timed = sorted((log.step, log.run) for log in logs if log.step is not None)
    if timed and timed[-1][0] > (1 + RATE_TOLERANCE) * timed[0][0]:
        raise ValueError(
            f"Mixed sample rates: {timed[0][1]} has a time step of {timed[0][0]:.3g} s and {timed[-1][1]} of "
            f"{timed[-1][0]:.3g} s. Resample with --dt {timed[-1][0]:.3g}, or audit them apart."
        )
    return float(f"{timed[len(timed) // 2][0]:.6g}") if timed else None


@checked
def read_logs(
    paths: Paths,
    states: str | Sequence[str],
    inputs: str | Sequence[str],
    time: str | None = None,
    *,
    disturbances: str | Sequence[str] = (),
    run: str | None = None,
    dt: float | None = None,
    segment: float | Literal["auto"] | None = None,
    lags: int = 0,
    exclude: str | Sequence[str] = (),
    time_unit: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Trajectories:
    """Read delimited text or .mat logs. Each is a run, unless a ``run`` column or ``segment`` divides it.

    Columns are given by name, by glob or by number, from 1. ``disturbances`` are measured inputs that cannot
    be commanded. The input on a row acts from that row until the next. ``dt`` resamples. ``segment`` cuts
    runs into stretches of that many seconds (rows, if there is no time); ``"auto"`` cuts only a lone run,
    into 20. ``lags`` appends that many past outputs and inputs to the state. ``exclude`` drops runs by file,
    label or name. The result's ``notes`` list the gaps and duplicates found.
    """
    files, states, inputs = find_logs(paths), _names(states), _names(inputs)
    if not (files and states and inputs):
        raise ValueError("paths, states and inputs must each name at least one log or column.")
    durations = [value for value in (dt, None if segment == "auto" else segment) if value is not None]
    if not all(isinstance(value, Real) and 0 < value < np.inf for value in durations):
        raise ValueError(f"dt and segment must be positive numbers, not {dt!r} and {segment!r}.")
    if not isinstance(lags, Integral) or lags < 0:
        raise ValueError(f"lags must be a whole number of at least 0, not {lags!r}.")
    if time_unit not in (None, *UNITS) or decimal not in (None, ".", ","):
        raise ValueError(f"time_unit must be one of {', '.join(UNITS)}, and decimal a point or a comma.")
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise ValueError(
            f"The logs hold {size / 1e9:.1f} GB, past the limit of {MAX_BYTES / 1e9:g} GB. Audit fewer."
        )
    try:
        "".encode(encoding)
    except LookupError as error:
        raise ValueError(f"Unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from error
    absolute = [Path(os.path.normpath(file.absolute())) for file in files]
    exclusions = _Exclusions(exclude, Path(os.path.commonpath([file.parent for file in absolute])))
    layout = Layout(states, inputs, _names(disturbances), time, run, time_unit, decimal, encoding)
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1) if size > 1e7 else 1) as pool:
        loaded = [file for file in pool.map(lambda p: _read(p, layout, dt, exclusions), absolute) if file]
    if not loaded:
        raise ValueError("Every run is excluded. Exclude fewer.")
    first = loaded[0]
    _require_same_columns(loaded)

    notes = list(dict.fromkeys(note for file in loaded for note in file.notes))
    logs = _distinct([log for file in loaded for log in file.runs], exclusions, notes)
    step, (n, m, d) = _common_step(logs), map(len, first.columns)
    if step is None:
        notes.append("There is no time column (--time), so rows are taken as evenly spaced.")
    split = [f"{log.run} ({count})" for log in logs if (count := _breaks(log))]
    _note(notes, "Split at gaps in time or missing values, with each run's pieces scored together", split)
    if segment == "auto" and len(logs) == 1:
        logs = sampling.cut(logs[0], max(10, len(logs[0].time) // AUTO_SEGMENTS))
        notes.append(f"Cut the one run into {len(logs)} segments. Choose their length with --segment.")
    elif segment is not None and segment != "auto":
        logs = [part for log in logs for part in sampling.cut(log, max(1, round(segment / (step or 1))))]
    kept = _kept(logs, n, exclusions, notes)
    return Trajectories(
        [log.values[:, :n] for log in kept],
        [log.values[:-1, n : n + m] for log in kept],
        names=[log.name for log in kept],
        state_names=first.columns[0],
        input_names=first.columns[1],
        disturbances=[log.values[:-1, n + m :] for log in kept if d],
        disturbance_names=first.columns[2],
        dt=step,
        times=[log.time + (step is None) for log in kept],
        units=[max(units) for units in zip(*(file.units for file in loaded), strict=True)],
        notes=notes,
    ).lagged(lags)
