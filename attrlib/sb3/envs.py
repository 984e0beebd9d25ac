"""Private copies of a model's env, on which to play without disturbing its training or its logs."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

_CURE = "Pass env=, a function that makes it, wrapped as in training."


class OneEpisode(DummyVecEnv):
    """Each env plays one episode and then rests, so that a long episode costs the others nothing."""

    def reset(self) -> Any:
        self.buf_dones[:] = False
        return super().reset()

    def step_wait(self) -> Any:
        ended, infos = np.zeros(self.num_envs, bool), [{} for _ in self.envs]  # type: ignore[var-annotated]
        for i in np.flatnonzero(~self.buf_dones).tolist():
            observation, self.buf_rews[i], terminated, truncated, infos[i] = self.envs[i].step(
                self.actions[i]
            )
            self._save_obs(i, observation)
            if terminated or truncated:
                self.buf_dones[i] = ended[i] = True
                infos[i]["terminal_observation"] = observation
        return self._obs_from_buf(), self.buf_rews.copy(), ended, infos


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """The env's wrappers from the outside in, and then the env itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def copies(env: VecEnv | None, count: int, kind: Callable = DummyVecEnv) -> VecEnv:
    """`count` copies of the env side by side, under copies of its wrappers."""
    match env:
        case None:
            raise ValueError(f"The model has no env. {_CURE}")
        case DummyVecEnv():
            return kind([lambda i=i: _copy(env.envs[i % env.num_envs]) for i in range(count)])
        case vec_env.VecMonitor():
            return vec_env.VecMonitor(copies(env.venv, count, kind))
        case vec_env.VecCheckNan() | vec_env.VecVideoRecorder():
            return copies(env.venv, count, kind)
        case vec_env.VecTransposeImage():
            return vec_env.VecTransposeImage(copies(env.venv, count, kind), env.skip)
        case vec_env.VecNormalize():
            twin = copy.deepcopy(env)  # this leaves the inner env behind
            twin.set_venv(copies(env.venv, count, kind))
            return twin
        case vec_env.VecFrameStack(stacked_obs=stack):
            each = getattr(stack, "sub_stacked_observations", {None: stack})
            orders: Any = {key: "first" if part.channels_first else "last" for key, part in each.items()}
            return vec_env.VecFrameStack(
                copies(env.venv, count, kind), stack.n_stack, orders.get(None, orders)
            )
    raise ValueError(f"The model's env cannot be copied, because of its {type(env).__name__}. {_CURE}")


def _copy(env: gym.Env) -> gym.Env:
    if env.render_mode == "human" or any(isinstance(x, gym.wrappers.RecordVideo) for x in layers(env)):
        raise ValueError(f"The model's env shows or films itself, and so would its copies. {_CURE}")
    logs = {id(x.results_writer): None for x in layers(env) if isinstance(x, Monitor) and x.results_writer}
    try:
        twin = copy.deepcopy(env, logs)
    except Exception as error:
        raise ValueError(f"The model's env cannot be copied: {error}. {_CURE}") from error
    for layer in layers(twin):
        if isinstance(layer, Monitor):
            layer.allow_early_resets = True
    return twin
