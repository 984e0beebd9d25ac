"""From a recorded model to confirmed episodes and a better policy, in one call."""

import copy
import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import Tensor

from attrlib import influence, ppo
from attrlib.arguments import checked
from attrlib.influence.holdout import FOLDS
from attrlib.ppo.buffer import TARGET_STEPS, envs_for
from attrlib.ppo.refitting import refit
from attrlib.ppo.sb3_policy import bare_copy
from attrlib.sb3.collecting import gather, prepared
from attrlib.sb3.envs import OneEpisode, copies
from attrlib.sb3.model import require_stock
from attrlib.sb3.pictures import drawing
from attrlib.training.checks import require_count

PLAYERS = 32  # envs side by side, when returns are evaluated
PLAYED = 32_768  # steps: short episodes are cheap, so a repair is tested on about this many, if that is more


@checked
def explain(
    model: Any,
    run: ppo.Run,
    env: Any = None,
    *,
    reference: Any = -1,
    steps: int | None = None,
    episodes: int | None = None,
    seed: int = 0,
    norm_reward: bool | None = None,
    **options: Any,
) -> influence.Report:
    """Which episodes of `run` made the policy better or worse, and does it play better without the worst?

    It collects one target to shortlist with and another to confirm on, and calls `influence.explain`,
    which also evaluates returns. The model, its env and the global random streams stay as they were.

    Args:
        model: The model that `run` was recorded from. It may have gone on training since.
        env: As for `collect`. By default, copies of the model's own.
        reference: The policy that collects the targets: the number of one of the run's checkpoints, or
            another model. By default it is the policy at the end of the run.
        steps: The size of the first target, as for `collect`. The second is at least as large.
        episodes: How many fresh episodes test a repair. By default 128, or more if they are short.
        norm_reward: As for `collect`.
        **options: `by`, `count`, `pairs`, `draw` and `device`, as for `influence.explain`.
    """
    require_stock(model)
    require_count("seed", seed, least=0)
    if unknown := options.keys() - {"by", "count", "pairs", "draw", "device"}:
        raise ValueError(f"sb3.explain has no option {unknown.pop()}. For any target, use influence.explain.")
    twin = copy.copy(model)
    twin.policy = bare_copy(model.policy)
    _load(twin, run.state_dict(), "The run")
    given = isinstance(reference, PPO)
    _load(twin, reference.policy.state_dict() if given else run.state_dict(reference), "The reference")

    def make(count: int, *kind: Any) -> Any:
        source = copies(model.env, count, *kind) if env is None else env
        if env is None:
            stack.callback(source.close)
        return stack.enter_context(prepared(model, source, norm_reward, count, *kind))

    with ExitStack() as stack:
        if steps is not None:
            require_count("steps", steps, least=FOLDS)
        collectors = make(envs_for(steps or TARGET_STEPS))
        first = refit(*gather(twin, collectors, steps, _seed(seed, 0)), model.gamma, model.gae_lambda)
        if not first.informative and (given or reference not in (-1, len(run.buffers))):
            raise ValueError(
                "The reference gives no news of the reward: all its episodes went alike, as when it never "
                "fails. Leave reference out, so that the policy at the end of the run collects the target."
            )
        target = influence.Utility(first)
        size = max(len(first), 2 * (steps or TARGET_STEPS))
        second, terminated = gather(twin, collectors, size, _seed(seed, 1))
        # A critic shared by the folds would hide its own error from their spread.
        folds = [
            refit(second.take(rows), terminated[rows], model.gamma, model.gae_lambda)
            for rows in np.array_split(np.arange(len(second)), FOLDS)
        ]
        if episodes is None:
            episodes = 4 * PLAYERS * int(np.clip(PLAYED * first.dones.mean() / (4 * PLAYERS), 1, 16))
        longest = 4 * max(int(buffer.lengths.max()) for buffer in (first, second, *run.buffers))
        evaluate: Callable = partial(play, twin.policy, make(PLAYERS, OneEpisode), longest=max(longest, 1000))
        options.setdefault("draw", drawing(collectors))
        return influence.explain(
            run,
            target,
            held_out=influence.Utility(folds),
            evaluate=evaluate,
            episodes=episodes,
            seed=seed,
            **options,
        )


def play(
    policy: Any, env: VecEnv, weights: dict[str, Tensor], episodes: int, seed: int, longest: int
) -> np.ndarray:
    """The raw return of each episode, cut off at `longest` steps. The seed decides starts and noise."""
    policy.load_state_dict(weights)
    normaliser, returns = (
        unwrap_vec_normalize(env),
        np.zeros((math.ceil(episodes / env.num_envs), env.num_envs)),
    )
    with torch.random.fork_rng(devices=[]):
        for turn, earned in enumerate(returns):
            torch.default_generator.manual_seed(start := _seed(seed, 2 + turn))
            env.seed(start)
            observations, playing = env.reset(), np.ones(env.num_envs, bool)
            for _ in range(longest):
                observations, rewards, dones, infos = env.step(policy.predict(observations)[0])
                earned += np.where(playing, normaliser.old_reward if normaliser else rewards, 0)
                for i in np.flatnonzero(playing & dones):  # as in `run.episodes`, a monitor has the last word
                    earned[i] = infos[i].get("episode", {}).get("r", earned[i])
                if not (playing := playing & ~dones).any():
                    break
    return returns.ravel()[:episodes]


def _seed(*keys: int) -> int:
    """Env i of a `VecEnv` takes `seed + i`, so seeds must lie far apart."""
    return int(np.random.default_rng([6, *keys]).integers(2**30))


def _load(model: PPO, weights: dict[str, Tensor], owner: str) -> None:
    try:
        model.policy.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(
            f"{owner} has another network than the model. Give the model that was recorded."
        ) from error
