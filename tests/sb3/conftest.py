"""Small models of every kind that can be recorded."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
VECTOR = spaces.Box(-2, 2, (3,), np.float64)


class Noise(gym.Env):
    """Any spaces, with short episodes that end in both ways."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        luck = self.np_random.random()
        return self.observation_space.sample(), float(np.sum(action)) + luck, luck < 0.1, luck > 0.9, {}


class SmallCNN(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)
        nn = torch.nn
        self.layers = nn.Sequential(
            nn.Conv2d(3, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(18, 8), nn.LayerNorm(8)
        )

    def forward(self, images):
        return self.layers(images)


def noise(observation_space, action_space=None):
    return lambda: Noise(observation_space, action_space or spaces.Discrete(3))


def normalised(env="Pendulum-v1", n_envs=2):
    return VecNormalize(make_vec_env(env, n_envs))


def sgd(**options):
    return {"policy_kwargs": {"optimizer_class": torch.optim.SGD, "optimizer_kwargs": options}}


CASES = {
    "discrete": {},
    "continuous": {"env": lambda: gym.make("Pendulum-v1", max_episode_steps=20), "ent_coef": 0.01},
    "several envs": {"env": lambda: make_vec_env("CartPole-v1", 3), "ent_coef": 0.05, "batch_size": 40},
    "VecNormalize": {"env": normalised},
    "frame stack": {"env": lambda: VecFrameStack(make_vec_env("CartPole-v1", 2), 2)},
    "schedules": {
        "learning_rate": lambda left: 1e-2 * (left + 0.1),
        "clip_range": lambda left: 0.1 * left + 0.01,
        "clip_range_vf": lambda left: 0.2 * left + 0.01,
    },
    "target_kl": {"target_kl": 1e-4, "n_epochs": 4},
    "minibatch of one": {"n_steps": 33},
    "sgd": {"max_grad_norm": np.inf, "normalize_advantage": False, **sgd()},
    "momentum": sgd(momentum=0.9),
    "other Adam": {"policy_kwargs": {"optimizer_kwargs": {"betas": (0.5, 0.9), "eps": 1e-3}}},
    "AdamW": {
        "policy_kwargs": {"optimizer_class": torch.optim.AdamW, "optimizer_kwargs": {"weight_decay": 1}}
    },
    "actions that start at 5": {"env": noise(VECTOR, spaces.Discrete(3, start=5))},
    "CNN": {
        "policy": "CnnPolicy",
        "env": noise(IMAGE),
        "learning_rate": 1e-4,
        "policy_kwargs": {"features_extractor_kwargs": {"features_dim": 8}},
    },
    "own extractors": {
        "policy": "CnnPolicy",
        "env": noise(spaces.Box(0, 255, (5, 5, 3), np.uint8)),
        "policy_kwargs": {"features_extractor_class": SmallCNN, "share_features_extractor": False},
    },
    "dict": {
        "policy": "MultiInputPolicy",
        "env": lambda: make_vec_env(
            noise(
                spaces.Dict(
                    vector=VECTOR,
                    cell=spaces.Discrete(4),
                    cells=spaces.MultiDiscrete([2, 3]),
                    flags=spaces.MultiBinary(2),
                )
            )
        ),
    },
    "dict with an image": {
        "policy": "MultiInputPolicy",
        "env": noise(spaces.Dict(image=IMAGE, vector=VECTOR), spaces.Box(-1, 1, (2,))),
        "learning_rate": 1e-4,
        "policy_kwargs": {"features_extractor_kwargs": {"cnn_output_dim": 8}},
    },
    "repeated observations": {"env": noise(spaces.Discrete(3)), "ent_coef": 0.1},
    "MultiDiscrete actions": {"env": noise(VECTOR, spaces.MultiDiscrete([2, 3])), "ent_coef": 0.1},
    "MultiBinary actions": {"env": noise(VECTOR, spaces.MultiBinary(2)), "ent_coef": 0.1},
}


def make(case="discrete", algorithm=PPO, **changes):
    """A new model. Making it seeds the global streams, so train it before making the next."""
    options = {"policy": "MlpPolicy", "env": lambda: "CartPole-v1", "n_steps": 32, "batch_size": 16}
    options |= {"n_epochs": 2, "learning_rate": 3e-3, "clip_range": 0.05, "seed": 0} | CASES[case] | changes
    options["policy_kwargs"] = {"net_arch": [8]} | options.get("policy_kwargs", {})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")
        return algorithm(**{"device": "cpu"} | options | {"env": options["env"]()})


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", CASES)


@pytest.fixture(name="make")
def make_fixture():
    return make


@pytest.fixture
def fingerprint():
    """Every bit that training leaves behind, the global random streams included."""

    def of(model):
        memory = [x for entry in model.policy.optimizer.state.values() for x in entry.values()]
        tensors = [*model.policy.state_dict().values(), *memory, torch.get_rng_state()]
        stream = np.random.get_state()[1:3]  # noqa: NPY002
        bits = b"".join(x.numpy().tobytes() for x in tensors)
        return hash(bits), stream[0].tolist(), stream[1], model.num_timesteps, sorted(vars(model))

    return of
