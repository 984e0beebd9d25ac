"""How well the audit finds 5 corrupted runs among 50, by the kind and the size of the fault."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from attrlib import lqr, metrics
from attrlib.experiments.experiment import Experiment
from attrlib.lqr.diagnostics import held_out
from attrlib.lqr.plants import FAULTS, S2, corrupt, fault_size

SEEDS, CULPRITS, NOISE, Q, R = range(100, 120), [0, 1, 2, 3, 4], 0.05, 1.0, 0.1
DEVIATIONS = [0.5, 1.0, 1.5, 2.0, 3.0]


def true_cost(data: lqr.Trajectories) -> float:
    """What the gain learned from the data costs on the real plant."""
    return lqr.cost(lqr.fit(data), Q, R, reference=S2)


def trial(fault: str, deviations: float, seed: int) -> dict[str, float]:
    """Plant a fault that moves the one-step error by so many noise deviations, and audit the runs."""
    clean = S2.simulate(noise=NOISE, seed=seed)
    size = fault_size(S2, clean, CULPRITS, fault, deviations * NOISE, seed=seed)
    data, guilty = corrupt(clean, CULPRITS, fault, size, seed=seed), np.isin(range(len(clean)), CULPRITS)
    model, audit = lqr.fit(data), lqr.examine(data, Q, R, lags=0, delay=0)
    if2, named = lqr.if2(model, Q, R), audit.screening.suspect
    return {
        "deviations": deviations,
        "seed": seed,
        "size": size,
        "auroc": metrics.auroc(held_out.scores(model), guilty),
        "auroc_if2": metrics.auroc(-if2, guilty),
        "auroc_if2_size": metrics.auroc(np.abs(if2), guilty),
        "found": named[guilty].mean(),
        "false_alarms": named[~guilty].mean(),
        "cost_all": true_cost(data),
        "cost_unflagged": lqr.cost(audit.model, Q, R, reference=S2),
        "cost_innocent": true_cost(data.without(CULPRITS)),
    }


def run(fault: str, sizes: Sequence[float] = DEVIATIONS, seeds: Sequence[int] = SEEDS) -> pd.DataFrame:
    """A row for each size and seed."""
    return pd.DataFrame([trial(fault, deviations, seed) for deviations in sizes for seed in seeds])


def summarise(trials: pd.DataFrame) -> pd.DataFrame:
    """Means by fault. ``recovered``: true cost that the audit saves, over that of dropping the culprits."""
    mean = trials.groupby("fault", sort=False).mean()
    recovered = (mean.cost_all - mean.cost_unflagged) / (mean.cost_all - mean.cost_innocent)
    return mean[["size", "auroc", "auroc_if2", "auroc_if2_size", "found", "false_alarms"]].assign(
        recovered=recovered
    )


EXPERIMENT = Experiment(
    cells=[{"fault": fault} for fault in FAULTS],
    run=run,
    miniature=[{"fault": fault, "sizes": [1.0], "seeds": [0]} for fault in FAULTS],
    settings={
        "system": "S2",
        "seeds": list(SEEDS),
        "culprits": CULPRITS,
        "deviations": DEVIATIONS,
        "noise": NOISE,
        "Q": Q,
        "R": R,
    },
)
