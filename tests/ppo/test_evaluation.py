from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

from attrlib import filtering, ppo

ROOM = "MiniGrid-Empty-5x5-v0"


def test_the_exact_return_is_the_mean_of_many_episodes():
    trainer = ppo.Trainer(ROOM, ppo.Config(n_steps=256, learning_rate=3e-3))
    trainer.train(3)
    returns = ppo.evaluate(trainer, 600)
    assert abs(ppo.GridWorld(ROOM).expected_return(trainer) - returns.mean()) < 4 * returns.std() / 600**0.5


def test_episodes_are_paired_and_seeded_apart_from_training():
    trainer = ppo.Trainer("Pendulum-v1", ppo.Config(n_steps=200))
    returns = ppo.evaluate(trainer, 70)
    np.testing.assert_allclose(ppo.evaluate(trainer, 3), returns[:3], rtol=1e-3)
    assert len({*returns, *ppo.evaluate(trainer, 3, seed=1), trainer.collect().earned[-1]}) == 74


def test_deterministic_evaluation_is_a_plain_loop():
    seeds = []

    class Spy(gym.Wrapper):
        def reset(self, *, seed):
            seeds.append(seed)
            return self.env.reset(seed=seed)

    trainer = ppo.Trainer(lambda: Spy(gym.make("CartPole-v1")))
    module = ppo.ActorCritic(trainer.observation_space, trainer.action_space, trainer.config, seed=5)
    returns = ppo.evaluate(trainer, 4, deterministic=True, weights=module.state_dict())
    env = gym.make("CartPole-v1")
    for seed, expected in zip(seeds[1:], returns, strict=True):
        observation, total, over = env.reset(seed=seed)[0], 0, False
        while not over:
            observation, reward, *ends, _ = env.step(int(module(torch.tensor(observation)[None])[0].argmax()))
            total, over = total + reward, any(ends)
        assert total == expected


def test_an_endless_episode_is_refused_or_cut_off():
    trainer = ppo.Trainer("CliffWalking-v1", ppo.Config(net_arch=()))
    always_up = {name: 0 * x for name, x in trainer.state_dict().items()}
    options = {"episodes": 2, "deterministic": True, "weights": always_up}
    with pytest.raises(ValueError, match="still going after 10,000 steps. Give the env a time limit"):
        ppo.evaluate(trainer, **options)
    assert ppo.evaluate(trainer, **options, max_steps=30).tolist() == [-30, -30]


def test_records_are_located_where_the_agent_stood():
    stood = []

    class Spy(gym.Wrapper):
        def step(self, action):
            stood.append((*self.unwrapped.agent_pos, self.unwrapped.agent_dir, action))
            return self.env.step(action)

    room = ppo.GridWorld(ROOM)
    trainer = ppo.Trainer(lambda: Spy(gym.make(ROOM)), replace(ppo.PAPER_MINIGRID, n_steps=130, n_epochs=1))
    buffers = trainer.train(3).buffers
    np.testing.assert_array_equal(room.locate(buffers), stood)
    np.testing.assert_array_equal(room.locate(buffers[1:]), stood[130:])
    with pytest.raises(ValueError, match="Only MiniGrid-Empty"):
        ppo.GridWorld("MiniGrid-FourRooms-v0")


def test_evaluation_uses_the_trainers_observation_statistics_and_raw_rewards():
    wrappers = gym.wrappers
    trainer = ppo.Trainer(
        lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(gym.make("Pendulum-v1"))),
        ppo.Config(n_steps=256, learning_rate=0.01),
    )
    trainer.train(1)
    statistics = trainer.envs[0].env.obs_rms
    mean, deviation, count = statistics.mean.copy(), np.sqrt(statistics.var + 1e-8), statistics.count
    by_hand = ppo.Trainer(
        lambda: wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda x: (x - mean) / deviation, None)
    )
    expected = ppo.evaluate(by_hand, 3, weights=trainer.state_dict())
    np.testing.assert_allclose(ppo.evaluate(trainer, 3), expected, rtol=1e-3)
    assert statistics.count == count


def test_the_env_in_training_is_never_played():
    env = gym.make("CartPole-v1")
    trainer = ppo.Trainer(lambda: env)
    state = env.unwrapped.state.copy()
    with pytest.raises(ValueError, match="same env twice"):
        ppo.evaluate(trainer)
    np.testing.assert_array_equal(env.unwrapped.state, state)


def test_the_exact_return_follows_a_time_limit_and_stands_aside_for_wrappers():
    def short():
        return gym.make("minigrid:MiniGrid-Empty-5x5-v0", max_episode_steps=30)

    trainer = ppo.Trainer(short, ppo.Config(features_dim=4, net_arch=()))
    played = ppo.evaluate(trainer, 400)
    exact = filtering.default_evaluator(trainer)(trainer.state_dict())
    assert exact == ppo.GridWorld(short).expected_return(trainer)
    assert exact == pytest.approx(played.mean(), abs=4 * played.std() / 20)
    with pytest.raises(ValueError, match="time limit is not this one"):
        ppo.GridWorld("MiniGrid-Empty-5x5-v0").expected_return(trainer)
    shaped = ppo.Trainer(lambda: gym.wrappers.TransformReward(short(), lambda r: r - 1), trainer.config)
    assert filtering.default_evaluator(shaped, 2)(shaped.state_dict()) < -4
    with pytest.raises(ValueError, match="inside TransformReward cannot be tabulated"):
        ppo.GridWorld(shaped.env)
