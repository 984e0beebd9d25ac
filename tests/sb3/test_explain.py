import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecNormalize

from attrlib import sb3
from attrlib.sb3.envs import OneEpisode, copies
from attrlib.sb3.explain import play
from attrlib.sb3.pictures import drawing

SMALL = {"steps": 256, "episodes": 8, "count": 1, "pairs": 2}


def short(name):
    return lambda: gym.make(name, max_episode_steps=20)


@pytest.mark.parametrize(
    "name", ["frame stack", "dict with an image", "actions that start at 5", "MultiBinary actions"]
)
def test_each_kind_of_model_gets_a_report(name, make):
    model = make(name)
    report = sb3.explain(model, sb3.record(model, 1), **SMALL)
    assert np.isfinite(report.table.effect).all() and len(report.repair.table) == 4
    assert "Repair" in report._repr_html_()


def test_training_and_its_logs_go_on_as_if_nothing_had_happened(make, fingerprint, tmp_path):
    def trained(folder, interlude):
        env = make_vec_env(short("Pendulum-v1"), 2, monitor_dir=tmp_path / folder)
        model = make("VecNormalize", env=lambda: VecNormalize(env))
        interlude(model, sb3.record(model, 1))
        bits = fingerprint(model.learn(64, reset_num_timesteps=False))
        return bits, len((tmp_path / folder / "0.monitor.csv").read_text().splitlines())

    assert trained("a", lambda model, run: sb3.explain(model, run, **SMALL)) == trained("b", lambda *_: None)


def test_the_answer_depends_on_the_run_and_the_reference_and_not_on_later_training(make):
    start, model = make(), make()
    run = sb3.record(model, 1)
    before = sb3.explain(model, run, reference=start, **SMALL)
    model.learn(32)
    after = sb3.explain(model, run, "CartPole-v1", reference=0, **SMALL)
    assert before.table.equals(after.table) and before.repair.table.equals(after.repair.table)
    assert not before.table.equals(sb3.explain(model, run, **SMALL).table)


@pytest.mark.parametrize("kind", [OneEpisode, DummyVecEnv])
def test_returns_are_those_of_a_plain_loop(make, kind):
    model = make()
    weights = model.policy.state_dict() | {"action_net.bias": torch.tensor([0.0, 99.0])}  # always push right
    envs = copies(model.env, 6, kind)
    returns, expected = play(model.policy, envs, weights, 6, seed=0, longest=100), []
    for seed in envs.get_attr("np_random_seed"):
        env, steps = gym.make("CartPole-v1"), 1
        env.reset(seed=seed)
        while not env.step(1)[2]:
            steps += 1
        expected.append(steps)
    assert returns.tolist() == expected and len(set(expected)) > 1
    assert play(model.policy, envs, weights, 8, seed=0, longest=4).tolist() == [4] * 8


@pytest.mark.parametrize("name", ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "FrozenLake-v1"])
def test_a_picture_is_what_the_env_showed(name):
    env = gym.make(name, render_mode="rgb_array")
    env.reset(seed=1)
    for _ in range(4):
        observation = env.step(1)[0]
    env.unwrapped.lastaction = None  # which way the elf faces is not observed
    picture = drawing(make_vec_env(name))(np.asarray(observation))
    assert (picture != env.render()).mean() < 1e-3
    assert drawing(VecNormalize(make_vec_env("Pendulum-v1"))) is None


class Unknown(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


def test_bad_input_names_its_cause(make):
    model = make(env=lambda: Unknown(make_vec_env("CartPole-v1")))
    run = sb3.record(model, 1)
    with pytest.raises(ValueError, match="because of its Unknown. Pass env="):
        sb3.explain(model, run)
    with pytest.raises(ValueError, match="another network"):
        sb3.explain(make("continuous"), run)
    with pytest.raises(ValueError, match="out of range"):
        sb3.explain(model, run, reference=5)
    with pytest.raises(ValueError, match="no option target"):
        sb3.explain(model, run, target=None)
    stuck = make(env=short("Acrobot-v1"))
    run = sb3.record(stuck, 1)
    with pytest.raises(ValueError, match="no news of the reward.*Collect more steps"):
        sb3.explain(stuck, run, **SMALL)
    with pytest.raises(ValueError, match="no news of the reward.*Leave reference out"):
        sb3.explain(stuck, run, reference=0, **SMALL)
