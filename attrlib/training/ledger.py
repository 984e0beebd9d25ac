"""Follows a torch optimiser while it trains, and makes sure that the pure update would do the same."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import optimizer as hooks

from attrlib.training.model import Model, constants, uncompiled
from attrlib.training.optimisers import SGD, Adam, Optimiser, State
from attrlib.training.run import spread
from attrlib.training.update import Update

TOLERANCE = 0.01  # of each tensor's move in one step
NO_LIMIT = 1e18  # stands for an infinite gradient norm, whose derivative would be NaN
_SAMPLED = {0, *(4**n for n in range(12))}
_IDLE = {"learning_rate": 0.0, "weight_decay": 0.0, "momentum": 1.0}
_UNSUPPORTED = ("amsgrad", "maximize", "dampening")


def read_optimiser(theirs: Any) -> Optimiser:
    """The pure form of a torch optimiser. Settings that differ between its groups are left to the ledger."""
    name = type(theirs).__name__
    if type(theirs) not in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
        raise ValueError(f"The optimiser {name} cannot be replayed. Use torch.optim.Adam, AdamW or SGD.")
    groups = theirs.param_groups
    used = [option for option in _UNSUPPORTED if any(group.get(option) for group in groups)]
    switches = {(g.get("nesterov", False), g.get("decoupled_weight_decay", False)) for g in groups}
    if used or len(switches) > 1:
        cause = " or ".join(used) or "nesterov or decoupled_weight_decay in only some groups"
        raise ValueError(f"The optimiser {name} cannot be replayed with {cause}. Turn that off.")
    (nesterov, decoupled), numbers = (
        switches.pop(),
        max(map(_numbers, groups), key=lambda x: x.get("momentum", 0)),
    )
    del numbers["learning_rate"]
    return Adam(**numbers, decoupled=decoupled) if "eps" in numbers else SGD(**numbers, nesterov=nesterov)


def _numbers(group: dict[str, Any]) -> dict[str, Any]:
    numbers = {"learning_rate": group["lr"], "weight_decay": group["weight_decay"]}
    if "betas" in group:
        numbers |= {"beta1": group["betas"][0], "beta2": group["betas"][1], "eps": group["eps"]}
    else:
        numbers["momentum"] = group["momentum"]
    return {name: float(value) for name, value in numbers.items()}


class Ledger:
    """The checkpoints, steps and settings of some training that torch does, on the live `module`.

    Call `note` after each step, and `end` after each rollout. A step that is `due` must first pass `verify`.
    """

    def __init__(
        self, module: nn.Module, theirs: Any, policy: Model, loss: Any, max_grad_norm: float | None
    ) -> None:
        self.module, self.theirs = uncompiled(module), theirs
        self.update = Update(policy, loss, read_optimiser(theirs), max_grad_norm)
        named = dict(self.module.named_parameters())
        self.tensors = [named[name] for name in policy.shapes]
        self._place = {id(x): i for i, x in enumerate(self.tensors)}
        if self._place.keys() != self._held():
            raise ValueError(
                f"The optimiser {type(theirs).__name__} cannot be replayed: it must hold the network's "
                "trainable tensors, and no others. Freeze a tensor with requires_grad_(False)."
            )
        self._usual = {"max_grad_norm": max_grad_norm or NO_LIMIT} | vars(self.update.optimiser)
        self.checkpoints = [self.state()]
        self.curriculum: list[Any] = []
        self._settings: list[dict[str, Any]] = []
        self.own_hook: Callable | None = None  # an optimiser hook that only takes notes
        self._first = 0  # the first step of the rollout under way

    def _held(self) -> set[int]:
        return {id(x) for group in self.theirs.param_groups for x in group["params"] if x.requires_grad}

    def state(self) -> State:
        """The live weights and the optimiser's moments."""
        memory, optimiser = self.theirs.state, self.update.optimiser

        def moment(key: str) -> Tensor:
            # A tensor that has had no gradient yet has no entry.
            found = [memory.get(x, {}).get(key) for x in self.tensors]
            return _flat(
                [torch.zeros_like(x) if y is None else y for x, y in zip(self.tensors, found, strict=True)]
            )

        if isinstance(optimiser, SGD):
            return State(_flat(self.tensors), (moment("momentum_buffer"),) if optimiser.momentum else ())
        counts = {float(memory[x]["step"]) for x in self.tensors if memory.get(x)} or {0.0}
        if len(counts) > 1:
            raise ValueError(
                "Adam cannot be replayed once it has stepped some tensors more often than others, as it has "
                "after a layer is unfrozen. Start it afresh with optimizer.state.clear()."
            )
        count = self.update.policy.tensor(counts.pop())
        return State(_flat(self.tensors), (moment("exp_avg"), moment("exp_avg_sq"), count))

    def require_unchanged(self, last: State, thorough: bool = True) -> None:
        """Refuse to go on if what a run holds fixed is not as the step that ended in `last` left it."""
        policy, same = self.update.policy, {"the set of frozen layers": self._held() == self._place.keys()}
        if all(same.values()):
            now = self.state()
            same["the optimiser"] = all(map(torch.equal, last.moments, now.moments, strict=True))
            same["the policy's weights"] = torch.equal(last.parameters, now.parameters)
        if thorough and all(same.values()):
            before, after = (constants(module, policy.shapes) for module in (policy.module, self.module))
            same |= {f"'{name}'": torch.equal(x, after[name].cpu()) for name, x in before.items()}
        if changed := [name for name, kept in same.items() if not kept]:
            raise ValueError(
                f"No replay can go past step {len(self.curriculum)}: {' and '.join(changed)} changed between "
                "two steps. Record the training before that change, or after it."
            )

    def due(self) -> bool:
        """Whether to verify the next step: a rollout's 1st, 2nd, 5th, 17th..., or any under a hook."""
        index, theirs = len(self.curriculum) - self._first, self.theirs
        found = [*theirs._optimizer_step_pre_hooks.values(), *theirs._optimizer_step_post_hooks.values()]
        return bool(
            index in _SAMPLED
            or any(hook is not self.own_hook for hook in found)
            or any(x._backward_hooks or x._post_accumulate_grad_hooks for x in self.tensors)
            or hooks._global_optimizer_pre_hooks
            or hooks._global_optimizer_post_hooks
        )

    def rates(self) -> tuple[float, dict[str, Any]]:
        """The learning rate of the step just taken, and its settings that are not the update's own."""
        groups = self.theirs.param_groups
        each = [_numbers(group) for group in groups]
        idle = [i for i, x in enumerate(self.tensors) if x.grad is None]
        settings: dict[str, Any] = dict(each[0])
        if idle or any(numbers != settings for numbers in each):
            table = np.zeros((len(self.tensors), len(settings)))
            for group, numbers in zip(groups, each, strict=True):
                table[[self._place[id(x)] for x in group["params"] if x.requires_grad]] = [*numbers.values()]
            for name, column in zip(list(settings), table.T, strict=True):
                column[idle] = _IDLE.get(name, column[idle])  # torch skips a tensor that got no gradient
                settings[name] = column if np.ptp(column) else float(column[0])
        if any(numbers.get("momentum") for numbers in each) and not self._usual["momentum"]:
            raise ValueError("This run cannot be replayed: momentum was turned on after it had begun.")
        rate = max(numbers["learning_rate"] for numbers in each)
        usual = self._usual | {"learning_rate": rate}
        return rate, {name: x for name, x in settings.items() if np.ndim(x) or x != usual[name]}

    def note(self, step: Any, settings: dict[str, Any]) -> None:
        """Add a step, with its unusual settings."""
        self.curriculum.append(step)
        self._settings.append(settings)

    def verify(self, before: State, batch: Any, settings: dict[str, Any], count: int) -> None:
        """Refuse a step on `count` records, unless the update also leads from `before` to the live state."""
        policy = self.update.policy
        batch, ones = batch._replace(settings=spread(settings, policy, policy)), policy.tensor(np.ones(count))
        try:
            name = mismatch(policy, lambda state: self.update(state, batch, ones), before, self.state())
        except RuntimeError as error:
            raise ValueError(
                f"This run cannot be replayed: it fails under torch.func.grad. {error}"
            ) from error
        if name:
            raise ValueError(
                f"This run cannot be replayed: step {len(self.curriculum)} moved '{name}' otherwise than "
                "the loss and the optimiser alone would. Remove any hook that changes gradients or weights, "
                "and any randomness. To hold a layer still, use requires_grad_(False)."
            )

    def end(self, state: State) -> None:
        """Finish a rollout, in this state."""
        self.checkpoints.append(state)
        self._first = len(self.curriculum)

    def fields(self, last: State | None = None) -> dict[str, Any]:
        """A run's fields other than its buffers: up to the latest `end`, or up to the `last` state since."""
        count = self._first if last is None else len(self.curriculum)
        curriculum, changes, settings = self.curriculum[:count], self._settings[:count], {}
        usual = self._usual | getattr(self.update.loss, "__dict__", {})
        for name in sorted(set().union(*changes)):
            pairs = zip(curriculum, changes, strict=True)
            values = [own.get(name, usual.get(name, step.learning_rate)) for step, own in pairs]
            shape = max(map(np.shape, values))
            settings[name] = np.array([np.broadcast_to(value, shape) for value in values], np.float64)
        return {
            "update": self.update,
            "checkpoints": self.checkpoints + ([] if last is None else [last]),
            "curriculum": curriculum,
            "settings": settings,
        }


def mismatch(policy: Model, step: Callable[[State], State], before: State, after: State) -> str | None:
    """The tensor in which `step(before)` differs most from `after`, if rounding cannot explain that."""

    def moves(start: State, end: State) -> Tensor:
        # Adam's step hides the scale of the gradient, which its first moment shows.
        return torch.stack([end.parameters - start.parameters, *end.moments[: len(end.moments) == 3]])

    def norms(x: Tensor) -> Tensor:
        pieces = x.split([shape.numel() for shape in policy.shapes.values()], dim=-1)
        return torch.stack([piece.norm(dim=-1) for piece in pieces], dim=-1)

    ours, theirs, eps = moves(before, step(before)), moves(before, after), torch.finfo(policy.dtype).eps
    error, allowed = norms(ours - theirs), TOLERANCE * norms(theirs)
    allowed[0] += 2 * eps * norms(before.parameters)
    if not (error <= allowed).all() and torch.equal(ours, moves(before, step(before))):
        # Rounding alone can flip a clip or, under Adam, blow up a gradient that should be 0.
        random = torch.Generator().manual_seed(0)
        for _ in range(12):
            noise = 8 * eps * torch.randn(before.parameters.shape, generator=random, dtype=policy.dtype)
            shaken = before._replace(parameters=before.parameters * (1 + noise))
            allowed = allowed.maximum(4 * norms(moves(shaken, step(shaken)) - ours))
            if (error <= allowed).all():
                break
    worst = (error / allowed).nan_to_num(0).amax(0).argmax()
    return None if (error <= allowed).all() else list(policy.shapes)[int(worst)]


def _flat(tensors: list[Any]) -> Tensor:
    with torch.no_grad():
        return torch.cat([x.flatten() for x in tensors]).cpu()
