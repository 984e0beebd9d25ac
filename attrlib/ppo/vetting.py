"""Trying a policy on made-up observations, before any training is spent on it."""

import copy

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from attrlib.ppo.observations import Observations, each, stack
from attrlib.ppo.policy import Policy
from attrlib.training.model import unrepeatable_layers

SAMPLES = 6


def made_up(space: spaces.Space) -> Observations:
    """A small batch of moderate values from the space, whose own random stream is left alone."""
    space = copy.deepcopy(space)
    space.seed(0)
    batch = stack(space, [space.sample() for _ in range(SAMPLES)])
    return each(lambda x: x.clip(-10, 10) if x.dtype.kind == "f" else x, batch)


def require_fit(policy: Policy, observation_space: spaces.Space) -> None:
    """Refuse a module that fails on this space, returns the wrong heads, or cannot be replayed."""
    observations, count, width = made_up(observation_space), SAMPLES, spaces.flatdim(policy.action_space)
    discrete = isinstance(policy.action_space, spaces.Discrete)
    expected = (
        f"(logits, value) with {width} logits" if discrete else f"(mean, log_std, value) with {width} means"
    )
    try:
        with torch.random.fork_rng(devices=[]):
            heads = policy.apply(policy.flatten(), lambda net, x: net(x), each(policy.tensor, observations))
    except (RuntimeError, TypeError, IndexError, KeyError) as error:
        raise ValueError(f"The policy fails on a batch from {observation_space}: {error}") from error
    if not (
        isinstance(heads, (tuple, list))
        and len(heads) == (2 if discrete else 3)
        and all(isinstance(head, Tensor) for head in heads)
        and heads[0].shape == (count, width)
        and heads[-1].numel() == count
    ):
        raise ValueError(f"For {policy.action_space}, the policy's forward must return {expected} a row.")
    require_replayable(
        policy, observations, np.full(count, policy.first_action) if discrete else np.zeros((count, width))
    )


def require_replayable(policy: Policy, observations: Observations, actions: np.ndarray) -> None:
    """Refuse a policy whose output for one record is random, or depends on the rest of the minibatch."""
    culprits = unrepeatable_layers(policy.module)
    if not culprits:
        parameters = policy.flatten()

        def outputs(rows: slice) -> Tensor:
            batch = each(lambda part: policy.tensor(part[rows]), observations)
            return torch.stack(policy(parameters, batch, policy.tensor(actions[rows])))

        with torch.random.fork_rng(devices=[]):
            before = torch.get_rng_state()
            whole, half = outputs(slice(None)), outputs(slice(len(actions) // 2))
            if not torch.equal(before, torch.get_rng_state()):
                culprits.append("it draws random numbers, as dropout does")
            elif not torch.allclose(whole[:, : half.shape[1]], half, rtol=1e-3, atol=1e-4, equal_nan=True):
                culprits.append("its output for one observation depends on the batch or on earlier calls")
    if culprits:
        raise ValueError(
            f"This policy cannot be replayed: {', '.join(culprits)}. Remove dropout and batch statistics "
            "(LayerNorm is fine)."
        )
