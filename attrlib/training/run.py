"""The record of a stretch of training: all that is needed to do it again."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from attrlib.arguments import checked
from attrlib.training import runfile
from attrlib.training.checks import require_count
from attrlib.training.model import Model
from attrlib.training.optimisers import State
from attrlib.training.update import Batch, Update


class Step(NamedTuple):
    """One optimiser step of a run."""

    rollout: int
    records: np.ndarray
    """The rows of that rollout's buffer that make up the minibatch."""
    learning_rate: float


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Some consecutive rollouts of training. Rollouts and steps count from the run's own start."""

    update: Update
    """The step function, with the network, the loss and the optimiser."""
    checkpoints: list[State]
    """The state before each rollout's first step, and the final state."""
    buffers: list[Any]
    """The data of each rollout."""
    curriculum: list[Any]
    """Every optimiser step, in order."""
    _: KW_ONLY
    weights: np.ndarray | None = None
    """The weight that each occurrence was trained with, unless all were 1. A replay's weights multiply it."""
    settings: dict[str, np.ndarray] = field(default_factory=dict)
    """Each setting that varies, with a row a step and, if parameter groups differ, a column a tensor."""
    labels: np.ndarray | None = None
    """Each record's episode, in a window of a longer run."""
    witnesses: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """The parameters and the losses at some steps, by which a change to your loss function is noticed."""

    def __repr__(self) -> str:
        counts = len(self.buffers), len(self.curriculum), self.offsets[-1]
        return "Run({} rollouts, {:,} steps, {:,} occurrences)".format(*counts)

    @cached_property
    def offsets(self) -> np.ndarray:
        """The first row of `occurrences` in each step, and then the number of rows."""
        return np.cumsum([0, *(len(step.records) for step in self.curriculum)])

    @cached_property
    def first_steps(self) -> np.ndarray:
        """The first step of each rollout, and then the number of steps."""
        return np.searchsorted([step.rollout for step in self.curriculum], range(len(self.buffers) + 1))

    @cached_property
    def first_records(self) -> np.ndarray:
        """The first row of `records` in each rollout, and then the number of rows."""
        return np.cumsum([0, *map(size, self.buffers)])

    @cached_property
    def record_of(self) -> np.ndarray:
        """For each occurrence, its row of `records`. `mask[run.record_of]` spreads a mask over them."""
        return np.concatenate([self.first_records[step.rollout] + step.records for step in self.curriculum])

    @property
    def occurrences(self) -> pd.DataFrame:
        """A row for each use of a record in a minibatch, with `rollout`, `step`, `record` and `episode`."""
        table = self.records[["rollout", "record", "episode"]].take(self.record_of).reset_index(drop=True)
        table.insert(1, "step", np.arange(len(self.curriculum)).repeat(np.diff(self.offsets)))
        return table

    @property
    def records(self) -> pd.DataFrame:
        """A row a record, with `rollout`, `record`, `episode`, and any `reward` or `advantage`."""
        sizes = np.diff(self.first_records)
        place = {
            "rollout": np.arange(len(sizes)).repeat(sizes),
            "record": np.concatenate([np.arange(size) for size in sizes]),
            "episode": self._episode_of() if self.labels is None else self.labels,
        }
        return pd.DataFrame(place | self._details())

    @property
    def episodes(self) -> pd.DataFrame:
        """A row an episode, with its last `rollout`, its `length` and, if there are rewards, its `return`."""
        groups = self.records.groupby("episode")
        table = groups.rollout.agg(rollout="last", length="size")
        return table.assign(**{"return": groups.reward.sum()}) if "reward" in self._details() else table

    def _episode_of(self) -> np.ndarray:
        if "episode" not in self.buffers[0]:
            return np.arange(self.first_records[-1])
        return np.concatenate([buffer["episode"].numpy() for buffer in self.buffers])

    def _details(self) -> dict[str, np.ndarray]:
        keys = [key for key, x in self.buffers[0].items() if key in ("reward", "advantage") and x.ndim == 1]
        return {key: np.concatenate([buffer[key].numpy() for buffer in self.buffers]) for key in keys}

    def window(self, start: int, horizon: int) -> Self:
        """The `horizon` rollouts from `start` on, as a run of their own. Episodes keep their numbers."""
        require_count("start", start, least=0)
        require_count("horizon", horizon)
        stop = start + horizon
        if stop > len(self.buffers):
            raise ValueError(
                f"A horizon of {horizon} from rollout {start} is out of range: the run has "
                f"{len(self.buffers)} rollouts."
            )
        first, last = self.first_steps[[start, stop]].tolist()
        labels = self._episode_of() if self.labels is None else self.labels
        return replace(
            self,
            checkpoints=self.checkpoints[start : stop + 1],
            buffers=self.buffers[start:stop],
            curriculum=[step._replace(rollout=step.rollout - start) for step in self.curriculum[first:last]],
            weights=None if self.weights is None else self.weights[slice(*self.offsets[[first, last]])],
            settings={name: values[first:last] for name, values in self.settings.items()},
            labels=labels[slice(*self.first_records[[start, stop]])],
            witnesses={t - first: pair for t, pair in self.witnesses.items() if first <= t < last},
        )

    def steps_of(self, rollout: int) -> range:
        """The numbers of a rollout's steps."""
        return range(*self.first_steps[rollout : rollout + 2])

    def minibatches(self, rollout: int, policy: Any) -> Sequence:
        """A rollout's minibatches, without their settings, at the precision and on the device of `policy`."""
        return _Batches(policy, self.buffers[rollout], [self.curriculum[t] for t in self.steps_of(rollout)])

    def settings_at(self, step: int, policy: Model) -> dict[str, Tensor]:
        """A step's settings for `policy`, which is the run's own or a copy with fewer trainable tensors."""
        settings = {name: values[step] for name, values in self.settings.items()}
        own = spread(settings, self.update.policy, policy)
        if self.weights is not None:
            own["weights"] = policy.tensor(self.weights[slice(*self.offsets[step : step + 2])])
        return own

    def require_same_loss(self) -> None:
        """Refuse a run whose network and loss no longer give the losses that they gave in training."""
        policy = self.update.policy
        for t, (parameters, then) in self.witnesses.items():
            step = self.curriculum[t]
            now = self.update.losses(parameters, _Batches(policy, self.buffers[step.rollout], [step])[0])
            if now.shape != then.shape or not (now - then).norm() <= 1e-4 * then.norm() + 1e-6:
                raise ValueError(
                    f"This run cannot be replayed: the loss no longer gives what it gave at step {t}. It "
                    "must read only the model and the batch, so put whatever changes, such as an annealed "
                    "coefficient, into the data."
                )

    def state_dict(self, checkpoint: int = -1) -> dict[str, Tensor]:
        """The network's weights before rollout `checkpoint`; by default, at the end."""
        require_count("checkpoint", checkpoint, least=-len(self.checkpoints))
        if checkpoint >= len(self.checkpoints):
            raise ValueError(f"checkpoint {checkpoint} is out of range: the last is {len(self.buffers)}.")
        return self.update.policy.state_dict(self.checkpoints[checkpoint].parameters)

    @checked
    def save(self, path: str | os.PathLike) -> None:
        """Write the run to one file, which holds no code. A write that fails leaves `path` as it was."""
        keys = list(self.buffers[0])
        data = {f"buffers/{i}/{j}": x[key] for i, x in enumerate(self.buffers) for j, key in enumerate(keys)}
        modes = [layer.training for layer in self.update.policy.module.modules()]
        runfile.write(path, self, {"kind": "training", "keys": keys, "training": modes}, data)

    @classmethod
    @checked
    def load(cls, path: str | os.PathLike, model: nn.Module, loss: Callable) -> Self:
        """Read a file that `save` wrote. The `model`'s weights do not matter, and it is not changed."""
        with runfile.reading(path, "training", "the model and the loss") as file:
            module, keys = file.module(model), file.header["keys"]
            for layer, mode in zip(module.modules(), file.header["training"], strict=False):
                layer.training = bool(mode)
            columns = [file.columns(i, map(str, range(len(keys))), i) for i in range(file.header["rollouts"])]
            buffers = [dict(zip(keys, map(torch.from_numpy, own), strict=True)) for own in columns]
            run = cls(buffers=buffers, **file.training(Model(module), loss, list(map(size, buffers)), Step))
            with runfile.trying():
                run.require_same_loss()
            return run


def size(buffer: Any) -> int:
    """The number of records in a rollout's data."""
    return len(next(iter(buffer.values())) if isinstance(buffer, dict) else buffer)


def spread(settings: dict[str, Any], recorded: Model, policy: Model) -> dict[str, Tensor]:
    """Settings as tensors. A value for each tensor of `recorded` becomes one a parameter of `policy`."""

    def one(values: Any) -> Tensor:
        if np.ndim(values):
            values = np.repeat(values, [policy.shapes.get(name, _NONE).numel() for name in recorded.shapes])
        return policy.tensor(np.asarray(values, np.float64))

    return {name: one(values) for name, values in settings.items()}


_NONE = torch.Size([0])


@contextmanager
def salvaging(finished: Callable[[], Run | None]) -> Iterator[None]:
    """Let an error or an interrupt carry the rollouts that had finished, as its `run`."""
    try:
        yield
    except BaseException as error:
        error.run = run = finished()  # type: ignore[attr-defined]
        if run is not None:
            error.add_note(f"The finished rollouts are kept in this error's `run` (sys.last_exc.run): {run}.")
        raise


class _Batches(Sequence):
    def __init__(self, policy: Model, buffer: dict[str, Tensor], steps: list[Step]) -> None:
        self.policy, self.buffer, self.steps = policy, buffer, steps

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: Any) -> Any:
        _, rows, rate = self.steps[index]
        rows = torch.from_numpy(rows)
        data = {key: self.policy.tensor(column.index_select(0, rows)) for key, column in self.buffer.items()}
        return Batch(data, self.policy.tensor(rate), {})
