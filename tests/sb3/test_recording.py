"""Stable-Baselines3 is the oracle: for the training, for its end point and for the episodes."""

import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from attrlib import influence, ppo, sb3
from attrlib._torch import tape


def distance(ours, theirs):
    return float(torch.cat([(ours[name] - theirs[name]).flatten() for name in theirs]).norm())


def assert_replays_to(run, weights):
    assert distance(run.state_dict(), weights) == 0
    assert distance(influence.replay(run), weights) < 1e-3 * distance(run.state_dict(0), weights)


class AtRolloutEnd(BaseCallback):
    def __init__(self, action):
        super().__init__()
        self.action = action

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.action(self.model)


def test_each_kind_of_model(case, make, fingerprint, monkeypatch, tmp_path):
    twin = make(case)
    expected = fingerprint(twin.learn(2 * twin.n_steps * twin.n_envs))
    model = make(case)
    run = sb3.record(model, rollouts=2)
    assert fingerprint(model) == expected

    tapes, record = [], tape._record
    monkeypatch.setattr(tape, "_record", lambda *args: (tapes.append(record(*args)), tapes[-1])[1])
    assert_replays_to(run, twin.policy.state_dict())
    run.save(tmp_path / "run")
    loaded = ppo.Run.load(tmp_path / "run", policy=make(case, seed=1))
    target, row = influence.Utility(run.buffers[-1], standardize=False), 5
    weights = np.ones((2, len(run.occurrences)))
    weights[:, row] += [-1e-5, 1e-5]
    slope = -np.diff(influence.replay_effect(run, target, weights, jobs=1))[0] / 2e-5
    assert influence.sgdi(loaded, target, clip_aware=False)[row] == pytest.approx(slope, rel=1e-3)
    assert influence.tracin(run, target).any()
    assert tapes and None not in tapes  # nothing fell back to slow eager calls


def test_target_kl_and_schedules_are_really_exercised(make):
    assert 2 <= len(sb3.record(make("target_kl"), 2).curriculum) < 2 * 4 * 2
    steps = sb3.record(make("schedules"), 2).curriculum
    assert steps[0][2:] == pytest.approx((6e-3, 0.06, 0.11)) and steps[-1][2:] == pytest.approx(
        (1e-3, 0.01, 0.01)
    )


def test_a_schedule_with_a_memory_is_asked_no_more_often(make, fingerprint):
    def model():
        calls = itertools.count(1)
        return make(clip_range=lambda _: 0.05 / next(calls))

    expected = fingerprint(model().learn(96))
    run = sb3.record(ours := model(), 3)
    assert fingerprint(ours) == expected
    assert_replays_to(run, ours.policy.state_dict())


@pytest.mark.parametrize("name", ["schedules", "momentum", "VecNormalize"])
@pytest.mark.parametrize("reset", [True, False])
def test_part_trained(name, reset, make, fingerprint):
    expected = fingerprint(make(name).learn(64).learn(100, reset_num_timesteps=reset))
    model = make(name).learn(64)
    run = sb3.record(model, total_timesteps=100, reset_num_timesteps=reset)
    assert fingerprint(model) == expected
    assert run.records.timestep.max() == model.num_timesteps
    assert_replays_to(run, model.policy.state_dict())


def test_loaded_model_with_a_frozen_layer(make, tmp_path):
    make().learn(32).save(tmp_path / "model")
    model = PPO.load(tmp_path / "model", env=gym.make("CartPole-v1"))
    model.policy.mlp_extractor.policy_net.requires_grad_(False)
    sb3.record(model, 2).save(tmp_path / "run")
    assert_replays_to(ppo.Run.load(tmp_path / "run", make(seed=5).policy), model.policy.state_dict())


@pytest.mark.parametrize(
    ("window", "kept"), [((32, 96), [1, 2]), ((33, 97), [1, 2, 3]), ((150, np.inf), [4])]
)
def test_window_beside_callbacks_that_save_and_evaluate(window, kept, make, fingerprint, tmp_path):
    def callbacks():
        judge = EvalCallback(make_vec_env("CartPole-v1", seed=3), eval_freq=70, n_eval_episodes=1, verbose=0)
        return [judge, AtRolloutEnd(lambda model: weights.append(copy.deepcopy(model.policy.state_dict())))]

    weights = []
    twin = make().learn(160, callbacks())
    expected, states = fingerprint(twin), [*weights, twin.policy.state_dict()]
    model, saving = (
        make(),
        AtRolloutEnd(lambda model: model.num_timesteps == 96 and model.save(tmp_path / "end")),
    )
    mine = [*callbacks(), CheckpointCallback(80, tmp_path), saving]
    run = sb3.record(model, total_timesteps=160, window=window, callback=mine)
    assert fingerprint(model) == expected
    assert [buffer.timesteps[0] // 32 for buffer in run.buffers] == kept
    assert distance(run.state_dict(0), states[kept[0]]) == 0
    assert_replays_to(run, states[kept[-1] + 1])
    model.save(tmp_path / "after")
    for name in ("end", "rl_model_80_steps", "after"):
        assert "train" not in vars(PPO.load(tmp_path / name))
    assert not model.policy.optimizer._optimizer_step_post_hooks
    assert vars(model.rollout_buffer).keys() == vars(twin.rollout_buffer).keys()


def test_early_stop(make, fingerprint):
    def until(limit):
        return lambda local, _: local["self"].num_timesteps < limit

    expected = fingerprint(make().learn(320, until(75)))
    run = sb3.record(model := make(), 10, callback=until(75))
    assert fingerprint(model) == expected and len(run.buffers) == 2
    assert_replays_to(run, model.policy.state_dict())
    with pytest.raises(ValueError, match="Nothing was recorded: training stopped at time step 9"):
        sb3.record(make(), 10, callback=until(9))


def test_a_callback_may_rewrite_the_advantages(make):
    model = make()
    run = sb3.record(
        model, 2, callback=AtRolloutEnd(lambda m: np.negative(*[m.rollout_buffer.advantages] * 2))
    )
    assert_replays_to(run, model.policy.state_dict())


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda model: model.policy.action_net.bias.data.add_(1), "the policy's weights"),
        (lambda model: model.policy.optimizer.state.clear(), "the optimiser"),
        (lambda model: model.policy.value_net.requires_grad_(model.num_timesteps < 40), "frozen layers"),
    ],
)
def test_a_change_inside_the_window_is_named(change, name, make):
    model = make()
    with pytest.raises(ValueError, match=f"past step 4: .*{name} changed") as refusal:
        sb3.record(model, 3, callback=AtRolloutEnd(change))
    assert len(refusal.value.run.buffers) == 1
    assert "train" not in vars(model)


def test_a_change_before_the_window_is_followed(make):
    model, change = make(), AtRolloutEnd(lambda m: setattr(m, "ent_coef", min(m.num_timesteps, 64) / 64))
    assert_replays_to(sb3.record(model, 3, window=(32, 96), callback=change), model.policy.state_dict())


def test_an_interrupt_leaves_the_model_clean(make, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = make()
    schedule = model.clip_range
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sb3.record(model, 1)
    assert model.clip_range is schedule and "train" not in vars(model)
    assert "_get_samples" not in vars(model.rollout_buffer)


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=45)


@pytest.mark.parametrize(
    "env",
    [
        lambda: make_vec_env("CartPole-v1", 3),
        lambda: VecNormalize(make_vec_env(pendulum, 2)),
        lambda: VecNormalize(VecMonitor(DummyVecEnv([pendulum] * 2))),
        lambda: make_vec_env(pendulum, 2, wrapper_class=lambda env: gym.wrappers.ClipReward(env, -1, 1)),
    ],
    ids=["Monitor", "VecNormalize", "VecMonitor", "shaped outside the monitor"],
)
@pytest.mark.parametrize("skipped", [0, 1])
def test_episodes_are_the_monitors(env, skipped, make, request):
    logged = []

    def log(local, _):
        ended = [(i, info["episode"]) for i, info in enumerate(local["infos"]) if "episode" in info]
        logged.extend((local["self"].num_timesteps, i, x["l"], x["r"]) for i, x in ended)
        return True

    model = make(env=env).learn(1)
    start = model.num_timesteps + skipped * 32 * model.n_envs
    run = sb3.record(model, 4, window=(start, np.inf), callback=log, reset_num_timesteps=False)
    ours = run.episodes.query("finished").sort_values(["timestep", "env"])
    expected = [row for row in logged if row[0] > start]
    np.testing.assert_allclose(ours[["timestep", "env", "length", "return"]], expected, rtol=1e-6)
    assert (run.records.groupby("episode").size() <= run.episodes.length).all()
    if "shaped" not in request.node.name:  # the running sums are raw too, and know the steps before the run
        for buffer in run.buffers:
            last = np.flatnonzero(buffer.dones[1:] & (np.diff(buffer.envs) == 0)) + 1
            np.testing.assert_allclose(
                buffer.earned[last - 1] + buffer.rewards[last], buffer.earned[last], 1e-5
            )


def test_without_a_monitor_an_unseen_past_is_not_made_up(make):
    model = make(env=lambda: DummyVecEnv([pendulum])).learn(1)
    run = sb3.record(model, 2, reset_num_timesteps=False)
    sums = run.records.groupby("episode").reward.sum()
    np.testing.assert_allclose(run.episodes["return"], [np.nan, *sums[1:]])


def test_replay_loo_against_sb3_with_the_same_term_zeroed(make):
    options = {"normalize_advantage": False, "vf_coef": 0.0, "n_epochs": 1}
    run = sb3.record(make(**options), 1)
    row, buffer = 3, run.buffers[0]
    zero = AtRolloutEnd(lambda model: model.rollout_buffer.advantages[run.occurrences.record[row]].fill(0))
    whole, without = make(**options).learn(32), make(**options).learn(32, zero)
    seen, action = torch.tensor(buffer.observations[:1]), torch.tensor([1])
    logs = [model.policy.evaluate_actions(seen, action)[1].item() for model in (whole, without)]
    effect = influence.replay_loo(run, influence.Action(buffer.observations[0], 1), [row])
    assert effect[0] == pytest.approx(logs[0] - logs[1], rel=1e-2)

    whole.policy.load_state_dict(influence.replay(run, np.arange(32) != row))
    assert whole.policy.evaluate_actions(seen, action)[1].item() == pytest.approx(logs[1], abs=1e-6)
    whole.learn(32)


def test_a_run_goes_to_worker_processes(make):
    run = sb3.record(make(), 1)
    target = influence.Utility(run.buffers[0])
    here = influence.replay_loo(run, target, [0, 40], jobs=1)
    np.testing.assert_allclose(influence.replay_loo(run, target, [0, 40], jobs=2), here, rtol=1e-6)


def test_a_policy_subclass_keeps_its_meaning(make):
    class Tempered(ActorCriticPolicy):
        def _get_action_dist_from_latent(self, latent):
            return self.action_dist.proba_distribution(3 * self.action_net(latent))

        def evaluate_actions(self, observations, actions):
            return *super().evaluate_actions(observations, actions)[:2], None

    model = make(policy=Tempered, ent_coef=0.5)
    assert_replays_to(sb3.record(model, 2), model.policy.state_dict())


def extractor(layer, forward=lambda layer, x: layer(x)):
    class Extractor(FlattenExtractor):
        def __init__(self, space):
            super().__init__(space)
            self.layer = layer

        def forward(self, x):
            return forward(self.layer, x)

    return {"policy_kwargs": {"features_extractor_class": Extractor}}


def test_a_layer_may_keep_its_last_output(make):
    def keep(layer, x):
        layer.last = layer(x)
        return layer.last

    model = make(**extractor(torch.nn.Linear(4, 4), keep))
    run = sb3.record(model, 2, window=(32, 64))
    assert influence.sgdi(run, influence.Utility(sb3.collect(model, "CartPole-v1", steps=64))).any()
    assert_replays_to(run, model.policy.state_dict())


def optimiser(kind, **options):
    return {"policy_kwargs": {"optimizer_class": kind, "optimizer_kwargs": options}}


class OwnPPO(PPO):
    def train(self):
        super().train()


class OwnBuffer(RolloutBuffer):
    def get(self, batch_size):
        return super().get(batch_size)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"env": pendulum, "use_sde": True}, "gSDE"),
        (extractor(torch.nn.LSTM(4, 4)), "recurrent policy .*LSTM"),
        (extractor(torch.nn.Dropout()), "Dropout"),
        (extractor(torch.nn.BatchNorm1d(4)), "BatchNorm1d"),
        (extractor(None, lambda _, x: x + torch.randn_like(x)), "random numbers"),
        (extractor(torch.nn.Linear(4, 4), lambda f, x: f(x) if f.bias[0] > 0 else -f(x)), "may not branch"),
        (optimiser(torch.optim.RMSprop), "optimiser RMSprop"),
        (optimiser(torch.optim.Adam, amsgrad=True), "amsgrad"),
        (optimiser(torch.optim.SGD, momentum=0.9, dampening=0.1), "dampening"),
        ({"algorithm": OwnPPO}, "OwnPPO has its own `train`"),
        ({"rollout_buffer_class": OwnBuffer}, "OwnBuffer has its own `get`"),
        ({"algorithm": lambda policy, env, **_: A2C(policy, env)}, "PPO, not .*A2C"),
    ],
)
def test_refusals_come_before_any_training(options, name, make, fingerprint):
    model = make(**options)
    before = fingerprint(model)
    with pytest.raises(ValueError, match=name):
        sb3.record(model, 1)
    assert fingerprint(model) == before and model._last_obs is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either rollouts or total_timesteps"),
        ({"rollouts": 1, "total_timesteps": 32}, "not both"),
        ({"rollouts": 1.5}, "whole number"),
        ({"total_timesteps": 0}, "positive number"),
        ({"rollouts": 2, "window": (64, 96)}, "outside this training"),
        ({"rollouts": 2, "window": (40, 20)}, "start < stop"),
        ({"rollouts": 2, "window": 5}, "window must be"),
    ],
)
def test_bad_arguments(arguments, message, make):
    model = make()
    with pytest.raises(ValueError, match=message):
        sb3.record(model, **arguments)
    assert model.num_timesteps == 0


def test_parameter_groups_and_changing_coefficients_are_followed(make, tmp_path):
    def change(model):
        model.ent_coef, model.vf_coef = model.ent_coef + 0.1, 0.5 * model.vf_coef
        model.max_grad_norm = 0.1 if model.max_grad_norm == np.inf else np.inf

    model = make()
    critic = [x for name, x in model.policy.named_parameters() if "value" in name]
    actor = [x for name, x in model.policy.named_parameters() if "value" not in name]
    model.policy.optimizer = torch.optim.Adam(
        [{"params": actor}, {"params": critic, "lr": 0.03, "eps": 0.1}], 1e-3
    )
    model._update_learning_rate = lambda optimisers: None
    sb3.record(model, 3, callback=AtRolloutEnd(change)).save(tmp_path / "run")
    run = ppo.Run.load(tmp_path / "run", make())
    assert_replays_to(run, model.policy.state_dict())
    assert_replays_to(run.window(1, 2), model.policy.state_dict())
    target, direction = (
        influence.Utility(run.buffers[0], False),
        np.random.default_rng(0).normal(0, 1e-6, 192),
    )
    slope = np.diff(influence.replay_effect(run, target, [1 + direction, 1 - direction]))[0] / 2
    assert influence.sgdi(run, target, clip_aware=False) @ direction == pytest.approx(slope, rel=1e-4)
    assert np.isfinite(influence.tracin(run, target)).all()


@pytest.mark.parametrize("where", ["gradient", "optimiser"])
def test_a_hook_that_changes_one_late_step_is_refused(where, make):
    model, calls = make(), itertools.count()
    bias = model.policy.action_net.bias
    if where == "gradient":
        bias.register_hook(lambda gradient: gradient * (next(calls) != 7))
    else:
        model.policy.optimizer.register_step_post_hook(lambda *_: bias.data.add_(0.01 * (next(calls) == 7)))
    with pytest.raises(ValueError, match="step 7 moved 'action_net.bias'") as refusal:
        sb3.record(model, 3)
    assert repr(refusal.value.run) == "Run(1 rollouts, 4 steps, 64 occurrences)"


def test_a_nan_reward_keeps_the_model_and_the_finished_rollouts(make):
    rewards = itertools.chain([1.0] * 70, itertools.repeat(np.nan))
    model = make(env=lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: next(rewards)))
    with pytest.raises(ValueError, match="NaN or infinite reward at time step 71") as refusal:
        sb3.record(model, 4)
    assert_replays_to(refusal.value.run, model.policy.state_dict())


def test_lengths_count_the_agents_steps_under_frame_skipping(make):
    def env():
        frames = gym.make("Pendulum-v1", max_episode_steps=180)
        return DummyVecEnv([lambda: gym.wrappers.MaxAndSkipObservation(Monitor(frames), 4)])

    run = sb3.record(make(env=env).learn(1), 2, reset_num_timesteps=False)
    assert run.episodes.query("finished").length.tolist() == [45, 45]
