"""Why does a Stable-Baselines3 agent take this fatal action? Remove the records that taught it."""

import gymnasium as gym
import numpy as np
import pandas as pd
lazy from stable_baselines3 import PPO

from attrlib import influence, ppo
from attrlib.experiments.experiment import Experiment
lazy from attrlib import sb3

ENV, ROLLOUTS, WINDOW = "CartPole-v1", 5, (4096, 10240)
WATCHED, COUNTS = 4096, (15, 60, 240)  # fresh steps searched for a fatal action; records removed
RESCUER, RESCUE_STEPS = (0.05, 0.1, 1.0, 0.2), 150  # a linear rule that balances the pole, and its time
TINY: dict = {"n_steps": 256, "n_epochs": 1}


def rescued(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Whether the pole stays up if each action is taken in its state, and the rescuer then takes over."""
    carts, upright = gym.make_vec(ENV, len(states)), np.ones(len(states), bool)
    carts.reset(seed=0)
    carts.unwrapped.state = states.T.astype(float)  # type: ignore[attr-defined]
    for _ in range(RESCUE_STEPS):
        states, _, fell, _, _ = carts.step(actions)
        upright &= ~fell
        actions = (states @ RESCUER > 0).astype(int)
    return upright


def orders(run: ppo.Run, target: influence.Action, scores: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """The run's records, most suspect first, by each of four rules."""
    records = influence.total(run, scores)
    states = np.concatenate([buffer.observations for buffer in run.buffers])
    actions = np.concatenate([buffer.actions for buffer in run.buffers])
    distance = np.linalg.norm((states - target.observation) / states.std(0), axis=1)
    praised = records.advantage > records.groupby("rollout").advantage.transform("mean")
    return {
        "highest scores": np.argsort(-records.score.to_numpy()),
        "nearest that favour it": np.where(praised == (actions == target.action), distance, np.inf).argsort(),
        "nearest states": distance.argsort(),
        "random": np.random.default_rng(seed).permutation(len(records)),
    }


def investigate(seed: int, tiny: bool = False) -> pd.DataFrame:
    """A row for each rule and count: the true and the predicted fall in the action's log-probability."""
    model = PPO("MlpPolicy", ENV, seed=seed, device="cpu", **TINY if tiny else {})
    run = sb3.record(model, 1) if tiny else sb3.record(model, ROLLOUTS, window=WINDOW)
    fresh = sb3.collect(model, ENV, steps=128 if tiny else WATCHED)
    fatal = rescued(fresh.observations, 1 - fresh.actions) & ~rescued(fresh.observations, fresh.actions)
    worst = np.flatnonzero(fatal)[fresh.log_probs[fatal].argmax()]
    target = influence.Action(fresh.observations[worst], fresh.actions[worst])
    scores = influence.sgdi(run, target)
    groups = [
        (rule, n, order[:n]) for rule, order in orders(run, target, scores, seed).items() for n in COUNTS
    ]
    removed = np.array([np.isin(run.record_of, records) for *_, records in groups])
    return pd.DataFrame([group[:2] for group in groups], columns=["rule", "count"]).assign(
        probability=float(np.exp(fresh.log_probs[worst])),
        predicted=removed @ scores,
        effect=influence.replay_effect(run, target, ~removed),
    )


EXPERIMENT = Experiment(
    cells=[{"seed": seed} for seed in range(1, 6)],
    run=investigate,
    settings={
        "env": ENV,
        "rollouts": ROLLOUTS,
        "window": WINDOW,
        "watched": WATCHED,
        "counts": COUNTS,
        "rescuer": RESCUER,
        "rescue_steps": RESCUE_STEPS,
    },
    miniature=[{"seed": 0, "tiny": True}],
)
