"""The default LIF with one part taken out at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from attrlib import influence, ppo
from attrlib.experiments.experiment import Experiment
from attrlib.experiments.selection import (
    ACROBOT,
    CARTPOLE,
    MINIGRID,
    PRESETS,
    glimpsed,
    measured,
    new_trainer,
)
from attrlib.experiments.tuned import SLIDING
from attrlib.filtering import curves, sliding
from attrlib.filtering.refreshing import with_log_probs
from attrlib.influence.targets import Target

ROLLOUTS = {MINIGRID: 8, ACROBOT: 8, CARTPOLE: 20}  # the rise; on CartPole, the falls that follow it too
EPISODES = {MINIGRID: 100, ACROBOT: 100, CARTPOLE: 30}  # as in lif_better, which has the whole method


def _at_random(random: np.random.Generator, run: ppo.Run, target: Target) -> np.ndarray:
    return random.permutation(sliding.TRACIN(run, target))


def _by_the_papers_target(run: ppo.Run, target: Target) -> np.ndarray:
    return sliding.TRACIN(run, influence.Utility(run.buffers[-1], standardize=False))


def _changes(seed: int) -> dict[str, dict[str, Any]]:
    return {
        "no_discards": {"discard": 0.0},
        "random_discards": {"scorer": partial(_at_random, np.random.default_rng(seed))},
        "one_buffer": {"horizon": 1},
        "one_buffer_no_discards": {"horizon": 1, "discard": 0.0},
        "stale_advantages": {"refresh": with_log_probs},
        "papers_target": {"scorer": _by_the_papers_target},
        "whole_replay": {"shares": (1.0,)},
    }


def run(env: str, method: str, seed: int, tiny: bool = False) -> pd.DataFrame:
    """The curve with the change that `method` names."""
    chosen = SLIDING[env]
    options = {"horizon": chosen["horizon"], "discard": chosen["discard"], "scorer": sliding.TRACIN}

    def train(trainer: ppo.Trainer, rollouts: int, evaluate: Callable) -> pd.DataFrame:
        moments = sliding.moments(trainer, rollouts, **options | _changes(seed)[method])
        return curves.curve(trainer, moments, rollouts, evaluate)

    trainer = new_trainer(env, seed, chosen["rate"], chosen["epochs"], tiny=tiny)
    return glimpsed(trainer, train) if tiny else measured(trainer, train, ROLLOUTS[env], EPISODES[env])


EXPERIMENT = Experiment(
    cells=[
        {"env": env, "method": method, "seed": seed}
        for seed in range(5)
        for env in (MINIGRID, ACROBOT)
        for method in _changes(0)
    ]
    + [{"env": CARTPOLE, "method": "no_discards", "seed": seed} for seed in range(10)],
    run=run,
    settings={"presets": PRESETS, "rollouts": ROLLOUTS, "episodes": EPISODES, "sliding": SLIDING},
    miniature=[{"env": MINIGRID, "method": method, "seed": 0, "tiny": True} for method in _changes(0)],
)
