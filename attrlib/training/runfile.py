"""The run file: one safetensors file of arrays, with a JSON header. It holds no code and no pickle."""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from torch import nn

from attrlib.files import replacing
from attrlib.training.model import Model, constants, private_copy
from attrlib.training.optimisers import SGD, Adam, State
from attrlib.training.update import Update

FORMAT = 2
_KEY = "attrlib.run"
_OPTIMISERS: dict[str, Any] = {"SGD": SGD, "Adam": Adam}  # names are looked up, never imported
_LOADERS = {"ppo": "ppo.Run.load", "training": "training.Run.load"}

type Arrays = dict[str, np.ndarray]


class Mismatch(ValueError):
    """The file is sound, but the code given with it is not the run's."""


def write(path: str | os.PathLike, run: Any, header: dict[str, Any], own: dict[str, Any]) -> None:
    """Write what every run has, and the `header` and arrays of its `own` kind: whole, or not at all."""
    update, policy, steps = run.update, run.update.policy, run.curriculum
    if type(update.optimiser) not in _OPTIMISERS.values():
        raise ValueError("A run with an optimiser of your own cannot be saved: a file holds no code.")
    header = header | {
        "rollouts": len(run.buffers),
        "module": type(policy.module).__name__,
        "shapes": {name: list(shape) for name, shape in policy.shapes.items()},
        "update": header.get("update", {})
        | {
            "optimiser": type(update.optimiser).__name__,
            "optimiser_settings": asdict(update.optimiser),
            "max_grad_norm": update.max_grad_norm,
        },
    }
    named = own | {
        "steps/rollout": np.array([step.rollout for step in steps], np.int64),
        "steps/size": np.diff(run.offsets).astype(np.int64),
        "steps/records": np.concatenate([step.records for step in steps]).astype(np.int64),
        "steps/rates": np.array([step[2:] for step in steps], np.float64),
        "weights": run.weights,
        "labels": run.labels,
    }
    named |= {f"settings/{name}": values for name, values in run.settings.items()}
    named |= {f"constants/{name}": x for name, x in constants(policy.module, policy.shapes).items()}
    for i, state in enumerate(run.checkpoints):
        named |= {f"checkpoints/{i}/{j}": x for j, x in enumerate([state.parameters, *state.moments])}
    for step, (parameters, losses) in run.witnesses.items():
        named |= {f"witnesses/parameters/{step}": parameters, f"witnesses/losses/{step}": losses}
    arrays = {name: np.asarray(x, order="C") for name, x in named.items() if x is not None}
    text = json.dumps(header, default=lambda value: value.tolist())
    metadata = {_KEY: str(FORMAT), "header": text, "crc32": _checksum(text, arrays)}
    try:
        with replacing(path) as draft:
            save_file(arrays, draft, metadata)
    except (OSError, SafetensorError) as error:
        raise ValueError(f"Cannot write the run to {path}: {getattr(error, 'strerror', error)}.") from error


@contextmanager
def reading(path: str | os.PathLike, kind: str, needs: str) -> Iterator[File]:
    """A checked file of this `kind`. Whatever goes wrong while a run is made of it names the file."""
    version, text, arrays = _read(path)
    try:
        header = json.loads(text)
        if (found := _LOADERS[header.get("kind", "ppo")]) == _LOADERS[kind]:
            yield File(version, header, arrays)
            return
    except Mismatch as error:
        raise ValueError(
            f"{path} needs {needs} that it was recorded with (of class {header['module']}), but {error}. "
            "Pass yours, built with the same settings."
        ) from error
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        cause = f"it lacks {error}, or that is unknown" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a consistent run: {cause}. Save the run again.") from error
    raise ValueError(f"{path} holds another kind of run. Open it with {found}.")


@contextmanager
def trying() -> Iterator[None]:
    """Tensors of the right shapes can still sit in another network. Here it is tried on the run's records."""
    try:
        yield
    except ValueError as error:
        raise Mismatch("this one gives other outputs with the same weights (another activation?)") from error
    except Exception as error:  # the user's code may fail in any way on data that are not its own
        raise Mismatch(f"this one fails on the run's records ({error})") from error


def _read(path: str | os.PathLike) -> tuple[int, str, Arrays]:
    try:
        Path(path).open("rb").close()  # for the system's own account of a missing file or a folder
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            version = metadata.get(_KEY, "")
            if not version.isdecimal() or int(version) < 1:
                raise ValueError(f"{path} is a safetensors file, but not a run. Write one with run.save.")
            if int(version) > FORMAT:
                raise ValueError(
                    f"{path} is a run in format {version}, which is newer than this attrlib reads (format "
                    f"{FORMAT}). Upgrade attrlib."
                )
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
    except OSError as error:
        raise ValueError(f"Cannot read a run from {path}: {error.strerror or error}.") from error
    except (SafetensorError, TypeError) as error:
        raise ValueError(
            f"{path} is truncated, or is not a file from run.save ({error}). Copy or save it again."
        ) from error
    text = metadata.get("header", "")
    if metadata.get("crc32") != _checksum(text, arrays):
        raise ValueError(f"{path} is damaged: its checksum does not match. Copy or save it again.")
    return int(version), text, arrays


def _checksum(text: str, arrays: Arrays) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].data, crc)
    return f"{crc:08x}"


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


@dataclass(frozen=True)
class File:
    """A file's contents, from which the parts of a run are built and checked."""

    version: int
    header: dict[str, Any]
    arrays: Arrays

    def under(self, folder: str) -> Arrays:
        return {name.removeprefix(folder): x for name, x in self.arrays.items() if name.startswith(folder)}

    def columns(self, rollout: int, names: Iterable[str], like: int) -> list[np.ndarray]:
        """These columns of a buffer, which must be of one length, and otherwise as in the buffer `like`."""
        pairs = [[self.arrays[f"buffers/{i}/{name}"] for i in (rollout, like)] for name in names]
        require(
            all(x.shape == (len(pairs[0][0]), *y.shape[1:]) and x.dtype == y.dtype for x, y in pairs),
            f"the columns of buffer {rollout} differ in length, shape or type",
        )
        return [x for x, _ in pairs]

    def module(self, given: Any) -> nn.Module:
        """A copy of the given architecture, with the file's constants and its choice of trainable tensors."""
        if not isinstance(given, nn.Module):
            raise Mismatch("none was given" if given is None else f"it was given a {type(given).__name__}")
        module = private_copy(given).to("cpu", torch.from_numpy(self.arrays["checkpoints/0/0"]).dtype)
        fixed, tensors = self.under("constants/"), constants(module, ())
        wanted = {name: tuple(shape) for name, shape in self.header["shapes"].items()}
        wanted |= {name: x.shape for name, x in fixed.items()}
        found = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        for name in wanted | found:
            if wanted.get(name) != found.get(name):
                raise Mismatch(
                    f"{name} is {wanted.get(name, 'absent')} in the file and "
                    f"{found.get(name, 'absent')} in the policy"
                )
        if [name for name in tensors if name not in fixed] != list(self.header["shapes"]):
            raise Mismatch("this one defines its layers in another order")
        for name, tensor in tensors.items():
            tensor.requires_grad_(name not in fixed)
            if name in fixed:
                tensor.detach().copy_(torch.from_numpy(fixed[name]))
        return module

    def training(self, policy: Model, loss: Callable, sizes: list[int], step: Any) -> dict[str, Any]:
        """A run's fields other than its buffers, which have these `sizes`. `step` is its kind of Step."""
        described, settings = self.header["update"], self.under("settings/")
        numbers = {k: v if type(v) is bool else float(v) for k, v in described["optimiser_settings"].items()}
        optimiser, limit = _OPTIMISERS[described["optimiser"]](**numbers), described["max_grad_norm"]
        curriculum, weights, labels = (
            self._curriculum(sizes, step),
            *map(self.arrays.get, ["weights", "labels"]),
        )
        require(
            all(
                x.shape in [(len(curriculum),), (len(curriculum), len(policy.shapes))]
                for x in settings.values()
            )
            and (weights is None or weights.shape == self.arrays["steps/records"].shape)
            and (labels is None or labels.shape == (sum(sizes),)),
            "its settings, weights or episodes do not fit its steps",
        )
        blank, losses = optimiser.init(policy.flatten()), self.under("witnesses/losses/")
        return {
            "update": Update(policy, loss, optimiser, None if limit is None else float(limit)),
            "checkpoints": [self._state(i, blank) for i in range(len(sizes) + 1)],
            "curriculum": curriculum,
            "weights": weights,
            "settings": settings,
            "labels": labels,
            "witnesses": {
                int(t): (torch.from_numpy(x), torch.from_numpy(losses[t]))
                for t, x in self.under("witnesses/parameters/").items()
            },
        }

    def _curriculum(self, limits: list[int], step: Any) -> list:
        names = "rollout", "size", "records", "rates"
        rollouts, sizes, records, rates = (self.arrays[f"steps/{name}"] for name in names)
        require(
            all(x.dtype == np.int64 and x.ndim == 1 for x in (rollouts, sizes, records))
            and rates.shape == (len(rollouts), len(step._fields) - 2)
            and len(sizes) == len(rollouts) > 0
            and sizes.min() > 0
            and sizes.sum() == len(records)
            and not np.isnan(rates).any(),
            "its steps' sizes, records and rates do not fit together",
        )
        in_order = (np.diff(rollouts, prepend=0, append=len(limits) - 1) >= 0).all()
        require(in_order, "its steps' rollouts are out of order or out of range")
        inside = (records >= 0) & (records < np.array(limits)[rollouts].repeat(sizes))
        require(inside.all(), "a step uses a record that its buffer lacks")
        pieces = zip(rollouts.tolist(), np.split(records, sizes.cumsum()[:-1]), rates.tolist(), strict=True)
        return [step(rollout, own, *rate) for rollout, own, rate in pieces]

    def _state(self, index: int, blank: State) -> State:
        like = [blank.parameters, *blank.moments]
        own = [torch.from_numpy(self.arrays[f"checkpoints/{index}/{j}"]) for j in range(len(like))]
        pairs = zip(own, like, strict=True)
        require(
            all(x.shape == y.shape and x.dtype == y.dtype and x.isfinite().all() for x, y in pairs),
            f"checkpoint {index} does not fit the network, or is not finite",
        )
        return State(own[0], tuple(own[1:]))
