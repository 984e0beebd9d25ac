"""How much of a linear model's one-step error a polynomial in the state and the input explains.

``points`` and ``errors`` have a row for each sampled transition, and ``owners`` gives each row's run.
"""

from itertools import combinations_with_replacement

import numpy as np

from attrlib.lqr.data import Array, Mask, Runs

FOLDS = 10


def explain(points: Array, errors: Array, owners: Runs, trusted: Mask, floor: Array) -> tuple[Array, Mask]:
    """The share of each state's error that curvature explains, and the runs for which it explains most."""
    size, features = points.shape[1], _features(points, limit=min(100, len(points) // 10))
    linear, *fits = (
        _unexplained(features[:, :width], errors, owners, trusted) + floor
        for width in (1 + size, 1 + 3 * size, None)
    )
    curved = np.array(fits)
    pooled, typical = (
        curved[:, trusted].sum(axis=1) / linear[trusted].sum(axis=0),
        np.median((curved / linear)[:, trusted], axis=1),
    )
    scale = np.median(linear[trusted], axis=0)
    explained = (curved / scale).max(axis=2).min(axis=0) < 0.5 * (linear / scale).max(axis=1)
    share = 1 - np.minimum(pooled, typical).min(axis=0)
    chance = 15 * size / len(points)  # among few points, noise gives as much
    return np.where(share > chance, share, 0), explained


def _features(points: Array, limit: int) -> Array:
    """Monomials up to the cubic: powers of one variable first, then products, as many as the limit allows."""
    z = (points - np.median(points, axis=0)) / (points.std(axis=0) + 1e-300)
    size = z.shape[1]
    terms: list[tuple[int, ...]] = [(i,) * degree for degree in (1, 2, 3) for i in range(size)]
    for degree in (2, 3) if size < 20 else ():
        terms += [term for term in combinations_with_replacement(range(size), degree) if len(set(term)) > 1]
    return np.column_stack(
        [np.ones(len(z)), *(z[:, term].prod(axis=1) for term in terms[: max(limit, size)])]
    )


def _unexplained(features: Array, errors: Array, owners: Runs, teachers: Mask) -> Array:
    """Each run's squared errors, by state, after a regression learned from other runs among ``teachers``."""
    folds, left = owners % FOLDS, np.empty_like(errors)
    taught = [teachers[owners] & (folds == fold) for fold in range(FOLDS)]
    grams = np.array([features[rows].T @ np.hstack([features[rows], errors[rows]]) for rows in taught])
    width = features.shape[1]
    for fold in range(FOLDS):
        rest, rows = grams.sum(axis=0) - grams[fold], folds == fold
        left[rows] = errors[rows] - features[rows] @ np.linalg.solve(
            rest[:, :width] + 1e-3 * np.eye(width), rest[:, width:]
        )
    return _mean_by_run(left**2, owners, len(teachers))


def _mean_by_run(values: Array, owners: Runs, runs: int) -> Array:
    sums = np.column_stack([np.bincount(owners, column, runs) for column in values.T])
    return sums / np.bincount(owners, minlength=runs).clip(1)[:, None]
