"""A run of PPO: its records come from envs, and its file describes the policy."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from attrlib import training
from attrlib.arguments import checked
from attrlib.ppo import storage
from attrlib.ppo.minibatches import Minibatches


@dataclass(frozen=True, eq=False, repr=False)
class Run(training.Run):
    """A run whose buffers are each a `Buffer`. Its `records` also have `env` and `timestep`."""

    normalize_advantage: bool = True
    """Whether advantages were standardised in each minibatch."""
    origins: list[Any] = field(default_factory=list)
    """The trainer's snapshot before each rollout, if a `Trainer` collected them. Recollection needs it."""

    @classmethod
    def joined(cls, parts: Sequence[Run]) -> Run:
        """One run of some single rollouts, each of which began where the one before had ended."""
        weights = [np.ones(part.offsets[-1]) if part.weights is None else part.weights for part in parts]
        return replace(
            parts[0],
            checkpoints=[parts[0].checkpoints[0], *(part.checkpoints[1] for part in parts)],
            buffers=[part.buffers[0] for part in parts],
            curriculum=[step._replace(rollout=i) for i, part in enumerate(parts) for step in part.curriculum],
            origins=[origin for part in parts for origin in part.origins],
            weights=None if all(part.weights is None for part in parts) else np.concatenate(weights),
        )

    @property
    def episodes(self) -> pd.DataFrame:
        """A row an episode, with `env`, `rollout` and `timestep` at its end, `length`, `return`, `finished`.

        Length and raw return count from the episode's start, even where that lies before the run. For an
        episode that is not `finished`, they stop where the run does.
        """
        so_far = {"length": "lengths", "return": "earned", "finished": "dones"}
        table = self.records.assign(**{name: self._column(column) for name, column in so_far.items()})
        return table.groupby("episode")[["env", "rollout", "timestep", *so_far]].last()

    def _episode_of(self) -> np.ndarray:
        # An episode is known by its env and the time at which it began.
        envs = self._column("envs")
        began = self._column("timesteps") - self._column("lengths") * (envs.max() + 1)
        return np.unique(began * (envs.max() + 1) + envs, return_inverse=True)[1]

    def _details(self) -> dict[str, np.ndarray]:
        return {name: self._column(f"{name}s") for name in ("env", "timestep", "reward", "advantage")}

    def _column(self, name: str) -> np.ndarray:
        return np.concatenate([getattr(buffer, name) for buffer in self.buffers])

    def window(self, start: int, horizon: int) -> Self:
        return replace(super().window(start, horizon), origins=self.origins[start : start + horizon])

    def minibatches(self, rollout: int, policy: Any) -> Any:
        steps = [self.curriculum[t] for t in self.steps_of(rollout)]
        return Minibatches(policy, self.buffers[rollout], steps, self.normalize_advantage)

    @checked
    def save(self, path: str | os.PathLike) -> None:
        """Write the run, without its `origins`, to one file. A write that fails leaves `path` as it was."""
        storage.save(path, self)

    @classmethod
    @checked
    def load(cls, path: str | os.PathLike, policy: Any = None) -> Self:  # type: ignore[override]
        """Read a file that `save` wrote. No code in it is run, so the network's code must come from you.

        `policy` is your own module, or a Stable-Baselines3 model or its policy, built with the same settings
        as in the run. Its weights do not matter, and it is not changed. The default network needs none.
        """
        return cls(**storage.load(path, policy))
