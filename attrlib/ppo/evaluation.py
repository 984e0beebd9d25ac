"""Measuring a policy's return, apart from training."""

import math
from collections.abc import Mapping

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from torch import Tensor

from attrlib.arguments import checked
from attrlib.ppo.actor import Actor
from attrlib.ppo.envs import make_frozen_like, time_limit
from attrlib.ppo.observations import stack
from attrlib.ppo.stepping import stepper
from attrlib.ppo.trainer import Trainer
from attrlib.training.checks import require_count

_ENVS = 64  # episodes played side by side
_PATIENCE = 10_000  # steps of one episode, in an env that declares no time limit
_BLOCK = 64  # steps of noise drawn at once


@checked
def evaluate(
    trainer: Trainer,
    episodes: int = 100,
    *,
    seed: int = 0,
    deterministic: bool = False,
    weights: Mapping[str, Tensor] | None = None,
    max_steps: int | None = None,
) -> np.ndarray:
    """The undiscounted return of each of `episodes` episodes, played in envs of their own.

    The policy is the trainer's current one, or the state dict `weights`. Episode i has the same start and
    the same action noise in every call with this `seed`, so two policies can be compared in pairs. None
    of it touches training. Under Gymnasium's normalising wrappers, observations use the trainer's present
    statistics, and rewards are raw.

    An episode is cut off after `max_steps` steps, if that is given. Otherwise, in an env with no time limit,
    an episode that reaches 10,000 steps is an error, since it may never end.
    """
    require_count("episodes", episodes)
    require_count("seed", seed, least=0)
    if max_steps is not None:
        require_count("max_steps", max_steps)
    policy, endless = trainer.policy, not max_steps and time_limit(trainer.envs[0]) == math.inf
    actor = Actor(policy, trainer.state.parameters if weights is None else policy.flatten(weights))
    players = [_Player(make_frozen_like(trainer.env, trainer.envs[0])) for _ in range(min(episodes, _ENVS))]
    returns, step = np.zeros(episodes), stepper(trainer.env)
    waiting = iter(range(episodes))
    for player in players:
        player.begin(next(waiting), seed)
    # A player with no episode left keeps its place in the batch, so that the batch's shape stays the same.
    playing, noise = dict(enumerate(players)), np.zeros((len(players), _BLOCK, spaces.flatdim(actor.space)))
    places, ages = np.arange(len(players)), np.zeros(len(players), np.int64)
    try:
        while playing:
            if not deterministic:
                for place in np.flatnonzero(ages % _BLOCK == 0).tolist():
                    noise[place] = actor.noise(players[place].random, _BLOCK)
            seen = stack(trainer.observation_space, [player.observation for player in players])
            commands = actor.act(seen, noise[places, ages % _BLOCK])[1]
            ages += 1
            busy = list(playing)
            outcomes = step([players[i].env for i in busy], [commands[i] for i in busy], ages[busy])
            for place, outcome in zip(busy, outcomes, strict=True):
                player = players[place]
                player.observation, reward, terminated, truncated = outcome
                player.earned += float(reward)
                if terminated or truncated or (max_steps and ages[place] >= max_steps):
                    returns[player.episode], ages[place] = player.earned, 0
                    if (episode := next(waiting, None)) is None:
                        del playing[place]
                    else:
                        player.begin(episode, seed)
            if endless and ages[busy].max() >= _PATIENCE:
                raise ValueError(
                    f"An episode is still going after {_PATIENCE:,} steps. Give the env a time limit, as in "
                    "gym.make(..., max_episode_steps=500), or pass max_steps to evaluate."
                )
    finally:
        for player in players:
            player.env.close()
    return returns


class _Player:
    """An env that plays one episode after another, each on a random stream of its own."""

    def __init__(self, env: gym.Env) -> None:
        self.env = env

    def begin(self, episode: int, seed: int) -> None:
        self.episode, self.earned, self.random = episode, 0.0, np.random.default_rng([1, seed, episode])
        self.observation = self.env.reset(seed=int(self.random.integers(2**31)))[0]
