"""The states along a run, recomputed from its checkpoints so that few are held at once."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from attrlib.influence.replayer import Replayer, size_of
from attrlib.training.checks import require_count
from attrlib.training.optimisers import State, map_state


def stretches(replayer: Replayer, count: int) -> Iterator[tuple[int, range, State, State]]:
    """Each rollout in `count` even stretches: its number, the steps, and the states before and after."""
    require_count("checkpoints", count)
    for rollout, (first, last) in enumerate(pairwise(replayer.run.first_steps)):
        state = replayer.checkpoint(rollout)
        edges = np.unique(np.linspace(first, last, min(count, last - first) + 1).round().astype(int))
        for start, stop in pairwise(edges):
            if stop < last:
                end = replayer.advance(state, replayer.ones(), start, stop)
            else:
                end = replayer.checkpoint(rollout + 1)
            yield rollout, range(start, stop), state, end
            state = end


def backwards(replayer: Replayer, weights: Tensor | None, memory: int) -> Iterator[State]:
    """The final state, then the state before each step, from the last to the first."""
    as_recorded, weights = weights is None, replayer.ones() if weights is None else weights
    start = map_state(lambda x: x.expand(weights.shape[:-1] + x.shape).contiguous(), replayer.checkpoint(0))
    if not as_recorded or replayer.policy.dtype != replayer.run.update.policy.dtype:
        yield from _stretch_backwards(replayer, start, weights, 0, replayer.steps, memory)
        return
    # At the run's own precision, its checkpoints are the replay's.
    yield replayer.checkpoint(-1)
    edges = replayer.run.first_steps
    for rollout in reversed(np.flatnonzero(np.diff(edges))):
        first, last = edges[rollout], edges[rollout + 1] - 1
        yield from _stretch_backwards(replayer, replayer.checkpoint(rollout), weights, first, last, memory)


def _stretch_backwards(
    replayer: Replayer, state: State, weights: Tensor, first: int, last: int, memory: int
) -> Iterator[State]:
    """The states before the steps from `last` down to `first`.

    If all n of them do not fit in `memory`, about 2√n are held, and each is computed twice. A state is
    good only until the next one is asked for.
    """
    count = last - first + 1
    length = count if count * size_of(state) <= memory else math.isqrt(count)
    marks = [(first, state)]
    for start in range(first + length, last + 1, length):
        marks.append((start, replayer.advance(marks[-1][1], weights, start - length, start)))
    store = map_state(lambda x: _empty(length, x), state)
    while marks:
        start, state = marks.pop()
        stop = min(start + length - 1, last)
        for slot, each in enumerate(replayer.states(state, weights, start, stop)):
            map_state(Tensor.copy_, _slot(store, slot), each)
        yield from (_slot(store, slot) for slot in range(stop - start, -1, -1))


def _slot(store: State, slot: int) -> State:
    return map_state(lambda x: x[slot], store)


def _empty(count: int, like: Tensor) -> Tensor:
    if like.device.type != "cpu":
        return like.new_empty(count, *like.shape)
    # NumPy asks for huge pages. With torch's allocator, page faults cost as much as the updates do.
    return torch.from_numpy(np.empty((count, *like.shape), like.numpy().dtype))
