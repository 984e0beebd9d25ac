"""The default actor-critic, laid out and initialised as Stable-Baselines3's is."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from attrlib.arguments import checked
from attrlib.ppo.config import Config


class ActorCritic(nn.Module):
    """A shared encoder, then separate tanh networks for the actor and the critic.

    Like any module given as `policy=`, it maps a batch of observations to `(logits, value)` for discrete
    actions, or to `(mean, log_std, value)` for continuous ones.
    """

    @checked
    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, config: Config, seed: int = 0
    ) -> None:
        super().__init__()
        discrete = isinstance(action_space, spaces.Discrete)
        outputs = spaces.flatdim(action_space)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.encoder = _encoder(observation_space, config)
            self.actor = _mlp([self.encoder.width, *config.net_arch], outputs, gain=0.01)
            self.critic = _mlp([self.encoder.width, *config.net_arch], 1, gain=1.0)
        self.log_std = None if discrete else nn.Parameter(torch.zeros(outputs))

    def forward(self, observations: Any) -> tuple[Tensor, ...]:
        features = self.encoder(observations)
        action, value = self.actor(features), self.critic(features)
        return (action, value) if self.log_std is None else (action, self.log_std, value)


def _orthogonal(layer: nn.Linear | nn.Conv2d, gain: float = math.sqrt(2)) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def _mlp(widths: list[int], outputs: int, gain: float) -> nn.Sequential:
    hidden = [layer for pair in pairwise(widths) for layer in (_orthogonal(nn.Linear(*pair)), nn.Tanh())]
    return nn.Sequential(*hidden, _orthogonal(nn.Linear(widths[-1], outputs), gain))


def _encoder(space: spaces.Space, config: Config) -> Any:
    if isinstance(space, spaces.Dict):
        return _Joined(space, config)
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        return _OneHot(space)
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) == 3:
        return _Image(space, config) if sorted(space.shape)[1] >= 5 else _Flat(space)
    return _Flat(space)


class _Flat(nn.Module):
    def __init__(self, space: spaces.Space) -> None:
        super().__init__()
        self.width = spaces.flatdim(space)

    def forward(self, observations: Tensor) -> Tensor:
        return observations.reshape(-1, self.width)


class _OneHot(nn.Module):
    column: Tensor
    category: Tensor

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        super().__init__()
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        categories = [start + np.arange(n) for start, n in zip(np.ravel(space.start), sizes, strict=True)]
        self.width = int(sizes.sum())
        self.register_buffer("column", torch.tensor(np.repeat(np.arange(len(sizes)), sizes)), False)
        self.register_buffer("category", torch.tensor(np.concatenate(categories)), False)

    def forward(self, observations: Tensor) -> Tensor:
        return (observations.reshape(len(observations), -1)[:, self.column] == self.category).float()


class _Image(nn.Module):
    """The paper's two convolutions for a small image, and the three of DQN for a large one."""

    def __init__(self, space: spaces.Box, config: Config) -> None:
        super().__init__()
        self.width = config.features_dim
        self.scale = config.image_scale or float(space.high.max())
        self.channels_last = space.shape[2] <= space.shape[0]
        channels, *size = np.roll(space.shape, self.channels_last).tolist()
        plan = [(16, 3, 1), (32, 3, 1)] if min(size) < 36 else [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
        layers: list[nn.Module] = []
        for filters, kernel, stride in plan:
            layers += [_orthogonal(nn.Conv2d(channels, filters, kernel, stride)), nn.ReLU()]
            channels, size = filters, [(side - kernel) // stride + 1 for side in size]
        dense = _orthogonal(nn.Linear(channels * math.prod(size), self.width))
        self.layers = nn.Sequential(*layers, nn.Flatten(), dense, nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        images = images / self.scale
        return self.layers(images.permute(0, 3, 1, 2) if self.channels_last else images)


class _Joined(nn.Module):
    def __init__(self, space: spaces.Dict, config: Config) -> None:
        super().__init__()
        self.keys = list(space.keys())
        encoders = [_encoder(part, config) for part in space.values()]
        self.encoders = nn.ModuleList(encoders)
        self.width = sum(encoder.width for encoder in encoders)

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        pairs = zip(self.keys, self.encoders, strict=True)
        return torch.cat([encoder(observations[key]) for key, encoder in pairs], dim=1)
