"""The audit: which runs are broken, which matter, what the data miss, and what to record next."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from attrlib.arguments import checked
from attrlib.lqr.costs import Objective
from attrlib.lqr.data import Array, Trajectories
from attrlib.lqr.diagnostics.planning import coverage, next_experiments
from attrlib.lqr.diagnostics.screen import Screening, screen
from attrlib.lqr.exact import cost_without, removals
from attrlib.lqr.fit import Unidentifiable, fit
from attrlib.lqr.model import Model
from attrlib.lqr.riccati import Unstabilisable, weight

CRITICAL_LEVERAGE, CRITICAL_EFFECT = 0.5, 0.1


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """All that `examine` finds. ``table`` has a row for each trajectory.

    ``objective`` holds the LQR design from all the runs, or is None if there is none, and then ``failure``
    says why. ``coverage``, ``excess`` (as a share of the cost), ``experiments`` and ``idle_inputs`` (whose
    effect is lost in the noise) leave the suspect runs out. ``defaults`` names those of Q, R and Sigma0
    that were not given.
    """

    table: pd.DataFrame
    model: Model
    screening: Screening
    objective: Objective | None
    failure: str
    defaults: list[str]
    reference_cost: float | None
    coverage: pd.DataFrame
    excess: float
    experiments: pd.DataFrame
    idle_inputs: list[str]


def _weights(
    model: Model, Q: ArrayLike | None, R: ArrayLike | None, Sigma0: ArrayLike | None
) -> tuple[Array, Array, Array]:
    """Fill in defaults that do not depend on units. Lagged copies of the outputs carry no weight."""
    data, (_, covariance) = model.data, model.spread
    n, outputs, variance = data.n, data.outputs, np.diag(covariance)
    if Sigma0 is None:
        Sigma0 = covariance[:n, :n] if Q is None else 1.0
    Q = 1 / variance[:outputs] if Q is None else np.asarray(Q, dtype=float)
    if np.shape(Q)[:1] != (n,):
        Q = block_diag(weight(Q, outputs, "Q"), np.zeros((n - outputs, n - outputs)))
    return (
        weight(Q, n, "Q"),
        weight(1 / variance[n:] if R is None else R, data.m, "R"),
        weight(Sigma0, n, "Sigma0"),
    )


def _idle_inputs(model: Model) -> list[str]:
    """The inputs whose coefficients lie within three standard errors of zero. Lags would blur the test."""
    data = model.data
    error = np.sqrt(np.outer(np.diag(model.noise), (model.whitener[data.n :] ** 2).sum(axis=1)))
    idle = (np.abs(model.B) < 3 * error).all(axis=0) & (data.outputs == data.n)
    return [name for name, lost in zip(data.input_names, idle, strict=True) if lost]


def _effects(
    objective: Objective, reference: Model | None
) -> tuple[dict[str, Array], list[str], float | None]:
    """Each removal's effect on the three costs and the gain, any remark on it, and the reference cost."""
    model, Q, R = objective.model, objective.Q, objective.R
    left, noisy = removals(objective), Objective(model, Q, R, noise=True)
    scale = np.sqrt(np.diag(model.spread[1]))
    units = scale[: model.data.n] / scale[model.data.n :, None]
    columns = {
        "cost_effect": left.cost - objective.value,
        "noise_effect": cost_without(noisy, left.K, left.P, left.shift) - noisy.value,
        "gain_change": np.linalg.norm((left.K - objective.K) * units, axis=(1, 2))
        / (np.linalg.norm(objective.K * units) or 1),
    }
    notes = [f"{status} without it" if status else "" for status in left.status]
    if reference is None:
        return columns, notes, None
    trusted = Objective(model, Q, R, objective.Sigma0, reference=reference)
    cost = cost_without(trusted, left.K, left.P, left.shift)
    for k in np.flatnonzero((np.isfinite(cost) != np.isfinite(trusted.value)) & (left.status == "")):
        notes[k] = f"{'stable' if np.isfinite(cost[k]) else 'unstable'} on the reference without it"
    columns["reference_effect"] = np.where(np.isfinite(cost + trusted.value), cost, np.nan) - trusted.value
    return columns, notes, trusted.value


@checked
def examine(
    data: Trajectories,
    Q: ArrayLike | None = None,
    R: ArrayLike | None = None,
    Sigma0: ArrayLike | None = None,
    *,
    reference: Trajectories | None = None,
    ridge: float = 0.0,
) -> Audit:
    """Audit the runs. ``reference`` is trusted data, on whose model the learned gains are also costed.

    Q and R default to one over each signal's variance. Σ0 defaults to the identity if Q is given, and
    otherwise to the covariance of the logged states, so that no default result depends on units.
    """
    if len(data) < 2:
        raise ValueError("An audit compares runs, and there is only one. Cut it into segments (--segment).")
    if reference is not None:
        data.require_comparable(reference, "reference")
    # `plain` has no ridge and judges the runs, `model` gives the effects, and `clean` lacks the suspects.
    clean = plain = fit(data)
    if not plain.counts.all():
        raise ValueError(f"{data.names[int(plain.counts.argmin())]} has no complete step. Leave it out.")
    model, screening = fit(data, ridge=ridge) if ridge else plain, screen(plain)
    with suppress(Unidentifiable):
        clean = fit(data.without(screening.suspect)) if screening.suspect.any() else plain
    weights = _weights(clean, Q, R, Sigma0)

    objective, failure, reference_cost = None, "", None
    effects, notes = {"cost_effect": np.full(len(data), np.nan)}, [""] * len(data)
    try:
        objective = Objective(model, *weights)
        effects, notes, reference_cost = _effects(objective, None if reference is None else fit(reference))
    except Unstabilisable as error:
        failure = str(error)
    excess, experiments = np.nan, pd.DataFrame(columns=["experiment", "length", "fall"])
    if screening.fits:
        with suppress(Unstabilisable):
            planned = Objective(clean, *weights)
            excess, experiments = next_experiments(planned, screening.points)
            excess /= planned.value or 1

    critical = model.leverage > max(CRITICAL_LEVERAGE, 3 / len(data))
    if objective is not None:
        critical |= ~(np.abs(effects["cost_effect"]) <= CRITICAL_EFFECT * objective.value)
    for k in np.flatnonzero(screening.nonlinear | screening.outside):
        notes[k] = notes[k] or (
            "leaves the linear range" if screening.nonlinear[k] else "outside the others' range"
        )
    table = pd.DataFrame(
        {
            "trajectory": data.names,
            "samples": model.counts.astype(int),
            "residual": screening.residual,
            "drift": screening.drift,
            "leverage": model.leverage,
            **effects,
            "suspect": screening.suspect,
            "critical": critical & ~screening.suspect,
            "note": notes,
        }
    )
    table.attrs["fits"] = screening.fits
    defaults = [name for name, value in (("Q", Q), ("R", R), ("Sigma0", Sigma0)) if value is None]
    return Audit(
        table=table,
        model=model,
        screening=screening,
        objective=objective,
        failure=failure,
        defaults=defaults,
        reference_cost=reference_cost,
        coverage=coverage(clean),
        excess=excess,
        experiments=experiments,
        idle_inputs=_idle_inputs(clean),
    )


@checked
def audit(
    data: Trajectories,
    Q: ArrayLike | None = None,
    R: ArrayLike | None = None,
    Sigma0: ArrayLike | None = None,
    *,
    reference: Trajectories | None = None,
    ridge: float = 0.0,
) -> pd.DataFrame:
    """The table of `examine`, a row for each trajectory. Its ``attrs["fits"]`` is the verdict."""
    return examine(data, Q, R, Sigma0, reference=reference, ridge=ridge).table
