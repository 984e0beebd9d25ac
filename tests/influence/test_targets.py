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
