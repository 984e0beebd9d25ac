"""Optimisers as pure functions of their state, so that they can be batched and differentiated."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

type Setting = Any
"""A number or, where a run varies it, a tensor: one value, or one for each parameter."""


class State(NamedTuple):
    """Everything that training carries from one step to the next."""

    parameters: Tensor
    """The policy's trainable tensors as one vector, of shape (P,)."""
    moments: tuple[Tensor, ...] = ()
    """The optimiser's memory. Plain SGD has none, momentum the velocity, and Adam `(m, v, count)`."""


def map_state(function: Callable[..., Tensor], *states: State) -> State:
    """Apply `function` to the states' parameters, and to each of their moments."""
    moments = zip(*(state.moments for state in states), strict=True)
    return State(function(*(state.parameters for state in states)), tuple(function(*m) for m in moments))


def is_on(setting: Setting) -> bool:
    """Whether a term with this coefficient has to be computed."""
    return isinstance(setting, Tensor) or bool(setting)


@dataclass(frozen=True)
class SGD:
    """`velocity = momentum * velocity + gradient`, then a step along it, as in `torch.optim.SGD`."""

    momentum: Setting = 0.0
    weight_decay: Setting = 0.0
    nesterov: bool = False

    def init(self, parameters: Tensor) -> State:
        return State(parameters, (torch.zeros_like(parameters),) if self.momentum else ())

    def step(self, state: State, gradient: Tensor, learning_rate: Tensor) -> State:
        if is_on(self.weight_decay):
            gradient = gradient + self.weight_decay * state.parameters
        if not state.moments:
            return State(state.parameters - learning_rate * gradient)
        velocity = gradient + self.momentum * state.moments[0]
        direction = gradient + self.momentum * velocity if self.nesterov else velocity
        return State(state.parameters - learning_rate * direction, (velocity,))


@dataclass(frozen=True)
class Adam:
    """`torch.optim.Adam`, with Stable-Baselines3's epsilon. With `decoupled` weight decay, it is AdamW."""

    beta1: Setting = 0.9
    beta2: Setting = 0.999
    eps: Setting = 1e-5
    weight_decay: Setting = 0.0
    decoupled: bool = False

    def init(self, parameters: Tensor) -> State:
        zeros = torch.zeros_like(parameters)
        return State(parameters, (zeros, zeros, parameters.new_zeros(())))

    def step(self, state: State, gradient: Tensor, learning_rate: Tensor) -> State:
        parameters, (m, v, count) = state
        if is_on(self.weight_decay) and self.decoupled:
            parameters = parameters * (1 - learning_rate * self.weight_decay)
        elif is_on(self.weight_decay):
            gradient = gradient + self.weight_decay * parameters
        m = m.lerp(gradient, 1 - self.beta1)
        v = v.lerp(gradient * gradient, 1 - self.beta2)
        count = count.detach() + 1
        rate = learning_rate / _bias(self.beta1, count)
        return State(parameters - rate * (m / self.divisor(v, count)), (m, v, count))

    def divisor(self, v: Tensor, count: Tensor) -> Tensor:
        """`√v̂ + ε`, by which each parameter's step is divided."""
        return _root(v) * _bias(self.beta2, count).rsqrt() + self.eps


type Optimiser = SGD | Adam


def clip_norm(gradient: Tensor, limit: Setting) -> Tensor:
    """Shrink `gradient` to a norm of at most `limit`, as `torch.nn.utils.clip_grad_norm_` does."""
    return gradient * (limit / (_root((gradient * gradient).sum()) + 1e-6)).clamp(max=1)


def _bias(beta: Setting, count: Tensor) -> Tensor:
    """`1 - beta**count`, without the cancellation that float32 would suffer."""
    logarithm = beta.log() if isinstance(beta, Tensor) else math.log(beta) if beta else -math.inf
    return -torch.expm1(count * logarithm)


def _root(x: Tensor) -> Tensor:
    """A square root whose derivative at 0 is 0, not NaN. Adding an epsilon would change the update."""
    return torch.nn.functional.threshold(x, *[torch.finfo(x.dtype).tiny ** 0.9] * 2).sqrt()
