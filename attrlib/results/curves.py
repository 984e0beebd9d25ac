"""Statistics of learning curves: a row a run, means over seeds, and paired differences.

A table of curves has a row for each evaluation, with ``seed``, ``env_steps`` and ``mean_return``.
"""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from attrlib.arguments import checked


class Interval(NamedTuple):
    """A mean over ``n`` seeds and its 95% interval. ``f"{it:.1f}"`` gives ``2.0 (1.5 to 2.5)``."""

    mean: float
    low: float
    high: float
    n: int

    @property
    def sign(self) -> int:
        """1 if the interval lies above zero, −1 if it lies below, and otherwise 0."""
        return (self.low > 0) - (self.high < 0)

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}} ({self.low:{spec}} to {self.high:{spec}})".replace("-", "−")


@checked
def runs(
    curves: pd.DataFrame,
    by: str | Sequence[str] = ("env", "method"),
    threshold: float | Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """Return a row for each run, which the columns ``by`` and ``seed`` identify.

    ``auc`` is the area under the curve over its length: the mean return, where each evaluation stands for
    the env steps since the one before. ``final_return``, ``seconds`` and ``diverged`` are copied if the table
    has them; by default, the final return is the last evaluation.

    A ``threshold`` is one return, or one for each ``env``. It adds ``reached``, and ``steps``: the env steps
    at the first evaluation that is as high, or the whole budget if none is. So a mean of ``steps`` is only a
    lower bound on the time to the threshold, unless every run has ``reached`` it. Report the two together.
    A run may fall back, so ``stayed`` and ``steps_to_stay`` say the same of getting there for good.
    """
    keys, rows = _checked(curves, by), []
    if isinstance(threshold, Mapping):
        envs = curves["env"].unique().tolist() if "env" in curves else []
        if not envs or not all(isinstance(threshold.get(env), Real) for env in envs):
            raise ValueError(f"threshold needs a number for each value of the column env, {envs}.")
    for key, run in curves.sort_values("env_steps").groupby(keys, dropna=False):
        steps, returns, last = run["env_steps"].to_numpy(), run["mean_return"].to_numpy(), run.iloc[-1]
        row = dict(zip(keys, key, strict=True))
        row["auc"] = np.average(returns, weights=np.diff(steps, prepend=0))
        row["final_return"] = last.get("final_return", returns[-1])
        if threshold is not None:
            above = returns >= (threshold[last["env"]] if isinstance(threshold, Mapping) else threshold)
            for_good = np.logical_and.accumulate(above[::-1])[::-1]
            for time, event, mask in [("steps", "reached", above), ("steps_to_stay", "stayed", for_good)]:
                row |= {time: steps[mask.argmax() if mask.any() else -1], event: mask.any()}
        if "seconds" in run:
            row["seconds"] = last["seconds"]
        if "diverged" in run:
            row["diverged"] = run["diverged"].eq(True).any()  # joined tables leave gaps in the column
        rows.append(row)
    return pd.DataFrame(rows)


@checked
def bands(curves: pd.DataFrame, by: str = "method") -> pd.DataFrame:
    """Return the ``mean`` return over seeds and its standard ``error``, by ``by`` and ``env_steps``.

    Groups keep the order in which they first appear. One seed has no standard error, so it is NaN.
    """
    _checked(curves, [by])
    groups = curves.groupby([by, "env_steps"], sort=False)["mean_return"]
    return groups.agg(mean="mean", error="sem").reset_index()


@checked
def interval(values: ArrayLike) -> Interval:
    """Return the mean with Student's t interval. With few seeds, a bootstrap would be too narrow."""
    x = np.asarray(values, dtype=float)
    if x.ndim != 1 or not x.size or not np.isfinite(x).all():
        raise ValueError("values must be a non-empty vector of finite numbers, one for each seed.")
    mean, n = float(x.mean()), len(x)
    half = float(stdtrit(n - 1, 0.975) * x.std(ddof=1) / math.sqrt(n)) if n > 1 else math.inf
    return Interval(mean, mean - half, mean + half, n)


@checked
def paired(table: pd.DataFrame, first: Any, second: Any, column: str = "auc", by: str = "method") -> Interval:
    """Return ``first`` minus ``second``, two values of the column ``by``, over the seeds that both have.

    ``table`` is what `runs` returns, for one env.
    """
    _require(table, [by, "seed", column])
    if table[column].dtype.kind not in "biuf":
        raise ValueError(f"column must name a column of numbers, not {column!r}.")
    if not (np.isscalar(first) and np.isscalar(second)):
        raise ValueError(f"first and second must each be one value of {by}, not {first!r} and {second!r}.")
    sides = [table[table[by] == name].set_index("seed")[column] for name in (first, second)]
    if any(side.index.has_duplicates for side in sides):
        raise ValueError(f"A seed has several runs with the same {by}. Select one env and one setting first.")
    shared = sides[0].index.intersection(sides[1].index)
    if shared.empty:
        raise ValueError(f"{first!r} and {second!r} share no seed. {by} has {table[by].unique().tolist()}.")
    return interval(sides[0][shared].astype(float) - sides[1][shared].astype(float))


def _require(table: pd.DataFrame, columns: list[str]) -> None:
    if missing := [name for name in columns if name not in table]:
        raise ValueError(f"The rows lack the columns {missing}. Add them with `assign`, or name others.")


def _checked(curves: pd.DataFrame, by: Sequence[str]) -> list[str]:
    """The columns that identify a run."""
    keys = [*([by] if isinstance(by, str) else by), "seed"]
    _require(curves, [*keys, "env_steps", "mean_return"])
    numbers = curves[["env_steps", "mean_return"]]
    if (
        curves.empty
        or any(x.kind not in "iuf" for x in numbers.dtypes)
        or not np.isfinite(numbers).all(axis=None)
    ):
        raise ValueError("The curves need at least one row, with finite env_steps and mean_return in each.")
    if curves.duplicated([*keys, "env_steps"]).any():
        raise ValueError(f"Several runs have the same {keys}. Select one env and setting, or change `by`.")
    return keys
