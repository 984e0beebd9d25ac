"""What the data leave uncertain, and which experiment would cure most of it."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from attrlib.arguments import checked
from attrlib.lqr.costs import Objective
from attrlib.lqr.data import Array
from attrlib.lqr.model import Model, gram
from attrlib.lqr.riccati import is_stable, lyapunov

MAX_STEPS, PROBES, CANDIDATES = 2000, 64, 100


@checked
def coverage(model: Model) -> pd.DataFrame:
    """The principal directions of the measured states and the inputs, weakest first.

    Each signal is in its own standard deviations, so ``excitation`` (the deviation along the direction)
    is 1 throughout when the signals move independently, and near 0 where they move only together.
    """
    data = model.data
    columns = [*range(data.outputs), *range(data.n, data.n + data.m)]
    covariance = model.spread[1][np.ix_(columns, columns)]
    values, vectors = np.linalg.eigh(covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance))))
    vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), range(len(columns))])
    index = pd.Index(np.sqrt(values.clip(0)), name="excitation")
    return pd.DataFrame(vectors.T, index=index, columns=[data.columns[j] for j in columns])


def regret_matrix(objective: Objective) -> Array:
    """The M for which the expected excess cost is ``Tr(M G⁻¹)``, where G is the whitened Gram matrix.

    A gain that is wrong by dK costs ``Tr(Λ dKᵀ (R + BᵀPB) dK)`` more than the best, with Λ the closed loop's
    summed state covariance. Least squares errs with covariance ``G⁻¹ ⊗ Σw``, and dK is linear in that error.
    """
    model, visits = objective.model, lyapunov(objective.F.T, objective.Sigma0)
    size, M = objective.K.size, np.zeros((model.p, model.p))
    # The cost is a sum of squares of linear functions of dK. Where they are many, mix them at random.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, size))
    probes = np.eye(size) if size <= PROBES else signs / np.sqrt(PROBES)
    cotangents = _root(objective.S) @ probes.reshape(-1, *objective.K.shape) @ _root(visits).T
    for some in np.array_split(cotangents, 1 + cotangents.size // 20_000):
        slopes = _root(model.noise).T @ objective.through_K(some) @ model.whitener
        M += gram(slopes.reshape(-1, model.p))
    return M


def _root(covariance: Array) -> Array:
    """An L with ``L Lᵀ = covariance``. Factoring the correlations keeps a state in small units."""
    scale = np.sqrt(np.diag(covariance).clip(0)) + 1e-100
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    return scale[:, None] * (vectors * np.sqrt(values.clip(0)) @ vectors.T)


def _fall(M: Array, information: Array) -> Array:
    """The fall in ``Tr(M G⁻¹)`` when each ``information`` is added to G, which is now the identity."""
    return np.trace(M) - np.einsum("kii->k", np.linalg.solve(np.eye(len(M)) + information, M[None]))


def _paths(model: Model, starts: Array, inputs: Array, K: Array) -> Array:
    """The noise-free (x, u) of each candidate under ``u = inputs - K x``, from the operating point."""
    paths, x, A, B = [], starts, model.A, model.B
    for planned in inputs.swapaxes(0, 1):
        u = planned - x @ K.T
        paths.append(np.hstack([x, u]))
        x = x @ A.T + u @ B.T
    return np.stack(paths, axis=1)


def _information(model: Model, paths: Array, K: Array) -> Array:
    """The whitened Gram matrix that each candidate is expected to add: its path, plus the noise about it."""
    size = len(model.origin)
    centre = np.concatenate([*model.operating_point, model.spread[0][len(model.whitener) :]]) - model.origin
    z = paths @ model.whitener + np.append(centre, 1) @ model.basis[: size + 1, : model.p]
    loop, now, total = model.A - model.B @ K, model.noise, 0 * model.A
    for _ in range(paths.shape[1] - 1):
        total, now = total + now, loop @ now @ loop.T + model.noise
    lift = np.hstack([np.eye(len(loop)), -K.T]) @ model.whitener
    return z.mT @ z + lift.T @ total @ lift


@checked
def expected_fall(
    model: Model,
    Q: ArrayLike,
    R: ArrayLike,
    starts: ArrayLike,
    inputs: ArrayLike,
    Sigma0: ArrayLike | None = None,
) -> Array:
    """The expected fall in excess cost from each candidate: ``starts`` (k, n), ``inputs`` (k, T, m).

    Excess cost is what the learned gain costs on the true plant, beyond the best gain.
    """
    starts, inputs = np.asarray(starts, dtype=float), np.asarray(inputs, dtype=float)
    if inputs.ndim != 3 or (*starts.shape, inputs.shape[2]) != (len(inputs), *model.B.shape):
        raise ValueError(f"starts must be (k, {model.data.n}) and inputs (k, T, {model.data.m}).")
    (x, u), K = model.operating_point, 0 * model.B.T
    information = _information(model, _paths(model, starts - x, inputs - u, K), K)
    return _fall(regret_matrix(Objective(model, Q, R, Sigma0)), information)


def next_experiments(objective: Objective, points: Array) -> tuple[float, pd.DataFrame]:
    """The expected excess cost, and candidate runs of the usual length, by the share that each removes.

    The candidates are square waves on each input, releases from a displaced state, and repeats of logged
    runs. The first two kinds start at the operating point, and are scaled to stay inside the range of
    ``points``, a sample of the measured (y, u).
    """
    model, data = objective.model, objective.model.data
    steps, point = min(int(np.median(model.counts)), MAX_STEPS), np.concatenate(model.operating_point)
    reach = np.sqrt(2 * np.diag(model.spread[1])[: len(point)])  # of a sinusoid with the logged variance
    points = points[:, [j for j, _ in data.measured().taps(data.lags, data.delay)][: len(point)]]
    room = np.minimum(points.max(axis=0) - point, point - points.min(axis=0)).clip(0.1 * reach)
    reach = np.maximum(reach, room / 2)  # for a signal that only a few runs move
    feedback = not is_stable(model.A)
    K = objective.K * feedback

    halves = [1 << i for i in range(max(1, steps.bit_length() - 1))]
    waves = [(j, half) for j in range(data.m) for half in halves]
    releases = range(data.n if data.outputs == data.n else 0)
    starts = np.zeros((len(waves) + len(releases), data.n))
    inputs = np.zeros((len(starts), steps, data.m))
    for i, (j, half) in enumerate(waves):
        inputs[i, :, j] = reach[data.n + j] * (-1.0) ** (np.arange(steps) // half)
    for j in releases:
        starts[len(waves) + j, j] = reach[j]
    paths = _paths(model, starts, inputs, K)
    shrink = 1 / (np.abs(paths) / room).max(axis=(1, 2)).clip(1)

    def span(count: int) -> str:
        return f"{count * data.dt:.4g} s" if data.dt else f"{count} step{'s' * (count > 1)}"

    loop = ", with the LQR gain in the loop" * feedback
    names = [
        f"switch {data.input_names[j]} by ±{size * reach[data.n + j]:.3g} about "
        f"{point[data.n + j]:.3g} every {span(half)}{loop}"
        for (j, half), size in zip(waves, shrink, strict=False)
    ]
    names += [
        f"release from {data.state_names[j]} = {point[j] + shrink[len(waves) + j] * reach[j]:.3g}{loop}"
        for j in releases
    ]
    names += [f"repeat {name}" for name in data.names]
    repeats = (
        model.moments[:, : model.p, : model.p] * np.minimum(1, steps / model.counts.clip(1))[:, None, None]
    )
    M = regret_matrix(objective)
    information = np.concatenate([_information(model, paths * shrink[:, None, None], K), repeats])
    first_order = np.einsum("kij,ij->k", information, M)
    best = np.sort(np.argsort(-first_order)[:CANDIDATES])
    names, fall = [names[i] for i in best], _fall(M, information[best])
    table = pd.DataFrame({"experiment": names, "length": span(steps), "fall": fall / (np.trace(M) or 1)})
    return float(np.trace(M)), table.sort_values("fall", ascending=False, kind="stable", ignore_index=True)
