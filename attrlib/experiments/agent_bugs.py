"""Planted reward bugs: does attribution find the corrupted episodes as well as TD error does?"""

from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
lazy from stable_baselines3 import PPO

from attrlib import influence, metrics, ppo
from attrlib.experiments.experiment import Experiment
lazy from attrlib import sb3

ENV, ROLLOUTS, SHARE = "CartPole-v1", 3, 0.15
BUGS = {"negated": -1.0, "tripled": 3.0}  # what a corrupted episode's rewards are multiplied by
TINY: dict = {"n_steps": 256, "batch_size": 128, "n_epochs": 1}


class RewardBug(gym.RewardWrapper):
    """Multiplies all the rewards of a random share of the episodes."""

    def __init__(self, env: gym.Env, factor: float, seed: int) -> None:
        super().__init__(env)
        self.factor, self.random = factor, np.random.default_rng(seed)

    def reset(self, **options: Any) -> Any:
        self.corrupted = self.random.random() < SHARE
        return super().reset(**options)

    def reward(self, reward: Any) -> Any:
        return self.factor * reward if self.corrupted else reward


def td_errors(buffer: ppo.Buffer, decay: float) -> np.ndarray:
    """`δ_t = A_t - γ λ A_{t+1}` in a buffer of one env, which undoes the advantages' sum. `decay` is γ λ."""
    return buffer.advantages - decay * np.append(buffer.advantages[1:], [0.0]) * ~buffer.dones


def detect(bug: str, seed: int, tiny: bool = False) -> pd.DataFrame:
    """Each detector's AUROC for the corrupted episodes. The target is collected from the sound env."""
    model = PPO(
        "MlpPolicy",
        RewardBug(gym.make(ENV), BUGS[bug], seed),
        seed=seed,
        device="cpu",
        **TINY if tiny else {},
    )
    run = sb3.record(model, ROLLOUTS)
    target = influence.Utility(sb3.collect(model, ENV, steps=256 if tiny else None))
    records = influence.total(run, influence.sgdi(run, target))
    errors = np.concatenate([td_errors(buffer, model.gamma * model.gae_lambda) for buffer in run.buffers])
    # The critic is still catching up, so an error is large or small only beside the others of its rollout.
    records["error"] = errors - pd.Series(errors).groupby(records.rollout).transform("median")
    episodes = records.groupby("episode")
    score, corrupted = episodes.score.sum(), episodes.reward.first() != 1
    suspicion = {"harm": -score, "size of score": score.abs(), "TD error": episodes.error.median().abs()}
    aurocs = [metrics.auroc(values, corrupted) for values in suspicion.values()]
    return pd.DataFrame({"detector": list(suspicion), "auroc": aurocs, "episodes": len(score)})


EXPERIMENT = Experiment(
    cells=[{"bug": bug, "seed": seed} for bug in BUGS for seed in range(3)],
    run=detect,
    settings={"env": ENV, "rollouts": ROLLOUTS, "share": SHARE, "factors": BUGS},
    miniature=[{"bug": "negated", "seed": 0, "tiny": True}],
)
