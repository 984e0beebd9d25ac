"""The three LQR costs of a fitted model, and their derivatives by A and B."""

from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from attrlib.arguments import checked
from attrlib.lqr.data import Array
from attrlib.lqr.model import Model
from attrlib.lqr.riccati import design, is_stable, lyapunov, weight


@runtime_checkable
class Linear(Protocol):
    """Anything with the matrices of ``x' = A x + B u``: a fitted model or a simulated plant."""

    @property
    def A(self) -> Array: ...
    @property
    def B(self) -> Array: ...


@checked
def gain_cost(plant: Linear, K: ArrayLike, Q: ArrayLike, R: ArrayLike, Sigma0: ArrayLike = 1.0) -> Array:
    """The cost of ``u = -K x`` on a plant, from starts of covariance Σ0. Infinite if the loop is unstable.

    K may be a stack of gains.
    """
    (n, m), K = plant.B.shape, np.asarray(K, dtype=float)
    if K.shape[-2:] != (m, n):
        raise ValueError(f"A gain K of shape {K.shape} does not suit a plant with {n} states and {m} inputs.")
    closed = plant.A - plant.B @ K
    stable = is_stable(closed)
    P = lyapunov(
        np.where(stable[..., None, None], closed, 0), weight(Q, n, "Q") + K.mT @ weight(R, m, "R") @ K
    )
    return np.where(stable, (P * weight(Sigma0, n, "Sigma0")).sum(axis=(-2, -1)), np.inf)[()]


class Objective:
    """The LQR design of a model, and one of three costs by which to judge it.

    By default, the cost that the model believes: ``Tr(P Σ0)``. With ``noise``, the believed cost of each
    step under the estimated noise: ``Tr(P Σw)``. With ``reference``, the cost of the gain on that plant.
    """

    def __init__(
        self,
        model: Model,
        Q: ArrayLike,
        R: ArrayLike,
        Sigma0: ArrayLike | None = None,
        noise: bool = False,
        reference: Linear | None = None,
    ) -> None:
        n, m = model.B.shape
        if noise and (Sigma0 is not None or reference is not None):
            raise ValueError(
                "noise=True puts the estimated noise in place of Sigma0, on the model. Pass it alone."
            )
        if isinstance(reference, Model):
            model.data.require_comparable(reference.data, "reference")
        elif reference is not None and np.shape(reference.B) != (n, m):
            raise ValueError(f"The reference must have the model's {n} states and {m} inputs.")
        self.model, self.noise, self.reference = model, noise, reference
        self.Q, self.R = weight(Q, n, "Q"), weight(R, m, "R")
        self.Sigma0 = model.noise if noise else weight(1.0 if Sigma0 is None else Sigma0, n, "Sigma0")
        self.K, self.P = self.design = design(model.A, model.B, self.Q, self.R)
        self.F = model.A - model.B @ self.K
        self.S = self.R + model.B.T @ self.P @ model.B

    @cached_property
    def value(self) -> float:
        """The cost with all the data."""
        if self.reference is None:
            return float((self.P * self.Sigma0).sum())
        return float(gain_cost(self.reference, self.K, self.Q, self.R, self.Sigma0))

    def require_finite(self) -> None:
        """Effects are differences from `value`, so they need it to be finite."""
        if not np.isfinite(self.value):
            raise ValueError(
                "The gain learned from all the runs destabilises the reference, so no effect is finite. "
                "Remove the runs that `audit` suspects, and try again."
            )

    def _through_P(self, cotangent: Array) -> Array:
        """The gradient of ``Tr(P · cotangent)`` by ``[A B]``, from one adjoint Lyapunov solve."""
        by_A = 2 * self.P @ self.F @ lyapunov(self.F.T, cotangent)
        return np.concatenate([by_A, -by_A @ self.K.T], axis=-1)

    def through_K(self, cotangent: Array) -> Array:
        """The gradient of ``⟨cotangent, K⟩`` by ``[A B]``, for one cotangent or a stack."""
        Z = np.linalg.solve(self.S, cotangent)
        by_A, by_P = self.P @ self.model.B @ Z, self.model.B @ Z @ self.F.T
        by_B = self.P @ self.F @ Z.mT - by_A @ self.K.T
        return np.concatenate([by_A, by_B], axis=-1) + self._through_P((by_P + by_P.mT) / 2)

    def gradient(self) -> Array:
        """The gradient of the cost by ``[A B]``, (n, n + m), with the covariance held fixed."""
        if self.reference is None:
            return self._through_P(self.Sigma0)
        self.require_finite()
        K, loop = self.K, self.reference.A - self.reference.B @ self.K
        P = lyapunov(loop, self.Q + K.T @ self.R @ K)
        return self.through_K(
            2 * (self.R @ K - self.reference.B.T @ P @ loop) @ lyapunov(loop.T, self.Sigma0)
        )

    def tangents(self, change: Array) -> tuple[Array, Array, Array]:
        """How ``A - B K`` (at fixed K), P and K respond, to first order, to changes in ``[A B]``."""
        dA, dB = np.split(change, [len(self.P)], axis=-1)
        B, loop, d_loop = self.model.B, self.F, dA - dB @ self.K
        source = d_loop.mT @ (self.P @ loop)
        dP = lyapunov(loop, source + source.mT)
        dK = np.linalg.inv(self.S) @ (dB.mT @ (self.P @ loop) + B.T @ self.P @ d_loop + B.T @ dP @ loop)
        return d_loop, dP, dK


@checked
def cost(
    model: Model,
    Q: ArrayLike,
    R: ArrayLike,
    Sigma0: ArrayLike | None = None,
    *,
    noise: bool = False,
    reference: Linear | None = None,
) -> float:
    """The cost of the model's LQR design.

    - By default, the *believed* cost ``J = Tr(P Σ0)``, with Σ0 = I unless given.
    - With ``noise=True``, the believed cost of each step under the estimated noise, ``Tr(P Σw)``.
    - With ``reference``, the cost of the learned gain on that trusted model or plant.
    """
    return Objective(model, Q, R, Sigma0, noise, reference).value
