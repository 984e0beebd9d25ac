"""Training on a window of stored buffers, each brought up to date when its turn comes."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from attrlib import ppo
from attrlib.arguments import checked
from attrlib.filtering.curves import Weights
from attrlib.filtering.refreshing import with_log_probs
from attrlib.training.checks import as_weights

type Refresh = Callable[[ppo.Trainer, ppo.Buffer], ppo.Buffer]


def train_through(
    trainer: ppo.Trainer,
    buffers: Sequence[ppo.Buffer],
    plans: Sequence[list[ppo.Step]],
    refresh: Refresh,
    weights: Sequence[np.ndarray] | None = None,
) -> ppo.Run:
    """Refresh each buffer in turn and learn from it, on its plan. The run holds the refreshed buffers."""
    each = zip(buffers, plans, weights or [None] * len(plans), strict=True)
    return ppo.Run.joined([trainer.learn(refresh(trainer, buffer), plan, own) for buffer, plan, own in each])


def by_rollout(run: ppo.Run, values: np.ndarray) -> list[np.ndarray]:
    """One value an occurrence, cut into one array a rollout."""
    return np.split(values, run.offsets[run.first_steps[1:-1]])


@checked
def retrain(
    trainer: ppo.Trainer, run: ppo.Run, weights: ArrayLike, refresh: Refresh = with_log_probs
) -> list[Weights]:
    """LIF's replay stage: train again on `run` with these weights, and give the policy after each rollout.

    The trainer's parameters and moments go back to the run's start, and end as the replay does; its envs
    stay where they are. Unlike `influence.replay`, each rollout first replaces the stored log-probabilities
    with those of the policy as it then stands. With `refresh=filtering.refresh`, the advantages follow too.
    """
    flat = as_weights(weights, run.offsets[-1], ndim=1)
    shares = by_rollout(run, flat if run.weights is None else flat * run.weights)
    plans = [run.window(rollout, 1).curriculum for rollout in range(len(run.buffers))]
    before, steps = trainer.state, trainer.steps
    trainer.state, trainer.steps = run.checkpoints[0], steps - len(run.curriculum)
    try:
        replay = train_through(trainer, run.buffers, plans, refresh, shares)
    except BaseException:  # a replay that diverges or is interrupted must not cost the window's training
        trainer.state, trainer.steps = before, steps
        raise
    return [replay.state_dict(rollout + 1) for rollout in range(len(plans))]
