"""How well the other runs predict each run, one step ahead and many.

Two masks over the runs recur: ``moving`` marks those in which some state changes, and ``core`` those that
the fit may learn from. ``floor`` is each measured state's squared error that counts as mere rounding.
"""

import numpy as np

from attrlib.lqr.data import Array, Mask, Runs
from attrlib.lqr.model import Model

SAMPLE_ROWS = 20_000


def _solve(moments: Array, p: int) -> Array:
    """Least squares from moments, with a trace of ridge for directions that these runs do not excite."""
    gram = moments[..., :p, :p]
    return np.linalg.solve(gram + 1e-13 * (1 + gram) * np.eye(p), moments[..., :p, p:])


def residuals(model: Model, core: Mask, moving: Mask, floor: Array) -> tuple[Array, Array, Array]:
    """Each run's one-step error against the others in ``core``, its limit by chance, and the noise.

    The error is the growth of the residual sum of squares when the run joins the others. That discounts
    what they cannot know, so a run is not blamed for exploring. It is taken in the run's worst direction.
    """
    p, n, counts = model.p, model.data.outputs, model.counts
    moments = model.moments[:, : p + n, : p + n]
    total, sign = moments[core].sum(axis=0), np.where(core, -1.0, 1.0)[:, None, None]
    base, other = (M[..., p:, p:] - M[..., p:, :p] @ _solve(M, p) for M in (total, total + sign * moments))
    spare = max(1, counts[core].sum() - p)
    noise = base / spare + np.diag(floor + 1e-13 * np.diag(total)[p:])
    white = np.linalg.inv(np.linalg.cholesky(noise))
    largest = np.linalg.eigvalsh(white @ (sign * (other - base)) @ white.T)[:, -1].clip(0)
    expected = np.sqrt(counts) + np.sqrt(n)  # the largest singular value of pure noise
    score = np.sqrt(largest) / expected
    typical = max(np.median(score[moving]), 0.3)
    # Chance allows three deviations more, and more again if few samples estimate the noise.
    chance = (1 + 3 / expected) / max(1 - np.sqrt(n / spare), 1e-3) * max(1, 0.8 / typical)
    return score / typical, chance, noise


def coefficients(model: Model, core: Mask) -> Array:
    """For each run, the coefficients of ``[x, u, 1]`` that the other runs in ``core`` give."""
    p, size = model.p, len(model.origin)
    total = model.moments[core].sum(axis=0)
    # A run keeps a hundredth of its weight, which matters only in directions that no other run excites.
    shift = _solve(total - np.where(core, 0.99, 0)[:, None, None] * model.moments, p)
    return model.basis[: size + 1, :p] @ shift - model.basis[: size + 1, p:]


def forecast(model: Model, theta: Array, steps: int) -> tuple[Array, Array, Array, Array, Runs]:
    """Each run's mean squared error ``steps`` ahead under its own ``theta``, and a sample of transitions.

    The sample gives each one's (x, u), its one-step error, the error of the step before, and its run.
    """
    n, size, outputs = model.data.n, len(model.origin), model.data.outputs
    squares, samples = np.full((len(theta), outputs), np.nan), []
    for runs, rows in model.data.blocks(model.origin):
        length, real = rows.shape[1], rows[..., size] > 0
        if length >= steps:
            starts = np.unique(np.linspace(0, length - steps, 64).astype(int))
            x, whole = rows[:, starts, :n], real[:, starts]
            for t in range(steps):
                x = np.concatenate([x, rows[:, starts + t, n : size + 1]], axis=2) @ theta[runs]
                whole &= real[:, starts + t]
            miss = (x - rows[:, starts + steps - 1, size + 1 :])[..., :outputs] * whole[..., None]
            count = np.where(whole.any(axis=1), whole.sum(axis=1), np.nan)
            squares[runs] = (miss**2).sum(axis=1) / count[:, None]
        at = np.unique(
            np.linspace(0, length - 1, max(20, int(length * SAMPLE_ROWS / model.counts.sum()))).astype(int)
        )
        now, before = (
            (rows[:, t, size + 1 :] - rows[:, t, : size + 1] @ theta[runs])[..., :outputs]
            for t in (at, at - 1)
        )
        before[:, at == 0], used = 0, real[:, at]
        owner = np.broadcast_to(runs[:, None], used.shape)
        samples.append((rows[:, at, :size][used] + model.origin, now[used], before[used], owner[used]))
    points, errors, previous, owners = map(np.concatenate, zip(*samples, strict=True))
    return squares, points, errors, previous, owners


def horizon(model: Model, A: Array, moving: Mask) -> int:
    """A third of a typical unbroken stretch, at most 100 steps, and so short that errors at most triple."""
    pieces = [
        1 + np.count_nonzero(np.diff(np.isnan(x[1:].sum(axis=1) + u.sum(axis=1)))) // 2
        for x, u in zip(model.data.states, model.data.inputs, strict=True)
    ]
    growth = np.log(max(np.abs(np.linalg.eigvals(A)).max(), 1.001))
    return int(max(1, min(np.median((model.counts / pieces)[moving]) / 3, 100, np.log(3) / growth)))
