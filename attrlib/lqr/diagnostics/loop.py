"""What a control engineer looks at: poles, margins and a step response, and how they vary with the data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import matrix_balance, schur

from attrlib.lqr.data import Array

MAX_STEPS = 2000


@dataclass(frozen=True, eq=False, repr=False)
class Loop:
    """The saved gain on the model (first), and on the models without each of the runs that matter most.

    ``open_poles`` and ``closed_poles`` are (models, n), slowest first. ``open_step`` and ``closed_step``,
    (models, steps, outputs, inputs), answer a unit step that is added to each input. ``figures`` has a row
    for each time constant and margin: its ``value`` on the model, and its ``low`` and ``high`` over all these
    models. Times are in seconds, or in steps if the logs have no clock.
    """

    open_poles: np.ndarray
    closed_poles: np.ndarray
    open_step: Array
    closed_step: Array
    figures: pd.DataFrame


def poles(A: Array) -> np.ndarray:
    """The eigenvalues of each matrix, slowest first."""
    values = np.linalg.eigvals(A).astype(complex)
    return np.take_along_axis(values, np.argsort(-np.abs(values), axis=-1, kind="stable"), axis=-1)


def time_constant(pole: np.ndarray) -> Array:
    """The steps in which a pole's mode shrinks by a factor of e. Negative if it grows."""
    with np.errstate(divide="ignore"):
        return -1 / np.log(np.abs(pole))


def _crossings(omega: Array, T: np.ndarray, level: Array) -> tuple[Array, np.ndarray]:
    """The frequencies at which ``level`` changes sign, and T there, by linear interpolation."""
    i = np.flatnonzero(level[:-1] * level[1:] < 0)
    share = level[i] / (level[i] - level[i + 1])
    return omega[i] + share * np.diff(omega)[i], T[i] + share * np.diff(T)[i]


def margins(A: Array, B: Array, K: Array) -> Array:
    """For each input, with the other loops closed: its least and greatest stable gain, and its phase
    (degrees) and delay (steps) margins. (m, 4), or NaN if the loop is unstable.

    With ``T = K (zI - A + BK)⁻¹ B`` and ``L = T / (1 - T)``, a gain g is marginal where ``T = 1 / (1 - g)``,
    and ``|L| = 1`` where T's real part is one half.
    """
    F, (scale, _) = matrix_balance(A - B @ K, permute=False, separate=True)
    U, Z = schur(F, output="complex")  # triangular, so that each frequency costs a back substitution
    if np.abs(np.diag(U)).max() >= 1:
        return np.full((len(K), 4), np.nan)
    slowest = min(1 - np.abs(np.diag(U)).max(), 0.1) / 30
    omega = np.unique(
        [0, *np.geomspace(slowest, np.pi, 200), *np.linspace(0, np.pi, 100), *abs(np.angle(np.diag(U)))]
    )
    z, found = np.exp(1j * omega), []
    for b, k in zip((Z.conj().T @ (B / scale[:, None])).T, K * scale @ Z, strict=True):
        x = np.empty((len(U), len(z)), dtype=complex)
        for i in reversed(range(len(U))):
            x[i] = (b[i] + U[i, i + 1 :] @ x[i + 1 :]) / (z - U[i, i])
        T = k @ x
        real = np.append(_crossings(omega, T, T.imag)[1], T[[0, -1]]).real
        gains = 1 - 1 / real[real != 0]
        at, unit = _crossings(omega, T, T.real - 0.5)
        lag = np.angle(-unit / (1 - unit))  # the lag that takes L to -1
        found.append([
            gains[gains < 1].max(initial=0), gains[gains > 1].min(initial=np.inf),
            np.degrees(np.abs(lag)).min(initial=np.inf), (lag % (2 * np.pi) / at).min(initial=np.inf),
        ])  # fmt: skip
    return np.array(found)


def _step(A: Array, B: Array, steps: int, outputs: int) -> Array:
    """``Σ Aᵗ B``, for the first outputs, by doubling the number of steps that are known."""
    pulses, power = B[:, None], A[:, None]
    with np.errstate(all="ignore"):
        while pulses.shape[1] < steps:
            pulses, power = np.concatenate([pulses, power @ pulses], axis=1), power @ power
        response = np.cumsum(pulses[:, : steps - 1, :outputs], axis=1)
    return np.concatenate([0 * response[:, :1], response], axis=1)


def analyse(A: Array, B: Array, K: Array, outputs: int, inputs: list[str], dt: float) -> Loop:
    """The loop under the gain K, for stacks of A and B of which the first is the model."""
    opened, closed = poles(A), poles(A - B @ K)
    slow = time_constant(closed[0, 0])
    steps = int(np.clip(6 * slow, 20, min(MAX_STEPS, max(20, 2e6 // B.size))))
    figures = {
        "open-loop time constant": dt * time_constant(opened[:, 0]),
        "closed-loop time constant": dt * time_constant(closed[:, 0]),
    }
    found = np.array([margins(a, b, K) for a, b in zip(A, B, strict=True)]) * [1, 1, 1, dt]
    for j, name in enumerate(inputs):
        for i, margin in enumerate(["lower gain", "upper gain", "phase", "delay"]):
            figures[f"{margin} margin at {name}"] = found[:, j, i]
    table = pd.DataFrame(
        [(v[0], v.min(), v.max()) for v in figures.values()], list(figures), ["value", "low", "high"]
    )
    return Loop(opened, closed, _step(A, B, steps, outputs), _step(A - B @ K, B, steps, outputs), table)
