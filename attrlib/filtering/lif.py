"""Lookahead Iterative Filtering."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from attrlib import influence, ppo
from attrlib.arguments import checked
from attrlib.filtering import sliding
from attrlib.filtering.curves import Evaluator, Moment, curve
from attrlib.filtering.replaying import by_rollout, retrain
from attrlib.filtering.rule import Scorer, keep, require_ratio
from attrlib.influence.targets import Target
from attrlib.influence.totals import as_scores
from attrlib.training.checks import require_count


def algorithm_1(
    trainer: ppo.Trainer, rollouts: int, H: int, p: float, scorer: Scorer, fresh_target: bool, replayed: bool
) -> Iterator[Moment]:
    """The RL paper's LIF: windows of H rollouts that follow one another, each trained twice."""
    while rollouts:
        fresh = fresh_target and rollouts > 1
        run = trainer.train(min(H, rollouts - fresh))  # look ahead
        buffers = [*run.buffers, trainer.collect()] if fresh else run.buffers
        scores = scorer(run, influence.Utility(buffers[-1], standardize=False))
        kept = keep(as_scores(run, scores), p)  # drop the lowest share p of the negative scores
        replays = retrain(trainer, run, kept)  # and train on the window again

        dropped = [*map(np.mean, by_rollout(run, ~kept)), 0.0]
        for i, buffer in enumerate(buffers[:-1]):
            yield Moment(
                int(buffer.timesteps.max()),
                run.state_dict(i + 1),
                dropped[i],
                replays[i] if replayed else None,
            )
        yield Moment(trainer.env_steps, replays[-1], dropped[len(buffers) - 1], replays[-1])
        rollouts -= len(buffers)


@checked
def pointwise_sgdi(run: ppo.Run, target: Target) -> np.ndarray:
    """The paper's scorer: pointwise SGDI, at the precision of training."""
    return influence.sgdi(run, target, clip_aware=False, dtype=run.update.policy.dtype)


@checked
def lif(
    trainer: ppo.Trainer,
    rollouts: int,
    horizon: int | None = None,
    discard: float | None = None,
    *,
    paper: bool = False,
    scorer: Scorer | None = None,
    fresh_target: bool = False,
    evaluate: Evaluator | None = None,
    evaluate_replays: bool = False,
) -> pd.DataFrame:
    """Train with LIF for `rollouts` rollouts of env steps, and return the curve, as `unfiltered` does.

    LIF trains on a window of `horizon` buffers, scores its occurrences with `scorer(run, target)`, and trains
    on it again without the lowest fraction `discard` of the negative scores.

    By default the window is the latest buffers, and slides on after every rollout. They share the config's
    `n_epochs`, and their advantages are kept up to date. The scorer is the paper's TracIn, the target is
    `hindsight`, and only as much of the replay is kept as `trust` allows. `discarded` is the share of the
    window's occurrences that were dropped, times the share of the replay that was kept. It can lose a task
    that it has solved. `evaluate` is given each policy, so it can keep the best.

    `paper=True` is the RL paper's Algorithm 1, which can collapse once PPO's clip acts. Its windows do not
    overlap, its scorer is `pointwise_sgdi`, and its target is the utility on the window's last buffer.
    `mean_return` is that of the policy in hand: the lookahead policy inside a window, and the replayed one
    at its end. `discarded` is the share of that rollout's occurrences that were dropped.

    Args:
        horizon: 3 by default, or 5 with `paper`.
        discard: 0.2 by default, or 0.1 with `paper`.
        fresh_target: With `paper`, the target is one more buffer, which counts among the `rollouts`.
        evaluate_replays: With `paper`, `replayed_return` is filled inside windows too. Those policies have
            seen later data, so they are not a learning curve.
    """
    usual_horizon, usual_discard = (5, 0.1) if paper else (3, 0.2)
    horizon = usual_horizon if horizon is None else horizon
    discard = usual_discard if discard is None else discard
    require_count("horizon", horizon)
    require_ratio(discard)
    if paper:
        scorer = scorer or pointwise_sgdi
        moments = algorithm_1(trainer, rollouts, horizon, discard, scorer, fresh_target, evaluate_replays)
    elif fresh_target or evaluate_replays:
        raise ValueError("fresh_target and evaluate_replays belong to the paper's LIF. Add paper=True.")
    else:
        moments = sliding.moments(trainer, rollouts, horizon, discard, scorer or sliding.TRACIN)
    return curve(trainer, moments, rollouts, evaluate)
