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


def test_a_refitted_critic_finds_the_values_of_a_chain(make):
    """On a lake that is not slippery, the policy's true values solve a small linear system."""
    lake = lambda: gym.make("FrozenLake-v1", desc=["SF", "HG"], is_slippery=False)  # noqa: E731
    model = make(env=lake, gamma=0.9)
    buffer = sb3.collect(model, lake, steps=4096, refit=True)
    chances = model.policy.get_distribution(torch.arange(4)).distribution.probs.detach().numpy()
    moves, pay = np.zeros((4, 4)), np.zeros(4)
    for state in (0, 1):
        for action, ((_, following, reward, ended),) in lake().unwrapped.P[state].items():
            moves[state, following] += chances[state, action] * (not ended)
            pay[state] += chances[state, action] * reward
    values = np.linalg.solve(np.eye(4) - 0.9 * moves, pay)
    np.testing.assert_allclose(
        buffer.values, values[buffer.observations.ravel()], atol=0.06
    )  # 3 standard errors
    np.testing.assert_allclose(buffer.returns[buffer.dones], buffer.rewards[buffer.dones], atol=1e-5)


def test_refitting_makes_two_targets_agree(make):
    model = make(env=lambda: "Pendulum-v1")

    def slope(seed, refit):
        buffer = sb3.collect(model, "Pendulum-v1", steps=4096, seed=seed, refit=refit)
        log_probs = model.policy.evaluate_actions(*map(torch.tensor, (buffer.observations, buffer.actions)))[
            1
        ]
        value = log_probs @ torch.tensor(buffer.advantages - buffer.advantages.mean())
        slopes = torch.autograd.grad(value, list(model.policy.parameters()), materialize_grads=True)
        return torch.cat([part.flatten() for part in slopes])

    own, refitted = ((slope(0, refit) - slope(1, refit)).norm() for refit in (False, True))
    assert refitted < own / 3


def test_a_default_target_grows_while_rewards_are_rare_or_episodes_are_few(make, monkeypatch):
    monkeypatch.setattr("attrlib.sb3.collecting.TARGET_STEPS", 256)
    for length, rounds in [(3, 1), (8, 2), (200, 4)]:
        monkeypatch.setattr("attrlib.sb3.collecting.EPISODES", 50)
        env = gym.make("Pendulum-v1", max_episode_steps=length)
        assert len(sb3.collect(make(env=lambda: "Pendulum-v1"), env)) == 256 * rounds
    buffer = sb3.collect(make(env=lambda: "FrozenLake-v1"), "FrozenLake-v1")
    assert len(buffer) == 1024 and len(set(buffer.envs)) == 4


def test_neighbouring_seeds_share_no_start(make):
    model = make()
    buffers = [sb3.collect(model, "CartPole-v1", steps=4096, seed=seed) for seed in (0, 1)]
    first, second = (set(buffer.observations[buffer.lengths == 1, 0]) for buffer in buffers)
    assert first.isdisjoint(second)
