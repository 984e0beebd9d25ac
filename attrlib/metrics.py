"""How well estimates agree with the truth, and how sure we can be of that.

Every function takes one-dimensional sequences of finite numbers, of equal length. A statistic that the data
leave undefined, such as a correlation with a constant, is NaN.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from attrlib.arguments import checked, generator


@checked
def pearson(estimate: ArrayLike, truth: ArrayLike) -> float:
    """Return the linear correlation, which ignores the scale and offset of the estimates."""
    x, y = _vectors(estimate=estimate, truth=truth)
    if np.ptp(x) == 0 or np.ptp(y) == 0:
        return math.nan
    x, y = x - x.mean(), y - y.mean()
    return float(np.clip((x / _norm(x)) @ (y / _norm(y)), -1, 1))


@checked
def spearman(estimate: ArrayLike, truth: ArrayLike) -> float:
    """Return the correlation of the ranks. Tied values share their mean rank."""
    x, y = _vectors(estimate=estimate, truth=truth)
    return pearson(_ranks(x), _ranks(y))


@checked
def relative_error(estimate: ArrayLike, truth: ArrayLike) -> float:
    """Return ‖estimate − truth‖ / ‖truth‖: 0 for exact estimates, and 1 for predicting no effect at all."""
    x, y = _vectors(estimate=estimate, truth=truth)
    return _norm(x - y) / _norm(y) if y.any() else math.nan


@checked
def slope(estimate: ArrayLike, truth: ArrayLike) -> float:
    """Return the least-squares b in estimate ≈ b · truth. Below 1, the estimates are too small."""
    x, y = _vectors(estimate=estimate, truth=truth)
    return float(x @ (y / _norm(y))) / _norm(y) if y.any() else math.nan


@checked
def auroc(scores: ArrayLike, labels: ArrayLike) -> float:
    """Return the chance that an item labelled true outscores one labelled false. A tie counts as half."""
    x, y = _vectors(scores=scores, labels=labels)
    if not np.isin(y, (0, 1)).all():
        raise ValueError("labels must be true or false (1 or 0); compare them with the positive class first.")
    positives, negatives = y.sum(), (1 - y).sum()
    if not positives or not negatives:
        return math.nan
    return float((_ranks(x) @ y - positives * (positives + 1) / 2) / (positives * negatives))


@checked
def bootstrap(
    statistic: Callable[..., float],
    *arrays: ArrayLike,
    seed: int = 0,
    resamples: int = 2000,
    confidence: float = 0.95,
) -> tuple[float, float]:
    """Return the percentile interval ``(low, high)`` of ``statistic(*arrays)``.

    The arrays are resampled together along their first axis, so pairs stay pairs. Resamples on which the
    statistic is undefined are left out.
    """
    data = [np.asarray(array) for array in arrays]
    lengths = {len(array) if array.ndim else 0 for array in data}
    if len(lengths) != 1 or min(lengths) < 2:
        raise ValueError(f"Give arrays of one length, at least 2; the lengths are {sorted(lengths)}.")
    if not 0 < confidence < 1 or resamples < 1:
        raise ValueError(f"Give 0 < confidence < 1 and resamples >= 1, not {confidence} and {resamples}.")
    rng, n = generator(seed), lengths.pop()
    draws = (rng.integers(n, size=n) for _ in range(resamples))
    values = np.array([statistic(*(array[rows] for array in data)) for rows in draws], dtype=float)
    if np.isnan(values).all():
        return math.nan, math.nan
    low, high = np.nanquantile(values, [(1 - confidence) / 2, (1 + confidence) / 2])
    return float(low), float(high)


def _vectors(**named: ArrayLike) -> list[np.ndarray]:
    vectors = [np.asarray(values, dtype=float) for values in named.values()]
    shapes = [vector.shape for vector in vectors]
    if len(set(shapes)) > 1 or vectors[0].ndim != 1 or not vectors[0].size:
        raise ValueError(f"{' and '.join(named)} must be non-empty vectors of one length, not {shapes}.")
    for name, vector in zip(named, vectors, strict=True):
        if not np.isfinite(vector).all():
            first = np.flatnonzero(~np.isfinite(vector))[0]
            raise ValueError(f"{name}[{first}] is {vector[first]}; drop such entries from both vectors.")
    return vectors


def _norm(x: np.ndarray) -> float:
    return float(np.hypot.reduce(x, initial=0.0))  # squaring would overflow on a diverged estimate


def _ranks(x: np.ndarray) -> np.ndarray:
    # scipy.stats.rankdata does the same, but is slow to import, and a bootstrap calls this very often.
    _, group, counts = np.unique(x, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[group]
