"""A natural drop in a Stable-Baselines3 agent's return: is any episode to blame?"""

from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
lazy from stable_baselines3 import PPO
lazy from stable_baselines3.common.env_util import make_vec_env

from attrlib import influence, ppo
from attrlib.experiments.experiment import Experiment
lazy from attrlib import sb3

ENV, ENVS, STEPS, ROLLOUTS, HORIZON = "CartPole-v1", 4, 128, 70, 20
EVERY, EVALUATED = 2, 200  # rollouts between evaluations, and episodes in each
TARGET_STEPS, DRAWS = 8192, 10
SHARE = 0.05  # of the records: about as many as the longest episode has


def mean_return(
    policy: torch.nn.Module, weights: dict[str, torch.Tensor], episodes: int = EVALUATED
) -> float:
    """Load the weights and play, with the same starts and the same random numbers every time."""
    policy.load_state_dict(weights)
    envs, random = gym.make_vec(ENV, episodes), np.random.default_rng(0)
    states, playing, total = envs.reset(seed=0)[0], np.ones(episodes, bool), 0
    while playing.any():
        with torch.no_grad():
            right = policy.get_distribution(torch.as_tensor(states)).distribution.probs[:, 1].numpy()  # type: ignore[operator]
        states, rewards, fell, timed_out, _ = envs.step((random.random(episodes) < right).astype(int))
        total += rewards[playing].sum()
        playing &= ~(fell | timed_out)
    return float(total) / episodes


def removals(run: ppo.Run, scores: np.ndarray, seed: int) -> list[tuple[str, np.ndarray]]:
    """Masks of the occurrences to remove: none, each episode, the lowest-scoring records, and random ones."""
    random, episode = np.random.default_rng(seed), run.occurrences.episode.to_numpy()
    order = influence.total(run, scores).score.to_numpy().argsort()
    count = round(SHARE * len(order))
    return [
        ("nothing", np.zeros(len(episode), bool)),
        *(("episode", episode == index) for index in run.episodes.index),
        ("lowest scores", np.isin(run.record_of, order[:count])),
        *(("random", np.isin(run.record_of, random.permutation(order)[:count])) for _ in range(DRAWS)),
    ]


def investigate(seed: int, tiny: bool = False) -> pd.DataFrame:
    """Attribute the largest fall from a peak. `part` tells the rows apart: curve, drop or removal."""
    steps, epochs, rollouts, evaluated = (16, 2, EVERY, 4) if tiny else (STEPS, 10, ROLLOUTS, EVALUATED)
    model = PPO("MlpPolicy", make_vec_env(ENV, ENVS), n_steps=steps, n_epochs=epochs, seed=seed, device="cpu")
    whole, play = sb3.record(model, rollouts), partial(mean_return, model.policy, episodes=evaluated)
    curve = pd.Series({rollout: play(whole.state_dict(rollout)) for rollout in range(0, rollouts + 1, EVERY)})
    trough = (curve.cummax() - curve).iloc[1:].idxmax()
    peak = curve.loc[:trough].idxmax()
    start = max(0, min(peak, trough - HORIZON))
    run = whole.window(start, trough - start)

    model.policy.load_state_dict(whole.state_dict(peak))
    fresh = sb3.collect(model, make_vec_env(ENV, ENVS), steps=64 if tiny else TARGET_STEPS)
    target = influence.Utility(fresh, standardize=False)
    scores = influence.sgdi(run, target)
    verdict = influence.check(run, target, scores, removals=32, twins=12, singles=0)

    def utility(weights: dict[str, torch.Tensor]) -> float:
        policy = run.update.policy
        return float(target(influence.Probe(policy, policy.flatten(weights), run.buffers[0])))

    outcomes = []
    for name, mask in removals(run, scores, seed):
        weights = influence.replay(run, ~mask)
        outcome = {"utility": utility(weights), "return": play(weights)}
        outcomes.append({"removed": name, "share": mask.mean(), "score": scores[mask].sum()} | outcome)
    drop = {"start": start, "peak": peak, "trough": trough, "lds": verdict.lds, "ceiling": verdict.ceiling}
    drop |= {"trust": verdict.trust, "utility": utility(whole.state_dict(peak)) - utility(run.state_dict())}
    parts = {
        "curve": curve.rename_axis("rollout").reset_index(name="return"),
        "drop": pd.DataFrame([drop]),
        "removal": pd.DataFrame(outcomes),
    }
    return pd.concat([table.assign(part=name) for name, table in parts.items()])


EXPERIMENT = Experiment(
    cells=[{"seed": 0}],
    run=investigate,
    settings={
        "env": ENV,
        "n_envs": ENVS,
        "n_steps": STEPS,
        "rollouts": ROLLOUTS,
        "horizon": HORIZON,
        "every": EVERY,
        "evaluated": EVALUATED,
        "target_steps": TARGET_STEPS,
        "share": SHARE,
        "draws": DRAWS,
    },
    miniature=[{"seed": 0, "tiny": True}],
)
