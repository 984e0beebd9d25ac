"""The one update step. Training, replay, SGD-influence and filtering all call it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch import Tensor
from torch.func import grad

from attrlib.training.model import Model
from attrlib.training.optimisers import Optimiser, Setting, State, clip_norm


class Batch(NamedTuple):
    """What one step trains on. A kind of run may have a tuple of its own, with the last two fields."""

    data: dict[str, Tensor]
    learning_rate: Tensor
    settings: dict[str, Tensor]
    """This step's values for the fields of the update, its loss or its optimiser that the run varies."""


@dataclass(frozen=True)
class Update[Policy: Model]:
    """The pure function `state = update(state, minibatch, weights)`.

    It takes one optimiser step on `mean(weights * losses)`. A weight of 0 removes a sample's loss term,
    and leaves the divisor and the other samples' advantages as they were.
    """

    policy: Policy
    loss: Any
    optimiser: Optimiser
    max_grad_norm: Setting = None

    def __call__(self, state: State, batch: Any, weights: Tensor) -> State:
        now = self.under(batch.settings)
        gradient = self.gradient(state.parameters, batch, weights)
        if now.max_grad_norm is not None:
            gradient = clip_norm(gradient, now.max_grad_norm)
        return now.optimiser.step(state, gradient, batch.settings.get("learning_rate", batch.learning_rate))

    def gradient(self, parameters: Tensor, batch: Any, weights: Tensor) -> Tensor:
        """The gradient of `mean(weights * losses)`, before any clipping."""
        return grad(lambda parameters: (weights * self.losses(parameters, batch)).mean())(parameters)

    def losses(self, parameters: Tensor, batch: Any) -> Tensor:
        """Each sample's loss, times the weight that it was trained with, if any."""
        losses = self.policy.losses(parameters, self.under(batch.settings).loss, batch)
        return losses * batch.settings["weights"] if "weights" in batch.settings else losses

    def under(self, settings: dict[str, Tensor]) -> Update[Policy]:
        """This update with one step's settings filled in."""

        def filled(part: Any) -> Any:
            own = {key: settings[key] for key in getattr(part, "__dataclass_fields__", ()) if key in settings}
            return replace(part, **own) if own else part

        if not settings:
            return self
        return replace(filled(self), loss=filled(self.loss), optimiser=filled(self.optimiser))
