"""The ground truth on fixed buffers: train again with other weights, and see what changes."""

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from attrlib.arguments import checked
from attrlib.influence import batching
from attrlib.influence.replayer import MEMORY, Device, Replayer
from attrlib.influence.targets import Target
from attrlib.training import Run
from attrlib.training.checks import as_indices, as_weights


@checked
def replay(run: Run, weights: ArrayLike | None = None, *, device: Device = "cpu") -> dict[str, Tensor]:
    """Train again on the run's minibatches, with one weight for each row of `run.occurrences`.

    The result is the policy's state dict, in float64. A weight of 0 removes an occurrence.
    """
    replayer = Replayer(run, device=device)
    w = (
        replayer.ones()
        if weights is None
        else replayer.policy.tensor(as_weights(weights, run.offsets[-1], 1))
    )
    update, state = replayer.per_step(replayer.update), replayer.checkpoint(0)
    for t in range(replayer.steps):
        state = update(state, t, w)
    replayer.require_finite(state, w)
    return replayer.policy.state_dict(state.parameters)


@checked
def replay_effect(
    run: Run,
    target: Target,
    weights: ArrayLike,
    *,
    device: Device = "cpu",
    memory: int = MEMORY,
    jobs: int | None = None,
) -> np.ndarray:
    """`f(replay(run)) - f(replay(run, weights[k]))` for each row of `weights`, of shape (K, occurrences).

    Positive means that the removed data helped. The replays run in float64, in batches that fit in `memory`
    bytes, and each starts at its first changed step. Long work on a CPU is shared among `jobs` processes;
    by default, as many as torch has threads.
    """
    table = as_weights(weights, run.offsets[-1], ndim=2)
    firsts = np.array([np.append(row != 1, True).argmax() for row in table], np.int64)
    return batching.effects(run, target, firsts, table, device, memory, jobs)


@checked
def replay_loo(
    run: Run,
    target: Target,
    rows: ArrayLike,
    *,
    device: Device = "cpu",
    memory: int = MEMORY,
    jobs: int | None = None,
) -> np.ndarray:
    """Replay leave-one-out (equation 2): `f(all) - f(without)` for each of these rows of `run.occurrences`.

    The rows are removed one at a time. See `replay_effect` for the sign and the options.
    """
    return batching.effects(
        run, target, as_indices("rows", rows, run.offsets[-1]), None, device, memory, jobs
    )
