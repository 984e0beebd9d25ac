"""Run a module that was written for float32 at any precision, and quickly."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

_SMALL_IMAGE = 16 * 16
_FUSED = {functional.scaled_dot_product_attention, functional.multi_head_attention_forward, torch.lstm}


class Precision(TorchFunctionMode):
    """Inside this context, float32 means `dtype`: in casts, in new tensors and in those closed over.

    Tensors that the code holds on another device are brought to `device`. Convolutions of small images become
    matrix products, because torch's kernels for them are slow in float64 and under `vmap`. The argument
    checks of `torch.distributions` and `one_hot` are skipped: they read tensors' values, which neither `vmap`
    nor a tape can do. Fused kernels for attention and recurrence give way to plain ones, which have second
    derivatives.
    """

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__()
        self.dtype, self.device = dtype, device
        self._moving = torch.cuda.is_initialized()
        self._converting = self._moving or dtype != torch.float32

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is Tensor.float:
            return self._convert(args[0].to(self.dtype))
        if function is torch._is_all_true:
            return True
        if function is functional.one_hot:
            return _one_hot(*args, **kwargs)
        name = getattr(function, "__name__", "")
        # A copy would lose what is written into it.
        written = name.startswith("__set") or (name.endswith("_") and not name.endswith("__"))
        if self._converting:
            args = (*args[:written], *map(self._convert, args[written:]))
            kwargs = {key: self._convert(arg) for key, arg in kwargs.items()}
        if function is torch.conv2d and not kwargs and _is_small_and_plain(*args):
            return _convolve(*args[:3])
        if function in _FUSED:
            with sdpa_kernel(SDPBackend.MATH), torch.backends.mkldnn.flags(False, None, None, None):
                return function(*args, **kwargs)
        result = function(*args, **kwargs)
        return self._convert(result) if self._converting and not written else result

    def _convert(self, value: Any) -> Any:
        if self._moving and type(value) in (list, tuple):
            return type(value)(map(self._convert, value))
        if self._moving and isinstance(value, Tensor):
            value = value.to(self.device)
        if isinstance(value, Tensor) and value.dtype == torch.float32:
            return value.to(self.dtype)
        return self.dtype if value is torch.float32 else value


def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    count = int(input.max()) + 1 if num_classes < 0 else num_classes
    return (input[..., None] == torch.arange(count, device=input.device)).long()


def _is_small_and_plain(images: Tensor, *args: Any) -> bool:
    plain = args[2:] == ((1, 1), (0, 0), (1, 1), 1)  # stride, padding, dilation, groups
    return plain and images.ndim == 4 and images.shape[2] * images.shape[3] <= _SMALL_IMAGE


def _convolve(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`conv2d` as one product of the filters with every patch of the images."""
    count, channels, height, width = images.shape
    filters, _, tall, wide = weight.shape
    pixels = torch.arange(height * width, device=images.device).view(height, width)
    windows = pixels.unfold(0, tall, 1).unfold(1, wide, 1)
    # With the pixel as the first axis, gathering patches and its gradient move long contiguous blocks.
    by_pixel = images.permute(0, 2, 3, 1).reshape(count, height * width, channels)
    patches = by_pixel.index_select(1, windows.flatten()).view(-1, tall * wide * channels)
    result = functional.linear(patches, weight.permute(0, 2, 3, 1).reshape(filters, -1), bias)
    return result.view(count, *windows.shape[:2], filters).permute(0, 3, 1, 2)
