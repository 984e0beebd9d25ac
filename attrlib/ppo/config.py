"""PPO's settings, and the paper's two presets."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from attrlib.training.checks import require_count, require_number

Schedule = float | Callable[[float], float]


@dataclass(frozen=True)
class Config:
    """The settings of PPO, with Stable-Baselines3's names and defaults.

    A *schedule* is a number, or a function of the share of `total_timesteps` that remains, which falls
    from 1 to 0. Vary a preset with `dataclasses.replace`.
    """

    learning_rate: Schedule = 3e-4
    """The optimiser's step size; a schedule."""
    n_steps: int = 2048
    """Steps of each env in one rollout."""
    batch_size: int = 64
    """Records in a minibatch. The last of an epoch may be shorter."""
    n_epochs: int = 10
    """Passes over each buffer."""
    gamma: float = 0.99
    """The discount."""
    gae_lambda: float = 0.95
    """The decay of generalised advantage estimation."""
    clip_range: Schedule = 0.2
    """How far the probability ratio may move from 1; a schedule."""
    clip_range_vf: Schedule | None = None
    """How far a value may move from the stored one; a schedule, or `None` for no limit."""
    normalize_advantage: bool = True
    """Whether to standardise the advantages in each minibatch."""
    ent_coef: float = 0.0
    """The weight of the entropy bonus."""
    vf_coef: float = 0.5
    """The weight of the value loss."""
    max_grad_norm: float | None = 0.5
    """The largest gradient norm, or `None` for no limit."""
    n_envs: int = 1
    """Copies of the env. A buffer holds `n_envs * n_steps` records."""
    total_timesteps: int | None = None
    """The budget of env steps that schedules run over. Training cannot go past it at a learning rate of 0."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """The optimiser."""
    momentum: float = 0.0
    """The momentum of SGD."""
    soft_clip: float = 0.0
    """The width over which the ratio clip is rounded off; 0 is standard PPO. With 0.02, the effects of
    single occurrences become predictable."""
    net_arch: tuple[int, ...] = (64, 64)
    """Hidden widths of the actor and of the critic."""
    features_dim: int = 64
    """The width of the convolutional trunk's output, for images."""
    image_scale: float | None = None
    """The divisor of pixels. `None` means the largest value that the observation space allows."""

    def __post_init__(self) -> None:
        for name in ("n_steps", "batch_size", "n_epochs", "n_envs", "features_dim"):
            require_count(name, getattr(self, name))
        if not isinstance(self.net_arch, (tuple, list)):
            raise ValueError(f"net_arch must be a tuple of widths, such as (64, 64), not {self.net_arch!r}.")
        for width in self.net_arch:
            require_count("each width in net_arch", width)
        if self.total_timesteps is not None:
            require_number("total_timesteps", self.total_timesteps, ends="()")
        for name in ("gamma", "gae_lambda", "momentum"):
            require_number(name, getattr(self, name), 0, 1, "[]")
        for name in ("vf_coef", "soft_clip"):
            require_number(name, getattr(self, name))
        require_number("ent_coef", self.ent_coef, -math.inf, ends="()")
        for name in ("learning_rate", "clip_range", "clip_range_vf", "max_grad_norm", "image_scale"):
            value = getattr(self, name)
            if callable(value) and name.startswith(("learning", "clip")):
                require_count(f"With a schedule for {name}, total_timesteps", self.total_timesteps)
            elif value is not None or name in ("learning_rate", "clip_range"):
                require_number(name, value, ends="(]")
        if not isinstance(self.normalize_advantage, (bool, np.bool_)):
            raise ValueError(f"normalize_advantage must be True or False, not {self.normalize_advantage!r}.")
        if self.optimizer not in ("adam", "sgd"):
            raise ValueError(f"optimizer must be 'adam' or 'sgd', not {self.optimizer!r}.")
        if self.momentum and self.optimizer != "sgd":
            raise ValueError("momentum applies to SGD only. Set optimizer='sgd', or leave momentum at 0.")

    def rates(self, timesteps: int) -> tuple[float, float, float]:
        """The learning rate, clip range and value clip range after this many env steps."""
        remaining = max(0.0, 1 - timesteps / (self.total_timesteps or math.inf))

        def now(schedule: Schedule) -> float:
            return float(schedule(remaining) if callable(schedule) else schedule)

        return now(self.learning_rate), now(self.clip_range), now(self.clip_range_vf or math.inf)


PAPER_ACROBOT = Config(learning_rate=5e-3, optimizer="sgd", max_grad_norm=None, total_timesteps=102_400)
"""The paper's settings for `Acrobot-v1`, with plain SGD and no gradient clipping."""

PAPER_MINIGRID = replace(PAPER_ACROBOT, total_timesteps=81_920, image_scale=255.0)
"""The paper's settings for `MiniGrid-Empty-8x8-v0`. Cell codes reach only 10, so dividing them by 255
makes the inputs tiny and learning slow."""
