"""IF1: the influence of each run on the test loss."""

from attrlib.arguments import checked
from attrlib.lqr.data import Array, Trajectories
from attrlib.lqr.model import Model, dot


@checked
def if1(model: Model, test: Trajectories, *, order: int = 1) -> Array:
    """``IF1ₖ = ⟨∇L_test, δₖ⟩``, an estimate of `loo_loss`, one value a run. Positive means helpful.

    ``δₖ = -G⁻¹ Cₖ`` is the first-order shift of the parameters when run k is removed. ``order=2`` gives
    ``⟨∇L_test, δₖ + Mₖ δₖ⟩ + ⟨δₖ, G_test δₖ⟩``.
    """
    moments, p = model.moments_of(test), model.p
    G_test, C_test = moments[:p, :p], moments[:p, p:]
    delta = model.shift(order=1)
    effect = dot(-2 * C_test, model.shift(order))
    return effect if order == 1 else effect + dot(delta, G_test @ delta)
