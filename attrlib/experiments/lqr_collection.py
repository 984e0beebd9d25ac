"""Choosing each new run by its expected fall in excess cost, against choosing at random."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from attrlib import lqr
from attrlib.experiments.experiment import Experiment
from attrlib.lqr.data import Array
from attrlib.lqr.plants import S2

SEEDS, FIRST, ADDED, POOL, Q, R = range(100, 200), 3, 12, 100, 1.0, 0.1


def candidates(rng: np.random.Generator) -> tuple[Array, Array]:
    """Starts of one length, and random inputs of one energy whose values are held for 1 to 15 steps."""
    (n, m), steps = S2.B.shape, S2.steps
    starts, values = rng.standard_normal((POOL, n)), rng.standard_normal((POOL, steps, m))
    inputs = values[np.arange(POOL)[:, None], np.arange(steps) // rng.integers(1, 16, (POOL, 1))]
    return starts / np.sqrt((starts**2).mean(axis=1, keepdims=True)), inputs / np.sqrt(
        (inputs**2).mean(axis=(1, 2), keepdims=True)
    )


def campaign(strategy: str, seed: int) -> list[float]:
    """The true excess cost, as a share of the best cost, before and after each added run."""
    rng, best = np.random.default_rng(seed), np.trace(lqr.design(S2.A, S2.B, Q, R).P)
    models = [lqr.fit(S2.simulate(FIRST, seed=rng))]
    for _ in range(ADDED):
        data, (starts, inputs) = models[-1].data, candidates(rng)
        k = int(lqr.expected_fall(models[-1], Q, R, starts, inputs).argmax()) if strategy == "active" else 0
        new = S2.respond(starts[[k]], inputs[[k]], seed=rng)
        models.append(lqr.fit(lqr.Trajectories([*data.states, *new.states], [*data.inputs, *new.inputs])))
    return [lqr.cost(model, Q, R, reference=S2) / best - 1 for model in models]


def run(strategy: str, seeds: Sequence[int] = SEEDS) -> pd.DataFrame:
    """The mean excess cost over the seeds, and its standard error, by the number of runs added."""
    excess = np.array([campaign(strategy, seed) for seed in seeds])
    error = excess.std(axis=0, ddof=1) / np.sqrt(len(excess))
    return pd.DataFrame({"added": range(ADDED + 1), "excess": excess.mean(axis=0), "error": error})


EXPERIMENT = Experiment(
    cells=[{"strategy": "active"}, {"strategy": "random"}],
    run=run,
    miniature=[{"strategy": "active", "seeds": [0, 1]}],
    settings={
        "system": "S2",
        "seeds": [SEEDS.start, SEEDS.stop],
        "first": FIRST,
        "added": ADDED,
        "pool": POOL,
        "Q": Q,
        "R": R,
    },
)
