"""A fitted linear model, kept in a form from which any run can be subtracted."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from attrlib.arguments import checked
from attrlib.lqr.data import Array, Trajectories


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The fit of ``x' = A x + B u + E d + c + w``, with what each run contributes to it.

    A row ``[x, u, d, 1, x']``, measured from ``origin`` and multiplied by ``basis``, becomes ``[z, e]``: its
    p regressors in coordinates where the Gram matrix of all the data is the identity, and its residual.
    ``moments[k]`` sums the outer products of those rows over run k, which has ``counts[k]`` transitions.
    ``spread`` is the mean and the covariance of the logged (x, u, d); with no intercept, the mean is 0.
    """

    data: Trajectories
    intercept: bool
    ridge: float
    origin: Array
    basis: Array
    spread: tuple[Array, Array]
    moments: Array
    counts: Array

    def __repr__(self) -> str:
        return f"Model of {self.data}"

    @property
    def p(self) -> int:
        """The number of regressors."""
        return self.basis.shape[1] - self.data.n

    @property
    def A(self) -> Array:
        """The state matrix, (n, n)."""
        return -self.basis[: self.data.n, self.p :].T

    @property
    def B(self) -> Array:
        """The input matrix, (n, m)."""
        return -self.basis[self.data.n : self.data.n + self.data.m, self.p :].T

    @property
    def E(self) -> Array:
        """The matrix of the measured disturbances, (n, d)."""
        return -self.basis[self.data.n + self.data.m : len(self.origin), self.p :].T

    @property
    def c(self) -> Array:
        """The intercept, (n,)."""
        size = len(self.origin)
        return (
            self.origin[: self.data.n]
            + self.origin @ self.basis[:size, self.p :]
            - self.basis[size, self.p :]
        )

    @property
    def whitener(self) -> Array:
        """The (n + m, p) matrix that turns a change of whitened parameters into a change of ``[A B]ᵀ``."""
        return self.basis[: self.data.n + self.data.m, : self.p]

    @cached_property
    def total(self) -> Array:
        """The moments of all runs together."""
        return self.moments.sum(axis=0)

    @property
    def noise(self) -> Array:
        """The estimated covariance of w, which is the mean outer product of the residuals, (n, n)."""
        return self.total[self.p :, self.p :] / self.counts.sum()

    @cached_property
    def leverage(self) -> Array:
        """Each run's largest share, from 0 to 1, of the information about any one direction."""
        return np.linalg.eigvalsh(self.moments[:, : self.p, : self.p])[:, -1].clip(0, 1)

    @property
    def operating_point(self) -> tuple[Array, Array]:
        """The model's equilibrium (x, u) nearest to the mean of the data, in standard deviations, at the mean
        d.
        """
        n, size = self.data.n, self.data.n + self.data.m
        (mean, d), scale = np.split(self.spread[0], [size]), np.sqrt(np.diag(self.spread[1])[:size])
        balance = np.hstack([self.A - np.eye(n), self.B])
        excess = balance @ mean + self.E @ d + self.c
        point = mean - scale * np.linalg.lstsq(balance * scale / scale[:n, None], excess / scale[:n])[0]
        return point[:n], point[n:]

    def shift(self, order: int) -> Array:
        """How the whitened parameters move without each run: ``δₖ = -G⁻¹ Cₖ``, plus ``Mₖ δₖ`` at order 2."""
        if order not in (1, 2):
            raise ValueError(
                f"order must be 1 or 2, not {order}. For the exact effect use loo_loss or loo_cost."
            )
        M, delta = self.moments[:, : self.p, : self.p], -self.moments[:, : self.p, self.p :]  # G is I here
        return delta if order == 1 else delta + M @ delta

    @checked
    def loss(self, test: Trajectories) -> float:
        """The sum of squared one-step errors on ``test``."""
        return float(np.trace(self.moments_of(test)[self.p :, self.p :]))

    def applied_to(self, data: Trajectories) -> Model:
        """The same A and B, holding the moments of other runs."""
        moments, counts = moments_by_run(data, self.origin, self.basis)
        return replace(self, data=data, moments=moments, counts=counts)

    def moments_of(self, test: Trajectories) -> Array:
        """The moments of other data, summed, in this model's coordinates."""
        self.data.require_comparable(test, "test set")
        return self.applied_to(test).total


def dot(X: Array, Y: Array) -> Array:
    """``⟨X, Y⟩ = Tr(Xᵀ Y)`` for each pair in the stacks."""
    return (X * Y).sum(axis=(-2, -1))


def gram(rows: Array) -> Array:
    """The sum of the rows' outer products."""
    return rows.mT @ rows


def moments_by_run(
    data: Trajectories, origin: Array, basis: Array, blocks: list | None = None
) -> tuple[Array, Array]:
    """`Model.moments` and `Model.counts`. ``blocks`` is ``data.blocks(origin)``, if the caller holds it."""
    moments, counts = np.empty((len(data), basis.shape[1], basis.shape[1])), np.empty(len(data))
    for runs, rows in blocks or data.blocks(origin):
        moments[runs], counts[runs] = gram(rows @ basis), rows[..., len(origin)].sum(axis=1)
    return moments, counts
