"""Tiny runs, and an oracle that retrains them with plain autograd and torch's own optimisers."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from attrlib import influence, ppo

TINY = ppo.Config(n_steps=25, batch_size=8, n_epochs=2, net_arch=(4,), learning_rate=0.02, clip_range=0.05)
SGD = replace(TINY, optimizer="sgd", max_grad_norm=None)
CASES = {
    "sgd": ("CartPole-v1", SGD),
    "momentum": ("CartPole-v1", replace(SGD, momentum=0.9, ent_coef=0.05)),
    "gradient-clip": ("CartPole-v1", replace(SGD, max_grad_norm=0.5, learning_rate=0.5)),
    "adam": ("CartPole-v1", replace(TINY, max_grad_norm=None)),
    "adam-continuous": ("Pendulum-v1", replace(TINY, clip_range_vf=0.2, n_envs=2)),
    "adam-one-hot": ("FrozenLake-v1", TINY),  # unseen cells keep a second moment of exactly 0
    "soft": ("CartPole-v1", replace(TINY, soft_clip=0.02)),
    "idle": ("CartPole-v1", replace(SGD, clip_range=0.9, learning_rate=2e-5)),
    "image": ("MiniGrid-Empty-5x5-v0", replace(SGD, n_steps=160, batch_size=64, n_epochs=1, features_dim=4)),
}


class Case:
    def __init__(self, name):
        env, self.config = CASES[name]
        self.trainer = ppo.Trainer(env, self.config, seed=0)
        self.run = self.trainer.train(2)
        self.target = influence.Utility(self.trainer.collect(), standardize=False)
        self.rows = len(self.run.occurrences)

    def module(self, weights):
        module = ppo.ActorCritic(self.trainer.observation_space, self.trainer.action_space, self.config)
        module.double().load_state_dict(weights)
        return module

    def outputs(self, module, buffer, rows=slice(None)):
        observations = torch.as_tensor(buffer.observations[rows])
        if observations.dtype == torch.int64:
            features = torch.nn.functional.one_hot(observations, 16).double()
        else:
            features = module.encoder(observations.double())
        if module.log_std is None:
            law = torch.distributions.Categorical(logits=module.actor(features))
        else:
            law = torch.distributions.Normal(module.actor(features), module.log_std.exp())
            law = torch.distributions.Independent(law, 1)
        return (
            law.log_prob(torch.as_tensor(buffer.actions[rows])),
            law.entropy(),
            module.critic(features)[:, 0],
        )

    def utility(self, module, buffer=None):
        buffer = buffer or self.target.buffer
        return (self.outputs(module, buffer)[0] * torch.as_tensor(buffer.advantages)).mean()

    def losses(self, module, step):
        buffer, config = self.run.buffers[step.rollout], self.config
        log_prob, entropy, value = self.outputs(module, buffer, step.records)
        columns = buffer.log_probs, buffer.values, buffer.advantages, buffer.returns
        old, old_value, gain, returns = (torch.as_tensor(x[step.records]).double() for x in columns)
        if len(gain) > 1:
            gain = (gain - gain.mean()) / (gain.std() + 1e-8)
        ratio, edge, width = (log_prob - old).exp(), config.clip_range, config.soft_clip
        loss = -torch.min(ratio * gain, ratio.clamp(1 - edge, 1 + edge) * gain)
        if width:
            past = gain.sign() * (ratio - 1) - edge
            loss = -gain * (
                ratio - gain.sign() * width * torch.logaddexp(past / width, torch.zeros_like(past))
            )
        if config.clip_range_vf:
            value = old_value + (value - old_value).clamp(-config.clip_range_vf, config.clip_range_vf)
        return loss + 0.5 * (value - returns) ** 2 - config.ent_coef * entropy

    def retrain(self, weights=None, visit=lambda module, step: None):
        weights = torch.as_tensor(np.ones(self.rows) if weights is None else weights)
        module, config = self.module(self.run.state_dict(0)), self.config
        if config.optimizer == "sgd":
            optimiser = torch.optim.SGD(module.parameters(), config.learning_rate, config.momentum)
        else:
            optimiser = torch.optim.Adam(module.parameters(), config.learning_rate, eps=1e-5)
        steps = self.run.curriculum
        for step, own in zip(steps, weights.split([len(step.records) for step in steps]), strict=True):
            visit(module, step)
            optimiser.zero_grad()
            (own * self.losses(module, step)).mean().backward()
            if config.max_grad_norm:
                torch.nn.utils.clip_grad_norm_(module.parameters(), config.max_grad_norm)
            optimiser.step()
        return module

    def modules(self):
        """The module before each step, and at the end."""
        modules = []
        return modules, self.retrain(visit=lambda module, step: modules.append(copy.deepcopy(module)))

    @staticmethod
    def gradient(value, module, **options):
        tensors = list(module.parameters())
        pieces = torch.autograd.grad(value, tensors, materialize_grads=True, retain_graph=True, **options)
        return torch.cat([piece.flatten() for piece in pieces])

    def value(self, weights=None):
        return self.utility(self.retrain(weights)).item()


_case = cache(Case)


@pytest.fixture(params=CASES)
def case(request):
    return _case(request.param)


@pytest.fixture(scope="session")
def named():
    return _case
