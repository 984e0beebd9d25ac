"""PPO's loss, one value a sample."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from attrlib.ppo.observations import Observations
from attrlib.ppo.policy import Evaluation
from attrlib.training.clipping import Surrogate, clipped
from attrlib.training.optimisers import is_on


class Minibatch(NamedTuple):
    """The data and the rates of one step. Fields from `actions` to `returns` have one row a sample."""

    observations: Observations
    actions: Tensor
    rows: Tensor | None
    """Each sample's row in `observations` where repeats were merged, and otherwise `None`."""
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    """Already normalised, so that weighting one sample leaves the others as they were."""
    returns: Tensor
    learning_rate: Tensor
    clip_range: Tensor
    clip_range_vf: Tensor
    settings: dict[str, Tensor] = {}


@dataclass(frozen=True)
class Loss:
    """`ℓ = surrogate + vf_coef (V - return)² - ent_coef entropy`, for each sample."""

    surrogate: Surrogate = clipped
    vf_coef: float = 0.5
    ent_coef: float = 0.0
    clip_values: bool = False

    def __call__(self, now: Evaluation, batch: Minibatch) -> Tensor:
        loss = self.surrogate((now.log_prob - batch.log_probs).exp(), batch.advantages, batch.clip_range)
        if is_on(self.vf_coef):
            value = now.value
            if self.clip_values:
                value = batch.values + (value - batch.values).clamp(-batch.clip_range_vf, batch.clip_range_vf)
            error = value - batch.returns
            loss = loss + self.vf_coef * error * error
        return loss - self.ent_coef * now.entropy if is_on(self.ent_coef) else loss
