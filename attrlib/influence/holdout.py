"""Keep some of a target's data from the shortlist, so that they can judge it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attrlib.influence.targets import Probe, Target, Utility, measure
from attrlib.ppo import Buffer

FOLDS = 8
LONGEST = 512  # steps: a longer episode counts as several

type Judge = Callable[[Probe], np.ndarray]
"""Gives some independent estimates of a target, whose spread shows its sampling noise."""


@dataclass(frozen=True)
class _Share:
    """Some episodes of a `Utility`, scaled up to estimate the whole."""

    terms: list[tuple[Buffer, np.ndarray]]

    def __call__(self, policy: Probe) -> Tensor:
        return torch.stack([policy.on(b).log_prob @ policy.policy.tensor(f) for b, f in self.terms]).sum()


def hold_out(target: Target, held_out: Target | Sequence[Target] | None) -> tuple[Target, Judge, bool]:
    """The target to score with, the judge of the replays, and whether the judge has data of its own."""
    if isinstance(held_out, Utility):
        return target, _judge(held_out.terms), True
    if held_out is None and isinstance(target, Utility):
        first, second = _halves(target)
        return _Share(first), _judge(second), True
    judges = [target] if held_out is None else held_out if isinstance(held_out, Sequence) else [held_out]
    if not judges:
        raise ValueError("held_out is empty. Give a target, or a list of targets on separate data.")
    return target, lambda probe: np.array([float(measure(f, probe)) for f in judges]), held_out is not None


def _pieces(terms: list[tuple[Buffer, np.ndarray]], least: int) -> list[np.ndarray]:
    """For each buffer, the number of each record's episode, counted over all the buffers."""
    starts = [
        np.append(True, b.dones[:-1] | (np.diff(b.envs) != 0)) | (b.lengths % LONGEST == 1) for b, _ in terms
    ]
    pieces = np.concatenate(starts).cumsum() - 1
    if pieces[-1] + 1 < least:
        raise ValueError(
            f"The target holds only {pieces[-1] + 1} episodes, and it takes {least} to tell an effect from "
            "its noise. Collect more steps, with trainer.gather() or sb3.collect(model, env)."
        )
    return np.split(pieces, np.cumsum(list(map(len, starts)))[:-1])


def _halves(target: Utility) -> tuple[list, list]:
    """The terms of every other episode, and of the rest."""
    pieces, halves = _pieces(target.terms, least=4), []
    for side in (0, 1):
        rows = [piece % 2 == side for piece in pieces]
        scale = sum(map(len, rows)) / sum(map(np.sum, rows))
        terms = [(b.take(r), scale * f[r]) for (b, f), r in zip(target.terms, rows, strict=True) if r.any()]
        halves.append([(b, f - f.mean() * target.standardize) for b, f in terms])
    return halves[0], halves[1]


def _judge(terms: list[tuple[Buffer, np.ndarray]]) -> Judge:
    """Each buffer is a fold if there are enough, and otherwise the episodes are dealt out."""
    if len(terms) >= FOLDS // 2:
        folds = [np.full(len(buffer), k) for k, (buffer, _) in enumerate(terms)]
    else:
        folds = [piece % FOLDS for piece in _pieces(terms, least=2)]
    fold, factors = np.concatenate(folds), np.concatenate([factors for _, factors in terms])

    def judge(policy: Probe) -> np.ndarray:
        log_probs = torch.cat([policy.on(buffer).log_prob for buffer, _ in terms]).cpu().numpy()
        return np.bincount(fold, log_probs * factors) * (fold.max() + 1)

    return judge
