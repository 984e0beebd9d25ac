"""An audit in plain sentences, and its table as text."""

import textwrap

import numpy as np
import pandas as pd

from attrlib.arguments import at_least, checked
from attrlib.lqr.data import Array
from attrlib.lqr.diagnostics.audit import Audit
from attrlib.lqr.diagnostics.screen import MIN_RUNS

WEAK = 0.3
MAX_ROWS = 40
STEPS_TO_JUDGE = 20  # for each regressor of a held-out fit; with fewer, its own error can fail the test


def _some(names: pd.Series) -> str:
    return ", ".join(names.iloc[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _verdict(audit: Audit) -> str:
    found, data = audit.screening, audit.model.data
    worst, bent = int(found.error.argmax()), int(found.curvature.argmax())
    ahead = f"{found.horizon} steps" + (f" ({found.horizon * data.dt:.3g} s)" if data.dt else "")
    where = f" of {data.state_names[bent]}" if found.curvature[bent] > 0.1 else ""
    evidence = (
        f"Forecasting {ahead} ahead on held-out runs, its error is {found.error[worst]:.0%} of the spread of "
        f"{data.state_names[worst]}, the worst state. Curvature in the operating point explains "
        f"{found.curvature[bent]:.0%} of the one-step "
        f"error{where}."
    )
    counts = audit.model.counts
    if not found.fits and counts.sum() - np.median(counts) < STEPS_TO_JUDGE * audit.model.p:
        return (
            f"There are too few data to tell whether one linear model fits. {evidence} A fit to so few steps "
            "can miss by that much even on a linear plant. Record more runs before you design a controller."
        )
    if not found.fits:
        return (
            f"One linear model does NOT fit these runs. {evidence} Do not design a controller from it. Keep "
            "to one operating point (--segment, --exclude), or add the states that are missing (--lags)."
        )
    if audit.idle_inputs:
        evidence += (
            f" But the effect of {', '.join(audit.idle_inputs)} cannot be told from zero, so do not trust "
            "the gain. Excite it harder, and not through feedback alone."
        )
    if found.coloured and found.error[worst] > 0.2:
        return (
            f"One linear model fits these runs, but only roughly. {evidence} The errors are not white noise, "
            f"which points to a hidden state or to sensor noise. Try {'more ' * (data.n > data.outputs)}"
            "--lags; a closer model also shows up smaller faults."
        )
    return f"One linear model fits these runs. {evidence}"


def _corrupted(audit: Audit) -> str:
    table, found = audit.table, audit.screening
    if not found.fits:
        return "No run is accused: where the model is wrong, a large residual is no sign of a fault."
    if len(table) < MIN_RUNS:
        return f"Not tested: it takes {MIN_RUNS} runs to outvote a bad one. Cut the runs up with --segment."
    suspects = table[table.suspect].sort_values("residual", ascending=False)
    text = "No run stands out from the others."
    if len(suspects):
        text = (
            f"{len(suspects)} of {len(table)} runs "
            f"disagree{'s' * (len(suspects) == 1)} with the others, with up to "
            f"{suspects[['residual', 'drift']].max().max():.1f} times the "
            f"usual error: {_some(suspects.trajectory)}. "
            "Inspect them and, if they are faulty, audit again with "
            "--exclude. Until then they are in the model."
        )
    if found.outside.any():
        text += " A suspect outside the others' range may instead show the plant's nonlinearity."
    if found.nonlinear.any():
        text += (
            " Not accused, since their large errors come where the plant is no longer "
            f"linear: {_some(table.trajectory[found.nonlinear])}."
        )
    return text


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
            "The sign says what the model would believe, not whether control "
            "would improve; for that, give --reference."
        )
    elif np.isinf(cost):
        parts.append("The gain learned from all the runs DESTABILISES the reference model.")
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
    text += ", with each signal in its own standard deviations; independent signals would give 1."
    return text


def _next(audit: Audit) -> str:
    if audit.experiments.empty:
        return (
            "Record runs that stay near the point where the controller will "
            "work, with a random signal on each input."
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
    data, objective = audit.model.data, audit.objective
    step = f" of {data.dt:.4g} s" if data.dt else ""
    text = f"{len(data)} runs and {audit.table['samples'].sum():,} steps{step}."
    if objective is None:
        return text
    Q, R = (
        "1/variance" if name in audit.defaults else _matrix(M)
        for name, M in (("Q", objective.Q), ("R", objective.R))
    )
    start = (
        "the logged states' covariance"
        if {"Q", "Sigma0"} <= set(audit.defaults)
        else _matrix(objective.Sigma0)
    )
    return (
        f"{text} With Q = {Q}, R = {R} and Sigma0 = {start}, the model believes "
        f"that its LQR gain costs {objective.value:.4g}."
    )


@checked
def findings(audit: Audit) -> dict[str, str]:
    """The audit in sentences, by heading, with the verdict first."""
    return {
        "Verdict": _verdict(audit),
        "Data": "\n- ".join([_setup(audit), *audit.model.data.notes]),
        "Corrupted data": _corrupted(audit),
        "Critical data": _critical(audit),
        "Coverage": _coverage(audit),
        "What to collect next": _next(audit),
    }


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """The table as text, suspects first and then by the size of the effect."""
    table = table.assign(size=table.cost_effect.abs()).sort_values(
        ["suspect", "size"], ascending=False, na_position="first"
    )
    flag = np.select([table.suspect, table.critical], ["SUSPECT ", "critical "], "") + table.note
    formats = {
        "residual": "{:.2f}",
        "drift": "{:.2f}",
        "leverage": "{:.3f}",
        "cost_effect": "{:+.3g}",
        "reference_effect": "{:+.3g}",
        "gain_change": "{:.1%}",
    }
    columns = {
        name: table[name].map(form.format).mask(table[name].isna(), "n/a")
        for name, form in formats.items()
        if name in table
    }
    return pd.DataFrame({"trajectory": table.trajectory, **columns, "flag": flag.str.strip()})


@checked
def summary(audit: Audit, width: int = 92) -> str:
    """What ``attrlib audit`` prints: the verdict, the table and the findings."""
    at_least(20, width=width)
    shown = readable(audit.table)
    rows = [list(shown.columns), *shown.head(MAX_ROWS).to_numpy().tolist()]
    sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            [row[0].ljust(sizes[0]), *map(str.rjust, row[1:-1], sizes[1:-1], strict=True), row[-1]]
        ).rstrip()
        for row in rows
    ]
    if len(shown) > MAX_ROWS:
        lines.append(f"... and {len(shown) - MAX_ROWS:,} more rows; --csv writes them all.")
    fill = textwrap.TextWrapper(
        width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    ).fill
    parts = [
        "\n".join(map(fill, f"{heading}: {text}".split("\n"))) for heading, text in findings(audit).items()
    ]
    return "\n\n".join([*parts[:2], "\n".join(lines), *parts[2:]])
