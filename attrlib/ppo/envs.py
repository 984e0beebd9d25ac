"""Making envs, and checking that PPO can use them."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

type EnvSource = str | Callable[[], gym.Env]
_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_LARGEST_CODE = 10  # of a MiniGrid cell


def make_env(source: EnvSource) -> gym.Env:
    """An env from an id or a function. Of a MiniGrid env's observation, only the image is kept."""
    if isinstance(source, str):
        if source.startswith(("MiniGrid", "BabyAI")):
            import minigrid  # noqa: F401  (registers its envs)
        try:
            env = gym.make(source, disable_env_checker=True)
        except gym.error.Error as error:
            raise ValueError(
                f"Cannot make the env {source!r}: {error} Give a Gymnasium id or an env-making function."
            ) from error
    elif callable(source):
        env = source()
    else:
        raise ValueError(
            f"Expected a Gymnasium id or a function that makes an env, not a {type(source).__name__}. "
            "Write `lambda: gym.make(...)`: training and evaluation need envs of their own."
        )
    if not isinstance(env, gym.Env):
        raise ValueError(f"Expected one Gymnasium env, not a {type(env).__name__}. For several, set n_envs.")
    if any(kind.__name__ == "MiniGridEnv" for kind in type(env.unwrapped).__mro__):
        env = _image_only(env)
    _require_supported(env)
    return env


class Image(gym.ObservationWrapper):
    """A MiniGrid env's image, in a space that tells cell codes, which reach only 10, from pixels."""

    def __init__(self, env: Any, space: spaces.Box) -> None:
        super().__init__(env)
        view, room = env.get_wrapper_attr("agent_view_size"), env.unwrapped
        codes = space.dtype == np.uint8 and space.shape in [(view, view, 3), (room.width, room.height, 3)]
        self.observation_space = spaces.Box(0, _LARGEST_CODE, space.shape, np.uint8) if codes else space

    def observation(self, observation: Any) -> Any:
        return observation["image"] if isinstance(observation, dict) else observation


def _image_only(env: gym.Env) -> gym.Env:
    space: Any = env.observation_space
    if isinstance(space, spaces.Dict) and type(space.spaces.get("mission")).__name__ == "MissionSpace":
        space = space["image"]
    return Image(env, space) if isinstance(space, spaces.Box) and not isinstance(env, Image) else env


def wrappers(env: gym.Env) -> list[Any]:
    """The env's wrappers, outermost first."""
    return [env, *wrappers(env.env)] if isinstance(env, gym.Wrapper) else []


def time_limit(env: gym.Env) -> float:
    """The most steps that an episode can take, as far as the env declares it."""
    limits = [each._max_episode_steps for each in wrappers(env) if isinstance(each, gym.wrappers.TimeLimit)]
    own = getattr(env.unwrapped, "max_steps", None)  # MiniGrid keeps its own
    return min([*limits, own if isinstance(own, int) else math.inf])


def make_another(source: EnvSource, existing: list[gym.Env]) -> gym.Env:
    """`make_env`, but refusing an env that is already in use, as `lambda: env` would give."""
    env = make_env(source)
    if any(env.unwrapped is other.unwrapped for other in existing):
        raise ValueError(
            "The env function returned the same env twice. It must make a new one each time: write "
            "`lambda: gym.make(...)`."
        )
    return env


def normalisers(env: gym.Env) -> list[Any]:
    """The env's wrappers that keep running statistics, such as `NormalizeObservation`, outermost first."""
    return [each for each in wrappers(env) if hasattr(type(each), "update_running_mean")]


def make_frozen_like(source: EnvSource, trained: gym.Env, raw_rewards: bool = True) -> gym.Env:
    """A new env that normalises observations as `trained` does now, and rewards too unless they are raw."""
    env = make_another(source, [trained])
    for new, old in zip(normalisers(env), normalisers(trained), strict=True):
        new.update_running_mean = False  # a new reward normaliser divides by 1
        if hasattr(old, "obs_rms"):
            new.obs_rms = old.obs_rms
        elif not raw_rewards:
            new.return_rms = old.return_rms
    return env


def _require_supported(env: gym.Env) -> None:
    space = env.observation_space
    for part in space.values() if isinstance(space, spaces.Dict) else [space]:
        if not isinstance(part, _ARRAYS):
            raise ValueError(
                f"The observation space {part} is not supported. Use Box, Discrete, MultiDiscrete, "
                "MultiBinary or a flat Dict of them; gymnasium.wrappers.FlattenObservation converts most."
            )
    if not isinstance(env.action_space, (spaces.Discrete, spaces.Box)):
        raise ValueError(f"The action space {env.action_space} is not supported. Use Discrete or Box.")
