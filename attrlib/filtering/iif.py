"""Iterative influence-based filtering (IIF), the local baseline of Hu et al. (2025)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from attrlib import influence, ppo
from attrlib.arguments import checked
from attrlib.filtering.curves import Evaluator, Moment, curve
from attrlib.filtering.rule import keep, require_ratio


@checked
def iif(
    trainer: ppo.Trainer, rollouts: int, discard: float = 0.125, *, evaluate: Evaluator | None = None
) -> pd.DataFrame:
    """Train with IIF, and return the curve, as `unfiltered` does.

    Before each rollout's first step, its *records* are scored by local TracIn on the policy loss, and the
    lowest fraction `discard` of the negative ones is dropped. The rest are shuffled into full minibatches,
    so the rollout takes fewer steps.
    """
    require_ratio(discard)
    size = trainer.config.batch_size

    def moments() -> Iterator[Moment]:
        for _ in range(rollouts):
            buffer = trainer.collect()
            kept = np.flatnonzero(keep(_record_scores(trainer, buffer), discard))
            if len(kept):
                shortest = min(len(buffer) % size or size, len(kept))  # of those that plain PPO would take
                trainer.learn(buffer, [step for step in trainer.plan(kept) if len(step.records) >= shortest])
            yield Moment(trainer.env_steps, trainer.state_dict(), 1 - len(kept) / len(buffer))

    return curve(trainer, moments(), rollouts, evaluate)


def _record_scores(trainer: ppo.Trainer, buffer: ppo.Buffer) -> np.ndarray:
    """One score a record. As in the authors' code, advantages are normalised in consecutive blocks."""
    config = trainer.config
    blocks = np.split(np.arange(len(buffer)), range(config.batch_size, len(buffer), config.batch_size))
    # A rate equal to the block's size cancels TracIn's division by it, so a short block is not favoured.
    steps = [ppo.Step(0, block, len(block), config.rates(trainer.env_steps)[1]) for block in blocks]
    run = ppo.Run(trainer.update, [trainer.state] * 2, [buffer], steps, config.normalize_advantage)
    return influence.local_tracin(run, policy_only=True, paper=True)
