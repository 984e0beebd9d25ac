"""Collect a buffer from a model, with no learning."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

from attrlib.arguments import checked
from attrlib.ppo import Buffer, refitting
from attrlib.ppo.buffer import TARGET_STEPS, envs_for
from attrlib.ppo.sb3_policy import bare_copy
from attrlib.progress import progress
from attrlib.sb3.model import require_stock
from attrlib.sb3.normalising import freeze
from attrlib.sb3.watching import Watcher
from attrlib.training.checks import require_count

EVENTS = 100  # the least number of rewards or endings that a default target should hold
EPISODES = 300  # the least number of episodes, where the reward varies within them
ROUNDS = 4  # the most times that it is collected to reach those


@checked
def collect(
    model: PPO,
    env: Any,
    *,
    steps: int | None = None,
    seed: int = 0,
    refit: bool | None = None,
    norm_reward: bool | None = None,
) -> Buffer:
    """One fresh buffer from the model's policy: a target for `Utility`.

    The weights, the normalisation statistics and the global random streams stay as they were.

    Args:
        model: A Stable-Baselines3 PPO model, live or loaded from a checkpoint.
        env: A Gymnasium id, an env, a function that makes one, or a `VecEnv`. It is seeded, reset and
            stepped. If it has no normalising statistics, it borrows those of the model's own env.
        steps: The number of records, rounded up to a whole number for each env. By default 16,384, or up
            to four times that while rewards are rare or episodes are few.
        seed: Decides the resets and the actions.
        refit: Whether the advantages come from a critic fitted to this buffer, which makes them far less
            noisy, or from the model's own. By default it is fitted if there are at least 16,384 records.
        norm_reward: Whether the model was trained on rewards that `VecNormalize` had scaled. It is asked for
            only where neither the model nor the env shows that.
    """
    require_stock(model)
    if steps is not None:
        require_count("steps", steps)
    require_count("seed", seed, least=0)
    with prepared(model, env, norm_reward, envs_for(steps or TARGET_STEPS)) as vector:
        # Env i takes `seed + i`, so envs of our own making would share their starts with the next seed's.
        spacing = vector.num_envs if isinstance(env, str) or callable(env) else 1
        buffer, terminated = gather(model, vector, steps, int(seed) * spacing)
    if len(buffer) >= TARGET_STEPS if refit is None else refit:
        return refitting.refit(buffer, terminated, model.gamma, model.gae_lambda)
    return buffer


@contextmanager
def prepared(
    model: PPO, env: Any, norm_reward: bool | None, count: int, kind: Callable = DummyVecEnv
) -> Iterator[VecEnv]:
    """The env as the model met it, with normalisation frozen. An id or a function gives `count` of them."""
    with ExitStack() as stack:
        if isinstance(env, str) or callable(env):
            env = _made(env, count, kind)
            stack.callback(env.close)
        env = _as_in_training(model, env)
        if model.env is not None and _innermost(env) & _innermost(model.env):
            model._last_obs = None  # its episodes are lost, so its next `learn` must begin new ones
        freeze(model, env, norm_reward, stack)
        yield env


def gather(model: PPO, env: VecEnv, steps: int | None, seed: int) -> tuple[Buffer, np.ndarray]:
    """A buffer with the model's own advantages, and the records at which an episode truly ended."""
    length = -(-(steps or TARGET_STEPS) // env.num_envs)
    rounds: list[tuple[Buffer, np.ndarray]] = []
    with torch.random.fork_rng(devices=[]), progress(total=0, description="Collecting") as bar:
        torch.default_generator.manual_seed(seed)
        env.seed(seed)
        while True:
            bar.total = (len(rounds) + 1) * length * env.num_envs
            buffer, ended = _rollout(model, env, length, bar.update)
            rounds.append((replace(buffer, envs=buffer.envs + len(rounds) * env.num_envs), ended))
            buffers, ends = zip(*rounds, strict=True)
            buffer, terminated = Buffer.joined(buffers), np.concatenate(ends)
            if steps or len(rounds) == ROUNDS or _enough(buffer, terminated):
                return buffer, terminated


def _enough(buffer: Buffer, terminated: np.ndarray) -> bool:
    """Whether a buffer holds enough independent news of the reward."""
    rewards, episodes = buffer.rewards, buffer.dones.sum()
    # Where every step pays the same, the news is in how episodes end.
    events = (rewards != np.median(rewards) if np.ptp(rewards) or not rewards[0] else terminated).sum()
    # The rewards of one episode hang together, so many of them count for little more than one.
    return bool(episodes >= EPISODES if events > episodes else events >= EVENTS)


def _made(source: Any, count: int, kind: Callable) -> Any:
    """Up to `count` envs side by side, if the source gives a new single env each time."""
    make = (lambda: gym.make(source)) if isinstance(source, str) else source
    try:
        envs = [make()]
    except gym.error.Error as error:
        raise ValueError(f"Cannot make the env {source!r}: {error}") from error
    if not isinstance(envs[0], gym.Env):
        return envs[0]
    while len(envs) < count and (another := make()).unwrapped is not envs[0].unwrapped:
        envs.append(another)
    return kind([lambda env=env: env for env in envs])


def _as_in_training(model: PPO, env: Any) -> VecEnv:
    """The env with the wrappers that the model would add, and with its normalisation."""
    if not isinstance(env, (gym.Env, VecEnv)):
        raise ValueError(
            f"env must be a Gymnasium id, an env, a function for one or a VecEnv, not {type(env).__name__}."
        )
    vector = env if isinstance(env, VecEnv) else DummyVecEnv([lambda: env])
    own, plain = model.get_vec_normalize_env(), unwrap_vec_normalize(vector) is None
    try:
        if plain and own is not None:
            borrowed = copy.deepcopy(own)  # this leaves the inner env behind
            borrowed.set_venv(vector)
            vector = borrowed
        vector = model._wrap_env(vector)
        check_for_correct_spaces(vector, model.observation_space, model.action_space)
    except (AssertionError, ValueError) as error:
        raise ValueError(f"The env does not fit the model: {error}. Wrap it as in training.") from error
    return vector


def _innermost(env: VecEnv) -> set[int]:
    inner = env.unwrapped
    return {id(inner), *(id(each.unwrapped) for each in getattr(inner, "envs", []))}


def _rollout(model: PPO, env: VecEnv, steps: int, report: Callable) -> tuple[Buffer, np.ndarray]:
    """Let a stand-in for the model collect, so that the model's own counts and buffer stay as they are."""
    twin = copy.copy(model)
    twin.policy, twin.device = bare_copy(model.policy), torch.device("cpu")
    twin.env, twin._vec_normalize_env = env, unwrap_vec_normalize(env)
    twin.ep_info_buffer, twin.ep_success_buffer = deque(), deque()
    twin._last_obs, twin._last_episode_starts = env.reset(), np.ones(env.num_envs, bool)  # type: ignore[assignment]
    theirs = type(model.rollout_buffer)(
        steps,
        model.observation_space,
        model.action_space,
        device=twin.device,
        gamma=model.gamma,
        gae_lambda=model.gae_lambda,
        n_envs=env.num_envs,
        **model.rollout_buffer_kwargs,
    )
    terminated = []

    def note(seen: dict[str, Any], _: Any) -> bool:
        pairs = zip(seen["dones"], seen["infos"], strict=True)
        terminated.append([done and not info.get("TimeLimit.truncated") for done, info in pairs])
        report(env.num_envs)
        return True

    watcher = Watcher([ConvertCallback(note)])
    watcher.init_callback(twin)
    watcher.on_training_start({}, {})
    twin.collect_rollouts(env, watcher, theirs, steps)
    return watcher.buffer(theirs), np.array(terminated, bool).T.ravel()
