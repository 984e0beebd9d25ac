"""Argument checks that several modules share."""

import math
import reprlib
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def require_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def require_number(name: str, value: Any, low: float = 0, high: float = math.inf, ends: str = "[)") -> None:
    """Refuse anything but a number in the interval, whose `ends` are written as in mathematics."""
    inside = isinstance(value, Real) and low <= float(value) <= high
    if not inside or (value, ends[0]) == (low, "(") or (value, ends[1]) == (high, ")"):
        raise ValueError(f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r}.")


def as_numbers(name: str, values: ArrayLike) -> np.ndarray:
    """`values` as an array of finite numbers."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be finite numbers, not {reprlib.repr(values)}.")
    if not (finite := np.isfinite(array)).all():
        raise ValueError(f"{name} must be finite numbers, but entry {finite.argmin()} is NaN or infinite.")
    return array


def as_indices(name: str, values: ArrayLike, count: int) -> np.ndarray:
    """`values` as a vector of indices into `count` things."""
    indices = np.atleast_1d(np.asarray(values))
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise ValueError(
            f"{name} must be a list of whole numbers, not an array of {indices.dtype} with shape "
            f"{indices.shape}. Turn a mask into indices with np.flatnonzero."
        )
    outside = indices[(indices < 0) | (indices >= count)]
    if outside.size:
        raise ValueError(f"{name} must lie between 0 and {count - 1}; {outside[0]} is out of range.")
    return indices.astype(np.int64)


def as_weights(values: ArrayLike, count: int, ndim: int) -> np.ndarray:
    """`values` as finite weights, with one column for each of `count` occurrences."""
    weights = as_numbers("weights", values)
    if weights.ndim != ndim or weights.shape[-1] != count:
        shape = f"({count},)" if ndim == 1 else f"(K, {count})"
        raise ValueError(f"weights must have shape {shape}, one for each occurrence, not {weights.shape}.")
    return weights.astype(np.float64) if ndim == 1 else weights  # a large mask stays small
