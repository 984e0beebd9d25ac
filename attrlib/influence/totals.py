"""Scores added up by record, episode or rollout. To first order, the effects of removals add."""

from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from attrlib.arguments import checked
from attrlib.training import Run
from attrlib.training.checks import require_count


@checked
def total(
    run: Run, scores: ArrayLike, by: Literal["record", "episode", "rollout"] = "record"
) -> pd.DataFrame:
    """`run.records`, `run.episodes` or a row a rollout, with its occurrences' summed `score`."""
    records = run.records
    records["score"] = np.bincount(run.record_of, as_scores(run, scores), minlength=len(records))
    if by == "record":
        return records
    sums = records.groupby(by)[["score"]].sum()
    return run.episodes.join(sums) if by == "episode" else sums


@checked
def top_episodes(run: Run, scores: ArrayLike, count: int = 5) -> pd.DataFrame:
    """The `count` episodes with the highest scores and the `count` with the lowest, most helpful first.

    The env index, the time step at the episode's end, the length and the raw return identify each in a log.
    """
    require_count("count", count)
    table = total(run, scores, "episode").sort_values("score", ascending=False)
    return table if len(table) <= 2 * count else pd.concat([table.head(count), table.tail(count)])


def as_scores(run: Run, scores: ArrayLike) -> np.ndarray:
    """`scores` as one finite number for each occurrence of the run."""
    values = np.asarray(scores, dtype=np.float64)
    if values.shape != (run.offsets[-1],):
        raise ValueError(
            f"scores must have shape ({run.offsets[-1]},), one for each occurrence, not {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"The score of row {np.flatnonzero(~np.isfinite(values))[0]} is NaN or infinite.")
    return values
