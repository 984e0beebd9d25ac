"""Guaranteed bounds on the errors of IF1 and IF2."""

import numpy as np
from numpy.typing import ArrayLike

from attrlib.arguments import checked
from attrlib.lqr.costs import Objective
from attrlib.lqr.data import Array, Trajectories
from attrlib.lqr.model import Model, dot
from attrlib.lqr.riccati import lyapunov


def _first_order(model: Model, order: int) -> Array:
    model.shift(order)  # refuses any other order
    return model.shift(order=1)


def _norm(matrices: Array) -> Array:
    return np.linalg.norm(matrices, 2, axis=(-2, -1))


@checked
def if1_bound(model: Model, test: Trajectories, *, order: int = 1) -> Array:
    """A guaranteed bound on ``|if1 - loo_loss|`` for each run, which shrinks with its leverage."""
    moments, p, h = model.moments_of(test), model.p, model.leverage
    first = _first_order(model, order)
    size = np.sqrt(dot(first, first))
    with np.errstate(divide="ignore"):
        linear = 2 * np.linalg.norm(moments[:p, p:]) * size * h**order / (1 - h)
        return linear + _norm(moments[:p, :p]) * size**2 * ((1 - h) ** -2.0 - (order == 2))


@checked
def if2_bound(
    model: Model, Q: ArrayLike, R: ArrayLike, Sigma0: ArrayLike | None = None, *, order: int = 1
) -> Array:
    """A guaranteed bound on ``|if2 - loo_cost|`` for the believed cost; infinite where none can be given.

    Replacing each matrix in the Riccati equation by its norm gives a scalar equation whose Taylor series
    dominates that of P term by term. The bound is J times the tail of that series.
    """
    objective, h = Objective(model, Q, R, Sigma0), model.leverage
    n, first = model.data.n, _first_order(model, order)
    try:
        root, root_u = np.linalg.cholesky(objective.P), np.linalg.cholesky(objective.S)
    except np.linalg.LinAlgError:
        return np.full(len(h), np.inf)
    # Coordinates in which P and R + BᵀPB are the identity.
    to_x, to_u = np.linalg.inv(root).T, np.linalg.inv(root_u).T
    loop, W = root.T @ objective.F @ to_x, model.whitener.T
    a, b, gain = _norm(loop), _norm(root.T @ model.B @ to_u), _norm(lyapunov(loop, np.eye(n)))
    d_loop, dP, dK = objective.tangents((model.whitener @ first).mT)
    # First-order norms are computed as they are. Each later order of A and B is at most h times the last.
    alpha, beta = _norm(root.T @ d_loop @ to_x), _norm(root.T @ first.mT @ W[:, n:] @ to_u)
    x1, cross1, size = _norm(to_x.T @ dP @ to_x), _norm(root_u.T @ dK @ to_x), h * _norm(first @ root)
    alpha2, beta2 = size * _norm((W[:, :n] - W[:, n:] @ objective.K) @ to_x), size * _norm(W[:, n:] @ to_u)

    def majorant(x: Array) -> Array:
        a_max, b_max = a + alpha + alpha2 / (1 - h), b + beta + beta2 / (1 - h)
        cross = cross1 + (1 + x) * a_max * b_max - (1 + x1) * a * b - a * beta - b * alpha
        room = 1 + b**2 - (1 + x) * b_max**2
        rest = (1 + x) * (a_max**2 - a**2) - 2 * a * alpha + cross**2 / room
        return np.where(room > 0, x1 + gain * rest, np.inf)

    x = x1
    with np.errstate(all="ignore"):
        for _ in range(300):
            x = majorant(x)
        x *= 1 + 1e-6
        # A point that maps below itself bounds the least fixed point.
        x = np.where(majorant(x) <= x, x, np.inf)
    x2 = gain * (2 * a * (alpha2 + alpha * x1) + alpha**2 + cross1**2)
    return objective.value * (x - x1 - (order == 2) * x2)
