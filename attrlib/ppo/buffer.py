"""One rollout's records."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from attrlib.ppo.observations import Observations, chunk_size, distinct, each

TARGET_STEPS = 16_384  # enough that two targets rank a run's episodes alike


def envs_for(steps: int) -> int:
    """How many envs share the collection of a target: several are faster, if each has time for episodes."""
    return min(max(steps // 2048, 1), 8)


@dataclass(frozen=True, eq=False, repr=False)
class Buffer:
    """The records of one rollout, a row each: all of env 0 in time order, then env 1, and so on."""

    observations: Observations
    """An array, or a dict of arrays, as the policy saw them."""
    actions: np.ndarray
    """As the policy drew them, in the env's own numbering if discrete, and not clipped if continuous."""
    log_probs: np.ndarray
    """The log-probability of each action when it was drawn."""
    values: np.ndarray
    """The critic's value of each observation at that time."""
    advantages: np.ndarray
    """Generalised advantage estimates, not normalised."""
    returns: np.ndarray
    """The critic's targets, which are advantages plus values."""
    rewards: np.ndarray
    """The env's raw rewards, with no bootstrap or normalisation."""
    dones: np.ndarray
    """Whether the episode ended here, for any reason."""
    envs: np.ndarray
    """The index of the env."""
    timesteps: np.ndarray
    """The env steps taken since training began, over all envs, just after this one."""
    lengths: np.ndarray
    """The length of the episode so far, this step included."""
    earned: np.ndarray
    """The raw return of the episode so far, this step included."""

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        return f"Buffer({len(self)} records, {int(self.dones.sum())} episodes ended)"

    def take(self, rows: np.ndarray) -> Buffer:
        """These records alone."""
        return Buffer(*(each(lambda x: x[rows], getattr(self, field.name)) for field in fields(self)))

    @staticmethod
    def joined(buffers: Sequence[Buffer]) -> Buffer:
        """The records of all these buffers, end to end."""

        def join(columns: list) -> Any:
            if isinstance(columns[0], dict):
                return {key: join([column[key] for column in columns]) for key in columns[0]}
            return np.concatenate(columns)

        return Buffer(
            *(join([getattr(buffer, field.name) for buffer in buffers]) for field in fields(Buffer))
        )

    @property
    def informative(self) -> bool:
        """Whether the rewards tell good actions from bad, by their size or by ending an episode early."""
        if np.ptp(self.rewards) or not self.rewards[0]:
            return bool(np.ptp(self.rewards))
        # At a true end the return is the reward alone; a time limit adds the critic's value.
        stopped = self.dones & np.isclose(self.returns, self.rewards, rtol=1e-4)
        return bool(stopped.any() or len(np.unique(self.lengths[self.dones])) > 1)

    @cached_property
    def merged(self) -> tuple[Observations, np.ndarray | None]:
        """The distinct observations and each record's row among them, where that saves work.

        Otherwise, all the observations and `None`.
        """
        if self.actions.dtype.kind == "i" and self.actions.ndim == 1:
            observations, rows = distinct(self.observations)
            if rows.max() < min(len(self) // 4, chunk_size(observations)):
                return observations, rows
        return self.observations, None


def generalised_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    following: np.ndarray,
    dones: np.ndarray,
    gamma: float,
    decay: float,
) -> np.ndarray:
    """`A_t = δ_t + γ λ A_{t+1}` within an episode, with `δ_t = r_t + γ following_t - values_t`.

    All arrays have shape (envs, steps). `following` is the value of the observation that each step led
    to, which is 0 after a true end but not after a time limit. `decay` is λ.
    """
    advantages = rewards + gamma * following - values
    carry = gamma * decay * ~dones
    for t in reversed(range(advantages.shape[1] - 1)):
        advantages[:, t] += carry[:, t] * advantages[:, t + 1]
    return advantages
