"""Exact leave-one-trajectory-out, by subtracting each run's moments from the fit."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from attrlib.arguments import checked
from attrlib.lqr.costs import Linear, Objective, gain_cost
from attrlib.lqr.data import Array, Trajectories
from attrlib.lqr.fit import Unidentifiable, fit, regressors
from attrlib.lqr.model import Model
from attrlib.lqr.riccati import design_near


class Removals(NamedTuple):
    """The fit, the design and the cost without each run and, where the cost is NaN, the reason."""

    shift: Array
    K: Array
    P: Array
    cost: Array
    status: NDArray[np.str_]


def shifts(model: Model) -> Array:
    """The change of the whitened parameters when each run is removed, ``-(I - Gₖ)⁻¹ Cₖ``, or NaN."""
    p = model.p
    G, C = model.moments[:, :p, :p], model.moments[:, :p, p:]
    size = np.sqrt(np.einsum("kij,kij->k", G, G))
    if size.max() < 0.015:  # among many runs, eight terms of the geometric series reach rounding error
        shift = np.empty_like(C)
        for i in range(0, len(C), 64):  # in pieces that stay in cache
            g, c = G[i : i + 64], C[i : i + 64]
            for _ in range(2):
                g, c = g @ g, c + g @ c
            shift[i : i + 64] = -c - g @ c
        return shift
    # Subtracting nearly all of a direction would leave only rounding error. At most p runs can hold so
    # much, and those are fitted afresh, which also says whether the rest determine the model.
    heavy = np.flatnonzero(size > 0.99)
    heavy = heavy[np.linalg.eigvalsh(G[heavy])[:, -1] > 0.99]
    rest = np.eye(p) - G
    rest[heavy] = np.eye(p)
    shift = -np.linalg.inv(rest) @ C
    for k in heavy.tolist():
        shift[k] = np.nan
        try:
            if len(model.data) > 1:
                other = fit(model.data.without(k), intercept=model.intercept, ridge=model.ridge)
                change = np.hstack([other.A - model.A, other.B - model.B, other.E - model.E]).T
                change = np.vstack([change, other.c - model.c + model.origin @ change])
                rows = [*regressors(model.data), len(model.origin)][:p]
                shift[k] = np.linalg.solve(model.basis[rows, :p], change[rows])
        except Unidentifiable:
            continue
    return shift


def loss_change(moments: Array, shift: Array) -> Array:
    """The change in the residuals' summed outer products when the whitened parameters move by ``shift``."""
    p = shift.shape[-2]
    half = shift.mT @ (moments[..., :p, :p] @ shift / 2 - moments[..., :p, p:])
    return half + half.mT


def removals(objective: Objective, shift: Array) -> Removals:
    """The design and its cost after each shift of the parameters."""
    model = objective.model
    dA, dB = np.split((model.whitener @ shift).mT, [model.data.n], axis=-1)
    K, P = design_near(model.A + dA, model.B + dB, objective.Q, objective.R, objective.design, objective.F)
    cost = cost_without(objective, K, P, shift, model)
    reasons = [np.isnan(shift[:, 0, 0]), np.isnan(P[:, 0, 0]), np.isinf(cost)]
    status = np.select(reasons, ["unidentifiable", "unstabilisable", "unstable on the reference"], "")
    return Removals(shift, K, P, np.where(status == "", cost, np.nan), status)


def cost_without(objective: Objective, K: Array, P: Array, shift: Array, removed: Model) -> Array:
    """The chosen cost of each design that is left when the moments of one run of ``removed`` go."""
    model, covariance = objective.model, objective.Sigma0
    if objective.reference is not None:
        return gain_cost(objective.reference, K, objective.Q, objective.R, covariance)
    if objective.noise:
        rest, count = model.total - removed.moments, (model.counts.sum() - removed.counts).clip(1)
        covariance = (rest[:, model.p :, model.p :] + loss_change(rest, shift)) / count[:, None, None]
    return np.einsum("...ij,...ij->...", P, covariance)


def _warn_of_failures(model: Model, status: NDArray[np.str_]) -> None:
    if failed := [f"{model.data.names[k]} ({status[k]})" for k in np.flatnonzero(status != "").tolist()]:
        warnings.warn(
            f"These removals leave no usable model, so their effect is NaN: {', '.join(failed)}", stacklevel=3
        )


@checked
def loo_loss(model: Model, test: Trajectories) -> Array:
    """The exact ``L(without run k) - L(all)`` for each run, where L sums the squared errors on ``test``.

    Positive means helpful. Where the other runs do not determine the model, the entry is NaN and a warning
    names the run.
    """
    effect = np.einsum("kii->k", loss_change(model.moments_of(test), shifts(model)))
    _warn_of_failures(model, np.where(np.isnan(effect), "unidentifiable", ""))
    return effect


@checked
def loo_cost(
    model: Model,
    Q: ArrayLike,
    R: ArrayLike,
    Sigma0: ArrayLike | None = None,
    *,
    noise: bool = False,
    reference: Linear | None = None,
) -> Array:
    """The exact ``J(without run k) - J(all)`` for each run, where J is any of the three in `cost`.

    Positive means helpful. Where a removal leaves the model unidentifiable or unstabilisable, or its gain
    unstable on the reference, the entry is NaN and a warning names the run and the reason.
    """
    objective = Objective(model, Q, R, Sigma0, noise, reference)
    objective.require_finite()
    left = removals(objective, shifts(model))
    _warn_of_failures(model, left.status)
    return left.cost - objective.value
