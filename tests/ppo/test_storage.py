"""A saved run comes back the same, and nothing else passes for one."""

import json
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from attrlib import influence, ppo
from attrlib.training import runfile

SMALL = ppo.Config(n_steps=16, batch_size=6, n_epochs=1, net_arch=(4,), features_dim=4)
# Written by the first release, with `ppo.Trainer("CartPole-v1", SMALL).train(2).save`. Never write it again.
FORMAT_1 = Path(__file__).with_name("format1.safetensors")


class Own(torch.nn.Module):
    def __init__(self, width=5, activation=torch.tanh):
        super().__init__()
        self.trunk, self.heads = torch.nn.Linear(4, width).requires_grad_(False), torch.nn.Linear(width, 3)
        self.register_buffer("shift", torch.rand(4), persistent=False)
        self.activation = activation

    def forward(self, x):
        out = self.heads(self.activation(self.trunk(x + self.shift)))
        return out[:, :2], out[:, 2]


def mixed():
    space = spaces.Dict(
        [
            ("z/image", spaces.Box(0, 9, (5, 6, 2), np.uint8)),
            ("cell", spaces.Discrete(3, start=-1)),
            ("cells", spaces.MultiDiscrete([2, 3])),
            ("flags", spaces.MultiBinary(2)),
        ],
        seed=0,
    )
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda _: space.sample(), space)


def assert_same(loaded, run):
    for ours, theirs in zip(loaded.buffers, run.buffers, strict=True):
        for field in fields(ppo.Buffer):
            np.testing.assert_equal(getattr(ours, field.name), getattr(theirs, field.name))
    np.testing.assert_equal(loaded.curriculum, run.curriculum)
    torch.testing.assert_close(loaded.checkpoints, run.checkpoints, rtol=0, atol=0)
    torch.testing.assert_close(influence.replay(loaded), influence.replay(run), rtol=0, atol=0)
    assert loaded.update.policy.action_space == run.update.policy.action_space


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("CartPole-v1", {"soft_clip": 0.02, "ent_coef": 0.1, "n_envs": 2, "net_arch": ()}),
        ("Pendulum-v1", {"optimizer": "sgd", "momentum": 0.5, "clip_range_vf": 0.01, "max_grad_norm": None}),
        ("FrozenLake-v1", {"optimizer": "sgd", "normalize_advantage": False}),
        ("MiniGrid-Empty-5x5-v0", {"image_scale": 2.5}),
        (mixed, {}),
    ],
)
def test_the_default_network_needs_no_policy(env, options, tmp_path):
    run = ppo.Trainer(env, replace(SMALL, **options)).train(3).window(1, 2)
    run.save(tmp_path / "run")
    stream = torch.get_rng_state()
    assert_same(ppo.Run.load(tmp_path / "run"), run)
    assert torch.equal(stream, torch.get_rng_state())


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    torch.manual_seed(0)
    run, path = (
        ppo.Trainer("CartPole-v1", SMALL, policy=Own()).train(1),
        tmp_path_factory.mktemp("own") / "run",
    )
    run.save(path)
    return run, path


def test_your_own_module_gets_the_runs_frozen_layers_and_buffers(own):
    module = Own().requires_grad_(True)
    before = module.trunk.weight.clone()
    assert_same(ppo.Run.load(own[1], policy=module), own[0])
    assert torch.equal(module.trunk.weight, before) and module.trunk.weight.requires_grad


def test_shared_layers_and_tied_weights(tmp_path):
    class Tied(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
            self.again, self.second.weight = self.first, self.first.weight

        def forward(self, x):
            out = self.second(self.again(self.first(x).tanh()))
            return out[:, :2], out[:, 2]

    trainer, module = ppo.Trainer("CartPole-v1", SMALL, policy=Tied()), Tied()
    trainer.train(1).save(tmp_path / "run")
    module.load_state_dict(influence.replay(ppo.Run.load(tmp_path / "run", module)))
    buffer = trainer.collect()
    np.testing.assert_allclose(
        module(torch.tensor(buffer.observations))[1].detach(), buffer.values, atol=1e-5
    )


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (None, r"\(of class Own\), but none was given"),
        ("MlpPolicy", "given a str"),
        (Own(width=6), r"heads.weight is \(3, 5\) in the file and \(3, 6\) in the policy"),
        (torch.nn.Linear(4, 3), "absent in the policy"),
        (Own(activation=torch.relu), "other outputs with the same weights"),
        (Own(activation=lambda x: x[:, :2]), "fails on the run's records"),
    ],
)
def test_a_mismatched_policy(own, policy, message):
    with pytest.raises(ValueError, match=message):
        ppo.Run.load(own[1], policy)


def test_format_1_still_opens_and_replays_to_its_own_end():
    run = ppo.Run.load(FORMAT_1)
    assert repr(run) == "Run(2 rollouts, 6 steps, 32 occurrences)"
    torch.testing.assert_close(influence.replay(run), run.state_dict(), rtol=0, atol=1e-6, check_dtype=False)


def test_another_process_loads_it_without_pickle_or_sb3():
    script = f"""
import sys
from attrlib import ppo
sys.addaudithook(lambda event, _: event == "pickle.find_class" and sys.exit("unpickled"))
print(ppo.Run.load({str(FORMAT_1)!r}).checkpoints[-1].parameters.tolist())
assert "stable_baselines3" not in sys.modules
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert json.loads(printed) == load_file(FORMAT_1)["checkpoints/2/0"].tolist()


@given(share=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_any_cut_or_changed_byte_is_noticed(tmp_path_factory, share, cut):
    content, path = bytearray(FORMAT_1.read_bytes()), tmp_path_factory.getbasetemp() / "damaged"
    place = int(share * len(content))
    content[place] ^= 1
    path.write_bytes(content[:place] if cut else content)
    with pytest.raises(ValueError, match="is truncated" if cut else "is truncated|is damaged|not a|newer"):
        ppo.Run.load(path)


def rewritten(path, arrays=None, header=None, **metadata):
    """The fixture with some parts replaced, or dropped if None, and with a checksum to suit."""
    with safe_open(FORMAT_1, "np") as file:
        old = file.metadata()
    arrays = {name: x for name, x in (load_file(FORMAT_1) | (arrays or {})).items() if x is not None}
    text = json.dumps(json.loads(old["header"]) | (header or {}))
    save_file(arrays, path, old | {"header": text, "crc32": runfile._checksum(text, arrays)} | metadata)
    return path


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attrlib.run": "3"}, "format 3, which is newer .* Upgrade"),
        ({"attrlib.run": ""}, "not a run"),
        ({"crc32": "0"}, "checksum"),
        ({"header": {"rollouts": 3}}, "lacks 'buffers/2"),
        ({"header": {"rollouts": 1}}, "out of range"),
        ({"header": {"action_space": {"type": "os.system"}}}, "os.system"),
        ({"arrays": {"steps/rates": None}}, "lacks 'steps/rates'"),
        ({"arrays": {"steps/records": np.full(32, 16)}}, "a record that its buffer lacks"),
        ({"arrays": {"steps/size": np.full(6, 6)}}, "do not fit together"),
        ({"arrays": {"steps/rollout": np.array([1, 1, 1, 0, 0, 0])}}, "out of order"),
        ({"arrays": {"buffers/1/returns": np.zeros(3, np.float32)}}, "columns of buffer 1"),
        ({"arrays": {"checkpoints/1/2": np.zeros(3, np.float32)}}, "checkpoint 1"),
    ],
)
def test_newer_foreign_and_inconsistent_files(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        ppo.Run.load(rewritten(tmp_path / "run", **changes))


def test_paths_that_hold_no_run(tmp_path):
    torch.save(Own().state_dict(), tmp_path / "model.zip")
    for name, message in [
        ("model.zip", "not a file from run.save"),
        ("missing", "Cannot read"),
        ("", "Cannot read"),
    ]:
        with pytest.raises(ValueError, match=message):
            ppo.Run.load(tmp_path / name)


def test_a_failed_write_leaves_the_old_file(own, tmp_path, monkeypatch):
    def fill_the_disk(arrays, path, metadata):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    path = tmp_path / "run"
    path.write_bytes(b"old")
    mode = path.stat().st_mode
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="No space left"):
        patch.setattr(runfile, "save_file", fill_the_disk)
        own[0].save(path)
    with pytest.raises(ValueError, match="Cannot write"):
        own[0].save(tmp_path / "missing" / "run")
    with pytest.raises(ValueError, match="holds no code"):
        replace(own[0], update=replace(own[0].update, loss=ppo.Loss(lambda r, a, _: -r * a))).save(path)
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]
    own[0].save(path)
    assert path.stat().st_mode == mode


def test_a_loaded_run_outlives_its_file(tmp_path):
    path = rewritten(tmp_path / "run")
    run = ppo.Run.load(path)
    path.write_bytes(b"")
    run.save(path)
    assert_same(ppo.Run.load(path), ppo.Run.load(FORMAT_1))
