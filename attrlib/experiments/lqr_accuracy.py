"""The control paper's Figure 1, over 20 seeds: IF1 and IF2 against exact leave-one-out."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from attrlib import lqr, metrics
from attrlib.experiments.experiment import Experiment

SEEDS, TEST_RUNS, Q, R = range(100, 120), 20, 1.0, 0.1


def run(system: str, seeds: Sequence[int] = SEEDS) -> pd.DataFrame:
    """The agreement of each estimate with the truth, a row for each seed, method and order."""
    plant, rows = getattr(lqr.plants, system), []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        model, test = lqr.fit(plant.simulate(seed=rng), intercept=False), plant.simulate(TEST_RUNS, seed=rng)
        for order in (1, 2):
            for method, estimate, truth, bound in (
                (
                    "IF1",
                    lqr.if1(model, test, order=order),
                    lqr.loo_loss(model, test),
                    lqr.if1_bound(model, test, order=order),
                ),
                (
                    "IF2",
                    lqr.if2(model, Q, R, order=order),
                    lqr.loo_cost(model, Q, R),
                    lqr.if2_bound(model, Q, R, order=order),
                ),
            ):
                rows.append(
                    {
                        "seed": seed,
                        "method": method,
                        "order": order,
                        "r": metrics.pearson(estimate, truth),
                        "relative_error": metrics.relative_error(estimate, truth),
                        "bounded": np.isfinite(bound).mean(),
                        "violations": np.count_nonzero(np.abs(estimate - truth) > bound),
                    }
                )
    return pd.DataFrame(rows)


EXPERIMENT = Experiment(
    cells=[{"system": "S1"}, {"system": "S2"}],
    run=run,
    miniature=[{"system": "S1", "seeds": [0]}],
    settings={
        "seeds": list(SEEDS),
        "test_runs": TEST_RUNS,
        "Q": Q,
        "R": R,
        "noise": 0.05,
        "intercept": False,
    },
)
