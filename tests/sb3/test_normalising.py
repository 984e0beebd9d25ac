"""However an env is wrapped, a target has the scale of training, or is refused."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from attrlib import sb3


def wrapped(**options):
    return VecNormalize(make_vec_env("Pendulum-v1"), **options)


def gymnasiums():
    return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1")))


def advantages(model, env, **options):
    return sb3.collect(model, env, steps=40, **options).advantages


@pytest.mark.parametrize("trained", [True, False])
def test_vec_normalize(trained, make, tmp_path):
    model = make(env=lambda: wrapped(norm_reward=trained)).learn(64)
    expected = advantages(model, "Pendulum-v1")
    assert (np.abs(expected).mean() < 10) == trained
    model.save(tmp_path / "model")
    model.env.save(tmp_path / "statistics")
    for_evaluation = VecNormalize.load(tmp_path / "statistics", make_vec_env("Pendulum-v1"))
    for_evaluation.norm_reward, checkpoint = False, PPO.load(tmp_path / "model", device="cpu")
    for env in (wrapped(), wrapped(norm_reward=False), for_evaluation):
        np.testing.assert_array_equal(advantages(model, env), expected)
    assert not for_evaluation.norm_reward and for_evaluation.training
    np.testing.assert_array_equal(advantages(checkpoint, for_evaluation, norm_reward=trained), expected)
    with pytest.raises(ValueError, match="pass norm_reward=True or norm_reward=False"):
        advantages(checkpoint, for_evaluation)
    with pytest.raises(ValueError, match="VecNormalize is new"):
        advantages(checkpoint, wrapped())
    with pytest.raises(ValueError, match="VecNormalize is new"):
        advantages(PPO.load(tmp_path / "model", wrapped(), device="cpu"), "Pendulum-v1")
    model.env.norm_reward = False
    np.testing.assert_array_equal(advantages(model, "Pendulum-v1"), expected)


def test_a_normaliser_that_training_lacked_is_refused(make):
    with pytest.raises(ValueError, match="trained without VecNormalize"):
        advantages(make(env=lambda: "Pendulum-v1").learn(32), wrapped())


def test_gymnasiums_wrappers_borrow_the_models_statistics_and_hold_still(make, tmp_path):
    own, given = gymnasiums(), gymnasiums()
    model = make(env=lambda: own).learn(64)
    buffer = sb3.collect(model, given, steps=40)
    raw, statistics = gym.make("Pendulum-v1"), own.env.obs_rms
    raw.reset(seed=0)
    seen, rewards = zip(*(raw.step(action.clip(-2, 2))[:2] for action in buffer.actions), strict=True)
    np.testing.assert_allclose(
        buffer.observations[1:], (seen[:-1] - statistics.mean) / statistics.var**0.5, atol=1e-4
    )
    np.testing.assert_allclose(buffer.rewards, rewards / own.return_rms.var**0.5, rtol=1e-4)
    assert given.env.obs_rms.count < 1
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="NormalizeObservation is new"):
        advantages(PPO.load(tmp_path / "model", device="cpu"), gymnasiums)
    with pytest.raises(ValueError, match="only one has NormalizeReward"):
        advantages(model, gymnasiums().env)
