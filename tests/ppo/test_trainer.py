import functools
import itertools
import random
from dataclasses import FrozenInstanceError, replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from attrlib import ppo
from attrlib.ppo.buffer import generalised_advantages

SMALL = ppo.Config(n_steps=48, batch_size=16, n_epochs=2, net_arch=(8,))


class Toy(gym.Env):
    """Episodes of five steps with a fixed reward and random observations."""

    def __init__(self, observations=None, actions=None, reward=1.0, truncate=False):
        self.observation_space = observations or spaces.Box(-1, 1, (2,))
        self.action_space = actions or spaces.Discrete(2)
        self.reward, self.truncate = reward, truncate

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.age = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.age += 1
        over = self.age == 5
        return (
            self.observation_space.sample(),
            self.reward,
            over and not self.truncate,
            over and self.truncate,
            {},
        )


class Own(nn.Module):
    def __init__(self, middle=None, value=None):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.body = nn.Sequential(nn.Linear(2, 8), middle or nn.ReLU(inplace=True), nn.Linear(8, 3))
        self.value = value

    def forward(self, observations):
        out = self.body(observations.float())
        return out[:, :2], out[:, 2] if self.value is None else out[:, 2] * 0 + self.value


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_the_acrobot_preset_learns():
    trainer = ppo.Trainer("Acrobot-v1", ppo.PAPER_ACROBOT, seed=0)
    before = ppo.evaluate(trainer, 10).mean()
    trainer.train(20)
    assert before < -450 < -200 < ppo.evaluate(trainer, 20).mean()


def test_the_minigrid_preset_learns():
    trainer, room = ppo.Trainer("MiniGrid-Empty-8x8-v0", ppo.PAPER_MINIGRID, seed=0), ppo.GridWorld()
    before = room.expected_return(trainer)
    trainer.train(25)
    assert room.expected_return(trainer) > 1.5 * before  # eight seeds reach 1.8 to 7 times


@pytest.mark.parametrize(
    "observations",
    [
        spaces.Box(-1, 1, (2, 3), np.float64),
        spaces.Box(-1, 1, ()),
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([2, 3]),
        spaces.MultiBinary(3),
        spaces.Box(0, 255, (3, 6, 7), np.uint8),
        spaces.Box(0, 255, (36, 40, 1), np.uint8),
        spaces.Dict(cell=spaces.Discrete(3), image=spaces.Box(0, 1, (5, 5, 2), np.uint8)),
    ],
    ids=str,
)
@pytest.mark.parametrize("actions", [spaces.Discrete(3, start=5), spaces.Box(-0.1, 0.1, (2, 2))], ids=type)
def test_spaces_train_as_plain_autograd_does(observations, actions):
    config = replace(SMALL, n_envs=2, optimizer="sgd", learning_rate=0.01, max_grad_norm=None, ent_coef=0.1)
    trainer = ppo.Trainer(lambda: Toy(observations, actions), config)
    module = ppo.ActorCritic(observations, actions, config)
    module.load_state_dict(trainer.state_dict())
    run, optimiser = trainer.train(1), torch.optim.SGD(module.parameters(), 0.01)
    buffer = run.buffers[0]

    def take(array, rows):
        if isinstance(array, dict):
            return {key: take(part, rows) for key, part in array.items()}
        return torch.as_tensor(array[rows], dtype=torch.int64 if array.dtype == np.int64 else torch.float32)

    for _, rows, *_ in run.curriculum:
        *heads, value = module(take(buffer.observations, rows))
        if len(heads) == 1:
            law = torch.distributions.Categorical(logits=heads[0])
        else:
            law = torch.distributions.Independent(torch.distributions.Normal(heads[0], heads[1].exp()), 1)
        ratio = (
            law.log_prob(take(buffer.actions, rows) - getattr(actions, "start", 0))
            - take(buffer.log_probs, rows)
        ).exp()
        gain = take(buffer.advantages, rows)
        gain = (gain - gain.mean()) / (gain.std() + 1e-8)
        loss = -torch.min(ratio * gain, ratio.clamp(0.8, 1.2) * gain) - 0.1 * law.entropy()
        optimiser.zero_grad()
        (loss + 0.5 * (value[:, 0] - take(buffer.returns, rows)) ** 2).mean().backward()
        optimiser.step()
    torch.testing.assert_close(trainer.state_dict(), dict(module.state_dict()), atol=2e-4, rtol=0)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_actions_are_drawn_from_the_policy(env):
    trainer = ppo.Trainer(env, replace(SMALL, n_steps=3000))
    weights = trainer.state_dict()
    weights["actor.2.weight"].zero_()
    weights["actor.2.bias"][0] = 1.0
    weights.get("log_std", torch.zeros(1)).fill_(np.log(2))
    trainer.state = trainer.state._replace(parameters=trainer.policy.flatten(weights))
    actions = trainer.collect().actions
    if env == "CartPole-v1":
        assert actions.mean() == pytest.approx(1 / (1 + np.e), abs=0.03)
    else:
        assert (actions.mean(), actions.std()) == pytest.approx((1, 2), abs=0.12)


@pytest.mark.parametrize(("truncate", "expected"), [(True, 1 + 0.99 * 7), (False, 1)])
def test_only_time_limits_bootstrap(truncate, expected):
    buffer = ppo.Trainer(
        lambda: Toy(truncate=truncate), replace(SMALL, n_envs=2), policy=Own(value=7.0)
    ).collect()
    assert buffer.dones.sum() == 18
    np.testing.assert_allclose(buffer.returns[buffer.dones], expected, rtol=1e-6)
    np.testing.assert_allclose(buffer.returns[[47, 95]], 1 + 0.99 * 7, rtol=1e-6)  # the rollout's end
    assert (buffer.rewards == 1).all()


@given(st.integers(0, 2**31), st.floats(0, 1), st.floats(0, 1))
def test_advantages_equal_their_defining_sum(seed, gamma, decay):
    rewards, values, following, chance = np.random.default_rng(seed).random((4, 2, 9))
    dones, errors = chance < 0.3, rewards + gamma * following - values
    expected = np.zeros((2, 9))
    for env, t in np.ndindex(2, 9):
        for later in range(t, 9):
            expected[env, t] += (gamma * decay) ** (later - t) * errors[env, later]
            if dones[env, later]:
                break
    np.testing.assert_allclose(
        generalised_advantages(rewards, values, following, dones, gamma, decay), expected
    )


def test_the_seed_decides_everything_and_global_state_is_left_alone():
    def world():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    before = world()
    whole, pieces, other = (ppo.Trainer("CartPole-v1", SMALL, seed) for seed in (3, 3, 4))
    whole.train(3), other.train(3), pieces.train(1), ppo.evaluate(pieces, 2), pieces.train(2)
    assert torch.equal(whole.state.parameters, pieces.state.parameters)
    assert not torch.equal(whole.state.parameters, other.state.parameters)
    assert world() == before


@pytest.mark.parametrize("env", ["Pendulum-v1", "FrozenLake-v1", "MiniGrid-Empty-Random-5x5-v0"])
def test_restoring_a_snapshot_repeats_training(env):
    trainer = ppo.Trainer(env, replace(SMALL, n_envs=2))
    trainer.train(1)
    snapshot, expected = trainer.snapshot(), trainer.train(2).checkpoints[-1].parameters
    for _ in range(2):
        trainer.restore(snapshot)
        assert torch.equal(trainer.train(2).checkpoints[-1].parameters, expected)
    assert (trainer.env_steps, trainer.steps) == (288, 36)


@pytest.mark.parametrize(
    "wrap",
    [
        gym.wrappers.NormalizeObservation,
        gym.wrappers.NormalizeReward,
        lambda env: gym.wrappers.TransformReward(env, lambda _, count=itertools.count(): next(count)),  # noqa: B008
    ],
)
def test_an_env_with_running_statistics_refuses_to_rewind(wrap):
    trainer = ppo.Trainer(lambda: wrap(Toy()), SMALL)
    origin = trainer.train(2).origins[1]
    with pytest.raises(ValueError, match="cannot be rewound"):
        trainer.restore(origin)


def test_the_users_module_is_trained_as_a_copy():
    module = Own()
    module.body[0].bias.requires_grad_(False)
    start = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    trainer = ppo.Trainer(Toy, SMALL, policy=module)
    trainer.train(1)
    torch.testing.assert_close(dict(module.state_dict()), start, rtol=0, atol=0)
    moved = {name for name, tensor in trainer.state_dict().items() if not torch.equal(tensor, start[name])}
    assert moved == set(start) - {"body.0.bias"}


def test_constant_advantages_leave_the_actor_alone():
    trainer = ppo.Trainer(Toy, SMALL)
    before = trainer.state_dict()
    trainer.learn(replace(trainer.collect(), advantages=np.full(48, 0.3, np.float32)))
    after = trainer.state_dict()
    assert all(torch.equal(before[name], after[name]) == name.startswith("actor") for name in before)


def test_tables_of_a_run():
    trainer = ppo.Trainer(Toy, replace(SMALL, n_steps=7, n_envs=2, batch_size=4))
    trainer.train(1)
    run = trainer.train(2)
    table = run.occurrences
    assert list(table) == ["rollout", "step", "record", "episode"]
    assert table.groupby("step").size().tolist() == [4, 4, 4, 2] * 4
    assert (table.groupby(["rollout", "record"]).size() == 2).all()
    assert run.records.query("env == 1")["episode"].tolist() == [1] * 3 + [3] * 5 + [5] * 5 + [7]
    assert run.episodes["length"].tolist() == run.episodes["return"].tolist() == [5] * 6 + [1, 1]
    assert run.episodes["timestep"].tolist() == [20, 20, 30, 30, 40, 40, 42, 42]
    assert run.window(1, 1).occurrences["record"].tolist() == table.query("rollout == 1")["record"].tolist()
    for start, horizon in [(0, 3), (1, 2), (2, 1), (-1, 1), (0, 0), (0, 1.5)]:
        with pytest.raises(ValueError, match="out of range|whole number"):
            run.window(start, horizon)


def test_divergence_names_the_step_and_keeps_the_weights():
    config = replace(SMALL, optimizer="sgd", learning_rate=1e12, max_grad_norm=None)
    trainer = ppo.Trainer("Pendulum-v1", config)
    before = trainer.state
    with pytest.raises(ValueError, match=r"diverged to NaN at step [1-5]\b"):
        trainer.train(1)
    assert trainer.state is before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ppo.Trainer("CartPool-v1"), "Cannot make the env 'CartPool-v1'"),
        (lambda: ppo.Trainer(Toy()), "function that makes an env"),
        (lambda: ppo.Trainer("Blackjack-v1"), "observation space Tuple"),
        (lambda: ppo.Trainer(lambda: Toy(actions=spaces.MultiBinary(2))), "action space MultiBinary"),
        (lambda: ppo.Trainer(lambda env=Toy(): env, ppo.Config(n_envs=2)), "same env twice"),  # noqa: B008
        (lambda: ppo.Trainer(lambda: Toy(reward=np.nan), SMALL).collect(), "NaN or infinite reward"),
        (lambda: ppo.Trainer(Toy, policy=Own(nn.Dropout(0.1))), "Dropout at 'body.1'"),
        (lambda: ppo.Trainer(Toy, policy=Own(nn.BatchNorm1d(8))), "BatchNorm1d at 'body.1'"),
        (lambda: ppo.Trainer(Toy, policy=Own(Apply(nn.functional.dropout))), "random numbers"),
        (lambda: ppo.Trainer(Toy, policy=Own(Apply(lambda x: x - x.mean(0)))), "depends on the batch"),
        (lambda: ppo.Trainer("CartPole-v1", policy=Own()), "fails on a batch"),
        (lambda: ppo.Trainer(lambda: Toy(actions=spaces.Discrete(3)), policy=Own()), "3 logits"),
        (lambda: ppo.Trainer(Toy, SMALL).train(0), "rollouts must be"),
        (lambda: ppo.Config(batch_size=0), "batch_size"),
        (lambda: ppo.Config(gamma=1.5), "gamma"),
        (lambda: ppo.Config(learning_rate=-1), "learning_rate"),
        (lambda: ppo.Config(optimizer="rmsprop"), "'adam' or 'sgd'"),
        (lambda: ppo.Config(momentum=0.9), "SGD only"),
        (lambda: ppo.Config(clip_range=lambda left: left), "total_timesteps"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_config_is_frozen():
    with pytest.raises(FrozenInstanceError):
        ppo.PAPER_ACROBOT.gamma = 0.5


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_an_error_keeps_the_finished_rollouts(kind):
    def reward(value, count=itertools.count()):  # noqa: B008
        if next(count) < 100:
            return value
        if kind is KeyboardInterrupt:
            raise kind
        return np.nan

    trainer = ppo.Trainer(lambda: gym.wrappers.TransformReward(Toy(), reward), SMALL)
    with pytest.raises(kind) as stop:
        trainer.train(4)
    expected = ppo.Trainer(Toy, SMALL).train(2)
    torch.testing.assert_close(stop.value.run.checkpoints, expected.checkpoints, rtol=0, atol=0)


def test_training_past_the_end_of_a_schedule_is_refused_before_it_starts():
    trainer = ppo.Trainer(Toy, replace(SMALL, learning_rate=lambda left: 1e-3 * left, total_timesteps=96))
    with pytest.raises(ValueError, match="learning rate reaches 0"):
        trainer.train(3)
    assert len(trainer.train(2).buffers) == 2
    with pytest.raises(ValueError, match="learning rate reaches 0"):
        trainer.learn(trainer.collect())
    assert len(ppo.Trainer(Toy, replace(SMALL, total_timesteps=48)).train(2).buffers) == 2  # a constant rate


def test_a_window_keeps_the_numbers_of_its_episodes(tmp_path):
    run = ppo.Trainer(Toy, replace(SMALL, n_envs=2)).train(3)
    run.window(1, 2).window(1, 1).save(tmp_path / "run")
    last = ppo.Run.load(tmp_path / "run")
    assert last.records.episode.tolist() == run.records.query("rollout == 2").episode.tolist()
    assert last.episodes.drop(columns="rollout").equals(
        run.episodes.query("rollout == 2").drop(columns="rollout")
    )


def test_minigrid_images_have_one_scale_through_any_wrapper():
    from minigrid import wrappers

    def scale(*kinds):
        def env():
            return functools.reduce(lambda inner, kind: kind(inner), kinds, gym.make("MiniGrid-Empty-5x5-v0"))

        return ppo.Trainer(env, SMALL).policy.module.encoder.scale

    assert (
        scale()
        == scale(wrappers.ImgObsWrapper)
        == scale(wrappers.FullyObsWrapper, wrappers.ImgObsWrapper)
        == 10
    )
    assert (
        scale(wrappers.RGBImgPartialObsWrapper)
        == scale(wrappers.RGBImgObsWrapper, wrappers.ImgObsWrapper)
        == 255
    )
