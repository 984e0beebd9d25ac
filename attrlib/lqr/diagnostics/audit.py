"""The audit: which runs are broken, what model and gain the rest give, and what to record next."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from attrlib.arguments import at_least, checked, index_below
from attrlib.lqr.costs import Objective
from attrlib.lqr.data import Array, Mask, Trajectories
from attrlib.lqr.diagnostics import choice, gain, held_out
from attrlib.lqr.diagnostics.loop import Loop
from attrlib.lqr.diagnostics.planning import coverage, next_experiments
from attrlib.lqr.diagnostics.sifting import Form, sift
from attrlib.lqr.diagnostics.signals import Fault
from attrlib.lqr.fit import fit
from attrlib.lqr.model import Model
from attrlib.lqr.riccati import Unstabilisable, design, weight
from attrlib.lqr.screening import Screening

CRITICAL_LEVERAGE, CRITICAL_EFFECT = 0.5, 0.1


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What `examine` finds. ``table`` has a row for each run of ``data``, and ``faults`` for each fault.

    ``model`` is fitted without what was left out, and all the rest describes it. Its state is made of ``y - D
    u``, with the ``lags`` and the ``delay`` of ``model.data``; ``models`` lists the choices that were tried.
    ``objective`` holds its LQR design and ``loop`` the poles and margins, or they are None, and then
    ``failure`` says why. ``fits`` is the verdict: ``screening.fits``, and nothing in ``doubts`` about the
    gain. ``gain_shift`` is how far the gain would move if nothing were left out. ``excess`` is a share of the
    cost, ``idle_inputs`` are those whose effect is lost in the noise, and ``defaults`` names those of Q, R
    and Sigma0 that were not given.
    """

    data: Trajectories
    table: pd.DataFrame
    faults: pd.DataFrame
    model: Model
    D: Array
    models: pd.DataFrame
    screening: Screening
    objective: Objective | None
    loop: Loop | None
    failure: str
    doubts: list[str]
    gain_shift: float
    defaults: list[str]
    reference_cost: float | None
    coverage: pd.DataFrame
    excess: float
    experiments: pd.DataFrame
    idle_inputs: list[str]
    _form: Form

    @property
    def fits(self) -> bool:
        """Whether the model forecasts well, and has a gain about which there is no doubt."""
        return self.table.attrs["fits"]

    @cached_property
    def _predictors(self) -> held_out.Predictor:
        return held_out.predictors(self._form.everyone, self._form.used)[0]

    @checked
    def forecast(self, run: int) -> Array:
        """A run's states as the other runs forecast them, afresh after each horizon. The first are NaN."""
        index_below(len(self.data), run=run)
        rows, n, steps = self._form.data.rows(run), self.data.n, self.screening.horizon
        past, (taps, theta) = self.model.data.lags + self.model.data.delay, self._predictors
        at = np.arange(0, len(rows), steps) + np.arange(past + 1 + steps)[:, None]
        windows = np.vstack([rows, np.full((past + 1 + steps, rows.shape[1]), np.nan)])[at].mT
        errors = held_out.Predictor(taps, theta[run]).errors(windows[None], past)[0].transpose(2, 0, 1)
        return self.data.states[run] - np.vstack([np.full((past + 1, n), np.nan), *errors])[: len(rows)]


def _weights(model: Model, Q: ArrayLike | None, R: ArrayLike | None, Sigma0: ArrayLike | None) -> list[Array]:
    """Fill in defaults that do not depend on units. Lagged copies carry no weight, and start at rest."""
    data, covariance = model.data, model.spread[1]
    n, outputs, variance = data.n, data.outputs, np.diag(covariance)
    if Sigma0 is None:
        Sigma0 = covariance[:n, :n] if Q is None else 1.0
    Q = 1 / variance[:outputs] if Q is None else Q
    if np.shape(Q)[:1] != (n,):
        Q = block_diag(weight(Q, outputs, "Q"), np.zeros((n - outputs,) * 2))
    if np.shape(Sigma0)[:1] != (n,):
        copies = np.tile(weight(Sigma0, outputs, "Sigma0"), (data.lags + 1,) * 2)
        Sigma0 = block_diag(copies, np.zeros((n - len(copies),) * 2))
    R = 1 / variance[n : n + data.m] if R is None else R
    return [weight(Q, n, "Q"), weight(R, data.m, "R"), weight(Sigma0, n, "Sigma0")]


def _chosen(data: Trajectories, patterns: str | Sequence[str | int]) -> Mask:
    """The runs given by index, or by a glob for their name, their file or their label."""
    chosen = np.zeros(len(data), dtype=bool)
    for p in [patterns] if isinstance(patterns, str) else patterns:
        globs = []
        if isinstance(p, str):  # a name is a file, perhaps a label, and a time range
            tails = ["/".join(Path(p).parts[i:]) for i in range(len(Path(p).parts))]
            globs = [p, f"*/{p} *", f"{p}.* *", f"* {p} *", *(f"{tail} *" for tail in tails)]
        hits = [
            p in (k, name) or any(fnmatchcase(name, glob) for glob in globs)
            for k, name in enumerate(data.names)
        ]
        if not any(hits):
            raise ValueError(f"Nothing to keep matches {p!r}. Give a file, a run's label or a row's name.")
        chosen |= hits
    return chosen


def _fault_table(data: Trajectories, faults: list[Fault], keep: Mask) -> pd.DataFrame:
    rows = [
        (f.run, data.names[f.run], " and ".join(data.columns[j] for j in f.columns),
         *data.clock(f.run)[[f.first, f.last]], f.cause,
         "nothing" if keep[f.run] else "run" if f.whole else "samples")
        for f in faults
    ]  # fmt: skip
    return pd.DataFrame(rows, columns=["run", "trajectory", "column", "start", "end", "cause", "left_out"])


@checked
def examine(
    data: Trajectories,
    Q: ArrayLike | None = None,
    R: ArrayLike | None = None,
    Sigma0: ArrayLike | None = None,
    *,
    reference: Trajectories | None = None,
    ridge: float = 0.0,
    lags: int | None = None,
    delay: int | None = None,
    keep: str | Sequence[str | int] = (),
) -> Audit:
    """Audit the runs, and design a gain without the broken ones. ``keep`` puts runs back, by index or name.

    ``lags`` and ``delay`` are chosen by held-out forecasts, unless they are given or ``data`` has lags
    already. ``reference`` is trusted data, on whose model the learned gains are also costed. Q and R default
    to one over each signal's variance. Σ0 defaults to the identity if Q is given, and otherwise to the
    covariance of the logged states, so that no default result depends on units.
    """
    at_least(0, lags=lags, delay=delay, ridge=ridge)
    if len(data) < 2:
        raise ValueError("An audit compares runs, and there is only one. Cut it into segments (--segment).")
    if (data.lags or data.delay) and lags is None:
        lags, delay = data.lags, data.delay if delay is None else delay
    data, kept = data.measured(), _chosen(data, keep)
    if reference is not None:
        data.require_comparable(reference := reference.measured(), "reference")
    faults, form, screening = sift(data, lags, delay, kept)
    model, everyone, used = form.model, form.everyone, form.used
    if ridge:
        model = fit(model.data, ridge=ridge)
        everyone = model.applied_to(everyone.data)

    def shaped(runs: Trajectories) -> Trajectories:
        return choice.without_feedthrough(runs, form.D).lagged(model.data.lags, model.data.delay)

    weights, idle = _weights(form.model, Q, R, Sigma0), gain.idle_inputs(form.model)
    objective, loop, failure, reference_cost, gain_shift = None, None, "", None, np.nan
    doubts: list[str] = []
    effects: dict = {"cost_effect": np.full(len(data), np.nan), "note": [""] * len(data)}
    excess, experiments = np.nan, pd.DataFrame(columns=["experiment", "length", "fall"])
    try:
        objective = Objective(model, *weights)
    except Unstabilisable as error:
        failure = str(error)
    else:
        trusted = None if reference is None else fit(shaped(reference))
        effects, left, reference_cost = gain.effects(objective, everyone, used, trusted)
        loop, doubts = gain.robustness(objective, form, left, effects["gain_change"])
        doubts += ["It destabilises the reference model."] * (reference_cost == np.inf)
        doubts += ["No input has an effect that can be told from zero."] * (len(idle) == data.m)
        if screening.fits:
            excess, experiments = next_experiments(objective, screening.points)
            excess /= objective.value or 1
        if any(not kept[fault.run] for fault in faults):
            with suppress(ValueError):
                spoiled = fit(shaped(data), ridge=ridge)
                gain_shift = float(gain.gain_change(objective, design(spoiled.A, spoiled.B, *weights[:2]).K))

    share = np.linalg.eigvalsh(everyone.moments[:, : model.p, : model.p])[:, -1].clip(0)
    leverage = np.where(used, share.clip(0, 1), share / (1 + share))
    critical = leverage > max(CRITICAL_LEVERAGE, 3 / used.sum())
    if objective is not None:
        critical |= ~(np.abs(effects["cost_effect"]) <= CRITICAL_EFFECT * objective.value)
    found, notes = _fault_table(data, faults, kept), list(map(str, effects.pop("note")))
    for k in np.flatnonzero(screening.nonlinear):
        notes[k] = notes[k] or "leaves the linear range"
    for fault in found.drop_duplicates("run").itertuples():
        notes[fault.run] = f"{fault.column}: {fault.cause}"
    table = pd.DataFrame(
        {
            "trajectory": data.names,
            "samples": everyone.counts.astype(int),
            "residual": screening.residual,
            "drift": screening.drift,
            "leverage": leverage,
            **effects,
            "suspect": screening.suspect,
            "critical": critical & used & ~screening.suspect,
            "note": notes,
            "used": used,
        }
    )
    table.attrs["fits"] = screening.fits and objective is not None and not doubts
    return Audit(
        data=data,
        table=table,
        faults=found,
        model=model,
        D=form.D,
        models=pd.DataFrame(sorted(c[:3] for c in form.tried), columns=["lags", "delay", "error"]),
        screening=screening,
        objective=objective,
        loop=loop,
        failure=failure,
        doubts=doubts,
        gain_shift=gain_shift,
        defaults=[name for name, value in (("Q", Q), ("R", R), ("Sigma0", Sigma0)) if value is None],
        reference_cost=reference_cost,
        coverage=coverage(form.model),
        excess=excess,
        experiments=experiments,
        idle_inputs=idle,
        _form=form,
    )


@checked
def audit(
    data: Trajectories,
    Q: ArrayLike | None = None,
    R: ArrayLike | None = None,
    Sigma0: ArrayLike | None = None,
    **options: object,
) -> pd.DataFrame:
    """The table of `examine`, which has the same options. Its ``attrs["fits"]`` is the verdict."""
    return examine(data, Q, R, Sigma0, **options).table  # type: ignore[arg-type]
