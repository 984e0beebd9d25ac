"""How hard PPO's ratio clip bites in a run, and how sweeps are averaged where it does."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attrlib import ppo
from attrlib.arguments import checked
from attrlib.influence.batching import batch_size
from attrlib.influence.replayer import Device, Replayer, SweepOverflow
from attrlib.training import Run, State, Update, clipping

IDLE = 0.001  # the largest share of clipped occurrences at which the clip counts as idle
WIDTHS = (0.01, 0.02, 0.04)  # of the soft clip, tried in turn until the sweeps agree
REMOVED = 0.1  # the share of the records that each averaged sweep's replay leaves out
RUNAWAY = 3  # a sweep this many times the size of the median one is left out of the mean
AGREEMENT = 0.5  # the least `_agreement` at which the sweeps count as agreeing


@dataclass(frozen=True)
class SoftEdge:
    """A stand-in for the clipped loss: the hard clip's gradient, with the soft clip's curvature.

    The gradient must stay the one that training took. Adam divides by its recorded size, and a sweep through
    any other gradient can grow without bound.
    """

    width: float

    def __call__(self, ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
        past = clipping.overshoot(ratio, advantage, clip_range)
        bend = torch.nn.functional.softplus(past, 1 / self.width, 40)
        bend = bend - past * torch.sigmoid(past / self.width).detach()  # takes away its slope
        return advantage.abs() * (past.relu() + bend) - ratio * advantage


@checked
def overshoot(run: Run, *, device: Device = "cpu") -> np.ndarray:
    """`e = sign(A) (r - 1) - ε` for each row of `run.occurrences`, as it was when its step was taken.

    An occurrence with `e > 0` was clipped, and gave the actor no gradient. It costs about one replay. If the
    loss does not call `training.clipped`, every value is -inf.
    """
    replayer = Replayer(run, None, run.update.policy.dtype, device)
    update = watched = replayer.update
    if isinstance(update.loss, ppo.Loss):  # a soft clip has the same edges
        watched = replace(update, loss=replace(update.loss, surrogate=clipping.clipped))

    def step(state: State, batch: Any, weights: Tensor) -> tuple[State, Tensor]:
        return update(state, batch, weights), _overshoot(watched, state.parameters, batch)

    advance, ones = replayer.per_step(step), replayer.ones()
    result = ones.clone()
    for rollout in range(len(run.buffers)):
        state = replayer.checkpoint(rollout)
        for t in run.steps_of(rollout):
            state, result[replayer.rows(t)] = advance(state, t, ones)
    return result.cpu().numpy().astype(np.float64)


def _overshoot(update: Update, parameters: Tensor, batch: Any) -> Tensor:
    """Each sample's largest overshoot, since a sample may hold many tokens."""
    seen = []

    def watch(*args: Tensor) -> Tensor:
        seen.append(clipping.overshoot(*args))
        return seen[-1]

    with clipping.instead(watch):
        result = torch.full_like(update.losses(parameters, batch), -torch.inf)
    for past in seen:
        by_sample = past.shape[:1] == result.shape
        result = result.maximum(past.reshape(len(result), -1).amax(1) if by_sample else past.max())
    return result


def is_active(run: Run) -> bool:
    """Whether more than a trace of the records is past a hard clip when their rollouts' training ends.

    Ratios start each rollout at 1 and drift away, so its end is a good and cheap place to look.
    """
    replayer, clipped = Replayer(run, None, run.update.policy.dtype), 0
    look = replayer.per_step(lambda parameters, batch, _: _overshoot(run.update, parameters, batch))
    ones, sizes = replayer.ones(), np.diff(run.first_records)
    for rollout, end in enumerate(run.checkpoints[1:]):
        steps = run.steps_of(rollout)
        last_epoch = [t for t in steps if run.offsets[steps.stop] - run.offsets[t + 1] < sizes[rollout]]
        for t in last_epoch:
            clipped += int((look(end.parameters, t, ones) > 0).sum())
            if clipped > IDLE * sizes.sum():
                return True
    return False


def averaged(
    sweep: Callable, replayer: Replayer, sweeps: int, width: float | None, seed: int, memory: int
) -> np.ndarray:
    """The mean of `sweep(weights, soft edge)` at the first width where they agree, or where they agree best.

    A narrow soft clip is steep, and can make the backward recursion unstable. Each sweep then grows in a
    direction of its own, so their disagreement reveals it with no further replay. Where only
    a few sweeps grow, they would swamp the mean, and are left out.
    """
    run, widths = replayer.run, WIDTHS if width is None else (width,)
    if sweeps == 1:
        return sweep(None, SoftEdge(widths[0]))
    kept = np.random.default_rng([3, seed]).random((sweeps, run.first_records[-1])) >= REMOVED
    weights = torch.as_tensor(kept[:, run.record_of], device=replayer.policy.device)
    batches = weights.tensor_split(-(-sweeps // batch_size(replayer, memory)))
    tried: list[tuple[float, np.ndarray]] = []
    for width in widths:
        try:
            each = np.concatenate([sweep(batch, SoftEdge(width)) for batch in batches])
        except SweepOverflow:
            if width == widths[-1] and not tried:
                raise
            continue
        sizes = np.linalg.norm(each, axis=1)
        each = each[sizes <= RUNAWAY * np.median(sizes)]
        tried.append((_agreement(run, each), each.mean(0)))
        if tried[-1][0] >= AGREEMENT:
            break
    return max(tried, key=lambda pair: pair[0])[1]


def _agreement(run: Run, each: np.ndarray) -> float:
    """The share of the mean sweep's squared size, record by record, that is not sampling noise."""
    by_record = np.array([np.bincount(run.record_of, scores) for scores in each])
    size = np.square(by_record.mean(0)).sum()
    return 1 - by_record.var(0, ddof=1).sum() / len(each) / size if size else 1.0
