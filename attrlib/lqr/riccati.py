"""LQR design, for one plant or for many that lie close to it. Every solution is verified."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import matrix_balance, solve_discrete_are

from attrlib.arguments import checked
from attrlib.lqr.data import Array, Mask

SQUARINGS = 36  # a pole within about 1e-10 of the unit circle does not count as stable


class Unstabilisable(ValueError):
    """The Riccati equation has no stabilising solution."""


class Design(NamedTuple):
    """The gain of ``u = -K x``, (m, n), and the cost matrix, (n, n): the cost from x is ``xᵀ P x``."""

    K: Array
    P: Array


def weight(value: ArrayLike, size: int, name: str) -> Array:
    """A positive semidefinite matrix from a number, a diagonal or a matrix that is symmetric to rounding."""
    matrix = np.asarray(value, dtype=float)
    if matrix.shape in ((), (1,), (size,)):
        matrix = np.eye(size) * matrix
    if matrix.shape != (size, size):
        raise ValueError(
            f"{name} has shape {matrix.shape}. Give one number, {size} "
            f"diagonal entries or a {size}×{size} matrix."
        )
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name} holds NaN or infinity. Give finite numbers.")
    scale = np.sqrt(np.abs(np.diag(matrix)))  # judge in the matrix's own units, so that small entries count
    scale[scale == 0] = scale.max() or 1
    unit = matrix / np.outer(scale, scale)
    if np.abs(unit - unit.T).max() > 1e-5:
        raise ValueError(f"{name} is not symmetric. Check its entries, or pass ({name} + {name}.T) / 2.")
    if np.linalg.eigvalsh(unit + unit.T)[0] < -1e-9:
        raise ValueError(f"{name} is indefinite or negative. It must be positive semidefinite.")
    return _symmetric(matrix)


def _size(matrices: Array) -> Array:
    """The Frobenius norm of each matrix."""
    return np.sqrt(np.einsum("...ij,...ij->...", matrices, matrices))


def is_stable(M: Array) -> Mask:
    """Whether each matrix has its eigenvalues inside the unit circle, and so a power of norm below 1."""
    stable = np.zeros(M.shape[:-2], dtype=bool)
    with np.errstate(all="ignore"):
        for _ in range(SQUARINGS // 2):
            M = M @ M
            M = M @ M
            stable |= _size(M) < 0.5
            if stable.all():
                break
    return stable


def lyapunov(M: Array, W: Array) -> Array:
    """Solve ``X = Mᵀ X M + W`` for stable M, doubling the terms of ``Σ (Mᵗ)ᵀ W Mᵗ``. Both may be stacks."""
    for _ in range(SQUARINGS + 6):
        W = W + M.mT @ W @ M
        M = M @ M
        if not (np.abs(M) > 1e-12).any():
            break
    return W


def _symmetric(M: Array) -> Array:
    return (M + M.mT) / 2


def _rough_lyapunov(M: Array) -> Callable[[Array], Array]:
    """`lyapunov` for one M and many W, well enough for a Newton step. For small plants, one product."""
    n = len(M)
    if n > 20:
        return lambda W: _symmetric(lyapunov(M, W))
    operator = lyapunov(M, _symmetric(np.eye(n * n).reshape(-1, n, n))).reshape(n * n, -1).astype(np.float32)
    return lambda W: _symmetric((W.reshape(-1, n * n).astype(np.float32) @ operator).reshape(W.shape))


def _gain(A: Array, B: Array, R: Array, P: Array) -> Array:
    BP = B.mT @ P
    return np.linalg.inv(R + BP @ B) @ (BP @ A)


def _residual(A: Array, loop: Array, Q: Array, P: Array) -> Array:
    """The error in the Riccati equation at P, given the closed loop under the gain that P implies."""
    return A.mT @ (P @ loop) + Q - P


def _rough_riccati(A: Array, B: Array, Q: Array, R: Array) -> Array:
    """P by SciPy's Schur method or, where that fails, by doubling the horizon of the cost."""
    with suppress(ValueError):  # it cannot always reorder the many poles at zero that a delay brings
        return solve_discrete_are(A, B, Q, R)
    G, P = B @ np.linalg.solve(R, B.T), Q
    for _ in range(SQUARINGS):
        step = np.linalg.inv(np.eye(len(A)) + G @ P)
        A, G, P = A @ step @ A, G + A @ step @ G @ A.T, P + A.T @ P @ step @ A
    return _symmetric(P)


@checked
def design(A: ArrayLike, B: ArrayLike, Q: ArrayLike, R: ArrayLike) -> Design:
    """Solve ``P = Q + AᵀPA - AᵀPB (R + BᵀPB)⁻¹ BᵀPA`` for the P whose gain makes ``A - B K`` stable.

    Q and R may be numbers, diagonals or matrices. If there is no such P, `Unstabilisable` says why.
    """
    A, B = np.atleast_2d(np.asarray(A, dtype=float)), np.asarray(B, dtype=float)
    B = B.reshape(-1, 1) if B.ndim < 2 else B
    if B.ndim != 2 or A.shape != (len(B), len(B)) or not np.isfinite(A.sum() + B.sum()):
        raise ValueError(f"A and B must be finite, of shapes (n, n) and (n, m). Got {A.shape} and {B.shape}.")
    Q, R = weight(Q, len(A), "Q"), weight(R, B.shape[1], "R")
    if not Q.any() and is_stable(A):  # P is zero, which no relative test of convergence would accept
        return Design(0 * B.T, Q)
    with suppress(np.linalg.LinAlgError, ValueError), np.errstate(all="ignore"):
        P = _rough_riccati(A, B, Q, R)
        for _ in range(3):  # Newton's steps recover the digits that the Schur method loses
            loop = A - B @ _gain(A, B, R, P)
            if not is_stable(loop):
                break
            correction = lyapunov(loop, _symmetric(_residual(A, loop, Q, P)))
            P = P + correction
            if _size(correction) <= 1e-7 * _size(P):
                return Design(_gain(A, B, R, P), P)
    raise Unstabilisable(f"LQR has no stabilising solution: {_obstacle(A, B, Q)}")


def _obstacle(A: Array, B: Array, Q: Array) -> str:
    """Why the design failed, by the Popov-Belevitch-Hautus rank tests."""
    for pole in np.linalg.eigvals(A):
        shifted = A - pole * np.eye(len(A))
        hidden = [
            np.linalg.svd(np.hstack([M, N / (_size(N) or 1)]), compute_uv=False)[-1] < 1e-7
            for M, N in ((shifted, B), (shifted.T, Q))
        ]
        if abs(pole) > 1 - 1e-7 and hidden[0]:
            return f"no input reaches the unstable mode at {pole:.4g}. Add an input that moves it."
        if abs(abs(pole) - 1) < 1e-7 and hidden[1]:
            return f"Q gives no weight to the mode at {pole:.4g}, on the unit circle. Weight every state."
    return (
        "R + BᵀPB is singular, or the plant is barely stabilisable. Give every input a positive weight in R."
    )


def design_near(A: Array, B: Array, Q: Array, R: Array, start: Design, closed_loop: Array) -> Design:
    """Designs for stacks of A and B that lie near the plant of ``start``. NaN where there is none.

    This is Newton's method with the Jacobian frozen at ``start``, so all plants share one Lyapunov solver.
    A result stands only if it has converged and is stabilising; `design` takes the others one by one.
    """
    K, P = np.full(B.mT.shape, np.nan), np.full(A.shape, np.nan)
    solve, pending = _rough_lyapunov(closed_loop), np.flatnonzero(np.isfinite(A[:, 0, 0]))
    scale = matrix_balance(closed_loop, permute=False, separate=True)[1][0]
    units = np.outer(scale, scale)  # so that a state in small units converges as fully as the rest
    margin = np.linalg.eigvalsh(Q)[0]
    size, chunk = _size(start.P * units), max(1, 20_000 // closed_loop.size)
    for i in range(0, len(pending), chunk):
        runs = pending[i : i + chunk]
        a, b, guess = np.ascontiguousarray(A[runs]), np.ascontiguousarray(B[runs]), start.P
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            gain, last = _gain(a, b, R, guess), np.zeros(len(runs))
            for _ in range(40):
                correction = solve(_residual(a, a - b @ gain, Q, guess))
                guess = guess + correction
                gain, step = _gain(a, b, R, guess), _size(correction * units) / size
                done = (step < 1e-12) | (step < 1e-7) & (step**2 < 1e-12 * last)  # or the next one will be
                if (done | ~(step < 10)).all():
                    break
                last = step
            # With Q positive definite, a positive definite solution is its own proof of stability.
            unsure = done & ~(_size(guess - start.P) < margin)
            done[unsure] = is_stable(a[unsure] - b[unsure] @ gain[unsure])
            K[runs[done]], P[runs[done]] = gain[done], guess[done]
    for k in pending[np.isnan(P[pending, 0, 0])]:
        with suppress(Unstabilisable):
            K[k], P[k] = design(A[k], B[k], Q, R)
    return Design(K, P)
