"""Least-squares identification, and the refusal of data that do not determine the model."""

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from attrlib.arguments import checked
from attrlib.lqr.data import Array, Trajectories
from attrlib.lqr.model import Model, gram, moments_by_run

MAX_MOMENTS = 500_000_000


class Unidentifiable(ValueError):
    """The data do not determine A and B."""


@checked
def fit(data: Trajectories, *, intercept: bool = True, ridge: float = 0.0) -> Model:
    """Minimise ``Σ ‖x' - A x - B u - c‖² + ridge · (‖A‖² + ‖B‖²)`` over every transition.

    Without ridge, data that do not determine A and B raise `Unidentifiable`, which names the cause.
    """
    if not 0 <= ridge < np.inf:
        raise ValueError(f"ridge must be zero or a positive number, not {ridge}.")
    n, size, free = data.n, len(data.columns), regressors(data)
    p, width = len(free) + intercept, size + 1 + n
    if len(data) * width**2 > MAX_MOMENTS:
        raise ValueError(f"{data} is past the limit of {MAX_MOMENTS // width**2:,} runs. Use longer runs.")
    origin = np.zeros(size)
    if intercept:  # measuring from a real sample keeps large offsets out of the sums
        origin = next((row[:size] for _, b in data.blocks() for row in b[b[..., size] > 0][:1]), origin)
    basis = np.eye(width)[:, [*free, *[size] * intercept, *range(size + 1, width)]]
    if data.delay:  # an input that waits its turn only moves down the state, and no regressor says so
        first = n - data.m * (data.lags + data.delay)
        for i, source in enumerate([*range(n, n + data.m), *range(first, first + data.m * (data.delay - 1))]):
            basis[source, p + first + i] = -1
    penalty = np.sqrt(ridge) * np.eye(size, width)
    # Up to three passes read the blocks, so keep them if they are small enough.
    kept = list(data.blocks(origin)) if sum(map(len, data.inputs)) * width < 2e7 else None

    raw = np.zeros((width, width))
    for _, rows in kept or data.blocks(origin):
        raw += gram(rows.reshape(-1, width))
    if raw[size, size] < (1 if ridge else p):
        raise Unidentifiable(
            f"Too few samples in {_source(data)}: {raw[size, size]:.0f} complete transitions cannot "
            f"determine {p} coefficients for each state. Record more, or use fewer columns."
        )
    mean = intercept * raw[size, :size] / raw[size, size]
    spread = origin + mean, raw[:size, :size] / raw[size, size] - np.outer(mean, mean)
    precision = None if ridge else _require_variation(data, spread[1], origin, free)
    # Cholesky QR. Where the condition number is large, a second pass removes the error of squaring it.
    basis = basis @ _orthogonalise(basis.T @ (raw + gram(penalty)) @ basis, p)
    if np.diag(raw) @ (basis[:, :p] ** 2).sum(axis=1) > 1e3:
        again = sum(gram(rows.reshape(-1, width) @ basis) for _, rows in kept or data.blocks(origin))
        basis = basis @ _orthogonalise(again + gram(penalty @ basis), p)

    model = Model(
        data, bool(intercept), ridge, origin, basis, spread, *moments_by_run(data, origin, basis, kept)
    )
    if precision is not None and data.outputs < n:  # a smooth input follows from its own lags, and may
        fit(data.measured(), intercept=intercept)
    elif precision is not None:
        _require_excitation(model, precision)
    return model


def regressors(data: Trajectories) -> list[int]:
    """The columns on which the next state may depend: all but the inputs that a delay still holds back."""
    first = data.n - data.m * (data.lags + data.delay)
    waiting = {*range(data.n, data.n + data.m), *range(first, first + data.m * (data.delay - 1))}
    return [j for j in range(len(data.columns)) if not (data.delay and j in waiting)]


def _orthogonalise(moments: Array, p: int) -> Array:
    """The change of basis that whitens the first p columns and regresses them out of the rest."""
    lower, step = np.linalg.cholesky(moments[:p, :p]), np.eye(len(moments))
    step[:p, :p] = solve_triangular(lower, np.eye(p), lower=True).T
    step[:p, p:] = -cho_solve((lower, True), moments[:p, p:])
    return step


def _source(data: Trajectories) -> str:
    return data.names[0] + (f" and the {len(data) - 1} other runs" if len(data) > 1 else "")


def _require_variation(data: Trajectories, covariance: Array, origin: Array, free: list[int]) -> Array:
    """Refuse constant and exactly collinear columns. Returns the inverse of their correlation matrix."""
    scale = np.sqrt(np.diag(covariance).clip(0))
    for j in np.flatnonzero(scale <= 1e-13 * np.abs(origin)):
        raise Unidentifiable(
            f"The {'state' if j < data.n else 'input'} {data.columns[j]} is constant ({origin[j]:g}) in "
            f"{_source(data)}, so its effect cannot be learned. Leave it out, or add a run in which it "
            "varies."
        )
    precision, among = np.zeros_like(covariance), np.ix_(free, free)
    values, vectors = np.linalg.eigh((covariance / np.outer(scale, scale))[among])
    precision[among] = vectors / values.clip(1e-15) @ vectors.T
    if np.diag(precision).max() > 1e12:  # blame the last column involved, which is an input if any is
        raise _dependent(data, precision, np.flatnonzero(np.diag(precision) > 1e8).tolist()[-1])
    return precision


def _require_excitation(model: Model, precision: Array) -> None:
    """Refuse an input that is collinear but for rounding or a trace of noise, as logged feedback is."""
    n, count = model.data.n, model.counts.sum()
    free = (
        np.diag(precision)[n : n + model.data.m] ** -0.5
    )  # the part of each input's deviation that nothing else explains
    noise = np.diag(model.noise) + 1e-20 * np.diag(model.spread[1])[:n]
    t_squared = (model.B**2 / noise[:, None]).sum(axis=0) / (model.whitener[n:] ** 2).sum(axis=1)
    for j in np.flatnonzero((free < 0.05) & (t_squared < 100) | (free < 0.01) & (t_squared < 10 * count)):
        raise _dependent(model.data, precision, n + j)


def _dependent(data: Trajectories, precision: Array, j: int) -> Unidentifiable:
    """The error that names column j and the columns from which it follows."""
    weights = np.abs(precision[j]) * (np.arange(len(precision)) != j)
    partners = np.flatnonzero(weights > 0.02 * weights.max())
    cause = (
        f"{data.columns[j]} follows from {', '.join(data.columns[i] for i in partners)} in {_source(data)}"
    )
    if j >= data.n and partners[0] < data.n:
        return Unidentifiable(
            f"The input {cause}: this is closed-loop data with no excitation, which cannot tell A from B. "
            "Add a random signal (dither) to the input, or add runs under another gain."
        )
    return Unidentifiable(f"Collinear columns: {cause}. Leave one out, or add a run that moves them apart.")
