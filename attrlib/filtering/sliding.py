"""LIF on a window that slides by one rollout, with a target in hindsight and a trust region."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from attrlib import influence, ppo
from attrlib.arguments import checked
from attrlib.filtering.curves import Moment
from attrlib.filtering.refreshing import refresh, with_log_probs
from attrlib.filtering.replaying import Refresh, retrain, train_through
from attrlib.filtering.rule import Scorer, keep
from attrlib.influence.targets import Probe, Target
from attrlib.influence.totals import as_scores
from attrlib.ppo.rollouts import evaluate_buffer
from attrlib.training.optimisers import map_state

TRACIN = partial(influence.tracin, paper=True)
SHARES = (0.0, 0.125, 0.25, 0.5, 0.75, 1.0)  # of the way from the lookahead policy to the replayed one
LARGEST_RATIO = 2.0
LARGEST_KL = 0.1  # from the policy that collected the newest buffer to the lookahead policy
LEAST_PACE = 2**-6


@checked
def hindsight(trainer: ppo.Trainer, buffers: Sequence[ppo.Buffer], refresh: Refresh = refresh) -> Target:
    """The target `f = mean(log π(a | s) · ρ (A - Ā))`, pooled over `buffers` as they were collected.

    A is the advantage under the trainer's present critic, scaled to unit deviation in each buffer. The
    weight ρ is the present policy's probability of the action over that of the policy that took it, at most
    2, and Ā is the buffer's ρ-weighted mean.
    """
    buffers, factors = list(buffers), []
    if not buffers:
        raise ValueError("buffers is empty. Pass a run's buffers.")
    for buffer in buffers:
        now = refresh(trainer, buffer)
        ratio = np.exp(np.minimum(now.log_probs.astype(float) - buffer.log_probs, math.log(LARGEST_RATIO)))
        advantages = _standardised(now.advantages)
        factors.append(torch.as_tensor(ratio * (advantages - ratio @ advantages / (ratio.sum() or 1.0))))

    def target(policy: Probe) -> Tensor:
        log_probs = [policy.on(buffer).log_prob for buffer in buffers]
        return torch.stack([(x * f.to(x)).mean() for x, f in zip(log_probs, factors, strict=True)]).mean()

    return target


@checked
def trust(
    trainer: ppo.Trainer, lookahead: ppo.State, judge: ppo.Buffer, shares: Sequence[float] = SHARES
) -> float:
    """Move the trainer to the best point between `lookahead` and where it stands, and give that share.

    The best has the lowest clipped PPO loss on `judge`, a buffer that was refreshed at `lookahead`.
    """
    advantages, old = torch.as_tensor(_standardised(judge.advantages)), torch.as_tensor(judge.log_probs)
    clip_range = torch.tensor(trainer.config.rates(trainer.env_steps)[1])

    def between(share: float) -> ppo.State:
        return map_state(lambda start, end: start.lerp(end, share), lookahead, trainer.state)

    def loss(share: float) -> float:
        ratio = (evaluate_buffer(trainer.policy, between(share).parameters, judge).log_prob - old).exp()
        return float(ppo.hard_clip(ratio, advantages, clip_range).mean().nan_to_num(math.inf))

    best = min(shares, key=loss)
    trainer.state = between(best)
    return best


def look_ahead(
    trainer: ppo.Trainer, window: Sequence[ppo.Buffer], pace: float, refresh: Refresh, largest_kl: float
) -> tuple[ppo.Run, float]:
    """Train on the window at `pace` times the learning rate, halved until the policy stays within reach.

    The buffers share the config's epochs, so this takes about as many steps as a rollout of plain PPO.
    """
    epochs = math.ceil(trainer.config.n_epochs / len(window))
    plans = [trainer.plan(np.arange(len(buffer)), epochs) for buffer in window]
    start = trainer.state, trainer.steps
    while True:
        paced = [[step._replace(learning_rate=pace * step.learning_rate) for step in plan] for plan in plans]
        try:
            run = train_through(trainer, window, paced, refresh)
            moved = torch.as_tensor(with_log_probs(trainer, window[-1]).log_probs - window[-1].log_probs)
            if (moved.expm1() - moved).mean() <= largest_kl or pace <= LEAST_PACE:
                return run, pace
        except ppo.Diverged:
            if pace <= LEAST_PACE:
                trainer.state, trainer.steps = start
                raise
        trainer.state, trainer.steps = start
        pace /= 2


def moments(
    trainer: ppo.Trainer,
    rollouts: int,
    horizon: int,
    discard: float,
    scorer: Scorer,
    refresh: Refresh = refresh,
    shares: Sequence[float] = SHARES,
    largest_kl: float = LARGEST_KL,
) -> Iterator[Moment]:
    """Train for `rollouts` rollouts, and report after each."""
    window: deque[ppo.Buffer] = deque(maxlen=horizon)
    pace = 1.0
    for _ in range(rollouts):
        window.append(trainer.collect())
        run, pace = look_ahead(trainer, window, min(1.0, 2 * pace), refresh, largest_kl)
        dropped = 0.0
        if discard:
            kept = keep(as_scores(run, scorer(run, hindsight(trainer, window, refresh))), discard)
            judge = refresh(trainer, window[-1])
            try:
                retrain(trainer, run, kept, refresh)
                dropped = trust(trainer, run.checkpoints[-1], judge, shares) * (~kept).mean()
            except ppo.Diverged:
                pass  # the worst kind of replay is rejected like any other: the lookahead policy stays
        held = trainer.state_dict()
        yield Moment(trainer.env_steps, held, dropped, held)


def _standardised(advantages: np.ndarray) -> np.ndarray:
    values = advantages.astype(float)
    return (values - values.mean()) / (values.std() + 1e-8)
