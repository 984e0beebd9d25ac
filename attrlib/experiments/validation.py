"""The RL paper's validation (its Figures 1, 2, 6 and 7): three estimators against replay-LOO."""

from dataclasses import replace

import numpy as np
import pandas as pd

from attrlib import influence, ppo
from attrlib.experiments.experiment import Experiment

ENV, HORIZON = "MiniGrid-Empty-8x8-v0", 5


def validate(seed: int, removals: int, config: ppo.Config = ppo.PAPER_MINIGRID) -> pd.DataFrame:
    """A row for each of `removals` random occurrences of rollouts 0 to 4, with buffer 5 as the target."""
    trainer = ppo.Trainer(ENV, config, seed)
    run = trainer.train(HORIZON)
    target = influence.Utility(trainer.collect(), standardize=False)
    rows = np.sort(np.random.default_rng(seed).choice(run.offsets[-1], removals, replace=False))
    return run.occurrences.loc[rows, ["rollout", "step"]].assign(
        row=rows,
        local_tracin=influence.local_tracin(run)[rows],
        tracin=influence.tracin(run, target)[rows],
        sgdi=influence.sgdi(run, target, clip_aware=False)[rows],
        clip_aware=influence.sgdi(run, target)[rows],
        replay=influence.replay_loo(run, target, rows),
    )


EXPERIMENT = Experiment(
    cells=[{"seed": 0, "removals": 1024}, {"seed": 1, "removals": 200}, {"seed": 2, "removals": 200}],
    run=validate,
    settings={"env": ENV, "config": ppo.PAPER_MINIGRID, "horizon": HORIZON},
    miniature=[{"seed": 0, "removals": 6, "config": replace(ppo.PAPER_MINIGRID, n_steps=32, n_epochs=2)}],
)
