"""Which tensors a result was computed from, by following the kernels that ran."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

_READS: set[Callable] = {Tensor.numpy, Tensor.tolist, Tensor.item, Tensor.data_ptr}
_READS |= {Tensor.__array__, Tensor.__bool__, Tensor.__dlpack__}


def tensors(tree: Any) -> Iterator[Tensor]:
    """The tensors in nested tuples, lists and dicts, in a fixed order."""
    for item in [tree[key] for key in sorted(tree)] if isinstance(tree, dict) else tree:
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, (tuple, list, dict)):
            yield from tensors(item)


class Observer(TorchDispatchMode):
    """Watches a function's kernels. It is `complete` unless other inputs could have led to other kernels."""

    complete = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default would import the compiler, which takes seconds

    def watch(self, function: Callable, *args: Any) -> Any:
        with _Reads(self), self:
            return function(*args)

    def run(self, op: Any, args: tuple, kwargs: dict) -> Any:
        sized_by_values = torch.Tag.dynamic_output_shape in op.tags and (
            op is not torch.ops.aten.index.Tensor or any(i.dtype == torch.bool for i in tensors(args[1]))
        )
        if sized_by_values or torch.Tag.data_dependent_output in op.tags:
            self.complete = False
        return op(*args, **kwargs)


class _Reads(TorchFunctionMode):
    """Notices values that leave torch, which no kernel would show."""

    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self.observer = observer

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        from_list = (
            function in (torch.tensor, torch.as_tensor) and args and isinstance(args[0], (list, tuple))
        )
        if function in _READS or (from_list and any(True for _ in tensors(args[0]))):
            self.observer.complete = False
        return function(*args, **(kwargs or {}))


def sources(function: Callable[[], Any], named: Mapping[str, Tensor]) -> list[set[str]]:
    """For each tensor that `function` returns, the `named` tensors that can affect it at any of their values.

    Where that cannot be told, as after an `if` on a tensor, the answer is all of them.
    """
    tracker = _Tracker()
    for name, tensor in named.items():
        tracker.names.setdefault(tensor.untyped_storage(), set()).add(name)
    results = tensors([tracker.watch(function)])
    return [tracker.of([result]) if tracker.complete else set(named) for result in results]


class _Tracker(Observer):
    """Marks memory, not tensors, so that a write through one view shows in the others."""

    def __init__(self) -> None:
        super().__init__()
        self.names = WeakIdKeyDictionary()

    def of(self, tree: Any) -> set[str]:
        return set().union(*(self.names.get(x.untyped_storage(), ()) for x in tensors(tree)))

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        result = self.run(op, args, kwargs or {})
        if any(x.layout != torch.strided for x in tensors([args, kwargs, result])):
            self.complete = False
        if self.complete and (names := self.of([args, kwargs])):
            for x in tensors([result, args, kwargs] if op._schema.is_mutable else [result]):
                self.names[x.untyped_storage()] = names
        return result
