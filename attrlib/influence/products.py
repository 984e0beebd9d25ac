"""Jacobian products of outputs and losses, with no per-sample gradient."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import grad, vjp

from attrlib._torch.tape import taped
from attrlib.ppo import Buffer, Evaluation, Policy
from attrlib.ppo.observations import chunk_size, each
from attrlib.training import Model
from attrlib.training.optimisers import is_on

_PADDING = 16  # buffers differ in their count of distinct observations; rounding it up lets them share a tape


def pull(policy: Policy, parameters: Tensor, buffer: Buffer, weights: np.ndarray) -> Tensor:
    """The gradient of `sum(weights * log_prob)` over the records."""
    product = _taped(_pull, policy)
    slopes = [
        product(parameters, inputs, policy.tensor(weights[rows])) for rows, inputs in _chunks(policy, buffer)
    ]
    return torch.stack(slopes).sum(0)


def loss_slopes(replayer: Any, steps: range, parameters: Tensor, direction: Tensor) -> np.ndarray:
    """`∇ℓ(parameters; z) · direction` for each occurrence z in these steps of one rollout."""
    run = replayer.run
    if not isinstance(replayer.policy, Policy):
        product = _taped(_loss_slopes, replayer.policy, replayer.update.loss)
        return torch.cat([product(parameters, replayer.batch(t), direction) for t in steps]).cpu().numpy()
    rollout, rows = run.curriculum[steps.start].rollout, run.offsets[[steps.start, steps.stop]]
    loss = replayer.scored or replayer.update.under(run.settings_at(steps.start, replayer.policy)).loss
    whole = _ppo_slopes(replayer, rollout, loss, parameters, direction)
    slopes = whole[slice(*rows - run.offsets[run.first_steps[rollout]])]
    return slopes if run.weights is None else slopes * run.weights[slice(*rows)]


@torch.enable_grad()
def _ppo_slopes(replayer: Any, rollout: int, loss: Any, parameters: Tensor, direction: Tensor) -> np.ndarray:
    """The same for a whole rollout of PPO, which runs the network once a record, not once an occurrence.

    The chain rule splits it in two: how the loss depends on a record's three outputs, which is cheap, and
    how those outputs move along `direction`, which is one Jacobian-vector product for the whole buffer.
    """
    policy, batches, buffer = replayer.policy, replayer.minibatches(rollout), replayer.run.buffers[rollout]
    moves = policy.unflatten(direction)
    if is_on(loss.vf_coef) and not any(moves[name].any() for name in policy.tensors_of("value", buffer)):
        loss = replace(loss, vf_coef=0.0)
    used = {"log_prob": True, "entropy": is_on(loss.ent_coef), "value": is_on(loss.vf_coef)}
    fields = tuple(field for field in used if used[field])
    product, records = _taped(_push, policy, fields), torch.as_tensor(batches.records, device=policy.device)
    pieces = zip(
        *(product(parameters, inputs, direction) for _, inputs in _chunks(policy, buffer)), strict=True
    )
    own, motion = (torch.stack([row.index_select(0, records) for row in torch.cat(x, 1)]) for x in pieces)
    now = dict.fromkeys(used, torch.zeros(())) | dict(zip(fields, own.requires_grad_(), strict=True))
    (slopes,) = torch.autograd.grad(loss(Evaluation(**now), batches.whole).sum(), own)
    return (slopes * motion).sum(0).cpu().numpy()


def _pull(policy: Policy, parameters: Tensor, inputs: tuple, weights: Tensor) -> Tensor:
    return grad(lambda parameters: policy(parameters, *inputs).log_prob @ weights)(parameters)


def _push(policy: Policy, fields: tuple, parameters: Tensor, inputs: tuple, direction: Tensor) -> tuple:
    def outputs(parameters: Tensor) -> Tensor:
        evaluation = policy(parameters, *inputs)
        return torch.stack([getattr(evaluation, field) for field in fields])

    return _jvp(outputs, parameters, direction)


def _loss_slopes(policy: Model, loss: Callable, parameters: Tensor, batch: Any, direction: Tensor) -> Tensor:
    return _jvp(lambda parameters: policy.losses(parameters, loss, batch), parameters, direction)[1]


def _jvp(function: Callable, parameters: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
    # u -> Jᵀu is linear, so its own vector-Jacobian product is J. Unlike forward mode, every layer has that.
    now, transposed = vjp(function, parameters)[:2]
    return now, vjp(transposed, now)[1]((direction,))[0]


@lru_cache(maxsize=8)
def _taped(function: Callable, *constants: object) -> Callable:
    """Tapes outlive a call, since filtering scores with the same policy again and again."""
    return taped(partial(function, *constants))


def _chunks(policy: Policy, buffer: Buffer) -> Iterator[tuple[slice, tuple]]:
    """Some records at a time, as the policy's arguments."""
    observations, rows = buffer.merged
    if rows is not None:
        count = rows.max() + 1
        padded = each(lambda x: policy.tensor(x[np.arange(count + -count % _PADDING) % count]), observations)
        yield slice(None), (padded, policy.tensor(buffer.actions), policy.tensor(rows))
        return
    size = chunk_size(observations)
    for start in range(0, len(buffer), size):
        own = slice(start, start + size)
        chunk = each(lambda x, own=own: policy.tensor(x[own]), observations)
        yield own, (chunk, policy.tensor(buffer.actions[own]))
