"""What each run does to the gain and its costs, and whether the gain can be trusted."""

from dataclasses import replace

import numpy as np

from attrlib.lqr.costs import Objective
from attrlib.lqr.data import Array, Mask
from attrlib.lqr.diagnostics import held_out
from attrlib.lqr.diagnostics.forecast import Predictor
from attrlib.lqr.diagnostics.loop import Loop, analyse
from attrlib.lqr.diagnostics.sifting import Form
from attrlib.lqr.exact import Removals, cost_without, removals, shifts
from attrlib.lqr.model import Model
from attrlib.lqr.riccati import is_stable

VARIANTS = 8  # the removals over which the loop's figures are spread
HEADROOM = 1.1  # no model is exact, so a gain that only just holds one may not hold the plant


def idle_inputs(model: Model) -> list[str]:
    """The inputs whose coefficients, taken together, lie within about three standard errors of zero."""
    data, idle = model.data, []
    noise = np.sqrt(np.diag(model.noise)[: data.outputs] + 1e-200)
    slopes = np.hstack([model.A, model.B])[: data.outputs].T / noise
    taps = data.measured().taps(data.lags, data.delay)
    for j, name in enumerate(data.input_names, data.outputs):
        rows = [i for i, (column, age) in enumerate(taps) if column == j and age >= data.delay]
        scores = np.linalg.lstsq(model.whitener[rows], slopes[rows])[0]
        idle += [name] * bool(np.linalg.norm(scores, axis=0).max() < 2 + np.sqrt(len(rows)))
    return idle


def gain_change(objective: Objective, K: Array) -> Array:
    """How far each K is from the design's, relative to it, with each signal in its own deviations."""
    scale, (m, n) = np.sqrt(np.diag(objective.model.spread[1])), objective.K.shape
    units = scale[:n] / scale[n : n + m, None]
    size = np.linalg.norm(objective.K * units) or 1
    return np.linalg.norm((K - objective.K) * units, axis=(-2, -1)) / size


def effects(
    objective: Objective, everyone: Model, used: Mask, reference: Model | None
) -> tuple[dict, Removals, float | None]:
    """Each run's effect on the three costs and the gain, with remarks, and the reference cost.

    For a run that is left out, the model is the one without it. Adding it removes its negated moments.
    """
    model, Q, R, p = objective.model, objective.Q, objective.R, objective.model.p
    sign, shift, out = np.where(used, 1, -1), np.empty((len(used), p, model.data.n)), everyone.moments[~used]
    shift[used], shift[~used] = shifts(model), held_out.solve(np.eye(p) + out[:, :p, :p], out[:, :p, p:])
    removed = replace(everyone, moments=everyone.moments * sign[:, None, None], counts=everyone.counts * sign)
    left, noisy = removals(objective, shift), Objective(model, Q, R, noise=True)
    side = np.where(used, " without it", " with it")
    columns = {
        "cost_effect": sign * (left.cost - objective.value),
        "noise_effect": sign * (cost_without(noisy, left.K, left.P, shift, removed) - noisy.value),
        "gain_change": gain_change(objective, left.K),
    }
    notes = np.where(left.status == "", "", left.status + side)
    if reference is None:
        return columns | {"note": notes}, left, None
    trusted = Objective(model, Q, R, objective.Sigma0, reference=reference)
    cost = cost_without(trusted, left.K, left.P, shift, removed)
    flips = (np.isfinite(cost) != np.isfinite(trusted.value)) & (notes == "")
    notes = np.where(
        flips, np.where(np.isfinite(cost), "stable", "unstable") + " on the reference" + side, notes
    )
    effect = sign * (np.where(np.isfinite(cost + trusted.value), cost, np.nan) - trusted.value)
    return columns | {"reference_effect": effect, "note": notes}, left, trusted.value


def _stabilises(K: Array, taps: list[tuple[int, int]], rival: Predictor) -> bool:
    """Whether a gain that reads these taps holds the rival with headroom, in a state deep enough for both."""
    outputs, m = rival.theta.shape[-1], len(K)
    deeper = [(j, age) for j, oldest in rival.taps.tolist() for age in range(j >= outputs, oldest + 1)]
    states = [tap for tap in dict.fromkeys([*taps, *deeper]) if tap[0] < outputs + m]
    A, B = rival.matrices(states, m)
    feedback = B @ np.pad(K, [(0, 0), (0, len(states) - len(taps))])
    return bool(is_stable(A - feedback) and is_stable(A - HEADROOM * feedback))


def robustness(objective: Objective, form: Form, left: Removals, change: Array) -> tuple[Loop, list[str]]:
    """The loop over the removals that move the gain most, and a sentence for each doubt about the gain."""
    model, K, data, doubts = objective.model, objective.K, objective.model.data, []
    runs = np.flatnonzero(form.used & np.isfinite(change))
    runs = runs[np.argsort(-change[runs])[:VARIANTS]]
    plants = np.hstack([model.A, model.B]) + (model.whitener @ np.insert(left.shift[runs], 0, 0, axis=0)).mT
    A, B = np.split(plants, [data.n], axis=-1)
    if len(shaky := runs[~is_stable(A - B @ K)[1:]]):
        doubts.append(f"It destabilises the model that is fitted without {form.data.names[shaky[0]]}.")
    own = form.data.taps(data.lags, data.delay)[: data.n]
    if not all(_stabilises(K, own, rival) for rival in form.rivals):
        doubts.append("It destabilises, or nearly, a model that the data leave plausible.")
    return analyse(A, B, K, data.outputs, list(data.input_names), data.dt or 1), doubts
