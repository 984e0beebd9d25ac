import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from attrlib import influence, sb3


@pytest.mark.parametrize("name", ["several envs", "own extractors", "dict"])
def test_it_is_the_rollout_that_sb3_would_collect(name, make):
    theirs = make(name).learn(1)
    model = make(name, seed=7)
    ours = sb3.collect(model, make(name).env, steps=32 * model.n_envs, seed=4)
    model.set_random_seed(4)
    run = sb3.record(model, 1)
    for column in ("observations", "actions", "log_probs", "advantages", "dones", "earned"):
        np.testing.assert_equal(getattr(ours, column), getattr(run.buffers[0], column))
    np.testing.assert_array_equal(ours.advantages, model.rollout_buffer.advantages.ravel())
    assert not np.array_equal(ours.advantages, theirs.rollout_buffer.advantages.ravel())
    assert influence.tracin(run, influence.Utility(ours)).any()


def test_training_goes_on_as_if_nothing_had_happened(make, fingerprint):
    expected = fingerprint(make("VecNormalize").learn(64).learn(64, reset_num_timesteps=False))
    model = make("VecNormalize").learn(64)
    assert len(sb3.collect(model, "Pendulum-v1", steps=10)) == 10
    assert fingerprint(model.learn(64, reset_num_timesteps=False)) == expected


def test_a_checkpoint_with_frozen_normalisation(make, tmp_path):
    model = make("VecNormalize").learn(64)
    model.save(tmp_path / "model")
    model.env.save(tmp_path / "statistics")
    loaded, env = (
        PPO.load(tmp_path / "model"),
        VecNormalize.load(tmp_path / "statistics", make_vec_env("Pendulum-v1")),
    )
    buffer = sb3.collect(loaded, env, steps=64, seed=3)
    assert (
        env.training
        and env.obs_rms.count == model.env.obs_rms.count
        and env.ret_rms.var == model.env.ret_rms.var
    )

    plain = gym.make("Pendulum-v1")
    seen, rewards = [plain.reset(seed=3)[0]], []
    for action in buffer.actions:
        observation, reward, *_ = plain.step(action.clip(-2, 2))
        seen.append(observation)
        rewards.append(reward)
    np.testing.assert_allclose(buffer.observations, model.env.normalize_obs(np.array(seen[:-1])), atol=1e-6)
    np.testing.assert_allclose(buffer.rewards, rewards, rtol=1e-6)
    values = model.policy.predict_values(torch.tensor(buffer.observations)).detach().ravel()
    np.testing.assert_allclose(buffer.values, values, atol=1e-6)

    borrowed = sb3.collect(model, lambda: gym.make("Pendulum-v1"), steps=64, seed=3)
    np.testing.assert_array_equal(borrowed.advantages, buffer.advantages)
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        sb3.collect(loaded, "Pendulum-v1")
    with pytest.raises(ValueError, match="no env to train on"):
        sb3.record(loaded, 1)


def test_using_the_training_env_makes_the_model_reset_it(make):
    env = gym.make("CartPole-v1")
    model = make(env=lambda: env).learn(32)
    sb3.collect(model, env, steps=8)
    assert sb3.record(model, 1, reset_num_timesteps=False).buffers[0].lengths[0] == 1


@pytest.mark.parametrize(
    ("env", "message"),
    [("Acrobot-v1", "does not fit the model"), ("Nowhere-v0", "Cannot make"), (3, "not int")],
)
def test_wrong_envs(env, message, make):
    with pytest.raises(ValueError, match=message):
        sb3.collect(make(), env)
