"""Drawing actions quickly from a policy whose parameters stand still."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from attrlib._torch.tape import taped
from attrlib.ppo.observations import Observations, each, parts
from attrlib.ppo.policy import Policy

_REMEMBERED_BYTES = 1024  # larger observations hardly ever repeat


class Actor:
    """Turns observations and noise into actions. The caller draws the noise, so that runs can share it."""

    def __init__(self, policy: Policy, parameters: Tensor) -> None:
        self.space = policy.action_space
        self.discrete = isinstance(self.space, spaces.Discrete)
        self._forward = taped(lambda batch: policy.apply(parameters, lambda net, x: net(x)[:-1], batch))
        self._seen: dict[bytes, list[np.ndarray]] = {}

    def noise(self, random: np.random.Generator, *shape: int) -> np.ndarray:
        """Noise for `shape` draws. Zeros in its place give the most likely action."""
        size = (*shape, spaces.flatdim(self.space))
        return random.gumbel(size=size) if self.discrete else random.standard_normal(size)

    def heads(self, observations: Observations) -> list[np.ndarray]:
        """The logits, or the mean and the log deviation."""
        arrays = parts(observations)
        if any(array.dtype.kind == "f" or array.nbytes > _REMEMBERED_BYTES for array in arrays):
            return self._compute(observations)
        key = b"".join([array.tobytes() for array in arrays])
        if key not in self._seen:
            self._seen[key] = self._compute(observations)
        return self._seen[key]

    def act(self, observations: Observations, noise: np.ndarray) -> tuple[np.ndarray, list]:
        """The actions as a buffer stores them, and as the env takes them."""
        heads = self.heads(observations)
        if isinstance(self.space, spaces.Discrete):
            actions = (heads[0] + noise).argmax(1) + self.space.start
            return actions, actions.tolist()
        assert isinstance(self.space, spaces.Box)
        actions = (heads[0] + np.exp(heads[1]) * noise).astype(heads[0].dtype)
        bounded = actions.reshape(-1, *self.space.shape).clip(self.space.low, self.space.high)
        return actions, list(bounded.astype(self.space.dtype))

    def _compute(self, observations: Observations) -> list[np.ndarray]:
        return [head.numpy() for head in self._forward(each(torch.from_numpy, observations))]
