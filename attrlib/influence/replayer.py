"""A run made ready to be done again: at a chosen precision, on a chosen device, and no larger than needed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import vmap
from torch.utils._pytree import tree_map

from attrlib._torch.dependence import sources
from attrlib._torch.tape import taped
from attrlib.influence.targets import Probe, Target, gradient, measure
from attrlib.ppo import Policy
from attrlib.training import Run, State
from attrlib.training.model import constants
from attrlib.training.optimisers import map_state

type Device = str | torch.device
MEMORY = 2**30
"""The default budget, in bytes, for the states that a replay or a sweep holds."""


class SweepOverflow(ValueError):
    """The derivative grew past the largest floating-point number."""


class Replayer:
    """Steps through a run's curriculum. With a `target`, it leaves out a critic that cannot reach it."""

    def __init__(
        self,
        run: Run,
        target: Target | None = None,
        dtype: torch.dtype = torch.float64,
        device: Device = "cpu",
    ) -> None:
        if dtype not in (torch.float32, torch.float64):
            raise ValueError(f"dtype must be torch.float32 or torch.float64, not {dtype}.")
        try:
            place = torch.zeros(1, dtype=dtype, device=device).device
        except (AssertionError, RuntimeError, TypeError) as error:
            raise ValueError(f"Cannot compute in {dtype} on the device {device!r}: {error}") from error
        run.require_same_loss()
        self.run, self.steps, self.update = run, len(run.curriculum), run.update
        self.policy = recorded = run.update.policy
        critic = _separate_critic(run) if target is not None else set()
        if critic or (dtype, place) != (recorded.dtype, recorded.device):
            self.policy = recorded.to(dtype, place, critic)
        if target is not None and self._reads(target, critic):
            self.policy, critic = recorded.to(dtype, place), set()
        loss = replace(run.update.loss, vf_coef=0.0) if critic else run.update.loss
        self.update = replace(run.update, policy=self.policy, loss=loss)
        self.scored: Any = None
        """The loss that TracIn scores, if not the run's own."""
        self._minibatches: dict[int, Sequence] = {}
        self._batchable = True
        # In a short run, a growing stack of replays keeps most sizes for too few steps to repay a tape.
        self._advance = self.per_step(self.update, patience=4 if self.steps < 100 else 0)

    def _reads(self, target: Target, names: set[str]) -> bool:
        """Whether the target can depend on these frozen tensors. One that is of no use is refused."""
        probe, values = self.probe(self.checkpoint(-1).parameters), []
        frozen = constants(self.policy.module, ())
        named = {"": probe.parameters} | {name: frozen[name] for name in names}
        (read,) = sources(lambda: values.append(measure(target, probe)) or values, named)  # type: ignore[func-returns-value]
        if not values[0].isfinite():
            raise ValueError("The target is NaN or infinite at the end of the run.")
        if not read:
            raise ValueError(
                "The target does not depend on its argument. It must use that, not your own network."
            )
        return bool(read & names)

    def checkpoint(self, rollout: int) -> State:
        """The recorded state before a rollout."""
        if self.policy is self.run.update.policy:
            return self.run.checkpoints[rollout]

        def convert(x: Tensor) -> Tensor:
            return (
                self.policy.flatten(self.run.update.policy.unflatten(x)) if x.ndim else self.policy.tensor(x)
            )

        return map_state(convert, self.run.checkpoints[rollout])

    def minibatches(self, rollout: int) -> Any:
        """A rollout's minibatches, made once."""
        if rollout not in self._minibatches:
            self._minibatches[rollout] = self.run.minibatches(rollout, self.policy)
        return self._minibatches[rollout]

    def batch(self, step: int) -> Any:
        """The step's minibatch, with its settings."""
        run, rollout = self.run, self.run.curriculum[step].rollout
        batch = self.minibatches(rollout)[step - run.first_steps[rollout]]
        varied = run.settings or run.weights is not None
        return batch._replace(settings=run.settings_at(step, self.policy)) if varied else batch

    def step_of(self, rows: Any) -> Any:
        """The step to which each row of `run.occurrences` belongs."""
        return self.run.offsets.searchsorted(rows, side="right") - 1

    def rows(self, step: int) -> slice:
        """The step's rows of `run.occurrences`."""
        return slice(*self.run.offsets[step : step + 2])

    def per_step(
        self, function: Callable[[Any, Any, Tensor], Any], patience: int = 0
    ) -> Callable[[Any, int, Tensor], Any]:
        """Turn `function(states, minibatch, weights)` into a fast function of `(states, step, all weights)`.

        If the weights have shape (K, occurrences), the states are a stack of K too, and share the minibatch.
        """
        single, stacked = taped(function), taped(vmap(function, in_dims=(0, None, 0)), patience)

        def at_step(states: Any, step: int, weights: Tensor) -> Any:
            own = weights[..., self.rows(step)].to(self.policy.dtype)
            batch = self.batch(step)
            if weights.ndim == 1:
                return single(states, batch, own)
            if self._batchable:
                try:
                    return stacked(states, batch, own)
                except RuntimeError:  # as when the policy branches on its values: the replays take turns
                    self._batchable = False
            results = [single(tree_map(itemgetter(k), states), batch, own[k]) for k in range(len(own))]
            return tree_map(lambda *members: torch.stack(members), *results)

        return at_step

    def advance(self, state: State, weights: Tensor, first: int = 0, last: int | None = None) -> State:
        """The state before step `last`, given the one before step `first`."""
        for step in range(first, self.steps if last is None else last):
            state = self._advance(state, step, weights)
        return state

    def states(
        self, state: State, weights: Tensor, first: int = 0, last: int | None = None
    ) -> Iterator[State]:
        """The states before each of the steps from `first` to `last`, both included."""
        yield state
        for step in range(first, self.steps if last is None else last):
            state = self._advance(state, step, weights)
            yield state

    def ones(self) -> Tensor:
        """The weights of the run as it was."""
        return torch.ones(self.run.offsets[-1], dtype=self.policy.dtype, device=self.policy.device)

    def probe(self, parameters: Tensor) -> Probe:
        """What a target is given at these parameters."""
        return Probe(self.policy, parameters, self.run.buffers[0])

    def gradient(self, target: Target, end: State, weights: Tensor) -> State:
        """The target's gradient by the state, or stack of states, that ends the replay under `weights`."""
        self.require_finite(end, weights)
        slopes = [gradient(target, self.probe(parameters)) for parameters in torch.atleast_2d(end.parameters)]
        return map_state(torch.zeros_like, end)._replace(
            parameters=torch.stack(slopes).view_as(end.parameters)
        )

    def finite_scores(self, scores: Tensor) -> np.ndarray:
        """A sweep's scores as an array, unless it overflowed."""
        result = scores.cpu().numpy().astype(np.float64)
        if not (finite := np.isfinite(np.atleast_2d(result)).all(0)).all():
            raise SweepOverflow(
                f"The backward sweep overflowed at step {self.step_of(np.flatnonzero(~finite)[-1])}: "
                "training is too unstable for so long a horizon. Use a window that starts after that step."
            )
        return result

    def require_faithful(self) -> None:
        """Refuse a run whose first rollout misses its checkpoint by far more than a 1% jitter explains."""
        rollout, ones = self.run.curriculum[0].rollout, self.ones()
        (start, end), last = map(self.checkpoint, (rollout, rollout + 1)), self.run.steps_of(rollout).stop
        ours = self.advance(start, ones, 0, last).parameters
        miss, move = (ours - end.parameters).norm(), (start.parameters - end.parameters).norm()
        if miss > 0.02 * move:
            jitter = self.policy.tensor(np.random.default_rng(0).normal(1, 0.01, len(ones)))
            if miss > 5 * (self.advance(start, jitter, 0, last).parameters - ours).norm():
                raise ValueError(
                    f"This run does not replay itself: rollout {rollout} misses its recorded end by "
                    f"{miss / move:.0%} of its move, so no effect measured on it is true. Record it again."
                )

    def require_finite(self, end: State, weights: Tensor) -> None:
        """If the replay under `weights` ended in NaN, find the step at which it went wrong."""
        if end.parameters.isfinite().all():
            return
        if weights.ndim == 2:
            weights = weights[int((~end.parameters.isfinite()).any(1).nonzero()[0])]
        states = enumerate(self.states(self.checkpoint(0), weights))
        step = next((t for t, state in states if not state.parameters.isfinite().all()), self.steps) - 1
        raise ValueError(
            f"The replay diverged to NaN at step {step}, in rollout {self.run.curriculum[step].rollout}. "
            "Use weights nearer to 1, or a window that ends before it."
        )


def size_of(state: State) -> int:
    """The bytes in a state."""
    return sum(x.nbytes for x in (state.parameters, *state.moments))


def _separate_critic(run: Run) -> set[str]:
    """The critic's tensors, if nothing in training ties them to the actor's, as one gradient norm would."""
    policy, buffer = run.update.policy, run.buffers[0]
    if (
        not isinstance(policy, Policy)
        or run.update.max_grad_norm is not None
        or "max_grad_norm" in run.settings
    ):
        return set()
    actor = policy.tensors_of("log_prob", buffer) | policy.tensors_of("entropy", buffer)
    critic = policy.tensors_of("value", buffer)
    return critic if actor and actor.isdisjoint(critic) else set()
