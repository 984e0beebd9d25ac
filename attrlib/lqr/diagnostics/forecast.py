"""Forecasts of the measured states, from their past and the logged inputs."""

from typing import NamedTuple

import numpy as np

from attrlib.lqr.data import Array, Trajectories

MAX_HORIZON = 100


class Predictor(NamedTuple):
    """``y_{t+1} = Σᵢ theta[i] · (column taps[i, 0], taps[i, 1] steps before t) + theta[-1]``.

    ``theta`` is (taps + 1, outputs), or a stack with one for each run.
    """

    taps: np.ndarray
    theta: Array

    def errors(self, windows: Array, past: int) -> Array:
        """Measured less forecast, (runs, steps, outputs, starts), for the rows that follow row ``past``."""
        (runs, length, width, starts), outputs = windows.shape, self.theta.shape[-1]
        rows, at = windows.copy(), (past - self.taps[:, 1]) * width + self.taps[:, 0]
        flat = rows.reshape(runs, -1, starts)
        slopes, constant = self.theta[..., :-1, :].mT, self.theta[..., -1:, :].mT
        with np.errstate(all="ignore"):
            for t in range(length - past - 1):
                rows[:, past + 1 + t, :outputs] = slopes @ flat[:, at + t * width] + constant
            return (windows - rows)[:, past + 1 :, :outputs]

    def matrices(self, states: list[tuple[int, int]], m: int) -> tuple[Array, Array]:
        """A and B for a state made of these taps, outputs first. Disturbances are left out."""
        n, outputs = len(states), self.theta.shape[-1]
        place = {tap: i for i, tap in enumerate([*states, *((outputs + j, 0) for j in range(m))])}
        step = np.zeros((n, n + m))
        for (j, age), slopes in zip(self.taps.tolist(), self.theta, strict=False):
            if (j, age) in place:
                step[:outputs, place[j, age]] = slopes
        for i, (j, age) in enumerate(states[outputs:], outputs):
            step[i, place[j, age - 1]] = 1
        return step[:, :n], step[:, n:]


def spans(rows: int, length: int, count: int) -> np.ndarray:
    """The row numbers, (length, count or fewer), of windows that are spread evenly over a run."""
    starts = np.linspace(0, rows - length, min(count, max(0, rows - length + 1)))
    return starts.astype(int) + np.arange(length)[:, None]


def windows(data: Trajectories, length: int, total: int) -> Array:
    """About ``total`` windows, (runs, length, columns, starts). NaN fills out a run that has too few."""
    count = max(1, min(max(8, total // len(data)), max(map(len, data.states)) - length + 1))
    stack, n, m = np.full((len(data), length, len(data.columns), count), np.nan), data.n, data.m
    for k, x in enumerate(data.states):
        at = spans(len(x), length, count)
        own = stack[k, ..., : at.shape[1]].mT
        own[..., :n], own[:-1, :, n : n + m] = x[at], data.inputs[k][at[:-1]]
        if data.d:
            own[:-1, :, n + m :] = data.disturbances[k][at[:-1]]
    return stack


def mean_square(errors: Array, axis: int | tuple[int, ...]) -> Array:
    """Over the errors that are known, or NaN if none is."""
    known = ~np.isnan(errors)
    with np.errstate(all="ignore"):
        return (np.where(known, errors, 0) ** 2).sum(axis) / known.sum(axis)


def unbroken(data: Trajectories) -> int:
    """The number of steps in a typical run's typical stretch without a gap."""
    lengths = []
    for x, u in list(zip(data.states, data.inputs, strict=True))[:: 1 + len(data) // 20]:
        whole = ~np.isnan(x[1:].sum(axis=1) + u.sum(axis=1))
        lengths.append(whole.sum() / max(1, (np.diff(whole, prepend=False) & whole).sum()))
    return int(np.median(lengths))


def radius(data: Trajectories, predictor: Predictor, lags: int, delay: int) -> float:
    """The modulus of the predictor's largest pole."""
    A = predictor.matrices(data.taps(lags, delay)[: data.n * (lags + 1) + data.m * (lags + delay)], data.m)[0]
    return np.abs(np.linalg.eigvals(A)).max()


def horizon(data: Trajectories, predictor: Predictor, lags: int, delay: int) -> int:
    """A third of an `unbroken` stretch, at most 100 steps, and so short that errors at most triple."""
    growth = np.log(max(radius(data, predictor, lags, delay), 1.001))
    return int(max(1, min(unbroken(data) / 3, MAX_HORIZON, np.log(3) / growth)))
