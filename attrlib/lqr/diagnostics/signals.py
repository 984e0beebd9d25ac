"""Faults that show in the signals themselves: spikes, jumps, stuck sensors and runs far from the rest.

Each test compares a run with the `standard` that the runs set together, so none needs a model that fits.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from attrlib.lqr.data import Array, Mask, Trajectories
from attrlib.lqr.diagnostics.choice import surprises

UNUSUAL, FAR = 4, 10  # multiples of the standard


class Fault(NamedTuple):
    """What is wrong with a run, in these columns, from one row to another. ``whole`` condemns all of it."""

    run: int
    columns: list[int]
    first: int
    last: int
    cause: str
    whole: bool = True


def standard(values: Array) -> Array:
    """The largest value among the lowest three quarters of the runs, so that a few faults cannot set it."""
    return np.sort(values, axis=0)[3 * (len(values) - 1) // 4]


def _sample(rows: Array) -> Array:
    """Some of the complete rows, evenly spread."""
    rows = rows[:: 1 + len(rows) // 1000]
    return kept if len(kept := rows[~np.isnan(rows).any(axis=1)]) else np.nan_to_num(rows[:1])


class _Sizes(NamedTuple):
    """For each column of a run: a large and its largest step, its repeats, its middle and its span."""

    large: Array
    largest: Array
    repeats: Array
    middle: Array
    span: Array


def _sizes(rows: Array) -> _Sizes:
    steps = np.abs(np.diff(rows, axis=0))
    some, values = np.sort(_sample(steps), axis=0), np.sort(_sample(rows), axis=0)
    digit = np.where(some > 0, some, some[-1]).min(axis=0) * ((some > 0).sum(axis=0) > 4)
    low, middle, high = values[[len(values) // 20, len(values) // 2, -1 - len(values) // 20]]
    large = np.maximum(some[max(len(some) // 2, min(19 * len(some) // 20, len(some) - 8))], digit)
    return _Sizes(large, np.nan_to_num(np.fmax.reduce(steps)), (steps == 0).sum(axis=0), middle, high - low)


def _reach(sizes: _Sizes, moving: Mask) -> Array:
    """How far each run takes each column from the middle of the runs."""
    return np.abs(sizes.middle - np.median(sizes.middle[moving], axis=0)) + sizes.span / 2


def _excursions(x: Array, large: Mask, wild: Mask) -> tuple[list[tuple[int, int]], list[int]]:
    """The stretches in which a signal leaps away and back, and the rows to which it leaps for good."""
    stretches, jumps, pending = [], [], np.flatnonzero(large).tolist()
    edge = np.isnan(np.concatenate([[np.nan], x, [np.nan]]))  # edge[t + 1] says that row t is missing
    while pending:
        if not wild[t := pending.pop(0)]:
            continue
        back = (i for i, s in enumerate(pending[:50]) if abs(x[s + 1] - x[t]) < abs(x[t + 1] - x[t]) / 2)
        if (i := next(back, None)) is not None:
            stretches.append((t + 1, pending[i]))
            del pending[: i + 1]
        elif edge[t + 3]:
            stretches.append((t + 1, t + 1))
        elif edge[t] and not large[t + 1]:
            stretches.append((t, t))
        else:
            jumps.append(t + 1)
    return stretches, jumps


def _leaps(data: Trajectories, k: int, limits: Array, largest: Array, errors: Array) -> list[Fault]:
    """Spikes and jumps. A state's step is wild past its limit, and an input's only if no run has the like.

    ``errors`` are the states' one-step errors under a rough model. A step that it foresees is no fault.
    """
    rows, faults = data.rows(k), []
    for j in range(rows.shape[1]):
        x, size = rows[:, j], np.abs(np.diff(rows[:, j]))
        wild = size > limits[j]
        if j < data.n:  # a fast plant may really move so
            wild &= ~(np.abs(errors[:, j]) < size / 2)
        stretches, jumps = _excursions(x, size > limits[j], wild)
        count = sum(last + 1 - first for first, last in stretches)
        if count > max(3, len(x) / 20):
            cause = f"{count} wild samples (a loose connection, or a sentinel)"
            faults.append(Fault(k, [j], stretches[0][0], stretches[-1][1], cause))
            continue
        for first, last in stretches:
            cause = f"a reading of {x[first]:.6g} (a spike, or a sentinel)"
            faults.append(Fault(k, [j], first, last, cause, whole=False))
        for t in [t for t in jumps if j < data.n and size[t - 1] > 2 * largest[j]][:1]:
            cause = f"a lasting jump of {x[t] - x[t - 1]:+.3g} (a sensor that slipped or was reset)"
            faults.append(Fault(k, [j], t, len(x) - 1, cause))
    return faults


def _holds(x: Array) -> list[np.ndarray]:
    """The rows of a signal's longest hold, of all its holds at its top, and of all at its bottom."""
    if not (same := np.diff(x) == 0).any():
        return [np.arange(0)] * 3
    starts, ends = np.flatnonzero(np.diff(same, prepend=False, append=False)).reshape(-1, 2).T
    longest = (ends - starts).argmax()
    limits = (np.flatnonzero(same & (x[1:] == limit)) for limit in (np.fmax.reduce(x), np.fmin.reduce(x)))
    return [np.arange(starts[longest], ends[longest]), *limits]


def _at_rest(rows: Array, j: int, at: np.ndarray, span: Array, n: int) -> bool:
    """Whether state j may really have stood still in the rows ``at``. ``span`` is each column's usual one."""
    change = np.fmax.reduce(rows[at]) - np.fmin.reduce(rows[at])
    if not ((change > span / 10) & (span > 0)).any():  # so did everything else
        return True
    if len(at) == len(rows) - 1:  # one axis of a machine may idle, with its input, while another moves
        return bool(((change == 0) & (span > 0))[n:].any())
    if at[-1] == len(at) - 1:  # it had not yet set off
        return True
    # A signal that rests creeps in and out. A frozen one leaps if it thaws, and a saturated one turns back.
    x, steps = rows[:, j], np.abs(np.diff(rows[:, j]))
    margin = 1 if at[-1] + 2 < len(x) and np.nanmin(x) < x[at[0]] < np.nanmax(x) else len(at)
    near = x[max(0, at[0] - margin) : at[-1] + 2 + margin]
    return np.nanmax(near) - np.nanmin(near) < UNUSUAL * steps[steps > 0].min(initial=np.inf)


def _stuck(data: Trajectories, sizes: _Sizes, moving: Mask) -> list[Fault]:
    """States that hold one value for over twice as long as they do in other runs, and are not at rest."""
    faults, span = [], 2 * standard(_reach(sizes, moving)[moving])
    for j in np.flatnonzero(sizes.repeats[:, : data.n].max(axis=0) > UNUSUAL).tolist():
        holds = [_holds(x[:, j]) for x in data.states]
        lengths = np.array([list(map(len, own)) for own in holds])
        usual = standard(lengths[moving])
        unusual = lengths > UNUSUAL + 2 * usual.clip(usual[0])
        for k in np.flatnonzero(unusual.any(axis=1)).tolist():
            kind, rows = (lengths[k] * unusual[k]).argmax(), data.rows(k)
            if not _at_rest(rows, j, at := holds[k][kind], span, data.n):
                verb, sensor = ("cut off", "saturated") if kind else ("stuck", "frozen or saturated")
                cause = f"{verb} at {rows[at[0], j]:.6g} (a {sensor} sensor)"
                faults.append(Fault(k, [j], at[0], at[-1] + 1, cause))
    return faults


def _far(data: Trajectories, sizes: _Sizes, moving: Mask) -> list[Fault]:
    """Runs whose states lie far from those of the rest, though their inputs do not."""
    reach = _reach(sizes, moving)
    usual, faults = standard(reach[moving]), []
    far = (reach > FAR * usual)[:, : data.n] & (usual > 0)[: data.n]
    driven = (reach > 2 * usual)[:, data.n :].any(axis=1)
    for k in np.flatnonzero(far.any(axis=1) & ~driven).tolist():
        cause = "far from the other runs (other units, or an offset)"
        faults.append(Fault(k, np.flatnonzero(far[k]).tolist(), 0, len(data.inputs[k]), cause))
    return faults


def inspect(data: Trajectories) -> tuple[list[Fault], Mask]:
    """The faults, and the runs in which some state moves."""
    sizes = _Sizes(*map(np.array, zip(*(_sizes(data.rows(k)) for k in range(len(data))), strict=True)))
    moving = sizes.largest[:, : data.n].any(axis=1)
    moving |= not moving.any()
    largest = standard(sizes.largest[moving])
    limits = UNUSUAL * np.maximum(sizes.large, standard(sizes.large[moving]))
    limits[:, data.n :] = FAR * np.maximum(largest, sizes.span)[:, data.n :] * (largest > 0)[data.n :]
    limits[limits == 0] = np.inf
    faults = []
    if leaping := np.flatnonzero((sizes.largest > limits).any(axis=1)).tolist():
        for k, errors in zip(leaping, surprises(data, leaping), strict=True):
            faults += _leaps(data, k, limits[k], largest, errors)
    faults += _stuck(mended(data, faults), sizes, moving) + _far(data, sizes, moving)
    condemned = {fault.run: fault for fault in reversed(faults) if fault.whole}  # one reason is enough
    return [*condemned.values(), *(fault for fault in faults if fault.run not in condemned)], moving


def mended(data: Trajectories, faults: list[Fault]) -> Trajectories:
    """The data with each isolated bad sample marked as missing."""
    tables: dict[int, Array] = {}
    for fault in (fault for fault in faults if not fault.whole):
        if fault.run not in tables:
            tables[fault.run] = data.rows(fault.run)
        tables[fault.run][fault.first : fault.last + 1, fault.columns] = np.nan
    if not tables:
        return data
    x, u, d = list(data.states), list(data.inputs), list(data.disturbances)
    for k, rows in tables.items():
        x[k], u[k] = rows[:, : data.n], rows[:-1, data.n : data.n + data.m]
        if d:
            d[k] = rows[:-1, -data.d :]
    return replace(data, states=x, inputs=u, disturbances=d)
