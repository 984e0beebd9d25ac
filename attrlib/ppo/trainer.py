"""PPO's outer loop: collect a buffer, learn from it, and keep a record."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor, nn

from attrlib._torch.tape import taped
from attrlib.arguments import checked
from attrlib.ppo.buffer import TARGET_STEPS, Buffer, envs_for
from attrlib.ppo.config import Config
from attrlib.ppo.envs import EnvSource, make_another, make_frozen_like
from attrlib.ppo.loss import Loss
from attrlib.ppo.minibatches import Minibatches, Step
from attrlib.ppo.networks import ActorCritic
from attrlib.ppo.observations import bounds
from attrlib.ppo.policy import Policy
from attrlib.ppo.rollouts import Collector, Position
from attrlib.ppo.run import Run
from attrlib.ppo.vetting import require_fit
from attrlib.progress import progress
from attrlib.training import SGD, Adam, SoftClip, State, Update, clipped
from attrlib.training.checks import as_indices, as_weights, require_count
from attrlib.training.model import private_copy
from attrlib.training.run import salvaging


class Diverged(ValueError):
    """Training made a parameter NaN or infinite."""


@dataclass(frozen=True)
class Snapshot:
    """A moment of training, which `Trainer.restore` returns to."""

    state: State
    position: Position
    shuffle: np.random.Generator
    steps: int


class Trainer:
    """Trains a policy with PPO, and records what it did.

    `env` is a Gymnasium id, or a function that makes an env. `policy` is a module that maps a batch of
    observations to `(logits, value)`, or to `(mean, log_std, value)` for continuous actions. It is copied
    and never changed: load `state_dict()` into it to get the trained weights. The `seed` decides the
    default network, the resets, the actions and the shuffles, each through a stream of its own.
    """

    @checked
    def __init__(
        self, env: Any, config: Config | None = None, seed: int = 0, policy: nn.Module | None = None
    ) -> None:
        require_count("seed", seed, least=0)
        self.env: EnvSource = env
        self.seed = seed
        self.config = config = config or Config()
        envs: list[gym.Env] = []
        for _ in range(config.n_envs):
            envs.append(make_another(env, envs))
        self.envs = envs
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        network, collection, shuffle = np.random.SeedSequence(seed).spawn(3)
        if policy is None:
            start = int(network.generate_state(1)[0])
            policy = ActorCritic(self.observation_space, self.action_space, config, start)
        self.policy = Policy(
            private_copy(policy).cpu(), self.action_space, bounds=bounds(self.observation_space)
        )
        require_fit(self.policy, self.observation_space)
        surrogate = SoftClip(config.soft_clip) if config.soft_clip else clipped
        loss = Loss(surrogate, config.vf_coef, config.ent_coef, config.clip_range_vf is not None)
        optimiser = Adam() if config.optimizer == "adam" else SGD(config.momentum)
        limit = None if config.max_grad_norm == np.inf else config.max_grad_norm  # inf has a NaN derivative
        self.update = Update(self.policy, loss, optimiser, limit)
        self.state = optimiser.init(self.policy.flatten())
        """The parameters and the optimiser's moments, now."""
        self.steps = 0
        """The optimiser steps taken so far."""
        self._collector = Collector(envs, config, collection)
        self._shuffle = np.random.default_rng(shuffle)
        self._update = taped(self.update)

    @property
    def env_steps(self) -> int:
        """The env steps taken so far, by `train` and by `collect`."""
        return self._collector.timesteps

    def train(self, rollouts: int) -> Run:
        """Collect and learn `rollouts` times. A later call goes on from here.

        If an error or Ctrl-C stops it, the exception's `run` holds the rollouts that had finished.
        """
        require_count("rollouts", rollouts)
        self._require_budget(rollouts)
        parts: list[Run] = []
        with salvaging(lambda: Run.joined(parts) if parts else None):
            for _ in progress(range(rollouts), description="Training"):
                origin = self.snapshot()
                parts.append(replace(self.learn(self.collect()), origins=[origin]))
        return Run.joined(parts)

    def _require_budget(self, ahead: int) -> None:
        """Refuse a rollout, so many `ahead`, that begins after the learning rate has run out."""
        config = self.config
        begins = self.env_steps + (ahead - 1) * config.n_steps * config.n_envs
        if begins >= (config.total_timesteps or np.inf) and config.rates(begins)[0] <= 0:
            raise ValueError(
                f"The learning rate reaches 0 at total_timesteps={config.total_timesteps}, so a rollout from "
                f"env step {begins} on would learn nothing. Raise total_timesteps, or train for less."
            )

    def collect(self) -> Buffer:
        """One buffer from the current policy, with no learning."""
        return self._collector.collect(self.policy, self.state.parameters)

    def gather(self, steps: int = TARGET_STEPS, seed: int = 0) -> Buffer:
        """A large buffer from the current policy, as a target for `Utility`.

        Unlike `collect`, it plays in envs of its own, and training goes on as if nothing had happened.
        `steps` is rounded up to a whole number for each of those envs.
        """
        require_count("steps", steps)
        require_count("seed", seed, least=0)
        envs = [make_frozen_like(self.env, self.envs[0], raw_rewards=False) for _ in range(envs_for(steps))]
        config = replace(self.config, n_steps=-(-steps // len(envs)))
        try:
            collector = Collector(envs, config, np.random.SeedSequence([self.seed, seed, 1]))
            return collector.collect(self.policy, self.state.parameters)
        finally:
            for env in envs:
                env.close()

    def plan(self, records: ArrayLike, epochs: int | None = None) -> list[Step]:
        """One rollout's steps over these rows of a buffer: a new shuffle for each epoch."""
        self._require_budget(0)
        if epochs is not None:
            require_count("epochs", epochs)
        config, rates, rows = (
            self.config,
            self.config.rates(self.env_steps),
            as_indices("records", records, 2**62),
        )
        orders = [self._shuffle.permutation(rows) for _ in range(epochs or config.n_epochs)]
        starts = range(0, len(orders[0]), config.batch_size)
        return [Step(0, order[i : i + config.batch_size], *rates) for order in orders for i in starts]

    @checked
    def learn(self, buffer: Buffer, steps: list[Step] | None = None, weights: ArrayLike | None = None) -> Run:
        """Learn from one buffer, on the given `steps` or a new `plan`, with one weight an occurrence.

        The run that it returns holds the weights, and so replays to the same end.
        """
        steps = self.plan(np.arange(len(buffer))) if steps is None else [s._replace(rollout=0) for s in steps]
        if not steps:
            raise ValueError("steps is empty, so there is nothing to learn. Get some from trainer.plan.")
        as_indices("The steps' records", np.concatenate([step.records for step in steps]), len(buffer))
        batches = Minibatches(self.policy, buffer, steps, self.config.normalize_advantage)
        count = len(batches.records)
        weights = None if weights is None else as_weights(weights, count, ndim=1)
        flat = self.policy.tensor(np.ones(count) if weights is None else weights)
        start = state = self.state
        for index, own in enumerate(flat.split(batches.sizes.tolist())):
            state = self._update(state, batches[index], own)
            if not np.isfinite(state.parameters.numpy()).all():
                raise Diverged(
                    f"Training diverged to NaN at step {self.steps + index} (step {index} of the rollout "
                    f"that ended at env step {self.env_steps}). Lower the learning rate, set max_grad_norm "
                    "or scale the rewards. The trainer keeps its weights from before that rollout."
                )
        self.state, self.steps = state, self.steps + len(steps)
        return Run(
            self.update, [start, state], [buffer], steps, self.config.normalize_advantage, weights=weights
        )

    def state_dict(self) -> dict[str, Tensor]:
        """The policy's current weights."""
        return self.policy.state_dict(self.state.parameters)

    def snapshot(self) -> Snapshot:
        """The weights, moments, envs and random streams as they are now."""
        return Snapshot(self.state, self._collector.position(), copy.deepcopy(self._shuffle), self.steps)

    @checked
    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot. Training from it again gives the same bits."""
        self._collector.restore(snapshot.position)
        self.state, self.steps = snapshot.state, snapshot.steps
        self._shuffle = copy.deepcopy(snapshot.shuffle)
