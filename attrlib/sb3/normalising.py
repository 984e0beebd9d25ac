"""Make an env scale observations and rewards as they were scaled in training, and hold that still."""

import copy
from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from attrlib.sb3.watching import swapped

_BORROWED = ("obs_rms", "ret_rms", "norm_obs", "clip_obs", "clip_reward", "epsilon")


class _Frozen(RunningMeanStd):
    def update(self, x: Any) -> None:
        pass


def freeze(model: PPO, env: VecEnv, norm_reward: bool | None, stack: ExitStack) -> None:
    """Set up the env's normalisers, Stable-Baselines3's and Gymnasium's, until `stack` closes."""
    given, own = unwrap_vec_normalize(env), model.get_vec_normalize_env()
    normalised = model._last_original_obs is not None
    if model.num_timesteps and normalised != (given is not None):
        raise ValueError(
            "This model was trained under VecNormalize, whose statistics a checkpoint does not hold. Pass "
            "VecNormalize.load(path, env) as the env."
            if normalised
            else "This model was trained without VecNormalize, so the env must have none."
        )
    if given is not None:
        settings = {"training": False}
        if not _is_seasoned(model, given.ret_rms):
            if own is None or not (model.rollout_buffer.full or _is_seasoned(model, own.ret_rms)):
                raise ValueError(_new("VecNormalize", "Pass VecNormalize.load(path, env) as the env."))
            settings |= {name: getattr(own, name) for name in _BORROWED if hasattr(own, name)}
        settings["norm_reward"] = _scaled_rewards(model, given) if norm_reward is None else norm_reward
        for name, value in settings.items():
            stack.enter_context(swapped(given, name, value))
    for name, wrapper in ("obs_rms", "NormalizeObservation"), ("return_rms", "NormalizeReward"):
        _freeze_wrapper(model, env.unwrapped, name, wrapper, stack)


def _scaled_rewards(model: PPO, given: Any) -> bool:
    """Whether the critic learnt scaled rewards. Scripts turn that off to evaluate, so off proves nothing."""
    own, buffer = model.get_vec_normalize_env(), model.rollout_buffer
    if own is not None and buffer.full and own.training:
        going = ~np.asarray(model._last_episode_starts, bool)  # a time limit adds a value to the reward
        return own.norm_reward or not np.allclose(buffer.rewards[-1][going], own.old_reward[going])
    if given.norm_reward or not model.num_timesteps:
        return given.norm_reward
    raise ValueError(
        "The env's VecNormalize has norm_reward=False, which is often set only for evaluation. Advantages "
        "need the rewards of training, so pass norm_reward=True or norm_reward=False, as it was then."
    )


def _freeze_wrapper(model: PPO, env: VecEnv, name: str, wrapper: str, stack: ExitStack) -> None:
    """A Gymnasium wrapper may live in another process, so it is known by the `name` of its statistics."""
    theirs = model.env.unwrapped if model.env is not None and model.rollout_buffer.full else None
    if theirs is not None and theirs.has_attr(name) != env.has_attr(name):
        raise ValueError(f"The env does not fit the model: only one has {wrapper}. Wrap it as in training.")
    for index, before in enumerate(env.get_attr(name) if env.has_attr(name) else []):
        if not (_is_seasoned(model, before, model.n_envs) or theirs is not None):
            raise ValueError(_new(wrapper, f"Give it the {name} that it had in training."))
        used = (
            before
            if theirs is None or _is_seasoned(model, before, model.n_envs)
            else theirs.get_attr(name, 0)[0]
        )
        frozen = _Frozen()
        vars(frozen).update(copy.deepcopy(vars(used)))
        env.env_method("set_wrapper_attr", name, frozen, indices=index)
        stack.callback(env.env_method, "set_wrapper_attr", name, before, indices=index)


def _is_seasoned(model: PPO, statistics: Any, sharers: int = 1) -> bool:
    """Whether running statistics have seen enough steps to be those of the model's training."""
    return statistics.count >= min(model.num_timesteps, model.n_steps * model.n_envs) / sharers / 2


def _new(wrapper: str, cure: str) -> str:
    return f"The env's {wrapper} is new, but the model was trained with other statistics. {cure}"
