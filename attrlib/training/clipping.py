"""The clipped surrogate objective, written so that an estimator can look into it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch
from torch import Tensor

from attrlib.training.checks import require_number

type Surrogate = Callable[[Tensor, Tensor, Tensor], Tensor]
_stand_in: ContextVar[Surrogate | None] = ContextVar("stand_in", default=None)


def overshoot(ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
    """`e = sign(A) (r - 1) - ε`: how far the ratio is past the edge that its advantage pushes it to."""
    sign = advantage.sign()
    # The maximum is ε, unless a schedule has run below 0: Stable-Baselines3 then puts both edges at 1 + ε.
    return sign * (ratio - 1) - torch.maximum(clip_range, sign * clip_range)


def clipped(ratio: Tensor, advantage: Tensor, clip_range: Tensor | float) -> Tensor:
    """PPO's loss for each sample, `-min(r A, clip(r, 1 - ε, 1 + ε) A)`, which equals `-r A + |A| max(e, 0)`.

    Its gradient jumps at the clip. `influence.sgdi` rounds off that corner only if the loss calls this.
    """
    if not (isinstance(ratio, Tensor) and isinstance(advantage, Tensor)):
        raise ValueError("ratio and advantage must be tensors.")
    if not isinstance(clip_range, Tensor):
        require_number("clip_range", clip_range)
        clip_range = ratio.new_full((), clip_range)
    if stand_in := _stand_in.get():
        return stand_in(ratio, advantage, clip_range)
    return advantage.abs() * overshoot(ratio, advantage, clip_range).relu() - ratio * advantage


@dataclass(frozen=True)
class SoftClip:
    """`-r A + |A| τ softplus(e / τ)`: the hard clip with its corner rounded over a `width` τ."""

    width: float

    def __post_init__(self) -> None:
        require_number("width", self.width, ends="()")

    def __call__(self, ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
        past = overshoot(ratio, advantage, clip_range)
        return advantage.abs() * torch.nn.functional.softplus(past, 1 / self.width, 40) - ratio * advantage


@contextmanager
def instead(surrogate: Surrogate | None) -> Iterator[None]:
    """Inside this context, `clipped` calls `surrogate`, if there is one."""
    with _stand_in.set(surrogate):
        yield
