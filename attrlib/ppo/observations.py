"""Batches of observations: an array, or a dict of arrays, with one row an observation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

Observations = Any


def each(function: Callable, observations: Observations) -> Observations:
    """Apply `function` to the array, or to each array of the dict."""
    if isinstance(observations, dict):
        return {key: function(value) for key, value in observations.items()}
    return function(observations)


def parts(observations: Observations) -> list:
    """The array, or the arrays of the dict, as a list."""
    return list(observations.values()) if isinstance(observations, dict) else [observations]


def stack(space: spaces.Space, observations: list) -> Observations:
    """Copy single observations into a batch: bytes stay bytes, categories are int64, the rest float32."""
    if isinstance(space, spaces.Dict):
        return {key: stack(part, [o[key] for o in observations]) for key, part in space.items()}
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        return np.array(observations, dtype=np.int64)
    return np.array(observations, dtype=np.uint8 if space.dtype == np.uint8 else np.float32)


def bounds(space: spaces.Space) -> Observations:
    """A batch of two: the least and the greatest observation in the space."""
    if isinstance(space, spaces.Dict):
        return {key: bounds(part) for key, part in space.items()}
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return stack(space, [space.start, space.start + sizes - 1])
    ends = [space.low, space.high] if isinstance(space, spaces.Box) else [0, 1]
    return np.array([np.broadcast_to(end, space.shape or ()) for end in ends])


def chunk_size(observations: Observations) -> int:
    """How many records to evaluate at once: fewer of large images, whose activations fill the memory."""
    return min(max(2**21 // sum(math.prod(part.shape[1:]) for part in parts(observations)), 1), 4096)


def distinct(observations: Observations) -> tuple[Observations, np.ndarray]:
    """The distinct observations, and for each row the index of its own among them."""
    seen: dict[tuple, int] = {}
    keys = zip(*([row.tobytes() for row in part] for part in parts(observations)), strict=True)
    rows = np.array([seen.setdefault(key, len(seen)) for key in keys])
    first = np.unique(rows, return_index=True)[1]
    return each(lambda part: part[first], observations), rows
