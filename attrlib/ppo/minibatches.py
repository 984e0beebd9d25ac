"""Which records each step trains on, and the tensors that it needs."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from attrlib.ppo.buffer import Buffer
from attrlib.ppo.loss import Minibatch
from attrlib.ppo.observations import each
from attrlib.ppo.policy import Policy

_PADDING = 4  # counts of distinct observations are rounded up to this, so that few shapes need a tape


class Step(NamedTuple):
    """One optimiser step of a run."""

    rollout: int
    records: np.ndarray
    """The rows of that rollout's buffer that make up the minibatch."""
    learning_rate: float
    clip_range: float
    clip_range_vf: float = math.inf


class Minibatches:
    """The minibatches of some steps on one buffer, at a policy's precision and on its device.

    `whole` holds all their occurrences end to end, with rates that broadcast over them. Its observations are
    the buffer's, indexed by `records`, since a copy for every epoch could be large.
    """

    def __init__(self, policy: Policy, buffer: Buffer, steps: Sequence[Step], normalise: bool) -> None:
        self.sizes = np.array([len(step.records) for step in steps])
        self.records = np.concatenate([step.records for step in steps])
        self._steps, self._device = steps, policy.device
        observations, self._rows = buffer.merged
        advantages = buffer.advantages.take(self.records).astype(np.float64)
        _, _, *rates = zip(*steps, strict=True)  # the learning rates and both clip ranges
        self._rates = policy.tensor(np.array(rates, np.float64))
        columns = [
            buffer.log_probs.take(self.records),
            buffer.values.take(self.records),
            _standardise(advantages, self.sizes) if normalise else advantages,
            buffer.returns.take(self.records),
        ]
        tensors: list[Any] = [torch.as_tensor(x).to(policy.device, policy.dtype) for x in columns]
        self.whole = Minibatch(
            each(lambda part: torch.as_tensor(part, device=policy.device), observations),
            policy.tensor(torch.from_numpy(buffer.actions.take(self.records, axis=0))),
            None,
            *tensors,
            *self._by_occurrence(),
        )

    def _by_occurrence(self) -> Tensor:
        """The three rates, in a shape that broadcasts over the occurrences."""
        if (self._rates == self._rates[:, :1]).all():  # as in every rollout of PPO
            return self._rates[:, 0]
        return self._rates.repeat_interleave(torch.as_tensor(self.sizes, device=self._device), dim=1)

    @cached_property
    def _fields(self) -> list[tuple]:
        """For each step, the fields of its `Minibatch` but for `observations` and `rows`."""
        whole = self.whole
        columns = whole.actions, whole.log_probs, whole.values, whole.advantages, whole.returns
        by_sample = [column.split(self.sizes.tolist()) for column in columns]
        return list(zip(*by_sample, *(rate.unbind() for rate in self._rates), strict=True))

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: int) -> Minibatch:
        wanted, rows = self._steps[index].records, None
        if self._rows is not None:
            own = self._rows[wanted]
            wanted = np.flatnonzero(np.bincount(own))
            rows = torch.as_tensor(wanted.searchsorted(own), device=self._device)
            wanted = np.concatenate([wanted, wanted[:1].repeat(-len(wanted) % _PADDING)])
        chosen = torch.as_tensor(wanted, device=self._device)
        actions, *rest = self._fields[index]
        observations = each(lambda part: part.index_select(0, chosen), self.whole.observations)
        return Minibatch(observations, actions, rows, *rest)


def _standardise(advantages: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Standardise each minibatch as Stable-Baselines3 does, which leaves a minibatch of one alone."""
    starts, several = sizes.cumsum() - sizes, sizes > 1
    centred = advantages - (np.add.reduceat(advantages, starts) / sizes * several).repeat(sizes)
    deviation = np.sqrt(np.add.reduceat(centred * centred, starts) / np.maximum(sizes - 1, 1))
    return centred / np.where(several, deviation + 1e-8, 1).repeat(sizes)
