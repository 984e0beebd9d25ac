"""PPO's loss as plain torch code, for the peers that work from per-sample gradients."""

import copy

import numpy as np
import torch
from torch import nn
from torch.func import functional_call

from attrlib.ppo.minibatches import Minibatches


class PlainLoss(nn.Module):
    """The mean loss of some samples, on an ordinary copy of a run's network."""

    def __init__(self, run):
        super().__init__()
        torch.distributions.Distribution.set_default_validate_args(False)  # its checks cannot run under vmap
        self.network = copy.deepcopy(run.update.policy.module).requires_grad_()
        self.policy, self.vf_coef = run.update.policy, run.update.loss.vf_coef
        self.clip_range = run.curriculum[0].clip_range

    def forward(self, observations, actions, log_probs, advantages, returns):
        now = self.policy.evaluate(self.network, observations, actions)
        ratio = (now.log_prob - log_probs).exp()
        clipped = ratio.clamp(1 - self.clip_range, 1 + self.clip_range)
        surrogate = -torch.minimum(ratio * advantages, clipped * advantages)
        return (surrogate + self.vf_coef * (now.value - returns) ** 2).mean()

    def of_one(self, parameters, sample):
        return functional_call(self, parameters, tuple(x[None] for x in sample))

    def weights(self, state):
        """A state's parameters, by this module's names."""
        return {f"network.{name}": x for name, x in self.policy.unflatten(state.parameters).items()}

    def load(self, state):
        nn.utils.vector_to_parameters(state.parameters, self.parameters())

    def utility(self, buffer):
        """Equation 1, as one aggregated target."""
        observations, actions, _, advantages, _ = columns(buffer, buffer.advantages)
        return (self.policy.evaluate(self.network, observations, actions).log_prob * advantages).mean()


def columns(buffer, advantages, records=slice(None)):
    """The arguments of `PlainLoss` for some records, with the advantages given."""
    fields = buffer.observations.astype(np.float32), buffer.actions, buffer.log_probs, buffer.returns
    *first, returns = (torch.as_tensor(field[records]) for field in fields)
    return *first, torch.as_tensor(advantages).float(), returns


def occurrences(run, rollout):
    """The record and the normalised advantage of each of a rollout's occurrences."""
    steps = run.window(rollout, 1).curriculum
    batches = Minibatches(run.update.policy, run.buffers[rollout], steps, run.normalize_advantage)
    return batches.records, batches.whole.advantages.numpy()
