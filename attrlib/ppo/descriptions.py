"""An action space and the default network as JSON values, and back. Names are looked up, never imported."""

from typing import Any

import numpy as np
from gymnasium import spaces
from torch import nn

from attrlib.ppo.config import Config
from attrlib.ppo.networks import ActorCritic
from attrlib.ppo.observations import Observations

_SPACES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "Box": (spaces.Box, ("low", "high")),
    "Discrete": (spaces.Discrete, ("n", "start")),
    "MultiDiscrete": (spaces.MultiDiscrete, ("nvec", "start")),
    "MultiBinary": (spaces.MultiBinary, ("n",)),
}


def describe_space(space: spaces.Space) -> dict[str, Any]:
    name = next(name for name, (kind, _) in _SPACES.items() if isinstance(space, kind))
    return {"type": name, "dtype": str(space.dtype)} | {key: getattr(space, key) for key in _SPACES[name][1]}


def build_space(described: dict[str, Any]) -> spaces.Space:
    kind, keys = _SPACES[described["type"]]
    if kind is spaces.Box:
        low, high = (np.array(described[key], described["dtype"]) for key in keys)
        return spaces.Box(low, high, dtype=low.dtype)
    return kind(**{key: described[key] for key in keys})


def describe_network(module: nn.Module, observations: Observations) -> dict[str, Any] | None:
    """What it takes to build the default network again, or `None` for any other module."""
    if type(module) is not ActorCritic:
        return None
    joined = isinstance(observations, dict)
    keys = module.encoder.keys if joined else [None]
    inputs = []
    for key, encoder in zip(keys, module.encoder.encoders if joined else [module.encoder], strict=True):
        sample = observations[key] if joined else observations
        inputs.append({"key": key, "shape": sample.shape[1:], "dtype": str(sample.dtype)})
        if hasattr(encoder, "category"):
            inputs[-1]["categories"] = encoder.column.bincount().tolist()
        if hasattr(encoder, "scale"):
            inputs[-1] |= {"scale": encoder.scale, "features_dim": encoder.width}
    widths = [layer.out_features for layer in module.actor if isinstance(layer, nn.Linear)]
    return {"inputs": inputs, "net_arch": widths[:-1]}


def build_network(described: dict[str, Any], action_space: spaces.Space) -> ActorCritic:
    """The default network, with any weights. Its categories start at 0 until its constants are loaded."""
    inputs = described["inputs"]
    by_key: dict[Any, spaces.Space] = {
        part["key"]: spaces.MultiDiscrete(part["categories"])
        if "categories" in part
        else spaces.Box(0, 1, tuple(part["shape"]), np.dtype(part["dtype"]).type)
        for part in inputs
    }
    space = by_key[None] if None in by_key else spaces.Dict(list(by_key.items()))
    width = max(part.get("features_dim", 1) for part in inputs)
    network = ActorCritic(
        space, action_space, Config(net_arch=tuple(described["net_arch"]), features_dim=width)
    )
    for part, encoder in zip(inputs, getattr(network.encoder, "encoders", [network.encoder]), strict=True):
        if "scale" in part:
            encoder.scale = float(part["scale"])
    return network
