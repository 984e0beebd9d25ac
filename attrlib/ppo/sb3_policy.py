"""A Stable-Baselines3 policy as a `Policy`. It is known by its methods, so the package is not imported."""

from typing import Any

from gymnasium import spaces
from torch import Tensor

from attrlib.ppo.observations import Observations, bounds
from attrlib.ppo.policy import Evaluation, Policy
from attrlib.training.model import private_copy, uncompiled


def evaluate_sb3(module: Any, observations: Observations, actions: Tensor) -> Evaluation:
    """Evaluate a policy through the method that `PPO.train` calls, so that subclasses keep their meaning."""
    try:
        value, log_prob, entropy = module.evaluate_actions(observations, actions)
    finally:
        module.action_dist.distribution = None  # tensors left over from `vmap` cannot be copied or pickled
    return Evaluation(log_prob, -log_prob if entropy is None else entropy, value.flatten())


def bare_copy(module: Any) -> Any:
    """A copy on the CPU, without the optimiser or what the last forward pass left behind."""
    module = uncompiled(module)
    results = [x for x in vars(module.action_dist).values() if isinstance(x, Tensor) and not x.is_leaf]
    return private_copy(
        module, [module.optimizer, getattr(module.action_dist, "distribution", None), *results]
    ).cpu()


def from_sb3(module: Any) -> Policy:
    """The policy as it behaves in `PPO.train`."""
    module = bare_copy(module)
    module.set_training_mode(True)
    module.zero_grad()
    space = module.action_space
    # Stable-Baselines3 numbers the actions from 0, whatever `start` the space declares.
    if isinstance(space, spaces.Discrete):
        space = spaces.Discrete(space.n)
    elif isinstance(space, spaces.MultiDiscrete):
        space = spaces.MultiDiscrete(space.nvec)
    return Policy(module, space, evaluate_sb3, bounds(module.observation_space))
