"""TracIn: an occurrence helps if its own step pointed up the target's gradient."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from attrlib import ppo
from attrlib.arguments import checked
from attrlib.influence.checkpointing import stretches
from attrlib.influence.products import loss_slopes
from attrlib.influence.replayer import Device, Replayer
from attrlib.influence.step_sizes import step_sizes
from attrlib.influence.targets import Target, Utility, gradient
from attrlib.training import Run


def trace(
    replayer: Replayer, target_of: Callable[[int], Target], checkpoints: int, paper: bool
) -> np.ndarray:
    """`-(η / b) ∇ℓ(θ; z) · D ∇f(θ)` for each occurrence z, with θ at the latest checkpoint."""
    run, scores = replayer.run, []
    for rollout, steps, start, end in stretches(replayer, checkpoints):
        b = np.diff(run.offsets[steps.start : steps.stop + 1])
        eta, D = step_sizes(replayer, steps, start, end, paper)
        direction = D * gradient(target_of(rollout), replayer.probe(start.parameters))
        scores.append(-(eta / b).repeat(b) * loss_slopes(replayer, steps, start.parameters, direction))
    return np.concatenate(scores)


@checked
def tracin(
    run: Run,
    target: Target,
    *,
    checkpoints: int = 1,
    paper: bool = False,
    dtype: torch.dtype | None = None,
    device: Device = "cpu",
) -> np.ndarray:
    """Non-local TracIn: `-(η / b) ∇ℓ(θ; z) · D ∇f(θ)` for each row of `run.occurrences`.

    Positive means helpful. b is the size of the occurrence's minibatch, and θ is the first checkpoint of its
    rollout. With more `checkpoints`, spread evenly over each rollout, it is the latest one.

    η and D are the optimiser's own step, so that scores have the units of the effect. η is the learning rate,
    shrunk by gradient clipping and summed over the steps that momentum carries the gradient into. D is Adam's
    `1 / (√v̂ + ε)`, or else 1. `paper=True` is equation 4, with the bare learning rate and no D; under plain
    SGD the two are the same. `dtype` defaults to the run's own.
    """
    replayer = Replayer(run, None, dtype or run.update.policy.dtype, device)
    return trace(replayer, lambda rollout: target, checkpoints, paper)


@checked
def local_tracin(
    run: ppo.Run,
    *,
    checkpoints: int = 1,
    policy_only: bool = False,
    paper: bool = False,
    dtype: torch.dtype | None = None,
    device: Device = "cpu",
) -> np.ndarray:
    """`tracin` with each rollout's own buffer as its target: `Utility(run.buffers[i], standardize=False)`.

    With `policy_only`, ℓ is the clipped surrogate alone, with no value or entropy term.
    """
    replayer = Replayer(run, None, dtype or run.update.policy.dtype, device)
    if policy_only:
        replayer.scored = replace(run.update.loss, vf_coef=0.0, ent_coef=0.0)
    return trace(
        replayer, lambda rollout: Utility(run.buffers[rollout], standardize=False), checkpoints, paper
    )
