"""One logged run, put on a regular clock. A row of NaN stands wherever the record breaks."""

from dataclasses import dataclass, replace

import numpy as np

from attrlib.lqr.data import Array, Mask

JITTER = 0.25  # a step may differ from the run's usual step by this share


@dataclass(frozen=True)
class Log:
    """A run's rows (states, then inputs) and their times. Without a clock, the times are row numbers."""

    file: str
    label: str
    time: Array
    values: Array
    step: float | None

    @property
    def run(self) -> str:
        """The file, and the run's label if it has one."""
        return f"{self.file} {self.label}".strip()

    @property
    def name(self) -> str:
        """The run and its time range."""
        start, end = np.fmin.reduce(self.time), np.fmax.reduce(self.time)
        if self.step is None:
            return f"{self.run} rows {start + 1:.0f}-{end + 1:.0f}"
        digits = max(0, int(np.ceil(-np.log10(max(1.1 * self.step, (end - start) / 25)))))
        return f"{self.run} {start:.{digits}f}-{end:.{digits}f}s"


def _with_breaks(log: Log, after: Mask) -> Log:
    where = np.flatnonzero(after) + 1
    if not len(where):
        return log
    return replace(
        log, time=np.insert(log.time, where, np.nan), values=np.insert(log.values, where, np.nan, axis=0)
    )


def unclocked(log: Log, lines: np.ndarray, rows: slice | np.ndarray) -> Log:
    """Break a run that has no clock wherever other lines interrupt it, as nothing says that it carried on.

    ``rows`` picks the run out of the file's ``lines``. Double spacing and interleaved runs are not breaks.
    """
    steps = np.diff(lines[rows])
    if not len(steps) or np.median(np.diff(np.searchsorted(lines, lines[rows]))) > 1:
        return log
    return _with_breaks(log, steps > np.median(steps))


def regular(log: Log, states: int, dt: float | None) -> Log:
    """Break a timed run at its gaps and, given ``dt``, resample it."""
    kept = ~np.isnan(log.time)
    repeats = np.flatnonzero(np.diff(log.time) == 0) + 1  # a row written twice is one sample
    kept[repeats[(log.values[repeats] == log.values[repeats - 1]).all(axis=1)]] = False
    time, values = (log.time, log.values) if kept.all() else (log.time[kept], log.values[kept])
    if len(time) < 2:
        return replace(log, time=time, values=values)
    if (np.diff(time) < 0).mean() > 0.9:  # newest first
        time, values = time[::-1], values[::-1]
    steps = np.diff(time)
    if (steps > 0).mean() < 0.7:
        raise ValueError(
            f"In {log.run}, time often stands still or runs backwards. Sort the rows, log the "
            "time with more digits, or name the column that tells the runs apart (--run)."
        )
    usual = float(np.quantile(steps[steps > 0], 0.5, method="lower"))
    odd = np.abs(steps / usual - 1) > JITTER
    log = replace(log, time=time, values=values, step=float(steps[~odd].mean()))
    if dt is not None:
        if dt < 0.95 * usual:
            raise ValueError(
                f"{log.run} has a sample every {usual:.3g} s. A --dt of {dt:g} would invent data."
            )
        return _resample(log, states, dt, longest=max(dt, usual) * (1 + JITTER))
    if odd.mean() > 1 / 3 or (len(odd) >= 10 and np.convolve(odd, np.ones(10), "valid").max() == 10):
        raise ValueError(
            f"Mixed sample rates in {log.run}: its time steps are both {usual:.3g} s and "
            f"{np.median(steps[odd]):.3g} s. Resample with --dt, at the longer step or more."
        )
    return _with_breaks(log, odd)


def _resample(log: Log, states: int, dt: float, longest: float) -> Log:
    """States are interpolated. Inputs are taken as held between samples, and averaged over each new step."""
    complete = ~np.isnan(log.values).any(axis=1)
    time, values = log.time[complete], log.values[complete]
    cuts = np.flatnonzero((np.diff(time) > longest) | (np.diff(time) <= 0)) + 1
    pieces = [np.full((1, 1 + values.shape[1]), np.nan)]
    for t, rows in zip(np.split(time, cuts), np.split(values, cuts), strict=True):
        if len(t) < 2:
            continue
        grid = t[0] + dt * np.arange(int((t[-1] - t[0]) / dt + 0.01) + 1)
        area = np.vstack([0 * rows[:1, states:], np.cumsum(rows[:-1, states:] * np.diff(t)[:, None], axis=0)])
        x = [np.interp(grid, t, column) for column in rows[:, :states].T]
        widths = np.diff(grid.clip(max=t[-1]))
        u = [np.diff(np.interp(grid, t, column)) / widths for column in area.T]
        pieces += [np.column_stack([grid, *x, np.vstack([np.transpose(u), rows[-1, states:]])]), pieces[0]]
    table = np.vstack(pieces[1:-1] or pieces)
    return replace(log, time=table[:, 0], values=table[:, 1:], step=dt)


def cut(log: Log, steps: int) -> list[Log]:
    """Segments of ``steps`` transitions. They share their end rows, and a short tail joins the last."""
    edges = [*range(0, max(1, len(log.time) - 1 - steps // 2), steps), len(log.time) - 1]
    spans = [slice(start, end + 1) for start, end in zip(edges, edges[1:], strict=False)]
    return [replace(log, time=log.time[span], values=log.values[span]) for span in spans]
