"""Do these scores predict random removals on this run? Remove some data, replay, and compare."""

import math
import textwrap
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from attrlib import metrics
from attrlib.arguments import checked
from attrlib.influence.clipping import overshoot
from attrlib.influence.replay import replay_effect, replay_loo
from attrlib.influence.replayer import Device, Replayer
from attrlib.influence.targets import Target
from attrlib.influence.totals import as_scores
from attrlib.training import Run
from attrlib.training.checks import require_count

JITTER = 0.01
GROUPS_BAR = 0.4  # for the lower end of the LDS's interval
SINGLES_BAR = 0.9  # for the rank correlation of single removals


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """Some scores beside the true effects of removals. Print it for the verdict."""

    run: Run
    scores: np.ndarray
    removed: np.ndarray
    """Which records each group removal took out; shape (removals, records)."""
    effects: np.ndarray
    """The true effect of each group removal."""
    twin_effects: np.ndarray
    """The effects of the first few again, with every record's weight jittered by 0.01."""
    rows: np.ndarray
    """The occurrences that were removed one at a time."""
    row_effects: np.ndarray
    """Their true effects."""
    clipped: float
    """The share of the run's occurrences that the ratio clip silenced."""

    @checked
    def of(self, scores: ArrayLike) -> Check:
        """The check of other scores for the same run and target, with no new replay."""
        return replace(self, scores=as_scores(self.run, scores))

    @property
    def predicted(self) -> np.ndarray:
        """The sum of the scores in each group removal."""
        return self.removed @ np.bincount(self.run.record_of, self.scores, self.removed.shape[1])

    @property
    def lds(self) -> float:
        """The linear datamodeling score, or the rank correlation of `predicted` with `effects`."""
        return metrics.spearman(self.predicted, self.effects)

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% bootstrap interval for `lds`."""
        return metrics.bootstrap(metrics.spearman, self.predicted, self.effects)

    @property
    def slope(self) -> float:
        """The true effect for each unit of predicted effect, across the removals. It should be near 1."""
        return metrics.slope(self.effects - self.effects.mean(), self.predicted - self.predicted.mean())

    @property
    def ceiling(self) -> float:
        """How well a replay predicts its jittered twin. Far below 1, training is too chaotic to attribute."""
        twins = self.twin_effects
        return metrics.spearman(self.effects[: len(twins)], twins) if len(twins) else math.nan

    @property
    def single(self) -> float:
        """The rank correlation of the scores with the effects of single occurrences."""
        return metrics.spearman(self.scores[self.rows], self.row_effects) if len(self.rows) else math.nan

    @property
    def trust(self) -> Literal["occurrences", "groups", "nothing"]:
        """`"groups"` if `interval` lies above 0.4, and `"occurrences"` if `single` also reaches 0.9."""
        if not self.interval[0] > GROUPS_BAR:
            return "nothing"
        return "occurrences" if self.single >= SINGLES_BAR else "groups"

    @property
    def verdict(self) -> str:
        """What was tested and how it went, with a likely cause and cure where the scores fail."""
        tested = f"random removals of {self.removed.mean():.0%} of the records"
        if self.trust == "nothing":
            return f"These scores were not shown to predict {tested}. {self._advice()}"
        text = f"These scores predict the order of {tested}"
        text += "." if 0.5 <= self.slope <= 2 else ", but their size is off."
        if len(self.rows):
            outcome = "They also rank" if self.trust == "occurrences" else "They do not reliably rank"
            text += f" {outcome} single occurrences."
        return f"{text} Episodes and groups chosen by score were not tested: influence.explain replays those."

    def _advice(self) -> str:
        if not np.ptp(self.effects):
            return "No removal changed the target."
        if self.ceiling < 0.7:
            return "Even a replay predicts its twin poorly, so no score can do well: try a shorter window."
        if self.lds > GROUPS_BAR:
            return "The evidence is too weak so far: try more removals, or a shorter window."
        return "Try a shorter window, or measure the removals that you care about with replay_effect."

    def __repr__(self) -> str:
        low, high = self.interval
        return (
            f"{textwrap.fill(self.verdict, 80)}\n"
            f"  LDS            {self.lds:5.2f}  (95% interval {low:.2f} to {high:.2f}; {len(self.effects)} "
            f"removals of {self.removed.mean():.0%} of the records)\n"
            f"  slope          {self.slope:5.2f}\n"
            f"  noise ceiling  {self.ceiling:5.2f}\n"
            f"  single         {self.single:5.2f}  (Spearman; {len(self.rows)} occurrences)\n"
            f"  clipped        {self.clipped:5.1%}"
        )


@checked
def check(
    run: Run,
    target: Target,
    scores: ArrayLike,
    *,
    removals: int = 40,
    fraction: float = 0.1,
    twins: int = 20,
    singles: int = 20,
    seed: int = 0,
    device: Device = "cpu",
    jobs: int | None = None,
) -> Check:
    """Test `scores`, one for each occurrence, against replays of `run`.

    It replays `removals` times without a random `fraction` of the records, repeats `twins` of those with
    jittered weights to measure the noise, and removes `singles` random occurrences one at a time.
    `device` and `jobs` are as for `replay_effect`.
    """
    values = as_scores(run, scores)
    require_count("removals", removals, least=8)
    require_count("twins", twins, least=0)
    require_count("singles", singles, least=0)
    if not 0 < fraction < 1:
        raise ValueError(f"fraction must lie strictly between 0 and 1, not {fraction!r}.")
    require_count("seed", seed, least=0)
    Replayer(run, None, run.update.policy.dtype, device).require_faithful()
    random = np.random.default_rng([2, seed])  # apart from the stream of sgdi's own removals
    records = run.first_records[-1]
    one = np.arange(records) < max(1, round(fraction * records))
    removed = random.permuted(np.tile(one, (removals, 1)), axis=1)
    jittered = ~removed[:twins] + JITTER * random.standard_normal(removed[:twins].shape, np.float32)
    weights = np.concatenate([~removed, jittered])[:, run.record_of]
    effects, twin_effects = np.split(
        replay_effect(run, target, weights, device=device, jobs=jobs), [removals]
    )
    rows = random.choice(len(values), min(singles, len(values)), replace=False)
    row_effects = replay_loo(run, target, rows, device=device, jobs=jobs) if singles else np.zeros(0)
    clipped = float((overshoot(run, device=device) > 0).mean())
    return Check(run, values, removed, effects, twin_effects, rows, row_effects, clipped)
