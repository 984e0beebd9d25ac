"""Pictures of Gymnasium's classic envs, drawn again from a recorded observation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor
lazy import pygame

from attrlib.sb3.envs import layers
from attrlib.sb3.watching import swapped

# The attributes that put each env into the state that it showed.
_STATES: dict[str, Callable[[np.ndarray], dict[str, Any]]] = {
    "CartPoleEnv": lambda seen: {"state": seen},
    "MountainCarEnv": lambda seen: {"state": seen},
    "Continuous_MountainCarEnv": lambda seen: {"state": seen},
    "PendulumEnv": lambda seen: {"state": np.array([np.arctan2(seen[1], seen[0]), seen[2]])},
    "AcrobotEnv": lambda seen: {"state": np.append(np.arctan2(seen[[1, 3]], seen[[0, 2]]), seen[4:])},
    "FrozenLakeEnv": lambda seen: {"s": int(seen.item())},
    "CliffWalkingEnv": lambda seen: {"s": int(seen.item())},
}
_TRANSPARENT = (Monitor, gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


def drawing(env: VecEnv) -> Callable[[np.ndarray], np.ndarray] | None:
    """A function from an observation to a picture, if the env is known and no wrapper can have changed it."""
    while isinstance(env, VecEnvWrapper) and (
        isinstance(env, VecMonitor) or not getattr(env, "norm_obs", True)
    ):
        env = env.venv
    if not isinstance(env, DummyVecEnv):
        return None
    *wrappers, inner = layers(env.envs[0])
    known = type(inner).__name__ in _STATES and type(inner).__module__.startswith("gymnasium.")
    if not known or not all(isinstance(x, (*_TRANSPARENT, gym.RewardWrapper)) for x in wrappers):
        return None
    # A lake may have been given its map, or have drawn one.
    return partial(_draw, type(inner), {"desc": inner.desc} if hasattr(inner, "desc") else {})


def _draw(kind: type, options: dict[str, Any], observation: np.ndarray) -> np.ndarray:
    env = kind(render_mode="rgb_array", **options)
    env.reset(seed=0)
    vars(env).update(_STATES[kind.__name__](observation.astype(np.float64)))
    # The envs start a display even to draw on an array, which complains where there is no screen.
    with swapped(pygame.display, "init", lambda: None):
        return env.render()
