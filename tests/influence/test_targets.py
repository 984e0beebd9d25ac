from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

from attrlib import influence, ppo


def standardised(buffer):
    return replace(
        buffer, advantages=(buffer.advantages - buffer.advantages.mean()) / buffer.advantages.std()
    )


def test_the_default_is_the_mean_of_equation_1_on_standardised_buffers(named):
    case = named("sgd")
    buffers = [case.trainer.gather(60), case.trainer.gather(90, seed=1)]
    full, reduced = (case.retrain(weights) for weights in (None, np.arange(case.rows) != 7))
    gains = [case.utility(full, standardised(b)) - case.utility(reduced, standardised(b)) for b in buffers]
    target = influence.Utility(buffers)
    assert influence.replay_loo(case.run, target, [7])[0] == pytest.approx((sum(gains) / 2).item(), rel=1e-4)
    quick, plain = (influence.sgdi(case.run, f, clip_aware=False) for f in (target, lambda p: target(p)))
    np.testing.assert_allclose(quick, plain, atol=1e-12)


@pytest.mark.parametrize("env", ["Acrobot-v1", "MountainCar-v0", "MiniGrid-DoorKey-16x16-v0"])
def test_a_buffer_with_no_news_of_the_reward_is_refused(env):
    buffer = ppo.Trainer(env, ppo.Config(n_steps=520)).collect()
    with pytest.raises(ValueError, match="only the critic's noise"):
        influence.Utility([buffer, buffer])
    assert len(influence.Utility(buffer, standardize=False).terms) == 1


def test_such_a_buffer_is_left_out_of_a_list(named):
    case = named("sgd")
    sound = case.trainer.gather(60)
    blank = replace(sound, rewards=0 * sound.rewards, advantages=sound.advantages[::-1])
    np.testing.assert_array_equal(
        *(influence.tracin(case.run, influence.Utility(x)) for x in (sound, [blank, sound]))
    )


def test_gathering_leaves_training_alone_and_keeps_its_normalisation():
    def env():
        return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1")))

    plain, busy = (ppo.Trainer(env, ppo.Config(n_steps=256, n_epochs=1)) for _ in range(2))
    plain.train(2), busy.train(1)
    first, again, other = (busy.gather(4097, seed) for seed in (0, 0, 1))
    last = busy.train(1).buffers[0]
    assert torch.equal(plain.state.parameters, busy.state.parameters)
    assert len(first) == 4098 and first.rewards.tolist() == again.rewards.tolist() != other.rewards.tolist()
    assert 0.5 < first.rewards.mean() / last.rewards.mean() < 2


@pytest.mark.parametrize(
    ("env", "state", "message"),
    [
        ("FrozenLake-v1", 16, "16 is not between 0 and 15"),
        ("FrozenLake-v1", -1, "-1 is not between 0 and 15"),
        ("CartPole-v1", [9, 0, 0, 0], "9 is not between -4.8 and 4.8"),
        ("CartPole-v1", [0, np.nan, 0, 0], "observation"),
    ],
)
def test_a_state_outside_the_space_is_refused(env, state, message, tmp_path):
    ppo.Trainer(env, ppo.Config(n_steps=8, n_epochs=1, net_arch=())).train(1).save(tmp_path / "run")
    with pytest.raises(ValueError, match=message):
        influence.sgdi(ppo.Run.load(tmp_path / "run"), influence.Action(state, 1))


def test_an_action_has_the_envs_own_number():
    def shifted():
        space = gym.spaces.Discrete(2, start=1)
        return gym.wrappers.TransformAction(gym.make("CartPole-v1"), lambda action: action - 1, space)

    plain, moved = (
        ppo.Trainer(env, ppo.Config(n_steps=16, n_epochs=1)).train(1) for env in ("CartPole-v1", shifted)
    )
    np.testing.assert_array_equal(moved.buffers[0].actions, plain.buffers[0].actions + 1)
    expected = influence.tracin(plain, influence.Action(np.zeros(4), 0))
    np.testing.assert_array_equal(influence.tracin(moved, influence.Action(np.zeros(4), 1)), expected)
    with pytest.raises(ValueError, match="are 1 to 2"):
        influence.tracin(moved, influence.Action(np.zeros(4), 0))


def test_large_observations_go_through_the_network_a_few_at_a_time():
    class Wide(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(3))

        def forward(self, x):
            sizes.append(len(x))
            out = x[:, :3] * self.scale
            return out[:, :2], out[:, 2]

    def env():
        space = gym.spaces.Box(-9, 9, (2**18,))
        return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: np.tile(x, 2**16), space)

    sizes = []
    trainer = ppo.Trainer(env, ppo.Config(n_steps=40, batch_size=4, n_epochs=1), policy=Wide())
    run = trainer.train(1)
    utility = influence.Utility(run.buffers[0], standardize=False)
    np.testing.assert_allclose(
        influence.sgdi(run, lambda policy: utility(policy)), influence.sgdi(run, utility), 1e-5
    )
    assert max(sizes) == 8
