"""Does one linear model fit the runs and, if it does, which runs disagree with the rest?"""

from contextlib import suppress

import numpy as np
import pandas as pd

from attrlib.lqr.data import Array, Mask, Runs
from attrlib.lqr.diagnostics import held_out
from attrlib.lqr.diagnostics.curvature import explain
from attrlib.lqr.fit import fit
from attrlib.lqr.model import Model
from attrlib.lqr.screening import Screening

MIN_RUNS = 4  # with fewer there is no majority to disagree with
RESIDUAL_LIMIT, RAISED_LIMIT, DRIFT_LIMIT = 1.5, 1.25, 2.5


def _log_spread(ratio: Array) -> float:
    """A robust standard deviation of the logarithms, from their median absolute deviation."""
    logs = np.log(ratio[ratio > 0])
    return 1.4826 * np.median(np.abs(logs - np.median(logs))) if len(logs) else 0.0


def _stands_out(ratio: Array, limit: float | Array, moving: Mask) -> Mask:
    """Past the limit, and more than four robust deviations from the median on a log scale."""
    return (ratio > limit) & (ratio > np.exp(min(4 * _log_spread(ratio[moving]), 3)))


def _one_step(model: Model, core: Mask, moving: Mask, floor: Array) -> tuple[Array, Mask, Array]:
    """Least trimmed squares over runs, so that faults cannot hide each other; then readmit the innocent."""
    flagged = np.zeros(len(model.data), dtype=bool)
    residual, chance, noise = held_out.residuals(model, core, moving, floor)
    for trimming in (True, True, True, False, False) if moving.sum() >= MIN_RUNS else ():
        best = residual <= np.quantile(residual[moving], 0.6, method="higher")
        core = moving & (best if trimming else ~_stands_out(residual, RAISED_LIMIT, moving))
        residual, chance, noise = held_out.residuals(model, core, moving, floor)
        flagged = _stands_out(residual, np.maximum(RESIDUAL_LIMIT, chance), moving)
    return residual, flagged, noise


def _outside(states: Array, owners: Runs, trusted: Mask, floor: Array) -> Mask:
    """The runs that spend most of their time well outside the range of every trusted run."""
    known = states[trusted[owners]]
    distance = (((states - known.mean(axis=0)) / np.sqrt(known.var(axis=0) + floor)) ** 2).sum(axis=1)
    typical = pd.Series(distance).groupby(owners).median().reindex(range(len(trusted))).to_numpy()
    return typical > 1.5 * np.nanmax(typical[trusted])


def _beyond_resolution(model: Model) -> Mask:
    """The runs whose errors are more than a flicker of the sensors' last digit."""
    outputs, runs = model.data.outputs, model.data.states[:: 1 + len(model.data) // 20]
    steps = np.abs(np.vstack([np.diff(x[:1000, :outputs], axis=0) for x in runs]))
    digit = np.where(steps > 0, steps, np.inf).min(axis=0)
    squares = np.einsum("kii->ki", model.moments)[:, model.p : model.p + outputs]
    return (squares / model.counts[:, None] / digit**2).max(axis=1) > 1


def screen(model: Model) -> Screening:
    """Test the linear model on held-out runs, and flag the runs that disagree with the majority."""
    data, outputs, leverage = model.data, model.data.outputs, model.leverage
    # Runs in which nothing moves are predicted perfectly, so they must not set the standard for the rest.
    spreads = np.array([np.fmax.reduce(x[:, :outputs]) - np.fmin.reduce(x[:, :outputs]) for x in data.states])
    core = moving = spreads.sum(axis=1) > 0
    floor = (3e-6 * np.median(spreads[moving], axis=0)) ** 2 + 1e-100  # errors this small are rounding
    if (wild := leverage > 1 - 1e-6).any() and len(data) >= MIN_RUNS:
        with suppress(ValueError):  # a sentinel such as 4294967295 swamps the other runs' digits
            model, core = fit(data.without(wild), intercept=model.intercept).applied_to(data), core & ~wild
    residual, flagged, noise = _one_step(model, core, moving, floor)

    raised = _stands_out(residual, RAISED_LIMIT, moving)
    core = moving & ~raised
    flagged &= _beyond_resolution(model)
    for _ in range(2):  # again if the forecasts expose a run that had a hand in them
        theta = held_out.coefficients(model, core)
        A = np.median(theta[:, : data.n], axis=0).T
        horizon = held_out.horizon(model, A, moving)
        squares, points, errors, previous, owners = held_out.forecast(model, theta, horizon)
        known = moving & ~np.isnan(squares[:, 0])
        drift = np.sqrt(squares / (np.median(squares[known], axis=0) + floor)).max(axis=1)
        drift /= max(np.median(drift[known]), 0.3)
        # The others cannot forecast what one run alone explores, so there drift needs the residual's support.
        drifts = _stands_out(drift, DRIFT_LIMIT, moving) & (leverage < 0.9) | raised & (drift > DRIFT_LIMIT)
        flagged |= drifts & (model.counts >= max(10, 2 * horizon)) & (moving.sum() >= MIN_RUNS)
        if not (core & flagged).any():
            break
        core = core & ~flagged
    curvature, explained = explain(points, errors, owners, moving & ~flagged, floor)
    outside = flagged & _outside(points[:, :outputs], owners, moving & ~flagged, floor)
    # On a curved plant, a run may have large errors only because it went further than the rest.
    nonlinear = flagged & (explained & (curvature.max() > 0.1) | outside & (curvature.max() > 0.3))
    flagged &= ~nonlinear

    # The verdict on the linear model rests on the runs that are left.
    rows = (moving & ~flagged)[owners]
    points, errors, previous = points[rows], errors[rows], previous[rows]
    variance = points[:, :outputs].var(axis=0) + floor
    error = np.sqrt(squares[known & ~flagged].mean(axis=0) / variance)
    powers = np.array([np.linalg.matrix_power(A, t)[:outputs, :outputs] for t in range(horizon)])
    by_noise = np.sqrt(np.einsum("tij,tij->i", powers @ noise, powers) / variance)
    memory = (errors * previous).sum(axis=0) / (errors**2 + floor).sum(axis=0)
    # A noisy linear plant forecasts badly too, but its errors are white and of one size in every run.
    uneven = _log_spread(residual[moving]) > 0.05 + 1.5 / np.sqrt(np.median(model.counts))
    coloured = (np.abs(memory).max() > 0.1 + 3 / np.sqrt(len(errors))) or (error > 2 * by_noise + 0.05).any()
    bent = ((curvature > 0.3) & (error * np.sqrt(curvature) > 0.2)).any()
    fits = not (bent or (error.max() > 0.6 and (uneven or coloured)))
    return Screening(
        fits=fits,
        coloured=bool(coloured),
        horizon=horizon,
        error=error,
        curvature=curvature,
        memory=memory,
        residual=residual,
        drift=drift,
        suspect=flagged & fits,
        nonlinear=nonlinear & fits,
        outside=outside & flagged & fits,
        points=points,
        errors=errors,
    )
