"""A torch module as a pure function of one flat parameter vector."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from attrlib._torch.precision import Precision


class _Caller(nn.Module):
    """Lets `functional_call`, which only calls `forward`, run any function of the module."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, function: Callable, *args: Any) -> Any:
        return function(self.module, *args)


class Model:
    """A private copy of `module`, whose trainable tensors become one vector, `parameters`."""

    def __init__(self, module: nn.Module, trainable: Collection[str] | None = None) -> None:
        self._adopt(private_copy(module), trainable)

    def _adopt(self, module: nn.Module, trainable: Collection[str] | None) -> None:
        named = dict(module.named_parameters())
        self._trainable = {
            name: p
            for name, p in named.items()
            if (p.requires_grad if trainable is None else name in trainable)
        }
        if not self._trainable:
            raise ValueError("The network has no trainable parameters.")
        self.module = module.requires_grad_(False)
        first = next(iter(self._trainable.values()))
        self.dtype, self.device = first.dtype, first.device
        self.shapes = {name: p.shape for name, p in self._trainable.items()}
        # Each place that holds a trainable tensor, once. Left to tie weights itself, `functional_call`
        # visits a layer that has two names twice, and then fails to put its tensors back.
        names = {id(p): name for name, p in self._trainable.items()}
        self._places = {
            place: names[id(p)]
            for prefix, layer in module.named_modules(prefix="module")
            for place, p in layer.named_parameters(prefix, recurse=False, remove_duplicate=False)
            if id(p) in names
        }

    def call(self, parameters: Tensor, function: Callable, *args: Any) -> Any:
        """`function(module, *args)`, with `parameters` inside the module."""
        by_name = self.unflatten(parameters)
        tensors = {place: by_name[name] for place, name in self._places.items()}
        with Precision(self.dtype, self.device):
            return functional_call(_Caller(self.module), tensors, (function, *args), tie_weights=False)

    def losses(self, parameters: Tensor, loss: Callable, batch: Any) -> Tensor:
        """A loss for each sample of the batch."""
        return self.call(parameters, loss, dict(batch.data))

    def tensor(self, array: Any) -> Tensor:
        """An array on the policy's device, and at its precision if it holds real numbers."""
        tensor = torch.as_tensor(array if isinstance(array, Tensor) else np.array(array), device=self.device)
        return tensor.to(self.dtype) if tensor.is_floating_point() else tensor

    def flatten(self, tensors: Mapping[str, Tensor] | None = None) -> Tensor:
        """The parameter vector of a state dict; by default, of the module as it was given."""
        tensors = self._trainable if tensors is None else tensors
        if not isinstance(tensors, Mapping):
            raise ValueError(f"weights must be a state dict, not a {type(tensors).__name__}.")
        for name, shape in self.shapes.items():
            if getattr(tensors.get(name), "shape", None) != shape:
                raise ValueError(f"These weights are for another network: expected {name}, {tuple(shape)}.")
        return torch.cat([self.tensor(tensors[name]).detach().flatten() for name in self.shapes])

    def unflatten(self, parameters: Tensor) -> dict[str, Tensor]:
        """The trainable tensors by name, as views of `parameters`."""
        pieces = parameters.split([shape.numel() for shape in self.shapes.values()])
        return {name: x.view(shape) for (name, shape), x in zip(self.shapes.items(), pieces, strict=True)}

    def state_dict(self, parameters: Tensor) -> dict[str, Tensor]:
        """What `module.load_state_dict` needs to take on `parameters`."""
        # Matching by identity also finds the other names of a shared tensor.
        new = {id(self._trainable[name]): x for name, x in self.unflatten(parameters).items()}
        old = self.module.state_dict(keep_vars=True)
        return {name: new.get(id(x), x).detach().cpu().clone() for name, x in old.items()}

    def to(self, dtype: torch.dtype, device: torch.device | str, frozen: Collection[str] = ()) -> Self:
        """A copy at another precision or on another device, with the `frozen` tensors held constant."""
        twin = copy.copy(self)
        twin._adopt(private_copy(self.module).to(device, dtype), self.shapes.keys() - set(frozen))
        return twin


def uncompiled(module: Any) -> Any:
    """The module itself, if `torch.compile` has wrapped it."""
    return getattr(module, "_orig_mod", module)


def private_copy(module: nn.Module, without: Iterable = ()) -> Any:
    """A copy that lacks those parts, and whatever the last forward pass left behind."""
    module = uncompiled(module)
    kept = [x for layer in module.modules() for x in vars(layer).values()]
    results = [x for x in kept if isinstance(x, Tensor) and not x.is_leaf]  # torch refuses to copy these
    return copy.deepcopy(module, {id(part): None for part in (*without, *results) if part is not None})


def constants(module: nn.Module, trainable: Collection[str]) -> dict[str, Tensor]:
    """The module's buffers, and its parameters other than the `trainable` ones."""
    tensors = [*module.named_parameters(), *module.named_buffers()]
    return {name: tensor for name, tensor in tensors if name not in trainable}


def unrepeatable_layers(module: nn.Module) -> list[str]:
    """The layers that draw random numbers or keep batch statistics, by name."""
    return [
        f"{type(layer).__name__} at '{name}'"
        for name, layer in module.named_modules()
        if layer.training
        and (
            isinstance(layer, nn.modules.batchnorm._BatchNorm)
            or (isinstance(layer, nn.modules.dropout._DropoutNd) and layer.p > 0)
        )
    ]
