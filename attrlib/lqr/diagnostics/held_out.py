"""How well the other runs predict each run, from the moments of one fit.

Two masks over the runs recur: ``moving`` marks those in which some state changes, and ``core`` those that
the fit may learn from. ``floor`` is each measured state's squared error that counts as mere rounding.
"""

import numpy as np

from attrlib.lqr.data import Array, Mask
from attrlib.lqr.diagnostics.forecast import Predictor
from attrlib.lqr.fit import regressors
from attrlib.lqr.model import Model

MIN_RUNS = 4  # with fewer there is no majority to disagree with
RAISED = 1.25


def solve(gram: Array, right: Array) -> Array:
    """``gram⁻¹ right``, with a trace of ridge for directions that these runs do not excite."""
    return np.linalg.solve(gram + 1e-13 * (1 + gram) * np.eye(gram.shape[-1]), right)


def rounding(model: Model) -> Array:
    """Each measured state's squared error that is too small to count."""
    return 1e-10 * np.diag(model.spread[1])[: model.data.outputs] + 1e-100


def log_spread(ratio: Array) -> float:
    """A robust standard deviation of the logarithms, from their median absolute deviation."""
    logs = np.log(ratio[ratio > 0])
    return float(1.4826 * np.median(np.abs(logs - np.median(logs)))) if len(logs) else 0.0


def stands_out(ratio: Array, limit: float | Array, moving: Mask, deviations: int = 4) -> Mask:
    """Past the limit, and either so many robust deviations from the median on a log scale, or past 20."""
    return (ratio > limit) & (ratio > np.exp(min(deviations * log_spread(ratio[moving]), 3)))


def _rss(moments: Array, p: int, n: int) -> Array:
    """The residuals' summed outer products, for the first n states, in the best fit to these moments."""
    G, C = moments[..., :p, :p], moments[..., :p, p : p + n]
    return moments[..., p : p + n, p : p + n] - C.mT @ solve(G, C)


def _growth(model: Model, core: Mask, floor: Array) -> tuple[Array, Array, float]:
    """How `_rss` grows as each run joins the rest; the noise's whitener, and its degrees of freedom."""
    p, n = model.p, model.data.outputs
    moments = model.moments[:, : p + n, : p + n]
    total, sign = moments[core].sum(axis=0), np.where(core, -1.0, 1.0)[:, None, None]
    base, spare = _rss(total, p, n), max(1.0, float(model.counts[core].sum() - p))
    noise = base / spare + np.diag(floor + 1e-13 * np.diag(total)[p:])
    return sign * (_rss(total + sign * moments, p, n) - base), np.linalg.inv(np.linalg.cholesky(noise)), spare


def conflict(model: Model, core: Mask, floor: Array) -> Array:
    """What it costs to fit each run and the others with one model and not two, which is Chow's statistic."""
    growth, white, _ = _growth(model, core, floor)
    return np.einsum("kii->k", white @ (growth - _rss(model.moments, model.p, len(white))) @ white.T)


def _residuals(model: Model, core: Mask, moving: Mask, floor: Array) -> tuple[Array, Array]:
    """Each run's one-step error against the others in ``core``, and its limit by chance.

    The error is the growth of the residual sum of squares when the run joins the others. That discounts
    what they cannot know, so a run is not blamed for exploring. It is taken in the run's worst direction.
    """
    counts, n = model.counts, model.data.outputs
    growth, white, spare = _growth(model, core, floor)
    largest = np.linalg.eigvalsh(white @ growth @ white.T)[:, -1].clip(0)
    expected = np.sqrt(counts) + np.sqrt(n)  # the largest singular value of pure noise
    score = np.sqrt(largest) / expected
    typical = max(np.median(score[moving]), 0.3)
    # Chance allows three deviations more, and more again if few samples estimate the noise.
    chance = (1 + 3 / expected) / max(1 - np.sqrt(n / spare), 1e-3) * max(1, 0.8 / typical)
    return score / typical, chance


def residuals(model: Model, core: Mask, moving: Mask, floor: Array) -> tuple[Array, Array]:
    """`_residuals` by least trimmed squares over runs, so that faults cannot hide each other."""
    residual, chance = _residuals(model, core, moving, floor)
    for trimming in (True, True, True, False, False) if moving.sum() >= MIN_RUNS else ():
        best = residual <= np.quantile(residual[moving], 0.6, method="higher")
        core, before = moving & (best if trimming else ~stands_out(residual, RAISED, moving)), core
        if (core != before).any():
            residual, chance = _residuals(model, core, moving, floor)
    return residual, chance


def scores(model: Model) -> Array:
    """The held-out residual of each run of a fit, as a multiple of the median run's."""
    everyone = np.ones(len(model.data), dtype=bool)
    return residuals(model, everyone, everyone, rounding(model))[0]


def predictors(model: Model, core: Mask) -> tuple[Predictor, Array]:
    """For each run, the model that the other runs in ``core`` give, and how unsure they are of that run.

    The doubt is the mean of ``φᵀ G⁻¹ φ`` over the run: the variance of their prediction, in units of the
    noise's.
    """
    p, data, size = model.p, model.data, len(model.origin)
    others = model.moments[core].sum(axis=0) - core[:, None, None] * model.moments
    solved = solve(
        others[:, :p, :p],
        np.concatenate([others[:, :p, p : p + data.outputs], model.moments[:, :p, :p]], axis=2),
    )
    theta = (
        model.basis[: size + 1, :p] @ solved[..., : data.outputs]
        - model.basis[: size + 1, p : p + data.outputs]
    )
    theta[:, -1] += model.origin[: data.outputs] - model.origin @ theta[:, :-1]
    free = regressors(data)
    taps = np.array(data.measured().taps(data.lags, data.delay))[free]
    doubt = np.einsum("kii->k", solved[..., data.outputs :]).clip(0) / model.counts.clip(1)
    return Predictor(taps, theta[:, [*free, size]]), doubt
