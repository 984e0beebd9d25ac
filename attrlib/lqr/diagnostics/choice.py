"""Choosing the model's lags and delay by held-out forecasts, and recognising direct feedthrough."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from attrlib.lqr.data import MAX_COLUMNS, Array, Trajectories
from attrlib.lqr.diagnostics import forecast
from attrlib.lqr.diagnostics.forecast import Predictor
from attrlib.lqr.model import gram

LAGS, MAX_DELAY = (0, 1, 2, 3, 5, 8, 12), 20
AS_WELL = 1.05  # a model does as well as the best if its error is within this factor
CHANCE = 8  # twice the gain in log-likelihood that chance may give a wrong delay
FOLDS, ROWS, RUNS = 5, 15_000, 100


class Candidate(NamedTuple):
    """A model that was tried, its held-out error as a share of the states' spread, and its plausible forms.

    ``rivals`` has a predictor for each delay that the data cannot tell from the best.
    """

    lags: int
    delay: int
    error: float
    rivals: list[Predictor]


class _Moments:
    """For each fold of the runs, the Gram matrix of every tap in use. A tap of age -1 is the next row."""

    def __init__(self, data: Trajectories, lags: int, depth: int, ahead: int) -> None:
        """The first ``ahead`` columns also have their next row."""
        ages = [depth if 0 <= j - data.n < data.m else lags for j in range(len(data.columns))]
        taps = [(j, age) for j, oldest in enumerate(ages) for age in range(-(j < ahead), 1 + oldest)]
        self.place = {tap: i for i, tap in enumerate(taps)}
        (column, age), self.folds = np.transpose(taps), np.arange(len(data)) % FOLDS
        self.grams, rows = np.zeros((min(FOLDS, len(data)), len(taps) + 1, len(taps) + 1)), data.rows(0)
        # Centring keeps large offsets out of the sums.
        self.centre = np.nan_to_num(np.fmin.reduce(rows) + np.fmax.reduce(rows))[column] / 2
        for k, fold in enumerate(self.folds):
            rows = data.rows(k)
            now = forecast.spans(len(rows), depth + 2, ROWS // len(data))[depth]
            z = np.ones((len(taps) + 1, len(now)))
            z[:-1] = rows.T.ravel()[(column * len(rows) - age)[:, None] + now] - self.centre[:, None]
            self.grams[fold] += gram(z[:, ~np.isnan(z.sum(axis=0))].T)
        self.total = self.grams.sum(axis=0)
        self.count = max(1, self.total[-1, -1])
        self.variance = np.diag(self.total) / self.count - (self.total[-1] / self.count) ** 2

    def misfit(self, targets: range, taps: list[tuple[int, int]]) -> float:
        """Minus twice the log-likelihood of the best fit to every fold, up to a constant."""
        z, y = [*map(self.place.get, taps), -1], [self.place[j, -1] for j in targets]
        G, C = self.total[z][:, z], self.total[z][:, y]
        theta = np.linalg.solve(G + np.diag(1e-11 * np.diag(G) + 1e-200), C)
        squares = np.diag(self.total)[y] - (C * theta).sum(axis=0)
        return self.count * np.log(squares.clip(0) / self.count + 1e-8 * self.variance[y] + 1e-200).sum()

    def regress(self, targets: range, taps: list[tuple[int, int]]) -> tuple[Array, Array]:
        """Coefficients for the next row's ``targets`` without each fold, and their held-out mean square."""
        z, y = [*map(self.place.get, taps), -1], [self.place[j, -1] for j in targets]
        own, p = self.grams[:, z + y][:, :, z + y], len(z)
        rest = own.sum(axis=0) - own * (len(own) > 1)
        G = rest[:, :p, :p] + np.diag(1e-11 * np.diag(self.total)[z] + 1e-200)
        theta = np.linalg.solve(G, rest[:, :p, p:])
        change = (theta * (own[:, :p, :p] @ theta - 2 * own[:, :p, p:])).sum(axis=(0, 1))
        squares = np.diag(self.total)[y] + change
        theta[:, -1] += self.centre[y] - self.centre[z[:-1]] @ theta[:, :-1]
        return theta, squares.clip(0) / self.count + 1e-8 * self.variance[y] + 1e-200


def active(data: Trajectories, lags: int, delay: int) -> list[tuple[int, int]]:
    """The taps on which the next outputs depend."""
    return [(j, age) for j, age in data.taps(lags, delay) if age >= delay or not 0 <= j - data.n < data.m]


def _some(data: Trajectories) -> Trajectories:
    return data.without(np.arange(len(data)) % -(-len(data) // RUNS) > 0) if len(data) > RUNS else data


def feedthrough(data: Trajectories) -> Array:
    """The D of ``y = x + D u``, (n, m). A state's row is zero unless simultaneous inputs help predict it.

    Feedback ties an input to its own row's states too. It shows in that past states predict the input, and
    then nothing is taken for feedthrough, unless the inputs are held for most steps.
    """
    data, lags = _some(data), 2 if data.n + data.m < 30 else 1
    sums, past = _Moments(data, lags, lags, data.n + data.m), data.taps(lags, 0)
    states, inputs = range(data.n), range(data.n, data.n + data.m)
    if sums.count < 10 * len(past):
        return np.zeros((data.n, data.m))
    theta, with_it = sums.regress(states, [(j, -1) for j in inputs] + past)
    gain = np.log(sums.regress(states, past)[1] / with_it)
    own = [(j, age) for j, age in past if j >= data.n]
    feedback = sums.count * np.log(sums.regress(inputs, own)[1] / sums.regress(inputs, past)[1]) > CHANCE
    repeats = [(np.diff(u[:1000], axis=0) == 0).mean(axis=0) for u in data.inputs if len(u) > 1]
    held = np.mean(repeats, axis=0) > 0.5
    direct = (gain > max(0.1, 4 * CHANCE / sums.count)) & ~(feedback & ~held).any()
    return theta.mean(axis=0)[: data.m].T * direct[:, None]


def without_feedthrough(data: Trajectories, D: Array) -> Trajectories:
    """The runs with ``y - D u`` in place of y."""
    if not D.any():
        return data
    pushes = (np.vstack([u @ D.T, np.where(D.any(axis=1), np.nan, 0)]) for u in data.inputs)
    return replace(data, states=[x - push for x, push in zip(data.states, pushes, strict=True)])


def candidates(data: Trajectories, lags: int | None, delay: int | None) -> list[Candidate]:
    """The models tried, best first: the smallest that do as well as any, and then the rest by their errors.

    For each number of lags, the delays give models of one size, and the shortest that fits as well as any is
    tried. Its error is the geometric mean, over the states, of its held-out errors one step and many steps
    ahead.
    """
    data, outputs = _some(data), range(data.n)
    stretch, steps = forecast.unbroken(data), sum(map(len, data.inputs))

    # A model with a long memory loses the first rows of each run, which may hold the only step of the input.
    moves = (np.nancumsum(np.abs(np.diff(u[:1000], axis=0)).sum(axis=1)) for u in data.inputs)
    early = [np.searchsorted(moved, moved[-1] / 2) for moved in moves if moved.any()]
    deepest = min(stretch / 3, max(8, np.median(early)) if early else np.inf)

    def affordable(p: int, q: int) -> bool:
        small = data.n * (p + 1) + data.m * (p + q + 1) <= MAX_COLUMNS
        return small and p + q <= deepest and (not p or 20 * len(data.columns) * (p + 1) <= steps)

    delays = {
        p: [delay] if delay is not None else [q for q in range(MAX_DELAY + 1) if not q or affordable(p, q)]
        for p in ([lags] if lags is not None else [p for p in LAGS if not p or affordable(p, delay or 0)])
    }
    depth = max(p + qs[-1] for p, qs in delays.items())
    sums, tried = _Moments(data, max(delays), depth, data.n), []
    variance = sums.variance[[sums.place[j, -1] for j in outputs]] + 1e-200

    @cache
    def plausible(p: int) -> tuple[int, Array, Array, list[Predictor]]:
        """The shortest delay that fits as well as any, its `regress`, and the predictors of all such."""
        misfits = np.array([sums.misfit(outputs, active(data, p, q)) for q in delays[p]])
        qs = np.array(delays[p])[misfits <= misfits.min() + CHANCE].tolist()
        fits = [(np.array(taps := active(data, p, q)), *sums.regress(outputs, taps)) for q in qs]
        return qs[0], *fits[0][1:], [Predictor(taps, theta.mean(axis=0)) for taps, theta, _ in fits]

    # One horizon serves them all. A model with lags sets it, since without them a plant can hide its growth.
    q, *_, rivals = plausible(p := list(delays)[:3][-1])
    ahead = forecast.windows(data, depth + 1 + forecast.horizon(data, rivals[0], p, q), 200)
    for p in delays:
        q, theta, one_step, rivals = plausible(p)
        errors = Predictor(rivals[0].taps, theta[sums.folds]).errors(ahead, depth)
        many = np.fmax(forecast.mean_square(errors, (0, 1, 3)), one_step)
        tried.append(Candidate(p, q, float(np.exp(np.log(one_step * many / variance**2).mean() / 4)), rivals))
        if len(tried) > 2 and min(c.error for c in tried[-2:]) > 0.99 * min(c.error for c in tried[:-2]):
            break  # twice running, more lags did not help
    best = min(c.error for c in tried)
    return sorted(tried, key=lambda c: max(c.error, AS_WELL * best))


def rivals(data: Trajectories, tried: list[Candidate]) -> list[Predictor]:
    """The models that a gain for the first candidate must also hold.

    Sensor noise makes an unstable mode look slower than it is, until there are lags enough. So if the most
    lags are needed, one rival is the best model with three times its rate of growth.
    """
    best = min(tried, key=lambda c: c.error)
    found = [*tried[0].rivals, predictor := best.rivals[0]]
    if tried[0].lags >= LAGS[-1] and (radius := forecast.radius(data, predictor, *best[:2])) > 1:
        ages = np.append(predictor.taps[:, 1] + 1, 0)[:, None]
        found.append(Predictor(predictor.taps, predictor.theta * radius ** (2 * ages)))
    return found


def surprises(data: Trajectories, runs: list[int]) -> Iterator[Array]:
    """The one-step errors, (T, n), of each of these runs, under the best model of the data as they stand."""
    data = without_feedthrough(data, feedthrough(data))
    predictor = candidates(data, None, None)[0].rivals[0]
    for k in runs:
        rows = pd.DataFrame(data.rows(k)).ffill().bfill().to_numpy()
        now = np.arange(len(rows) - 1)
        z = rows[(now[:, None] - predictor.taps[:, 1]).clip(0), predictor.taps[:, 0]]
        yield rows[1:, : data.n] - z @ predictor.theta[:-1] - predictor.theta[-1]
