"""An audit in plain sentences."""

import shlex
from collections.abc import Sequence

import numpy as np
import pandas as pd

from attrlib.arguments import checked
from attrlib.lqr.data import Array
from attrlib.lqr.diagnostics.audit import Audit
from attrlib.lqr.diagnostics.held_out import MIN_RUNS
from attrlib.lqr.diagnostics.screen import CURVED, ROUGH

WEAK = 0.3
MAX_FAULTS = 10
LEFT_OUT = {"run": "The run is", "samples": "Only this is", "nothing": "Nothing is"}
CODE = "    "  # starts a line that is a command
STEPS_TO_JUDGE = 20  # for each regressor of a held-out fit; with fewer, its own error can fail the test


def _some(names: pd.Series) -> str:
    return ", ".join(names.iloc[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _steps(number: int, dt: float | None) -> str:
    return _count(number, "step") + (f" ({number * dt:.3g} s)" if dt and number else "")


def _fit(audit: Audit) -> tuple[str, str]:
    """Whether the model can be used and, if not, what to do about it."""
    found, counts = audit.screening, audit.model.counts
    runs = "these runs" if audit.table.used.all() else "the rest"
    if audit.fits:
        return f"One linear model fits {runs}{', but only roughly' * bool(found.error.max() > ROUGH)}.", ""
    if found.fits:
        return (
            f"One linear model forecasts {runs}, but do NOT use its gain. "
            f"{' '.join(audit.doubts) or audit.failure}",
            "Record runs in which each input moves more, and more quickly; measure more states; or try "
            "another --R: larger is gentler, but an unstable plant may need smaller. If you set --lags or "
            "--delay, try without.",
        )
    if counts.sum() - np.median(counts) < STEPS_TO_JUDGE * audit.model.p:
        return f"There are too few data to tell whether one linear model fits {runs}.", "Record more runs."
    return (
        f"One linear model does NOT fit {runs}. Do not design a controller from it.",
        "Keep to one operating point (--segment, --exclude)." if found.curvature.max() > CURVED else
        "Excite the inputs harder, add what else drives the plant (--disturbances), or drop a state that "
        "is mostly noise.",
    )  # fmt: skip


def _verdict(audit: Audit) -> str:
    found, data, parts = audit.screening, audit.data, []
    runs, samples, kept = (
        audit.faults.trajectory[audit.faults.left_out == what].drop_duplicates() for what in LEFT_OUT
    )
    if len(runs):
        parts.append(f"Left out as broken: {len(runs)} of {len(data)} runs ({_some(runs)}).")
    if len(samples):
        parts.append(f"Left out bad samples in {_some(samples)}.")
    if len(kept):
        parts.append(f"Kept in the model, though suspect: {_some(kept)}.")
    worst, bent = int(found.error.argmax()), int(found.curvature.argmax())
    parts.append(
        f"{_fit(audit)[0]} Forecasting {_steps(found.horizon, data.dt)} ahead on held-out runs, its error is "
        f"{found.error[worst]:.0%} of the spread of {data.state_names[worst]}, the worst state."
    )
    if found.curvature[bent] > CURVED:
        parts.append(
            f"Curvature explains {found.curvature[bent]:.0%} of the one-step error in "
            f"{data.state_names[bent]}."
        )
    if audit.idle_inputs and audit.fits:
        parts.append(
            f"The effect of {', '.join(audit.idle_inputs)} cannot be told from zero, so do not rely on it."
        )
    return " ".join(parts)


def _corrupted(audit: Audit) -> str:
    table, faults, parts = audit.table, audit.faults, []
    if faults.empty:
        parts.append("No run stands out from the others.")
    elif (faults.left_out != "nothing").any():
        moves = (
            f"move the gain by {audit.gain_shift:.0%}"
            if np.isfinite(audit.gain_shift)
            else "leave no usable gain"
        )
        parts.append(f"Fitting the logs as they stand would {moves}.")
    if len(table) < MIN_RUNS:
        parts.append(
            f"Only the signals were tested: it takes {MIN_RUNS} runs to outvote a bad one (--segment)."
        )
    if audit.screening.nonlinear.any():
        names = _some(table.trajectory[audit.screening.nonlinear])
        parts.append(f"Not accused, since their large errors may be the model's: {names}.")
    lines = [" ".join(parts)]
    for fault in faults.sort_values("left_out", kind="stable").head(MAX_FAULTS).itertuples():
        start, end = f"{fault.start:.7g}", f"{fault.end:.7g}"
        span = f"at {start}" if start == end else f"from {start} to {end}"
        when = f"{span} s" if audit.data.dt else span.replace(" ", " row ", 1)
        lines.append(
            f"{fault.trajectory}, {fault.column} {when}: {fault.cause}. {LEFT_OUT[fault.left_out]} left out."
        )
    if len(faults) > MAX_FAULTS:
        lines.append(f"... and {len(faults) - MAX_FAULTS:,} more; the table names each run's first.")
    return "\n- ".join(lines)


def _advice(audit: Audit, command: Sequence[str]) -> str:
    """What to do, with each command on an indented line of its own."""
    broken, lines = audit.faults.query("left_out == 'run'").drop_duplicates("run"), [_fit(audit)[1]]

    def code(python: str, *options: str) -> str:
        return CODE + (shlex.join([*command, *options]) if command else python)

    if len(broken):
        lines += [
            "Inspect the broken runs, and mend or repeat them. To put back one that you know to be sound:",
            code(f"lqr.examine(data, keep=[{broken.run.iloc[0]}])", f"--keep={broken.trajectory.iloc[0]}"),
        ]
    if audit.fits and any(word.startswith("--model") for word in command):
        lines += ["Check the margins below before you use the saved gain."]
    elif audit.fits:
        lines += [
            "Check the margins below, and save the gain:",
            code('lqr.save_model(audit, "gain.json")', "--model", "gain.json"),
        ]
    return "\n".join(filter(None, lines))


def _model(audit: Audit) -> str:
    data, errors = audit.model.data, audit.models.set_index("lags").error
    delay = _steps(data.delay, data.dt)
    text = f"It has {_count(data.lags, 'lag')} (--lags) and an input delay of {delay} (--delay)."
    if data.lags and 0 in errors:
        text += f" With no lags, held-out errors would be {errors[0] / errors[data.lags]:.2f} times as large."
    if data.n > data.outputs:
        past = [
            f"{_count(count, 'past value')} of each {kind}"
            for count, kind in ((data.lags, "state"), (data.lags + data.delay, "input"))
            if count
        ]
        text += (
            f" So the gain's state has {data.n} entries, not {data.outputs}: the controller must remember "
            f"{' and '.join(past)}."
        )
    if audit.D.any():
        direct = ", ".join(np.compress(audit.D.any(axis=1), audit.data.state_names))
        text += (
            f" The inputs feed directly through to {direct}, so the gain acts on y - D u, with D = "
            f"{_rounded(audit.D)}."
        )
    if data.d:
        text += (
            f" It allows for {', '.join(audit.data.disturbance_names)}, which the gain neither reads nor "
            "commands."
        )
    return text


def _rounded(matrix: Array) -> str:
    return str([[float(f"{value:.3g}") for value in row] for row in matrix[:4, :4]])


def _loop(audit: Audit) -> str:
    if (loop := audit.loop) is None:
        return "There is no gain."
    seconds = " s" if audit.data.dt else " steps"

    def figure(name: str, unit: str = "") -> str:
        value, low, high = loop.figures.loc[name]
        if np.isinf(value) or value == high == 0:
            return "unlimited"
        return f"{value:.3g}{unit} " + (
            "(lost without one run)" if np.isnan(low) else f"({low:.3g} to {high:.3g})"
        )

    lines = [
        "In brackets is each figure's range, under the same gain, when one run is left out of the model."
    ]
    for name, poles in (("open", loop.open_poles), ("closed", loop.closed_poles)):
        shown = [
            f"{z.real:.4g}" + f" ± {z.imag:.3g}j" * bool(z.imag)
            for z in poles[0]
            if z.imag >= 0 and abs(z) > 0.01
        ]
        slowest = abs(poles[:, 0])
        lines.append(
            f"{name.title()} loop{', unstable' * bool(slowest[0] > 1)}: poles {', '.join(shown[:3]) or 0}"
            f"{' and faster ones' * (len(shown) > 3)}. The slowest has modulus {slowest[0]:.4g} "
            f"({slowest.min():.4g} to {slowest.max():.4g}) and time constant "
            f"{figure(f'{name}-loop time constant', seconds)}."
        )
    for j, name in enumerate(audit.data.input_names[:MAX_FAULTS]):
        effects = loop.closed_step[..., j] / np.sqrt(np.diag(audit.model.spread[1])[: audit.data.n])
        state = np.abs(effects[0]).max(axis=0).argmax()
        peaks = np.abs(loop.closed_step[:, :, state, j]).max(axis=1)
        lines.append(
            f"At {name}: gain margin {figure(f'upper gain margin at {name}', ' times')} upwards and "
            f"{figure(f'lower gain margin at {name}', ' times')} downwards, phase margin "
            f"{figure(f'phase margin at {name}', '°')}, "
            f"delay margin {figure(f'delay margin at {name}', seconds)}. A unit step added to {name} moves "
            f"{audit.data.state_names[state]} by up to {peaks[0]:.3g} ({peaks.min():.3g} to "
            f"{peaks.max():.3g})."
        )
    return "\n- ".join(lines)


def _critical(audit: Audit) -> str:
    table, objective, cost = audit.table, audit.objective, audit.reference_cost
    if objective is None:
        return f"No effects on the cost can be given. {audit.failure}"
    parts = [] if audit.screening.fits else ["These effects describe the fitted model, not the plant."]
    if table.critical.any():
        parts.append(
            f"The design leans on {_some(table.trajectory[table.critical])}: check and keep such runs."
        )
    else:
        parts.append(f"The design leans on no single {'sound ' * bool(table.suspect.any())}run.")
    table = table[table.used]
    if (vital := table.cost_effect.isna()).any():
        parts.append(f"There is no usable model without {_some(table.trajectory[vital])}.")
    if not vital.all():
        top = table.loc[table.cost_effect.abs().idxmax()]
        parts.append(
            f"Removing {top.trajectory} changes the believed cost most, by "
            f"{top.cost_effect / (objective.value or 1):+.1%}, "
            f"and moves the gain by {top.gain_change:.1%}."
        )
    if cost is None:
        parts.append(
            "The sign says what the model would believe. For whether control would improve, give --reference."
        )
    elif np.isinf(cost):
        parts.append("The gain DESTABILISES the reference model.")
    elif table.reference_effect.notna().any():
        best = table.loc[table.reference_effect.idxmin()]
        parts.append(
            f"On the reference model the gain costs {cost:.4g}. The best single removal, {best.trajectory}, "
            f"changes that by {100 * best.reference_effect / (cost or 1):+.2g}%."
        )
    return " ".join(parts)


def _coverage(audit: Audit) -> str:
    def direction(row: int) -> str:
        weights = audit.coverage.iloc[row].sort_values(key=abs, ascending=False)
        terms = " ".join(f"{w:+.2f} {name}" for name, w in weights[:4].items() if abs(w) > 0.15)
        return f"{terms.lstrip('+')} (excitation {audit.coverage.index[row]:.2g})"

    weak = np.flatnonzero(audit.coverage.index < WEAK)
    text = (
        f"The data hardly move along {'; '.join(map(direction, weak[:3]))}"
        if len(weak)
        else f"Every direction is excited. The weakest is {direction(0)}"
    )
    return f"{text}, with each signal in its own standard deviations; independent signals would give 1."


def _next(audit: Audit) -> str:
    if audit.experiments.empty:
        return (
            "Record runs near the point where the controller will work, with a random signal on each input."
        )
    repeats = audit.experiments.experiment.str.startswith("repeat ")
    ranked = pd.concat([audit.experiments[~repeats].head(2), audit.experiments[repeats].head(1)])
    options = [f"{row.experiment} ({row.fall:.0%})" for row in ranked.sort_index().itertuples()]
    return (
        f"Noise in the data is expected to leave the gain's cost {100 * audit.excess:.2g}% above the best"
        f"{', apart from any error in the form of the model' * audit.screening.coloured}. "
        f"One more run of {ranked.length.iloc[0]} would remove this share of that: {'; '.join(options)}."
    )


def _matrix(matrix: Array) -> str:
    diagonal = np.diag(matrix)
    if np.count_nonzero(matrix - np.diag(diagonal)) or len(matrix) > 8:
        return "as given"
    return f"diag({', '.join(f'{value:.3g}' for value in diagonal)})"


def _setup(audit: Audit) -> str:
    data, objective = audit.data, audit.objective
    step = f" of {data.dt:.4g} s" if data.dt else ""
    text = f"{len(data)} runs and {audit.table['samples'].sum():,} steps{step}."
    if objective is None:
        return text
    Q, R = (
        "1/variance" if name in audit.defaults else _matrix(M[:size, :size])
        for name, M, size in (("Q", objective.Q, data.n), ("R", objective.R, data.m))
    )
    start = (
        "the logged states' covariance"
        if {"Q", "Sigma0"} <= set(audit.defaults)
        else _matrix(objective.Sigma0[: data.n, : data.n])
    )
    return (
        f"{text} With Q = {Q}, R = {R} and Sigma0 = {start}, the model believes "
        f"that its LQR gain costs {objective.value:.4g}."
    )


@checked
def findings(audit: Audit, command: Sequence[str] = ()) -> dict[str, str]:
    """The audit in sentences, by heading, with the verdict first.

    Given the words of the ``command`` that made it, the advice is for the command line and not for Python.
    """
    return {
        "Verdict": _verdict(audit),
        "Corrupted data": _corrupted(audit),
        "What to do": _advice(audit, command),
        "Data": "\n- ".join([_setup(audit), *audit.data.notes]),
        "Model": _model(audit),
        "Loop": _loop(audit),
        "Critical data": _critical(audit),
        "Coverage": _coverage(audit),
        "What to collect next": _next(audit),
    }
