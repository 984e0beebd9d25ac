"""Refusing an argument of the wrong kind by name, before it fails deep inside NumPy."""

import functools
import inspect
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import repeat
from numbers import Integral, Real
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin

import numpy as np
from numpy.typing import ArrayLike

#: For a plain annotation: the classes that will do, and their name in a message.
_PLAIN: dict[Any, tuple[Any, str]] = {
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    bool: (Integral | np.bool_, "True or False"),
    str: (str, "text"),
    os.PathLike: (os.PathLike, "a path"),
    Callable: (Callable, "a function"),
    Mapping: (Mapping, "a dict"),
    type(None): (type(None), "None"),
    **dict.fromkeys([list, tuple, Sequence, Iterable], (Iterable, "a list")),
}


def _lacks(value: Any, hint: Any) -> str:
    """What the annotation asks for, if the value is not that. Shapes and ranges are left to the function."""
    hint = hint.__value__ if isinstance(hint, TypeAliasType) and hint is not ArrayLike else hint
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if hint is ArrayLike:
        try:
            return "" if np.asarray(value).dtype.kind in "biuf" else _lacks_numbers(value)
        except ValueError:
            return "numbers, in rows of one length"
    if kind is Union:
        wanted = [_lacks(value, part) for part in parts]
        return " or ".join(dict.fromkeys(wanted)) if all(wanted) else ""
    if kind is Literal:
        return "" if isinstance(value, str) and value in parts else " or ".join(map(repr, parts))
    if kind is Any or not isinstance(kind, type):
        return ""
    classes, name = _PLAIN.get(kind, (kind, f"of type {kind.__name__}"))
    if not isinstance(value, classes) or classes is Iterable and isinstance(value, str):
        return name
    if kind is tuple and parts and not (isinstance(value, Collection) and len(value) == len(parts)):
        return f"a tuple of {len(parts)}"
    if classes is Iterable and parts and isinstance(value, Collection):
        lacks = map(_lacks, value, parts if kind is tuple else repeat(parts[0]), strict=False)
        return next((f"a list that holds {lack}" for lack in lacks if lack), "")
    return ""


def _lacks_numbers(value: Any) -> str:
    """pandas may hold numbers as objects."""
    return "" if all(isinstance(item, Real) for item in np.asarray(value).flat) else "numbers"


def checked[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Make an argument that does not suit its annotation raise a ``ValueError`` that names it."""
    signature = functools.cache(lambda: inspect.signature(function))

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        for name, value in signature().bind(*args, **kwargs).arguments.items():
            parameter = signature().parameters[name]
            if parameter.annotation is parameter.empty:
                continue
            given = {name: [value]}
            if parameter.kind is parameter.VAR_POSITIONAL:
                given = {name: value}
            elif parameter.kind is parameter.VAR_KEYWORD:
                given = {key: [item] for key, item in value.items()}
            for label, item in ((label, item) for label, items in given.items() for item in items):
                if wanted := _lacks(item, parameter.annotation):
                    raise ValueError(f"{label} must be {wanted}, not {' '.join(repr(item).split())[:60]}.")
        return function(*args, **kwargs)

    return call


def at_least(least: int, **named: Any) -> None:
    """Refuse any of these that is neither None nor a finite number of at least ``least``."""
    for name, value in named.items():
        if value is not None and not (isinstance(value, Real) and least <= float(value) < np.inf):
            raise ValueError(f"{name} must be a finite number, {least} or more, not {value!r}.")


def index_below(count: int, **named: int) -> None:
    """Refuse any of these that is no index into ``count`` things."""
    for name, index in named.items():
        if not -count <= index < count:
            raise ValueError(f"{name} must be an index from 0 to {count - 1}, not {index}.")


def generator(seed: int | np.random.Generator) -> np.random.Generator:
    """NumPy's generator for a seed."""
    if not isinstance(seed, np.random.Generator):
        at_least(0, seed=seed)
    return np.random.default_rng(seed)
