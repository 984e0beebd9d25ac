"""What is attributed: any differentiable number that depends on the policy."""

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from attrlib.influence.products import pull
from attrlib.ppo import Buffer, Evaluation, Policy
from attrlib.ppo.observations import Observations, bounds, each, parts
from attrlib.ppo.rollouts import evaluate_buffer, evaluate_chunks


@dataclass(frozen=True)
class Probe:
    """A policy with its parameters filled in. This is what a target is given."""

    policy: Policy
    parameters: Tensor
    like: Buffer
    """A buffer of the run, which shows what observations and actions look like."""

    def __call__(self, observations: Observations, actions: Any) -> Evaluation:
        """The log-probability, entropy and value for a batch of observations, as the policy saw them."""
        actions = self._conform("actions", actions, self.like.actions)
        observations = self._conform("observations", observations, self.like.observations)
        if len(parts(observations)[0]) != len(actions):
            raise ValueError(
                f"The target has {len(parts(observations)[0])} observations for {len(actions)} actions."
            )
        self._require_known(actions)
        self._require_inside(observations, "iu")
        return evaluate_chunks(self.policy, self.parameters, observations, actions)

    def on(self, buffer: Buffer) -> Evaluation:
        """The same for each record of a buffer."""
        return evaluate_buffer(self.policy, self.parameters, self.checked(buffer))

    def checked(self, buffer: Buffer) -> Buffer:
        """The buffer, unless it comes from other spaces than the run's."""
        if not isinstance(buffer, Buffer):
            raise ValueError(f"Expected a buffer, such as run.buffers[-1], not {reprlib.repr(buffer)}.")
        self._conform("observations", each(lambda x: x[:1], buffer.observations), self.like.observations)
        self._require_inside(buffer.observations, "i")
        self._require_known(self._conform("actions", buffer.actions, self.like.actions))
        return buffer

    def _require_known(self, actions: np.ndarray) -> None:
        space = self.policy.action_space
        if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
            low, high = bounds(space)
            if ((actions < low) | (actions > high)).any():
                raise ValueError(f"The target has an action out of range: the run's are {low} to {high}.")

    def _require_inside(self, observations: Observations, kinds: str) -> None:
        """Refuse an observation outside the space, in the parts whose type is of these `kinds`."""
        limits, known = self.policy.bounds, self.like.observations
        if limits is None:
            return
        trios = [(observations[k], known[k], limits[k]) for k in known] if isinstance(known, dict) else None
        for given, seen, (low, high) in trios or [(observations, known, limits)]:
            if seen.dtype.kind in kinds and given.size == len(given) * low.size:
                given, seen = (x.reshape(len(x), *low.shape) for x in (given, seen))
                slack = 1e-6 * (1 + abs(given)) if seen.dtype.kind == "f" else 0
                outside = ~((low <= given + slack) & (given - slack <= high))
                # Normalised observations leave their declared space, which then says nothing.
                if outside.any() and ((low <= seen) & (seen <= high)).all():
                    place = tuple(np.argwhere(outside)[0])
                    raise ValueError(
                        f"The target has an observation outside the run's space: {given[place]:g} is not "
                        f"between {low[place[1:]]:g} and {high[place[1:]]:g}."
                    )

    def _conform(self, name: str, given: Any, known: Any) -> Any:
        """`given` in the shape and type of `known`, if that changes no value."""
        if isinstance(known, dict) and isinstance(given, dict) and set(given) == set(known):
            return {key: self._conform(name, given[key], part) for key, part in known.items()}
        if not isinstance(known, dict) and not isinstance(given, dict):
            given = np.asarray(given)
            same_shape = [n for n in given.shape[1:] if n != 1] == [n for n in known.shape[1:] if n != 1]
            if (
                given.ndim
                and given.dtype.kind in "biuf"
                and np.isfinite(given).all()
                and same_shape
                and (known.dtype.kind == "f" or (given.astype(known.dtype) == given).all())
            ):
                return given.reshape(len(given), *known.shape[1:]).astype(
                    np.float64 if known.dtype.kind == "f" else known.dtype
                )
        found, wanted = (
            each(lambda x: f"{np.asarray(x).dtype}{list(np.shape(x)[1:])}", x) for x in (given, known)
        )
        raise ValueError(
            f"The target comes from another {name[:-1]} space: its {name} are {found}, and the run's are "
            f"{wanted}. Take the target from the run's own env, with the same wrappers."
        )


type Target = Callable[[Any], Tensor]
"""A function of a `Probe` for a run of PPO, or of the module for a run from a `Recorder`."""


@dataclass(frozen=True)
class Utility:
    """`f = mean(log π(a | s) · A)` on a buffer, or the mean of that over a list of buffers.

    The advantages A are standardised in each buffer. Left as they are, their mean rewards any policy for
    staying near the one that collected the buffer, and that drowns the rest. A buffer that is not
    `informative` holds only the critic's noise: it is left out of a list, and refused if it is all there is.

    `standardize=False` is the RL paper's equation 1 as it stands, on whatever buffers it is given.
    """

    buffer: Buffer | Sequence[Buffer]
    standardize: bool = True

    def __post_init__(self) -> None:
        if not self.terms:
            raise ValueError(
                "This target holds no news of the reward: every step paid the same, and no episode did "
                "better than another, so its advantages are only the critic's noise. Collect more steps, or "
                "take the target from a policy that sometimes succeeds and sometimes fails."
            )

    @cached_property
    def terms(self) -> list[tuple[Buffer, np.ndarray]]:
        """Each buffer that counts, and the factor of each of its records' log-probabilities in f."""
        given = self.buffer if isinstance(self.buffer, Sequence) else [self.buffer]
        if not given or not all(isinstance(buffer, Buffer) for buffer in given):
            raise ValueError(
                "Utility takes a buffer or a list of buffers, such as trainer.gather() or run.buffers[-1], "
                f"not {reprlib.repr(self.buffer)}."
            )
        buffers, terms = [buffer for buffer in given if buffer.informative or not self.standardize], []
        for buffer in buffers:
            advantages = buffer.advantages.astype(np.float64)
            if self.standardize:
                advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            terms.append((buffer, advantages / len(buffer) / len(buffers)))
        return terms

    def __call__(self, policy: Probe) -> Tensor:
        sums = [policy.on(buffer).log_prob @ policy.policy.tensor(factors) for buffer, factors in self.terms]
        return torch.stack(sums).sum()


@dataclass(frozen=True)
class Action:
    """`f = log π(action | observation)`. A positive score means that the data taught this action."""

    observation: Any
    action: Any

    def __call__(self, policy: Probe) -> Tensor:
        observations = each(lambda x: np.asarray(x)[None], self.observation)
        log_prob = policy(observations, [self.action]).log_prob[0]
        policy._require_inside(observations, "f")
        return log_prob


def measure(target: Target, probe: Probe) -> Tensor:
    """The target's value, checked to be one number."""
    if isinstance(probe.policy, Policy):
        value = target(probe)
    elif isinstance(target, (Utility, Action)):
        raise ValueError(f"{type(target).__name__} needs a run of PPO. Here, write a function of the model.")
    else:
        value = probe.policy.call(probe.parameters, target)
    if not isinstance(value, Tensor) or value.numel() != 1:
        raise ValueError(
            "A target must return one number as a torch tensor, so that it can be differentiated."
        )
    return value.reshape(())


def gradient(target: Target, probe: Probe) -> Tensor:
    """The target's gradient by the parameters."""
    if type(target) is Utility and isinstance(probe.policy, Policy):
        # linear in the log-probabilities, so one taped product does it
        slopes = [pull(probe.policy, probe.parameters, probe.checked(b), f) for b, f in target.terms]
        result = torch.stack(slopes).sum(0)
    else:
        with torch.enable_grad():
            parameters = probe.parameters.detach().requires_grad_()
            value = measure(target, Probe(probe.policy, parameters, probe.like))
            if value.requires_grad:
                value.backward(inputs=[parameters])
        if parameters.grad is None:
            raise ValueError("The target does not depend differentiably on its argument. Keep it in torch.")
        result = parameters.grad
    if not result.sum().isfinite():
        raise ValueError("The target's gradient is NaN or infinite at the run's parameters.")
    return result
