"""With a soft clip, are single removals predictable under Adam, and does PPO learn as well?"""

import numpy as np
import pandas as pd

from attrlib import influence, metrics, ppo
from attrlib.experiments.clip import HORIZON, START, TINY, window
from attrlib.experiments.experiment import Cell, Experiment
from attrlib.ppo.buffer import TARGET_STEPS

REMOVALS, ROLLOUTS = 60, 20


def predict(env: str, soft_clip: float, seed: int, tiny: bool = False) -> pd.DataFrame:
    """Pointwise SGDI against replay-LOO, on Stable-Baselines3's defaults."""
    run, trainer = window(env, ppo.Config(soft_clip=soft_clip), seed, tiny)
    if not (buffer := trainer.gather(128 if tiny else TARGET_STEPS)).informative:
        return pd.DataFrame()  # the agent no longer fails
    target = influence.Utility(buffer)
    rows = np.random.default_rng(seed).choice(run.offsets[-1], REMOVALS, replace=False)
    pair = influence.sgdi(run, target, clip_aware=False)[rows], influence.replay_loo(run, target, rows)
    return pd.DataFrame(
        [{"spearman": metrics.spearman(*pair), "relative_error": metrics.relative_error(*pair)}]
    )


def learn(env: str, soft_clip: float, seed: int, tiny: bool = False) -> pd.DataFrame:
    """The mean return of the training episodes that ended in each rollout."""
    changes: dict = TINY | {"n_steps": 128} if tiny else {}
    config = ppo.Config(soft_clip=soft_clip, **changes)
    episodes = ppo.Trainer(env, config, seed).train(3 if tiny else ROLLOUTS).episodes
    returns = episodes.query("finished").groupby("rollout")["return"]
    return returns.mean().round(3).reset_index(name="mean_return")


def _cells(seeds: int) -> list[Cell]:
    return [
        {"env": env, "soft_clip": soft_clip, "seed": seed}
        for seed in range(seeds)
        for env in ("CartPole-v1", "Acrobot-v1", "Pendulum-v1")
        for soft_clip in (0.02, 0.0)
    ]


MINIATURE = [{"env": "CartPole-v1", "soft_clip": width, "seed": 0, "tiny": True} for width in (0.02, 0.0)]
SINGLES = Experiment(
    predict, _cells(5), {"config": ppo.Config(), "window": (START, HORIZON), "removals": REMOVALS}, MINIATURE
)
LEARNING = Experiment(learn, _cells(10), {"config": ppo.Config(), "rollouts": ROLLOUTS}, MINIATURE)
