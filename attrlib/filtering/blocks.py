"""The RL paper's Algorithm 1: windows that follow one another, each trained twice."""

from collections.abc import Iterator

import numpy as np

from attrlib import influence, ppo
from attrlib.filtering.curves import Moment
from attrlib.filtering.replaying import by_rollout, retrain
from attrlib.filtering.rule import Scorer, keep
from attrlib.influence.targets import Target
from attrlib.influence.totals import as_scores


def pointwise_sgdi(run: ppo.Run, target: Target) -> np.ndarray:
    """The paper's scorer: pointwise SGDI, at the precision of training."""
    return influence.sgdi(run, target, clip_aware=False, dtype=run.update.policy.dtype)


def moments(
    trainer: ppo.Trainer,
    rollouts: int,
    horizon: int,
    discard: float,
    scorer: Scorer,
    fresh_target: bool,
    evaluate_replays: bool,
) -> Iterator[Moment]:
    """Train for `rollouts` rollouts, and report after each."""
    left = rollouts
    while left:
        fresh = fresh_target and left > 1
        run = trainer.train(min(horizon, left - fresh))
        buffers = [*run.buffers, trainer.collect()] if fresh else run.buffers
        kept = keep(as_scores(run, scorer(run, influence.Utility(buffers[-1], standardize=False))), discard)
        replays = retrain(trainer, run, kept)
        shares = by_rollout(run, ~kept)
        for i, buffer in enumerate(buffers):
            env_steps, dropped = int(buffer.timesteps.max()), shares[i].mean() if i < len(shares) else 0.0
            if i == len(buffers) - 1:
                yield Moment(env_steps, replays[-1], dropped, replays[-1])
            else:
                yield Moment(
                    env_steps, run.state_dict(i + 1), dropped, replays[i] if evaluate_replays else None
                )
        left -= len(buffers)
