"""An actor-critic module as a pure function of one flat parameter vector."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.func import vmap

from attrlib._torch.dependence import sources
from attrlib._torch.precision import Precision
from attrlib.ppo.observations import Observations, each, parts
from attrlib.training import Model


class Evaluation(NamedTuple):
    """What a policy says about a batch of observations and actions; each field has shape (N,)."""

    log_prob: Tensor
    entropy: Tensor
    value: Tensor


def evaluate_heads(module: nn.Module, observations: Observations, actions: Tensor) -> Evaluation:
    """Evaluate a module that returns `(logits, value)` or `(mean, log_std, value)`."""
    *heads, value = module(observations)
    if len(heads) == 1:
        log_probs = heads[0].log_softmax(1)
        log_prob = log_probs.gather(1, actions[:, None])[:, 0]
        # A masked action has log-probability -inf, and 0 * inf is NaN.
        entropy = -(log_probs.exp() * log_probs.clamp(min=-1e9)).sum(1)
    else:
        mean, log_std = heads[0], heads[1].expand_as(heads[0])
        deviation = (actions.reshape(mean.shape) - mean) / log_std.exp()
        log_prob = -(0.5 * deviation * deviation + log_std + 0.5 * math.log(2 * math.pi)).sum(1)
        entropy = (log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(1)
    return Evaluation(log_prob, entropy, value.reshape(-1))


class Policy(Model):
    """The function `(parameters, observations, actions) -> (log_prob, entropy, value)`.

    It works on a private copy of `module`, whose trainable tensors become one vector, `parameters`.
    `evaluate(module, observations, actions)` says how to get the three results from the module. `bounds`
    holds the least and the greatest observation, where those are known.
    """

    _users: dict[str, set[str]]

    def __init__(
        self,
        module: nn.Module,
        action_space: spaces.Space,
        evaluate: Callable = evaluate_heads,
        bounds: Observations = None,
    ) -> None:
        super().__init__(module)
        self.action_space, self.evaluate, self.bounds = action_space, evaluate, bounds
        self.first_action = int(action_space.start) if isinstance(action_space, spaces.Discrete) else 0

    def __call__(
        self, parameters: Tensor, observations: Observations, actions: Tensor, rows: Tensor | None = None
    ) -> Evaluation:
        """Evaluate `actions[i]` in `observations[i]`, or in `observations[rows[i]]` if `rows` is given.

        `rows` lets the network see each distinct observation once. It needs discrete actions.
        """
        actions = actions - self.first_action if self.first_action else actions
        if rows is None:
            return Evaluation(*self.apply(parameters, self.evaluate, observations, actions))
        assert isinstance(self.action_space, spaces.Discrete)
        count = len(parts(observations)[0])
        every = torch.arange(int(self.action_space.n), device=rows.device)[:, None].expand(-1, count)

        def tabulate(module: nn.Module, observations: Observations) -> Any:
            # The network does not depend on the action, so under vmap it still runs only once.
            return vmap(lambda action: tuple(self.evaluate(module, observations, action)))(every)

        log_prob, entropy, value = self.apply(parameters, tabulate, observations)
        cells = actions * count + rows
        return Evaluation(*(table.flatten().gather(0, cells) for table in (log_prob, entropy, value)))

    def apply(self, parameters: Tensor, function: Callable, observations: Observations, *args: Any) -> Any:
        """`function(module, observations, *args)`, with `parameters` inside the module."""
        return self.call(parameters, function, each(self._input, observations), *args)

    def losses(self, parameters: Tensor, loss: Callable, batch: Any) -> Tensor:
        return loss(self(parameters, batch.observations, batch.actions, batch.rows), batch)

    def tensors_of(self, field: str, buffer: Any) -> set[str]:
        """The names of the trainable tensors on which this field of an `Evaluation` can depend."""
        if not self._users:
            observations = each(lambda x: self._input(self.tensor(x[:2])), buffer.observations)
            actions = self.tensor(buffer.actions[:2] - self.first_action)
            with Precision(self.dtype, self.device):
                found = sources(lambda: self.evaluate(self.module, observations, actions), self._trainable)
            self._users = dict(zip(Evaluation._fields, found, strict=True))
        return self._users[field] & self.shapes.keys()

    def _input(self, x: Tensor) -> Tensor:
        return x if x.dtype == torch.int64 else x.to(self.dtype)

    def _adopt(self, *args: Any) -> None:
        super()._adopt(*args)
        self._users = {}
