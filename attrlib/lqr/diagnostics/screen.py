"""Which runs disagree with the rest, and does one linear model fit the others?"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from attrlib.lqr.data import Array, Mask, Trajectories
from attrlib.lqr.diagnostics import forecast, held_out
from attrlib.lqr.diagnostics.curvature import explain
from attrlib.lqr.diagnostics.forecast import Predictor
from attrlib.lqr.diagnostics.held_out import MIN_RUNS, RAISED, rounding, stands_out
from attrlib.lqr.diagnostics.repairs import UNEXPLAINED, diagnose, retimed
from attrlib.lqr.diagnostics.signals import FAR, UNUSUAL, Fault, standard
from attrlib.lqr.fit import fit
from attrlib.lqr.model import Model

RESIDUAL_LIMIT, DRIFT_LIMIT = 1.5, 2.5
CURVED, ROUGH = 0.05, 0.25  # a curvature, and a forecast error
MAX_REPAIRS = 20


class Forecasts(NamedTuple):
    """Each run as the others forecast it, with its mean square error in each state.

    That is taken over all steps (``squares``) and at the ``last``. ``usual`` and ``first`` are the median
    run's, over all steps and at the first. ``doubt`` is that of `held_out.predictors`.
    """

    predictor: Predictor
    horizon: int
    squares: Array
    last: Array
    first: Array
    usual: Array
    drift: Array
    doubt: Array

    def of(self, run: int) -> Predictor:
        """The model that the other runs give."""
        return Predictor(self.predictor.taps, self.predictor.theta[run])


class Errors(NamedTuple):
    """A sample of the measured (y, u), each one's one-step error, and what `Screening` says of those."""

    points: Array
    errors: Array
    memory: Array
    curvature: Array
    explained: Mask


def forecasts(data: Trajectories, model: Model, core: Mask, voters: Mask) -> Forecasts:
    """Forecast each run of ``data`` by the others in ``core``. ``model`` holds the moments of them all."""
    predictor, doubt = held_out.predictors(model, core)
    lagged, past = model.data, model.data.lags + model.data.delay
    typical = Predictor(predictor.taps, np.median(predictor.theta[core], axis=0))
    horizon = forecast.horizon(data, typical, lagged.lags, lagged.delay)
    errors = predictor.errors(forecast.windows(data, past + 1 + horizon, 400), past)
    squares, last = forecast.mean_square(errors, (1, 3)), forecast.mean_square(errors[:, -1], 2)
    known = voters & ~np.isnan(squares).any(axis=1)
    first, usual = (
        np.median(s[known], axis=0) + rounding(model)
        for s in (forecast.mean_square(errors[:, 0], 2), squares)
    )
    # An error in the coefficients builds up over a forecast. It is allowed for where the others are unsure.
    drift = np.sqrt((squares / usual).max(axis=1) / (1 + horizon * doubt))
    drift /= max(np.median(drift[known]), 0.3)
    return Forecasts(predictor, horizon, squares, last, first, usual, drift, doubt)


def one_step(data: Trajectories, model: Model, predictor: Predictor, trusted: Mask) -> Errors:
    """Test the ``trusted`` runs' one-step errors for memory and for curvature.

    Lags can mimic curvature, so it is sought in the errors of a fit without them.
    """
    past, floor = model.data.lags + model.data.delay, rounding(model)
    length = min(past + 3, max(past + 2, forecast.unbroken(data) + 1))
    windows = forecast.windows(data, length, 8000)
    before, now = (
        predictor.errors(part, past)[:, 0].mT for part in (windows[:, : past + 2], windows[:, -past - 2 :])
    )
    points = windows[:, -2].mT.copy()
    points[..., data.n : data.n + data.m] = windows[:, -2 - model.data.delay, data.n : data.n + data.m].mT
    known = ~np.isnan(now.sum(axis=2) + points.sum(axis=2))
    owners, points, now, before = np.nonzero(known)[0], points[known], now[known], before[known]
    rows, errors = trusted[owners], windows[:, -1, : data.n].mT[known]
    z = np.column_stack(
        [(points - points[rows].mean(axis=0)) / (points[rows].std(axis=0) + 1e-100), np.ones(len(points))]
    )
    errors -= z @ np.linalg.lstsq(z[rows], errors[rows])[0]
    memory = np.nansum(now[rows] * before[rows], axis=0) / (now[rows] ** 2 + floor).sum(axis=0)
    return Errors(points[rows], errors[rows], memory, *explain(points, errors, owners, trusted, floor))


def _beyond_resolution(model: Model) -> Mask:
    """The runs whose errors are more than a flicker of the sensors' last digit."""
    outputs, runs = model.data.outputs, model.data.states[:: 1 + len(model.data) // 20]
    steps = np.abs(np.vstack([np.diff(x[:1000, :outputs], axis=0) for x in runs]))
    digit = np.where(steps > 0, steps, np.inf).min(axis=0)
    squares = np.einsum("kii->ki", model.moments)[:, model.p : model.p + outputs]
    return (squares / model.counts.clip(1)[:, None] / digit**2).max(axis=1) > 1


def _late(data: Trajectories, ahead: Forecasts, score: Array) -> list[Fault]:
    """A slow plant hides a shifted clock among its usual errors. So try the five runs that score worst."""
    runs = [k for k in np.argsort(-score)[:5].tolist() if score[k]]
    repairs = [retimed(data, k, ahead.of(k), ahead.first) for k in runs]
    if len(repairs) < 3:
        return []
    excess = np.array([repair.gain for repair in repairs]) ** 2 - 1
    k = runs[best := excess.argmax()]
    chance = FAR * ahead.doubt[k] + 30 / len(data.inputs[k])
    return [repairs[best].fault] if excess[best] > max(0.15, chance, UNUSUAL * np.median(excess)) else []


class Findings(NamedTuple):
    """What the model makes of each run.

    ``nonlinear`` marks large errors that curvature may account for, ``uneven`` says that the runs' errors
    differ by more than chance, and ``rough`` that the median run is badly forecast.
    """

    faults: list[Fault]
    residual: Array
    ahead: Forecasts
    sample: Errors
    core: Mask
    nonlinear: Mask
    uneven: bool
    rough: bool


def screen(data: Trajectories, model: Model, sound: Mask, moving: Mask) -> Findings:
    """Find the runs among ``sound`` that the others cannot predict, and any run that a repair sets right.

    ``model`` holds the moments of every run of ``data``, with its lags.
    """
    core = voters = sound & moving & (model.counts > 0)
    if (wild := sound & (model.leverage > 1 - 1e-6)).any() and voters.sum() >= MIN_RUNS:
        with suppress(ValueError):  # a value such as 4294967295 swamps the other runs' digits
            model, core = fit(model.data.without(wild | ~sound)).applied_to(model.data), core & ~wild
    floor, tested = rounding(model), sound & (moving.sum() >= MIN_RUNS)
    residual, chance = held_out.residuals(model, core, voters, floor)
    flagged = (
        tested
        & stands_out(residual, np.maximum(RESIDUAL_LIMIT, chance), voters, 3)
        & _beyond_resolution(model)
    )
    # A faulty run spoils the forecasts of the rest. So do without the worst quarter, then readmit the sound.
    core = voters & ~(tested & stands_out(residual, RAISED, voters))
    if tested.any():
        conflict = held_out.conflict(model, core, floor)
        trimmed = forecasts(data, model, core & (conflict <= standard(conflict[core])), voters)
        core &= ~(trimmed.drift > DRIFT_LIMIT)
    ahead = forecasts(data, model, core, voters)
    tested &= model.counts >= max(10, 2 * ahead.horizon)  # a shorter run's few forecasts prove nothing
    flagged |= tested & stands_out(ahead.drift, DRIFT_LIMIT, voters, 3)
    sample = one_step(data, model, ahead.predictor, voters & ~flagged)
    curved = sample.curvature.max()
    typical = np.sqrt(np.nanmedian(ahead.last[voters], axis=0) / np.diag(model.spread[1])[: data.n]).max()
    uneven = held_out.log_spread(residual[voters]) > 0.05 + 1 / np.sqrt(np.median(model.counts[voters]))
    # Where the model is wrong, a large error may only say where a run went. One step then shows a fault best.
    wrong = curved > 0.3 or typical > ROUGH and (curved > CURVED or uneven)
    nonlinear = flagged & (residual < FAR) & (wrong | sample.explained & (curved > CURVED))
    steps, usual = (1, ahead.first) if wrong else (ahead.horizon, ahead.usual)

    deviation, drift = sample.points.std(axis=0), np.nan_to_num(ahead.drift)
    spread, accused = np.where(deviation > 0, deviation, 1), flagged & ~nonlinear
    doubted = ~sound | flagged | tested & ((drift > DRIFT_LIMIT) | wrong & (residual > RAISED))
    faults = []
    for rank, k in enumerate(sorted(np.flatnonzero(doubted).tolist(), key=lambda k: -drift[k])):
        if rank < MAX_REPAIRS and drift[k]:
            fault, repaired = diagnose(data, k, ahead.of(k), steps, usual, spread, accused[k], sound[k])
        else:
            worst = int(np.nan_to_num(ahead.squares[k] / ahead.usual).argmax())
            fault, repaired = Fault(k, [worst], 0, len(data.inputs[k]), UNEXPLAINED), False
        if accused[k] or repaired:
            faults.append(fault)
    if not wrong:
        faults += _late(data, ahead, np.where(tested & ~doubted, residual * drift.clip(1), 0))
    return Findings(faults, residual, ahead, sample, core, nonlinear, bool(uneven), bool(typical > ROUGH))
