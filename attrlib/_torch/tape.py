"""Record a tensor function once, then rerun only its kernels.

On networks of this size, most of the time in `torch.func.grad` and `vmap` goes to bookkeeping. A tape
keeps the kernels that such a function ran and drops the rest: autograd, module calls, work on
constants, unused results and chains of views. It changes speed only, and needs no compiler.
`make_fx` records the same kernels, but too slowly for a function that meets dozens of shapes.

`ATTRLIB_TAPE=0` in the environment turns it off.
"""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from attrlib._torch.dependence import Observer, tensors

aten = torch.ops.aten

_UNREPEATABLE = {torch.Tag.inplace_view, torch.Tag.nondeterministic_seeded}
_ARITHMETIC = {aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor}
# These have Python bindings with the kernel's own signature, which are quicker to call.
_BOUND = {"add", "sub", "mul", "div", "neg", "mm", "bmm", "addmm", "cat", "sum", "relu", "sigmoid", "where"}
# Elementwise kernels, and the keyword through which each writes into an existing tensor.
_OVERWRITES = dict.fromkeys([*_ARITHMETIC, aten.neg.default, aten.sigmoid.default], "out") | dict.fromkeys(
    [aten.tanh_backward.default, aten.threshold_backward.default], "grad_input"
)


def taped[Function: Callable](function: Function, patience: int = 0) -> Function:
    """A faster copy of a pure function of tensors, or of tuples and dicts of them.

    It is recorded once for each set of shapes. Tensors that it closes over count as constants, and the
    results carry no autograd history. A function that a tape cannot repeat, such as one that looks at its
    tensors' values, is simply called. So is any other, the first `patience` times that it meets some shapes.
    """
    return cast(Function, _Taped(function, patience))


class _Taped:
    def __init__(self, function: Callable, patience: int) -> None:
        self.function, self.patience = function, patience
        self.calls: Counter[tuple] = Counter()
        self.tapes: dict[tuple, Callable | None] = {}

    def __call__(self, *args: Any) -> Any:
        inputs = list(tensors(args))
        key = tuple([(x.shape, x.stride(), x.dtype) for x in inputs])
        if key not in self.tapes:
            self.calls[key] += 1
            if self.calls[key] <= self.patience:
                return self.function(*args)
            self.tapes[key] = _record(self.function, args)
        tape = self.tapes[key]
        return self.function(*args) if tape is None else tape(*inputs)

    def __reduce__(self) -> tuple:
        return _Taped, (self.function, self.patience)  # kernels cannot be copied, so a copy records its own


def _layout(tensor: Tensor) -> tuple:
    return tensor.shape, tensor.stride(), tensor.dtype


def _record(function: Callable, args: tuple) -> Callable | None:
    """A tape that has given the function's own answer on `args`, or else `None`."""
    if os.environ.get("ATTRLIB_TAPE") == "0":
        return None
    # Fresh objects, so that one tensor passed twice is still two inputs.
    args = torch.utils._pytree.tree_map_only(Tensor, Tensor.detach, args)
    recorder, inputs = _Recorder(), list(tensors(args))
    try:
        result = recorder.watch(function, *args)
        if not recorder.complete or not all(map(_is_plain, inputs)):
            return None
        tape = _Writer(recorder).write(inputs, result)
        pairs = zip(tensors([tape(*inputs)]), tensors([result]), strict=True)
        return tape if all(_agree(ours, theirs) for ours, theirs in pairs) else None
    except Exception:  # an error of the function's own comes again when it is called plainly
        return None


def _is_plain(x: Tensor) -> bool:
    """Whether its memory and strides say all about it, as they do not for a conjugate or sparse tensor."""
    return x.layout == torch.strided and not (x.is_complex() or x.is_neg() or x.is_nested)


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    if ours.shape != theirs.shape or not theirs.is_floating_point() or torch.equal(ours, theirs):
        return torch.equal(ours, theirs)
    return bool((ours - theirs).norm() <= torch.finfo(theirs.dtype).eps ** 0.4 * theirs.norm())


def _tanh(x: Tensor) -> Tensor:
    """Quicker than torch's. NumPy's is as accurate, but in float64 it is quick only with AVX-512."""
    values = x.numpy(force=True)
    if x.dtype == torch.float32 or torch.backends.cpu.get_cpu_capability() == "AVX512":
        return torch.from_numpy(np.tanh(values))
    if x.numel() < 2**14:
        return x.tanh()
    small = np.flatnonzero(abs(values) < 1e-5)  # where the subtraction loses digits, and tanh x = x
    result = (x + x).sigmoid_().mul_(2).sub_(1)
    result.numpy().flat[small] = values.flat[small]
    return result


def _suits_numpy(x: Tensor) -> bool:
    return x.is_cpu and x.is_contiguous() and x.numel() > 1024 and x.dtype in (torch.float32, torch.float64)


def _quicker(op: Any, args: tuple) -> Callable[[], Tensor] | None:
    """Another way to get this kernel's result, where one is several times faster on a CPU."""
    if op is aten.gather.default and args[0].ndim > 1:
        x, dim, index = args[0], args[1] % args[0].ndim, args[2]
        others = [axis for axis in range(x.ndim) if axis != dim]
        if all(index.stride(axis) == 0 and index.size(axis) == x.size(axis) for axis in others):
            # This is what vmap makes of index_select.
            return lambda: x.index_select(dim, index.as_strided([index.size(dim)], [index.stride(dim)]))
    return None


@dataclass
class _Kernel:
    op: Any
    args: tuple
    kwargs: dict
    outputs: list[Tensor]


class _Recorder(Observer):
    """Lists the kernels that run, and which tensor each view looks into."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[_Kernel] = []
        self.views: dict[int, tuple[Tensor, Tensor]] = {}  # holding the view keeps its id unique
        self.made: set[int] = set()

    def base(self, tensor: Tensor) -> Tensor:
        return self.views.get(id(tensor), (tensor,))[0]

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (quicker := _quicker(op, args)) is not None:
            with self:
                return quicker()
        if op in _ARITHMETIC and not isinstance(args[1], Tensor) and args[0].is_floating_point():
            args = (args[0], torch.tensor(args[1], dtype=args[0].dtype))  # wrap the number only once
        result = self.run(op, args, kwargs)
        outputs = list(tensors([result]))
        if not (_UNREPEATABLE.isdisjoint(op.tags) and all(map(_is_plain, outputs))):
            self.complete = False
        elif op.is_view or op is aten._unsafe_view.default:
            self.complete &= outputs[0].dtype == args[0].dtype
            self.views.update({id(view): (self.base(args[0]), view) for view in outputs})
        else:
            if op._schema.is_mutable:  # a tape may write only into tensors that it has made
                self.complete &= bool(outputs) and all(id(self.base(x)) in self.made for x in outputs)
            self.made.update(map(id, outputs))
            self.kernels.append(_Kernel(op, args, kwargs, outputs))
        return result


class _Writer:
    """Turns the kernels that matter into one straight-line Python function."""

    def __init__(self, recorder: _Recorder) -> None:
        self.recorder = recorder
        self.constants: dict[str, Any] = {}
        self.variable: set[int] = set()

    def write(self, inputs: list[Tensor], result: Any) -> Callable:
        kernels = self._varying(inputs)
        needed, given = self._bases([result]), self._bases(inputs)
        lines = [f"return {self._source(result)}"]
        for kernel in reversed(kernels):
            if needed.isdisjoint(self._bases(kernel.outputs)):
                continue
            read = self._bases([kernel.args, kernel.kwargs])
            # Freeing each tensor after its last use keeps the working set in the cache.
            last_uses = (read - needed) & self.variable
            lines += [f"del t{key}" for key in last_uses]
            lines.append(self._statement(kernel, self._spare(kernel, last_uses - given)))
            needed |= read
        header = f"def tape({', '.join(f't{id(x)}' for x in inputs)}):"
        exec("\n    ".join([header, *reversed(lines)]), self.constants)
        return self.constants.pop("tape")

    def _bases(self, tree: Any) -> set[int]:
        return {id(self.recorder.base(tensor)) for tensor in tensors(tree)}

    def _varying(self, inputs: list[Tensor]) -> list[_Kernel]:
        """The kernels that depend on the inputs, or whose output is later written to."""
        kernels = self.recorder.kernels
        written = self._bases([k.outputs for k in kernels if k.op._schema.is_mutable])
        self.variable = self._bases(inputs)
        varying = []
        for kernel in kernels:
            outputs = self._bases(kernel.outputs)
            if outputs & written or self._bases([kernel.args, kernel.kwargs]) & self.variable:
                self.variable |= outputs
                varying.append(kernel)
        return varying

    def _spare(self, kernel: _Kernel, dying: set[int]) -> Tensor | None:
        """An operand that an elementwise kernel may overwrite with its result."""
        if kernel.op not in _OVERWRITES:
            return None
        operands, layout = list(tensors(kernel.args)), _layout(kernel.outputs[0])
        for x in operands:
            base = self.recorder.base(x)
            alone = all(other is x or self.recorder.base(other) is not base for other in operands)
            if id(base) in dying and alone and _layout(x) == layout and x.is_contiguous():
                return x
        return None

    def _statement(self, kernel: _Kernel, spare: Tensor | None) -> str:
        name = kernel.op.overloadpacket.__name__
        arguments = [self._source(arg) for arg in kernel.args]
        arguments += [f"{key}={self._source(arg)}" for key, arg in kernel.kwargs.items()]
        function = getattr(torch, name) if name in _BOUND else kernel.op._op
        if kernel.op is aten.tanh.default and _suits_numpy(kernel.args[0]):
            function = _tanh
        if spare is not None:
            keyword = _OVERWRITES[kernel.op]
            arguments.append(f"{keyword}={self._source(spare)}")
            function = function if keyword == "out" else kernel.op.overloadpacket.grad_input._op
        call = f"{self._constant(function)}({', '.join(arguments)})"
        if kernel.op._schema.is_mutable:
            return call
        returns = kernel.op._schema.returns
        if len(returns) == 1 and isinstance(returns[0].type, torch.TensorType):
            return f"t{id(kernel.outputs[0])} = {call}"
        names = "".join(f"t{id(output)}, " for output in kernel.outputs)
        return f"{names} = {self._constant(tensors)}({call})"

    def _constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def _source(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return self._tensor_source(value)
        if isinstance(value, dict):
            return "{" + "".join(f"{self._constant(k)}: {self._source(v)}, " for k, v in value.items()) + "}"
        if isinstance(value, (tuple, list)) and any(True for _ in tensors(value)):
            items = "(" + "".join(f"{self._source(item)}, " for item in value) + ")"
            return self._constant(type(value)) + items if hasattr(value, "_fields") else items
        return self._constant(value)

    def _tensor_source(self, tensor: Tensor) -> str:
        base = self.recorder.base(tensor)
        if id(base) not in self.variable:
            return self._constant(tensor.detach())
        name, shift = f"t{id(base)}", tensor.storage_offset() - base.storage_offset()
        if (tensor.shape, tensor.stride(), shift) == (base.shape, base.stride(), 0):
            return name
        offset = f", {name}.storage_offset() + {shift}" if shift else ""
        return f"{name}.as_strided({tuple(tensor.shape)}, {tensor.stride()}{offset})"
