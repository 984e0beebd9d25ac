"""Read a model's policy, and refuse whatever a replay could not repeat."""

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from torch import Tensor, nn
from torch.func import grad, vmap

from attrlib.ppo import Policy
from attrlib.ppo.observations import each
from attrlib.ppo.sb3_policy import from_sb3
from attrlib.ppo.vetting import made_up, require_replayable


def require_stock(model: PPO) -> None:
    """Refuse anything but Stable-Baselines3's own training, with a memoryless policy and no gSDE."""
    for name, layer in model.policy.named_modules():
        if isinstance(layer, nn.RNNBase):
            raise ValueError(
                f"A recurrent policy cannot be replayed ({type(layer).__name__} at '{name}'). Give a "
                "feed-forward policy its memory with VecFrameStack."
            )
    if model.use_sde:
        raise ValueError("gSDE cannot be replayed. Make the model with use_sde=False.")
    buffer = DictRolloutBuffer if isinstance(model.observation_space, spaces.Dict) else RolloutBuffer
    for owner, stock, method in [
        (model, PPO, "train"),
        (model, PPO, "collect_rollouts"),
        (model.rollout_buffer, buffer, "get"),
        (model.rollout_buffer, buffer, "_get_samples"),
    ]:
        if getattr(getattr(owner, method), "__func__", None) is not getattr(stock, method):
            raise ValueError(
                f"{type(owner).__name__} has its own `{method}`, which cannot be replayed. Use "
                f"{stock.__name__}'s."
            )


def read_policy(model: PPO) -> Policy:
    """A private copy of the policy, tried on made-up observations as a batch of replays would use it."""
    policy, observations = from_sb3(model.policy), made_up(model.observation_space)
    actions = as_actions(policy.action_space, made_up(policy.action_space))

    def total(parameters: Tensor) -> Tensor:
        return torch.stack(
            policy(parameters, each(policy.tensor, observations), policy.tensor(actions))
        ).sum()

    try:
        require_replayable(policy, observations, actions)
        vmap(grad(total))(policy.flatten().expand(2, -1))
    except RuntimeError as error:
        raise ValueError(
            "This policy cannot be replayed: `evaluate_actions` must run under torch.func.vmap and grad, "
            f"so it may not branch on a tensor's value or leave torch. Torch says: {error}"
        ) from error
    return policy


def as_actions(space: spaces.Space, actions: np.ndarray) -> np.ndarray:
    """A batch of actions as a `Buffer` holds them."""
    if isinstance(space, spaces.Discrete):
        return actions.astype(np.int64).ravel()
    dtype = np.int64 if isinstance(space, spaces.MultiDiscrete) else np.float32
    return actions.astype(dtype).reshape(len(actions), -1)
