"""Stepping envs to fill a buffer, in a way that can be rewound."""

import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from attrlib.ppo.actor import Actor
from attrlib.ppo.buffer import Buffer, generalised_advantages
from attrlib.ppo.config import Config
from attrlib.ppo.envs import normalisers
from attrlib.ppo.observations import Observations, chunk_size, each, parts, stack
from attrlib.ppo.policy import Evaluation, Policy


@dataclass
class Episode:
    """An episode under way. Its seed and actions are enough to bring any env back to this point."""

    seed: int
    observation: Any
    actions: list = field(default_factory=list)
    earned: float = 0.0


@dataclass(frozen=True)
class Position:
    """Where a `Collector` stands."""

    episodes: list[Episode]
    resets: list[np.random.Generator]
    noise: np.random.Generator
    timesteps: int


class Collector:
    """Some envs, with one random stream for each one's resets and another for the actions."""

    def __init__(self, envs: list[gym.Env], config: Config, seed: np.random.SeedSequence) -> None:
        self.envs, self.config, self.timesteps = envs, config, 0
        self._space = envs[0].observation_space
        self._noise, *self._resets = map(np.random.default_rng, seed.spawn(len(envs) + 1))
        self._episodes = [self._begin(index) for index in range(len(envs))]

    def collect(self, policy: Policy, parameters: Tensor) -> Buffer:
        """Go on for `n_steps` in each env."""
        config, count = self.config, len(self.envs)
        actor = Actor(policy, parameters)
        seen, drawn, outcomes, cut_short = [], [], [], {}
        for t, noise in enumerate(actor.noise(self._noise, config.n_steps, count)):
            seen.append(stack(self._space, [episode.observation for episode in self._episodes]))
            actions, commands = actor.act(seen[-1], noise)
            drawn.append(actions)
            for index, command in enumerate(commands):
                episode = self._episodes[index]
                episode.observation, reward, terminated, truncated, _ = self.envs[index].step(command)
                episode.actions.append(command)
                episode.earned += float(reward)
                outcomes.append(
                    (float(reward), terminated or truncated, len(episode.actions), episode.earned)
                )
                if not terminated and (truncated or t == config.n_steps - 1):
                    cut_short[index, t] = copy.deepcopy(episode.observation)
                if terminated or truncated:
                    self._episodes[index] = self._begin(index)
        self.timesteps += count * config.n_steps
        by_env = np.array(outcomes).reshape(config.n_steps, count, -1).T
        return self._finish(policy, parameters, _env_by_env(seen), _env_by_env(drawn), by_env, cut_short)

    def position(self) -> Position:
        """A copy of the open episodes and the random streams, for `restore`."""
        episodes, resets, noise = _copied(self._episodes, self._resets, self._noise)
        return Position(episodes, resets, noise, self.timesteps)

    def restore(self, position: Position) -> None:
        """Return to `position` by playing each open episode again, since not every env can be copied."""
        for env, episode in zip(self.envs, position.episodes, strict=True):
            if moving := [type(w).__name__ for w in normalisers(env) if w.update_running_mean]:
                raise ValueError(f"The env cannot be rewound: {moving[0]} keeps statistics between episodes.")
            observation, earned = env.reset(seed=episode.seed)[0], 0.0
            for action in episode.actions:
                observation, reward, *_ = env.step(action)
                earned += float(reward)
            same = all(map(np.array_equal, parts(observation), parts(episode.observation), strict=True))
            if not same or earned != episode.earned:
                raise ValueError(
                    "The env cannot be rewound: the same seed and actions led to another outcome. It "
                    "must draw only from its `np_random`, and keep no statistics between episodes."
                )
        self._episodes, self._resets, self._noise = _copied(
            position.episodes, position.resets, position.noise
        )
        self.timesteps = position.timesteps

    def _begin(self, index: int) -> Episode:
        seed = int(self._resets[index].integers(2**31))
        return Episode(seed, self.envs[index].reset(seed=seed)[0])

    def _finish(
        self,
        policy: Policy,
        parameters: Tensor,
        observations: Observations,
        actions: np.ndarray,
        outcomes: np.ndarray,
        cut_short: dict[tuple[int, int], Any],
    ) -> Buffer:
        """Add what the env loop did not need, in large batches: values, log-probabilities, advantages."""
        rewards, dones, lengths, earned = outcomes
        count, steps = rewards.shape
        if not all(np.isfinite(array).all() for array in (rewards, *parts(observations))):
            raise ValueError(
                f"The env gave a NaN or infinite reward or observation in the {count * steps} steps up to "
                f"env step {self.timesteps}."
            )
        blank = np.zeros(count * steps, np.float32)
        buffer = Buffer(
            *(observations, actions, blank, blank, blank, blank),
            rewards=rewards.ravel(),
            dones=dones.ravel() > 0,
            envs=np.arange(count).repeat(steps),
            timesteps=np.tile(self.timesteps - count * np.arange(steps)[::-1], count),
            lengths=lengths.ravel().astype(np.int64),
            earned=earned.ravel(),
        )
        log_probs, _, values = (x.numpy() for x in evaluate_buffer(policy, parameters, buffer))
        following = np.roll(values, -1).reshape(count, steps) * (dones == 0)
        if cut_short:  # by a time limit or by the end of the rollout: the critic stands in for the rest
            last = stack(self._space, list(cut_short.values()))
            after = evaluate_chunks(policy, parameters, last, actions[: len(cut_short)]).value
            following[tuple(np.array(list(cut_short)).T)] = after.numpy()
        advantages = generalised_advantages(
            rewards,
            values.reshape(count, steps),
            following,
            dones > 0,
            self.config.gamma,
            self.config.gae_lambda,
        )
        advantages = advantages.ravel().astype(values.dtype)
        return replace(
            buffer, log_probs=log_probs, values=values, advantages=advantages, returns=advantages + values
        )


def evaluate_buffer(policy: Policy, parameters: Tensor, buffer: Buffer) -> Evaluation:
    """The policy's log-probability, entropy and value for each record."""
    observations, rows = buffer.merged
    if rows is None:
        return evaluate_chunks(policy, parameters, observations, buffer.actions)
    return policy(
        parameters, each(policy.tensor, observations), policy.tensor(buffer.actions), policy.tensor(rows)
    )


def evaluate_chunks(
    policy: Policy, parameters: Tensor, observations: Observations, actions: np.ndarray
) -> Evaluation:
    """The same for arrays, with the activations of only one chunk in memory, in a backward pass too."""

    def evaluate(parameters: Tensor, rows: slice) -> Evaluation:
        return policy(
            parameters, each(lambda x: policy.tensor(x[rows]), observations), policy.tensor(actions[rows])
        )

    size = chunk_size(observations)
    again = parameters.requires_grad and len(actions) > size
    call = partial(checkpoint, evaluate, use_reentrant=False) if again else evaluate
    results = [call(parameters, slice(start, start + size)) for start in range(0, len(actions), size)]
    return Evaluation(*map(torch.cat, zip(*results, strict=True)))


def _env_by_env(batches: list) -> Any:
    if isinstance(batches[0], dict):
        return {key: _env_by_env([batch[key] for batch in batches]) for key in batches[0]}
    array = np.array(batches).swapaxes(0, 1)
    return array.reshape(-1, *array.shape[2:])


def _copied(episodes: list[Episode], *streams: Any) -> tuple:
    own = [replace(e, observation=copy.deepcopy(e.observation), actions=e.actions.copy()) for e in episodes]
    return own, *copy.deepcopy(streams)
