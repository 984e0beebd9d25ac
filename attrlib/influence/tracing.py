"""TracIn: an occurrence helps if its own step pointed up the target's gradient."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from attrlib.influence.products import moves_value, push
from attrlib.influence.replayer import Device, Replayer
from attrlib.influence.targets import Target, Utility, gradient
from attrlib.ppo import Evaluation, Run
from attrlib.ppo.checks import require_count


def tracin(
    run: Run,
    target: Target,
    *,
    checkpoints: int = 1,
    dtype: torch.dtype | None = None,
    device: Device = "cpu",
) -> np.ndarray:
    """Non-local TracIn (equation 4): `-(η / b) ∇ℓ(θ; z) · ∇f(θ)` for each row of `run.occurrences`.

    Here η and b are the learning rate and the size of the occurrence's minibatch, and positive means helpful.
    θ is the first checkpoint of the occurrence's rollout. With more `checkpoints`, spread evenly over each
    rollout, it is the latest one. The units are those of the effect under plain SGD; under another
    optimiser, only the ranking means anything. `dtype` defaults to the run's own.
    """
    replayer = Replayer(run, None, dtype or run.update.policy.dtype, device)
    return _trace(replayer, lambda rollout: target, checkpoints)


def local_tracin(
    run: Run,
    *,
    checkpoints: int = 1,
    policy_only: bool = False,
    dtype: torch.dtype | None = None,
    device: Device = "cpu",
) -> np.ndarray:
    """`tracin` with each rollout's own buffer as its target: `f = Utility(run.buffers[i])` in rollout i.

    With `policy_only`, ℓ is the clipped surrogate alone, with no value or entropy term.
    """
    if policy_only:
        run = replace(
            run, update=replace(run.update, loss=replace(run.update.loss, vf_coef=0.0, ent_coef=0.0))
        )
    replayer = Replayer(run, None, dtype or run.update.policy.dtype, device)
    return _trace(replayer, lambda rollout: Utility(run.buffers[rollout], standardize=False), checkpoints)


def _trace(replayer: Replayer, target_of: Callable[[int], Target], checkpoints: int) -> np.ndarray:
    require_count("checkpoints", checkpoints)
    run, ones = replayer.run, replayer.ones()
    scores = np.zeros(len(ones))
    for rollout, (first, last) in enumerate(zip(run.first_steps, run.first_steps[1:], strict=False)):
        state = replayer.checkpoint(rollout)
        edges = np.unique(np.linspace(first, last, min(checkpoints, last - first) + 1).round().astype(int))
        for start, stop in zip(edges, edges[1:], strict=False):
            direction = gradient(target_of(rollout), replayer.probe(state.parameters))
            whole = _alignments(replayer, rollout, state.parameters, direction)
            rows = run.offsets[[start, stop]]
            scores[slice(*rows)] = whole[slice(*rows - run.offsets[first])]
            if stop < last:
                state = replayer.advance(state, ones, start, stop)
    return scores


@torch.enable_grad()
def _alignments(replayer: Replayer, rollout: int, parameters: Tensor, direction: Tensor) -> np.ndarray:
    """`-(η / b) ∇ℓ · direction` for all occurrences of a rollout, with no per-sample gradient.

    The chain rule splits it in two: how the loss depends on a record's three outputs, which is cheap, and
    how those outputs move along `direction`, which is one Jacobian-vector product for the whole buffer.
    """
    policy, batches, buffer = replayer.policy, replayer.minibatches(rollout), replayer.run.buffers[rollout]
    loss = replayer.update.loss
    if loss.vf_coef and not moves_value(policy, parameters, buffer, direction):
        loss = replace(loss, vf_coef=0.0)
    used = {"log_prob": True, "entropy": loss.ent_coef, "value": loss.vf_coef}
    fields = tuple(field for field in used if used[field])
    records = torch.as_tensor(batches.records, device=policy.device)
    own, motion = (
        torch.stack([row.index_select(0, records) for row in x])
        for x in push(policy, parameters, buffer, direction, fields)
    )
    now = dict.fromkeys(used, torch.zeros(())) | dict(zip(fields, own.requires_grad_(), strict=True))
    (slopes,) = torch.autograd.grad(loss(Evaluation(**now), batches.whole).sum(), own)
    change = (slopes * motion).sum(0) * batches.whole.learning_rate
    return -change.cpu().numpy() / batches.sizes.repeat(batches.sizes)
