"""Your own training loop, recorded as a run."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attrlib.arguments import checked
from attrlib.training.checks import as_indices, require_number
from attrlib.training.ledger import Ledger, read_optimiser
from attrlib.training.model import Model, private_copy, uncompiled, unrepeatable_layers
from attrlib.training.optimisers import State
from attrlib.training.run import Run, Step, salvaging, size
from attrlib.training.update import Batch


class Recorder:
    """Takes your loop's optimiser steps, exactly as torch would, and keeps what a replay needs.

    Args:
        model: Any module, in float32 or float64, without dropout or batch statistics. It is trained in place.
        optimizer: `torch.optim.SGD`, `Adam` or `AdamW`. Go on using its scheduler as before.
        loss: `loss(model, batch)` gives a loss for each sample. It may read nothing else that changes.
        max_grad_norm: As for `clip_grad_norm_`.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss: Callable[[Any, dict[str, Tensor]], Tensor],
        max_grad_norm: float | None = None,
    ) -> None:
        if max_grad_norm is not None:
            require_number("max_grad_norm", max_grad_norm, ends="(]")
        read_optimiser(optimizer)
        self.model, self.optimizer, self.loss = model, optimizer, loss
        self.max_grad_norm = None if max_grad_norm == math.inf else max_grad_norm
        self._ledger: Ledger | None = None
        self._buffers: list[dict[str, Tensor]] = []
        self._witnesses: dict[int, tuple[Tensor, Tensor]] = {}
        self._data: dict[str, Tensor] = {}
        self._last: State | None = None  # after the latest step on the latest data

    @checked
    def add(self, data: Mapping[str, Any]) -> None:
        """Start a rollout on a copy of `data`: a dict of tensors, with a row for each record.

        A key `"episode"` holds whole numbers that group the records, across rollouts too.
        """
        with salvaging(self._finished):
            self._data = _checked(data, self._data)
        if self._ledger and self._last:
            self._ledger.end(self._last)
        self._last = None

    def step(self, rows: Any) -> Tensor:
        """Train on these rows of the latest data, and return their mean loss.

        It stands for `zero_grad`, `backward`, `clip_grad_norm_` and `optimizer.step`.
        """
        if not self._data:
            raise ValueError("There are no data to train on. Call recorder.add(data) first.")
        rows = as_indices("rows", rows.cpu() if isinstance(rows, Tensor) else rows, size(self._data))
        if not len(rows):
            raise ValueError("rows is empty: a step needs at least one record.")
        with salvaging(self._finished):
            ledger = self._ledger = self._ledger or self._start()
            return self._step(ledger, rows)

    def run(self) -> Run:
        """The training so far. Recording can go on afterwards."""
        if (run := self._finished()) is None:
            raise ValueError("Nothing was recorded. Call recorder.add, then recorder.step.")
        run.require_same_loss()
        return run

    def _start(self) -> Ledger:
        module = uncompiled(self.model)
        held = {id(x) for group in self.optimizer.param_groups for x in group["params"] if x.requires_grad}
        kinds = {x.dtype for x in module.parameters() if x.is_floating_point()}
        if kinds not in ({torch.float32}, {torch.float64}):
            raise ValueError("The model must be all in float32 or all in float64. Call model.float().")
        if layers := unrepeatable_layers(module):
            raise ValueError(
                f"This model cannot be replayed: {', '.join(layers)}. Put those layers in eval mode, or "
                "remove them (LayerNorm is fine)."
            )
        if not (trainable := [name for name, x in module.named_parameters() if id(x) in held]):
            raise ValueError("The optimizer holds none of the model's trainable tensors.")
        policy = Model(private_copy(module).cpu(), trainable)
        return Ledger(module, self.optimizer, policy, self.loss, self.max_grad_norm)

    def _step(self, ledger: Ledger, rows: np.ndarray) -> Tensor:
        before, due, index = self._last or ledger.checkpoints[-1], ledger.due(), torch.from_numpy(rows)
        ledger.require_unchanged(before, thorough=due)
        batch = {key: column[index] for key, column in self._data.items()}
        losses = self.loss(self.model, dict(batch))
        if not isinstance(losses, Tensor) or losses.shape != rows.shape or not losses.requires_grad:
            raise ValueError(
                f"loss must give a differentiable tensor of shape {rows.shape}, one value for each sample, "
                f"not {getattr(losses, 'shape', type(losses).__name__)}. Pass reduction='none' to torch's."
            )
        if not math.isfinite((mean := losses.mean()).item()):
            raise ValueError(f"The loss is NaN or infinite at step {len(ledger.curriculum)}.")
        self.optimizer.zero_grad()
        mean.backward()
        if self.max_grad_norm is not None:
            nn.utils.clip_grad_norm_(ledger.tensors, self.max_grad_norm)
        self.optimizer.step()

        rate, settings = ledger.rates()
        if due:
            tensor = ledger.update.policy.tensor
            ours = Batch({key: tensor(column[index]) for key, column in self._data.items()}, tensor(rate), {})
            ledger.verify(before, ours, settings, len(rows))
        after, step = ledger.state(), len(ledger.curriculum)
        if self._last is None:
            self._buffers.append({key: column.cpu() for key, column in self._data.items()})
        elif step - 2 >= 0 and ledger.curriculum[step - 2].rollout == len(self._buffers) - 1:
            del self._witnesses[step - 1]  # a rollout keeps those of its first step and its latest
        self._witnesses[step], self._last = (
            (before.parameters, losses.detach().to("cpu", after.parameters.dtype)),
            after,
        )
        ledger.note(Step(len(self._buffers) - 1, rows, rate), settings)
        return mean.detach()

    def _finished(self) -> Run | None:
        if not (self._ledger and self._buffers):
            return None
        fields = self._ledger.fields(self._last)
        return Run(buffers=self._buffers.copy(), witnesses=self._witnesses.copy(), **fields)


def _checked(data: Mapping[str, Any], earlier: dict[str, Tensor]) -> dict[str, Tensor]:
    """A copy of the data, since a loop usually fills the same tensors again."""
    columns = {}
    for key, values in data.items():
        try:
            column = columns[key] = torch.as_tensor(values).detach().clone()
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"data[{key!r}] must be a tensor of numbers: {error}") from error
        if not isinstance(key, str) or column.dtype == torch.bfloat16 or not column.ndim:
            raise ValueError(
                f"data[{key!r}] must have a name, a row for each record, and a type that NumPy has."
            )
    lengths = {key: len(column) for key, column in columns.items()}
    if len(set(lengths.values())) != 1 or not size(columns):
        raise ValueError(
            f"Every tensor in data needs one row for each record, but their lengths are {lengths}."
        )
    if "episode" in columns and (columns["episode"].ndim > 1 or columns["episode"].is_floating_point()):
        raise ValueError("data['episode'] must hold one whole number for each record. Call .long() on it.")
    if earlier and earlier.keys() != columns.keys():
        raise ValueError(f"data must have the same keys every time: {list(earlier)}, not {list(columns)}.")
    return columns
