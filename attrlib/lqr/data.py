"""Runs of states and inputs, and their transitions in batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from attrlib.arguments import at_least, checked

type Array = NDArray[np.floating]
type Mask = NDArray[np.bool_]
type Runs = NDArray[np.intp]  # indices of runs

MAX_COLUMNS = 200
RATE_TOLERANCE = 0.05  # time steps that differ by a larger share cannot serve one model
BLOCK_ROWS = 2048  # keeps a block in cache, and memory independent of the length of the logs
_BY_RUN = ("states", "inputs", "disturbances", "times", "names")


def _columns(values: ArrayLike, what: str) -> Array:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The {what} must be an array of numbers, a row a step: {error}") from error
    if array.ndim not in (1, 2) or np.isinf(array).any():
        raise ValueError(f"The {what} must be a finite array, a row a step. Mark missing values with NaN.")
    return array[:, None] if array.ndim == 1 else array


@dataclass(eq=False, repr=False)
class Trajectories:
    """Runs of a plant: ``states[k]`` has shape (T + 1, n) and ``inputs[k]`` (T, m). Lengths may differ.

    NaN marks a missing value. It splits the run: no transition that touches it is used, and the pieces still
    count as one trajectory. ``outputs`` says how many leading states are measurements, when the rest are
    lagged copies. ``disturbances[k]``, (T, d), holds measured inputs that cannot be commanded. ``times[k]``
    gives each row's time in seconds (its number, with no ``dt``), and ``units`` each column's unit, where the
    logs do. ``notes`` records what was done to the logs as they were read. `lagged` sets ``lags`` and
    ``delay``.
    """

    states: Sequence[Array]
    inputs: Sequence[Array]
    _: KW_ONLY
    names: Sequence[str] = ()
    state_names: Sequence[str] = ()
    input_names: Sequence[str] = ()
    disturbances: Sequence[Array] = ()
    disturbance_names: Sequence[str] = ()
    dt: float | None = None
    times: Sequence[Array] = ()
    units: Sequence[str] = ()
    outputs: int = 0
    lags: int = 0
    delay: int = 0
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name in (*_BY_RUN, "state_names", "input_names", "disturbance_names", "units", "notes"):
            if isinstance(value := getattr(self, name), str) or not isinstance(value, Iterable):
                raise ValueError(f"{name} must be a list, not {value!r}.")
        at_least(0, dt=self.dt, lags=self.lags, delay=self.delay)
        if isinstance(self.states, np.ndarray) and self.states.ndim == 2:
            raise ValueError(
                "The states are one 2-D array, whose rows could be steps or runs. For a single run, pass "
                "[states] and [inputs]. For many, pass a list of arrays or one of shape (runs, T + 1, n)."
            )
        self.states = [_columns(x, f"states of run {k}") for k, x in enumerate(self.states)]
        self.inputs = [_columns(u, f"inputs of run {k}") for k, u in enumerate(self.inputs)]
        if not self.states or len(self.states) != len(self.inputs):
            raise ValueError(
                f"Got {len(self.states)} arrays of states and {len(self.inputs)} of inputs. "
                "Give one of each for every run, and at least one run."
            )
        self.n, self.m = n, m = self.states[0].shape[1], self.inputs[0].shape[1]
        if min(n, m) < 1 or n + m > MAX_COLUMNS:
            raise ValueError(
                f"Got {n} states and {m} inputs. Give one or more of each, {MAX_COLUMNS} at most."
            )
        for k, (x, u) in enumerate(zip(self.states, self.inputs, strict=True)):
            if x.shape != (len(u) + 1, n) or u.shape[1] != m or not len(u):
                raise ValueError(
                    f"Run {k} has states of shape {x.shape} and inputs of shape {u.shape}. "
                    f"They must be (T + 1, {n}) and (T, {m}), with T at least 1."
                )
        self.disturbances = [_columns(w, f"disturbances of run {k}") for k, w in enumerate(self.disturbances)]
        self.d = d = self.disturbances[0].shape[1] if self.disturbances else 0
        if self.disturbances and [w.shape for w in self.disturbances] != [(len(u), d) for u in self.inputs]:
            raise ValueError(
                f"Give every run's disturbances, in {d} columns, with as many rows as its inputs."
            )
        self.disturbance_names = list(map(str, self.disturbance_names)) or [f"d{i + 1}" for i in range(d)]
        self.names = list(map(str, self.names)) or [f"run {k}" for k in range(len(self))]
        self.state_names = list(map(str, self.state_names)) or [f"x{i + 1}" for i in range(n)]
        self.input_names = list(map(str, self.input_names)) or [f"u{i + 1}" for i in range(m)]
        if (len(self.names), len(self.state_names), len(self.input_names), len(self.disturbance_names)) != (
            len(self),
            n,
            m,
            d,
        ):
            raise ValueError(
                f"Give {len(self)} names of runs, {n} state_names, {m} input_names and {d} disturbance_names."
            )
        if not isinstance(self.outputs, Integral) or not 0 <= self.outputs <= n:
            raise ValueError(f"outputs must be a whole number from 1 to {n}, not {self.outputs!r}.")
        self.outputs = self.outputs or n

    def __len__(self) -> int:
        return len(self.states)

    def __repr__(self) -> str:
        return f"Trajectories({len(self)} runs, {self.n} states, {self.m} inputs)"

    @property
    def columns(self) -> list[str]:
        """The names of the states, the inputs and the disturbances."""
        return [*self.state_names, *self.input_names, *self.disturbance_names]

    def rows(self, k: int) -> Array:
        """Run k as a table of its `columns`, (T + 1, n + m + d). The last row's inputs are NaN."""
        table = np.full((len(self.states[k]), self.n + self.m + self.d), np.nan, order="F")
        table[:, : self.n], table[:-1, self.n : self.n + self.m] = self.states[k], self.inputs[k]
        if self.d:
            table[:-1, -self.d :] = self.disturbances[k]
        return table

    def clock(self, k: int) -> Array:
        """The time of each row of run k: from ``times``, or else from ``dt``, or else its number."""
        steps = np.arange(float(len(self.states[k])))
        if len(self.times) == len(self) and len(self.times[k]) == len(steps):
            return np.asarray(self.times[k])
        return steps * self.dt if self.dt else steps + 1

    def taps(self, lags: int, delay: int) -> list[tuple[int, int]]:
        """Each column of ``lagged(lags, delay)``, as one of these `columns` and how many steps old it is."""
        y, u, d = np.split(np.arange(len(self.columns)), [self.n, self.n + self.m])
        ages = (y, range(lags + 1)), (u, range(1, lags + delay + 1)), (u, [0]), (d, range(lags + 1))
        return [(int(j), age) for group, span in ages for age in span for j in group]

    @checked
    def lagged(self, lags: int, delay: int = 0) -> Trajectories:
        """The same runs with the state ``(y_t, …, y_{t-lags}, u_{t-1}, …, u_{t-lags-delay})``.

        `fit` then gives the newest ``delay`` inputs no effect on y. Each run loses its first few rows.
        """
        at_least(0, lags=lags, delay=delay)
        depth, n = lags + delay, self.n * (lags + 1) + self.m * (lags + delay)
        if not depth:
            return self
        if self.outputs < self.n:
            raise ValueError("These states hold lags already. Give lags and delay once.")
        if n + self.m > MAX_COLUMNS:
            raise ValueError(
                f"That makes more than {MAX_COLUMNS} states and inputs. Use fewer lags or less delay."
            )
        taps, tables = self.taps(lags, delay), []
        for k in range(len(self)):
            rows = self.rows(k)
            rows = np.vstack([rows, np.full((max(0, depth + 2 - len(rows)), rows.shape[1]), np.nan)])
            tables.append(np.array([rows[depth - age : len(rows) - age, j] for j, age in taps]).T)
        names = [self.columns[j] + f"[-{age}]" * (age > 0) for j, age in taps]
        return replace(
            self,
            states=[table[:, :n] for table in tables],
            inputs=[table[:-1, n : n + self.m] for table in tables],
            disturbances=[table[:-1, n + self.m :] for table in tables if self.d],
            state_names=names[:n],
            disturbance_names=names[n + self.m :],
            times=[time[depth:] for time in self.times],
            lags=lags,
            delay=delay,
        )

    def measured(self) -> Trajectories:
        """The same runs without the lagged copies."""
        if self.outputs == self.n:
            return self
        d = self.d // (self.lags + 1)
        return replace(
            self,
            states=[x[:, : self.outputs] for x in self.states],
            disturbances=[w[:, :d] for w in self.disturbances],
            state_names=self.state_names[: self.outputs],
            disturbance_names=self.disturbance_names[:d],
            lags=0,
            delay=0,
        )

    def without(self, runs: int | Iterable[int] | Mask) -> Trajectories:
        """The same data less some runs, given by index or by a mask."""
        dropped = list(runs) if isinstance(runs, Iterable) else runs
        try:
            kept = np.delete(np.arange(len(self)), dropped).tolist()
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(f"Give the runs as a mask, or as indices from 0 to {len(self) - 1}.") from error
        lists: dict = {name: list(getattr(self, name)) for name in _BY_RUN}
        lists = {name: items and [items[k] for k in kept] for name, items in lists.items()}
        return replace(self, **lists)

    def require_comparable(self, other: Trajectories, role: str) -> None:
        """Refuse data on which a model of these runs cannot be judged. ``role`` names them in the message."""
        if (other.n, other.m, other.d) != (self.n, self.m, self.d):
            raise ValueError(f"The {role}, {other}, does not match {self}. Use the same columns for both.")
        if other.columns != self.columns and {*other.columns} == {*self.columns}:
            raise ValueError(f"The {role} has its columns in another order. Use {', '.join(self.columns)}.")
        for name, ours, theirs in zip(
            self.columns[: self.outputs] + self.columns[self.n :], self.units, other.units, strict=False
        ):
            if ours and theirs and ours != theirs:
                raise ValueError(
                    f"The logs give {name} in {ours}, and the {role} in {theirs}. Convert one of them."
                )
        if self.dt and other.dt and abs(other.dt / self.dt - 1) > RATE_TOLERANCE:
            raise ValueError(
                f"Mixed sample rates: the logs step by {self.dt:g} s and the {role} by {other.dt:g} s. "
                "Resample both with --dt."
            )

    @cached_property
    def _groups(self) -> list[Runs]:
        """Runs of equal length, about a block's worth at a time."""
        lengths = np.array([len(u) for u in self.inputs])
        groups = []
        for length in np.unique(lengths).tolist():
            runs, size = np.flatnonzero(lengths == length), max(1, BLOCK_ROWS // length)
            groups += [runs[i : i + size] for i in range(0, len(runs), size)]
        return groups

    def blocks(self, origin: Array | None = None) -> Iterator[tuple[Runs, Array]]:
        """Yield run indices and their rows ``[x, u, d, 1, next x]``, of shape (runs, T, 2n + m + d + 1).

        ``origin``, a point (x, u, d), is subtracted. An incomplete transition is a row of zeros, so it drops
        out of every sum, and the column of ones says which rows are real.
        """
        for runs in self._groups:
            x, u = np.array([self.states[k] for k in runs]), np.array([self.inputs[k] for k in runs])
            if self.d:
                u = np.concatenate([u, [self.disturbances[k] for k in runs]], axis=2)
            if origin is not None:
                x -= origin[: self.n]
                u -= origin[self.n :]
            rows = np.concatenate([x[:, :-1], u, np.ones((*u.shape[:2], 1)), x[:, 1:]], axis=2)
            if np.isnan(x.sum() + u.sum()):
                rows[np.isnan(rows).any(axis=2)] = 0
            yield runs, rows
