"""Why a run is badly forecast: the simple repair of its log that helps most."""

from collections.abc import Iterator
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from attrlib.lqr.data import Array, Trajectories
from attrlib.lqr.diagnostics import forecast
from attrlib.lqr.diagnostics.forecast import Predictor
from attrlib.lqr.diagnostics.signals import Fault

SHIFTS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 32, 40, 50)
UNEXPLAINED = "not what the other runs predict"


class Repair(NamedTuple):
    """The fault that a repair undoes, the error that is left, over the usual, and the factor of its fall."""

    fault: Fault
    error: float
    gain: float


def _rescaled(a: float, b: float) -> str:
    """The fault that ``a · logged + b`` undoes."""
    if a == 1:
        hint = "kelvin for Celsius" if abs(abs(b) / 273.15 - 1) < 0.05 else "an offset"
        return f"about {abs(b):.3g} too {'high' if b < 0 else 'low'} ({hint})"
    if a < 0:
        return "the wrong sign (reversed wiring, or another convention)"
    offset = f", with an offset of {-b / a:+.2g}" if b else ""
    return f"about {float(f'{1 / a:.2g}'):g} times its value{offset} (other units, or a wrong gain)"


def _repairs(
    data: Trajectories, k: int, predictor: Predictor, steps: int, usual: Array, spread: Array
) -> Iterator[Repair]:
    """Run k as logged, and then with its inputs shifted in time, rescaled, and with two columns swapped.

    ``usual`` is each state's usual mean square error over ``steps``, and ``spread`` each column's deviation.
    """
    rows, n, past = data.rows(k), data.n, int(predictor.taps[:, 1].max())
    at = forecast.spans(len(rows), past + 1 + steps, max(24, 500 // steps))
    logged, inputs = rows[at].mT, list(range(n, n + data.m))

    def errors(*tables: Array) -> Array:
        return predictor.errors(np.array(tables), past) / np.sqrt(usual)[:, None]

    def size(errors: Array) -> float:
        return float(np.sqrt(np.nan_to_num(forecast.mean_square(errors, (0, 2)).max(), nan=np.inf))) + 1e-100

    def repair(columns: list[int], cause: str, left: Array, handicap: float | Array = 1) -> Repair:
        return Repair(
            Fault(k, columns, 0, len(rows) - 1, cause), size(left), size(base) / size(handicap * left)
        )

    (base,) = errors(logged)
    known, worst = ~np.isnan(base), np.argsort(-forecast.mean_square(base, (0, 2)))[:4].tolist()
    local = np.nan_to_num(forecast.mean_square(base[:, worst[0]], 0))
    bad = at[past:, local >= local.max() / 4]
    yield Repair(Fault(k, worst[:1], bad.min(), bad.max(), UNEXPLAINED), size(base), 1)

    shifts = [s for count in SHIFTS if count < max(2, len(rows) / 4) for s in (count, -count)]
    tables = [np.hstack([logged[:, :n], rows[(at + s).clip(0, len(rows) - 2)].mT[:, n:]]) for s in shifts]
    s, left = min(zip(shifts, errors(*tables), strict=True), key=lambda pair: size(pair[1]))
    when = f"{abs(s)} step{'s' * (abs(s) > 1)} {'late' if s > 0 else 'early'}"
    yield repair(inputs, f"logged about {when} (a shifted clock)", left)

    singles = [*range(n, min(rows.shape[1], n + 8)), *sorted(worst)]
    for group in [*([j] for j in singles), *(g for g in (inputs, list(range(n))) if g[1:])]:
        # The errors are affine in the log, so least squares finds the best scale and offset.
        mask, j = np.isin(range(rows.shape[1]), group)[:, None], group[0]
        zero, one = errors(np.where(mask, 0, logged), np.where(mask, spread[j], logged))
        by_a, by_b = base - zero, (one - zero) / spread[j]
        both = np.linalg.lstsq(np.column_stack([by_a[known], by_b[known]]), -zero[known])[0]
        a_alone, b_alone = (
            -(x * y)[known].sum() / ((x**2)[known].sum() or 1) for x, y in ((by_a, zero), (by_b, base))
        )
        for a, b in ((a_alone or 1, 0), (1, b_alone), (both[0] or 1, both[1])):
            moved = np.sqrt(forecast.mean_square(((a - 1) * logged + b)[:, group], (0, 2))) / spread[group]
            if 0.8 < a < 1.25 and not moved.max() > 1:
                continue  # sound runs differ by as much
            cause = _rescaled(a, b)
            if j >= n and abs(a) < 0.1:  # so small a factor is known only roughly
                wide = np.nanstd(rows[:, j]) > 4 * spread[j]
                cause = (
                    "far too large (other units)" if wide else "no effect (other units, or a dead actuator)"
                )
            # The simpler story wins a tie. Shrinking a state's errors along with it earns no credit.
            handicap = (
                (1.2 if a != 1 and b else 1) * (1.05 if j < n else 1) / np.where(mask[:n], min(abs(a), 1), 1)
            )
            yield repair(group, cause, zero + a * by_a + b * by_b, handicap)
    for i, j in combinations(sorted(singles), 2):
        table = logged.copy()
        table[:, [i, j]] = logged[:, [j, i]]
        yield repair([i, j], "swapped (crossed wires, or columns in another order)", errors(table)[0])


def retimed(data: Trajectories, k: int, predictor: Predictor, usual: Array) -> Repair:
    """The shift of run k's inputs in time that most lowers its one-step error."""
    return next(islice(_repairs(data, k, predictor, 1, usual, usual), 1, None))


def diagnose(
    data: Trajectories,
    k: int,
    predictor: Predictor,
    steps: int,
    usual: Array,
    spread: Array,
    accused: bool,
    intact: bool,
) -> tuple[Fault, bool]:
    """The likeliest fault in run k, and whether its repair works so well as to prove it.

    Less proof is needed if the run is ``accused`` already, and more unless its signals looked ``intact``.
    """
    logged, *tried = _repairs(data, k, predictor, steps, usual, spread)
    best, u = max(tried, key=lambda repair: repair.gain), data.inputs[k]
    works = best.gain > (1.5 if accused else 2) and (best.error < 2 or intact and best.gain > 4)
    for j in np.flatnonzero(np.fmax.reduce(u) == np.fmin.reduce(u))[:1].tolist():
        if not works or best.fault.columns == [data.n + j] and not u[:, j].any():
            cause = f"constant at {np.nanmax(u[:, j]):g}, which the states belie (it was not logged)"
            return Fault(k, [data.n + j], 0, len(u), cause), works
    return (best if works else logged).fault, works
