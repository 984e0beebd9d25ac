"""IF2: the influence of each run on the cost of the LQR design."""

from numpy.typing import ArrayLike

from attrlib.arguments import checked
from attrlib.lqr.costs import Linear, Objective
from attrlib.lqr.data import Array
from attrlib.lqr.model import Model, dot
from attrlib.lqr.riccati import lyapunov


@checked
def if2(
    model: Model,
    Q: ArrayLike,
    R: ArrayLike,
    Sigma0: ArrayLike | None = None,
    *,
    noise: bool = False,
    reference: Linear | None = None,
    order: int = 1,
) -> Array:
    """``IF2ₖ = ⟨∇J, δₖ⟩``, an estimate of `loo_cost`, one value a run. Positive means helpful.

    J is any of the three in `cost`. For the believed cost, ``∇J = 2 P F Λ [I, -Kᵀ]``, with the closed loop
    ``F = A - B K`` and ``Λ = F Λ Fᵀ + Σ0``; and ``order=2`` gives ``⟨∇J, δₖ + Mₖ δₖ⟩ + Tr(W₂ Λ)``.
    """
    if order == 2 and (noise or reference is not None):
        raise ValueError("order=2 is for the believed cost. For the other two, use loo_cost, which is exact.")
    J = Objective(model, Q, R, Sigma0, noise, reference)
    delta = model.shift(order=1)
    effect = dot((J.gradient() @ model.whitener).T, model.shift(order))
    if order == 2:
        dF, dP, dK = J.tangents((model.whitener @ delta).mT)
        W2 = dF.mT @ (J.P @ dF + 2 * dP @ J.F) - dK.mT @ J.S @ dK
        effect += dot(W2, lyapunov(J.F.T, J.Sigma0))
    if noise:  # the run also leaves the estimate of Σw; with ridge, so does its pull on the other runs
        p, T = model.p, model.counts[:, None, None]
        squares = model.moments[:, p:, p:] + 2 * delta.mT @ model.total[:p, p:]
        effect += dot(T * model.noise - squares, J.P) / T.sum()
    return effect
