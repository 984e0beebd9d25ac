"""The measuring tools of the experiments on Stable-Baselines3 agents, against plain loops."""

import gymnasium as gym
import numpy as np
import pandas as pd
from stable_baselines3 import PPO

from attrlib import sb3
from attrlib.experiments import agent_action, agent_bugs, agent_drop


def test_rescued_agrees_with_one_cart_at_a_time():
    def plain(state, action):
        env = gym.make("CartPole-v1")
        env.reset()
        env.unwrapped.state = state
        for _ in range(agent_action.RESCUE_STEPS):
            state, _, fell, *_ = env.step(action)
            if fell:
                return False
            action = int(state @ agent_action.RESCUER > 0)
        return True

    states, actions = np.random.default_rng(0).normal(0, [1, 1, 0.1, 1], (20, 4)), np.arange(20) % 2
    expected = list(map(plain, states, actions, strict=True))
    assert agent_action.rescued(states, actions).tolist() == expected and 0 < sum(expected) < 20


def test_td_errors_of_an_env_with_a_bug():
    env = agent_bugs.RewardBug(gym.make("CartPole-v1"), -1.0, seed=0)
    model = PPO("MlpPolicy", env, n_steps=256, n_epochs=1, seed=0, device="cpu")
    run = sb3.record(model, 1)
    buffer, rewards = run.buffers[0], run.records.groupby("episode").reward
    direct = buffer.rewards + model.gamma * np.roll(buffer.values, -1) * ~buffer.dones - buffer.values
    errors = agent_bugs.td_errors(buffer, model.gamma * model.gae_lambda)
    np.testing.assert_allclose(errors[:-1], direct[:-1], atol=1e-4)
    assert (rewards.nunique() == 1).all() and set(rewards.first()) == {-1, 1}


def test_the_steepest_fall_lies_within_the_horizon():
    curve = pd.Series([10, 90, 70, 50, 20, 60, 15], index=range(0, 14, 2))
    assert [agent_drop.steepest_fall(curve, h) for h in (2, 4, 6)] == [(10, 12), (4, 8), (2, 8)]
