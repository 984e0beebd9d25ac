"""The ground truth with fresh data: train again, and let the changed policy collect its own rollouts."""

import copy
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from attrlib.arguments import checked
from attrlib.influence.replayer import Replayer
from attrlib.influence.targets import Target, measure
from attrlib.ppo import Run, Trainer
from attrlib.ppo.envs import make_another
from attrlib.progress import progress
from attrlib.training.checks import as_indices, as_weights, require_count


@checked
def recollect(trainer: Trainer, run: Run, weights: ArrayLike | None = None) -> dict[str, Tensor]:
    """The final state dict when `run` is trained again under `weights`, in float64, on new rollouts.

    The first buffer is the run's own, since no weight can have changed it. The others are collected again
    with the run's resets, action noise and shuffles (common random numbers). A weight belongs to a place in
    the curriculum, so in a new buffer it falls on whichever record is collected there. `trainer` must be
    the one that made the run, and is left as it was.
    """
    return Recollector(trainer, run)(weights).state_dict()


@checked
def recollect_loo(trainer: Trainer, run: Run, target: Target, rows: ArrayLike) -> np.ndarray:
    """Recollection leave-one-out (equation 3): `f(all) - f(without)` for each of these rows, one at a time.

    Positive means helpful. Both terms are a `recollect` from the start of the row's rollout, so an
    occurrence that changes nothing has an effect of exactly 0. Each removal costs env steps.
    """
    everything = np.arange(run.offsets[-1])
    chosen = as_indices("rows", rows, len(everything))
    return Recollector(trainer, run).effects(target, (everything != row for row in chosen), len(chosen))


@checked
def recollect_effect(
    trainer: Trainer, run: Run, target: Target, weights: ArrayLike, *, future: int = 0
) -> np.ndarray:
    """`f(all) - f(weights[k])` by recollection, for each row of `weights`, which has shape (K, occurrences).

    Positive means that the removed data helped. One changed action can rewrite the rest of a buffer, so an
    effect holds a good deal of luck. To average that out, call this with `future` = 0, 1, 2 and so on: 0 is
    the run's own resets and action noise, and each other number is a new draw that both terms share.
    """
    table = as_weights(weights, run.offsets[-1], ndim=2)
    return Recollector(trainer, run).effects(target, table, len(table), future)


class Recollector:
    """A float64 twin of the trainer, with envs of its own. Keep one to recollect a run many times."""

    def __init__(self, trainer: Trainer, run: Run) -> None:
        if run.update is not trainer.update or len(run.origins) != len(run.buffers):
            raise ValueError(
                "Recollection needs the trainer whose train() made this run, for its envs and random "
                "streams. A loaded or recorded run can only be replayed."
            )
        self.run, self.replayer = run, Replayer(run)
        self._edges = run.offsets[run.first_steps]
        module = copy.deepcopy(self.replayer.policy.module)
        for name, tensor in module.named_parameters():
            tensor.requires_grad_(name in trainer.policy.shapes)
        self._twin = Trainer(
            lambda: make_another(trainer.env, trainer.envs), trainer.config, trainer.seed, module
        )

    def __call__(self, weights: ArrayLike | None = None, first: int = 0, future: int = 0) -> Run:
        """The buffers and checkpoints that `weights` lead to, from the recorded start of rollout `first`."""
        require_count("future", future, least=0)
        run, twin, edges = self.run, self._twin, self._edges
        flat = np.ones(edges[-1]) if weights is None else as_weights(weights, edges[-1], ndim=1)
        window = run.window(first, len(run.buffers) - first)
        # The envs stand where the first buffer left them. If it is also the last, they are not needed.
        origin = window.origins[1 if len(window.origins) > 1 else 0]
        position = origin.position
        if future:
            streams = np.random.default_rng([twin.seed, position.timesteps, future])
            noise, *resets = streams.spawn(1 + len(position.resets))
            position = replace(position, noise=noise, resets=resets)
        start, parts = self.replayer.checkpoint(first), []
        twin.restore(replace(origin, state=start, position=position, steps=run.origins[first].steps))
        for rollout in range(first, len(run.buffers)):
            buffer, steps = (
                run.buffers[first] if rollout == first else twin.collect(),
                run.window(rollout, 1).curriculum,
            )
            parts.append(twin.learn(buffer, steps, flat[edges[rollout] : edges[rollout + 1]]))
        return Run.joined(parts)

    def effects(self, target: Target, table: Iterable[np.ndarray], count: int, future: int = 0) -> np.ndarray:
        """The effects of `count` vectors of weights. Each starts at the first rollout that it changes."""

        def value(weights: np.ndarray | None, first: int) -> float:
            end = self(weights, first, future).checkpoints[-1]
            return float(measure(target, self.replayer.probe(end.parameters)))

        baselines, effects = {}, []
        for weights in progress(table, total=count, description="Recollecting"):
            first = int(self._edges.searchsorted((weights != 1).argmax(), "right")) - 1
            if first not in baselines:
                baselines[first] = value(None, first)
            effects.append(baselines[first] - value(weights, first))
        return np.array(effects)
