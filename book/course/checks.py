# Given: NumPy, and the tools that the checks use. Run this; you need not read it.
import contextlib
import copy
import io
import os
import sys
import textwrap
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

OFF_LIMITS = "attrlib"
_latest: dict[str, Any] = {}  # the latest call of an answer


def shown_briefly(value: Any) -> str:
    with np.printoptions(precision=5, threshold=12, edgeitems=2):
        return textwrap.shorten(repr(value), 300)


def own(function: Callable, *arguments: Any) -> Any:
    """Call an answer on copies of its arrays. It may not use `OFF_LIMITS`."""
    borrowed = []

    def watch(frame: FrameType, event: str, _: Any) -> None:
        module = str(frame.f_globals.get("__name__"))
        if f"{module}.".startswith(f"{OFF_LIMITS}."):
            borrowed.append(module)

    data = np.ndarray, list, tuple
    copies = [copy.deepcopy(x) if isinstance(x, data) else x for x in arguments]
    _latest.update(function=function, arguments=arguments)
    before = sys.gettrace()
    sys.settrace(watch)
    try:
        # nbgrader counts a warning on standard error as a failure.
        with contextlib.redirect_stderr(sys.stdout):
            result = function(*copies)
    finally:
        sys.settrace(before)
    assert not borrowed, f"The answer uses {borrowed[0]}, which is off limits."
    assert result is not None, "The answer returns nothing."
    return result


def shown_input() -> str:
    if not _latest:
        return ""
    given = ", ".join(map(shown_briefly, _latest["arguments"]))
    return f"\nInput: {getattr(_latest['function'], '__name__', '')}({given})"


def how_wrong(a: np.ndarray, e: np.ndarray, tolerance: float) -> str:
    if a.shape != e.shape:
        return f"The shape is {a.shape}, not {e.shape}."
    if np.array_equal(a, e):
        return ""
    if np.isfinite(a).all() and np.isfinite(e).all():
        allowed = tolerance * np.linalg.norm(e)
        if np.linalg.norm(a - e) <= allowed:
            return ""
        factor = np.vdot(a, e) / (np.vdot(e, e) or 1)
        if e.size > 2 and factor and np.linalg.norm(a / factor - e) <= allowed:
            return f"The result is {factor:.4g} times the right one."
    with np.errstate(invalid="ignore"):
        at = np.unravel_index(np.where(a == e, 0, abs(a - e)).argmax(), a.shape)
    entry = f"Entry {list(map(int, at))}" if at else "The result"
    return f"{entry} is {a[at]:.8g}, not {e[at]:.8g}."


def close(actual: Any, expected: Any, tolerance: float = 1e-3) -> None:
    """Require the same shape, and a relative error within the tolerance."""
    a, e = np.asarray(actual, float), np.asarray(expected, float)
    fault = how_wrong(a, e, tolerance)
    if fault:
        both = f"Got {shown_briefly(a)}\nExpected {shown_briefly(e)}"
        raise AssertionError(f"{fault}\n{both}{shown_input()}")


def fresh(trials: int) -> Callable:
    """Run a test at once, on new random inputs each time. Errors show them."""

    def run(test: Callable) -> None:
        seed = os.environ.get("ATTRLIB_COURSE_SEED")
        for rng in np.random.default_rng(int(seed) if seed else None).spawn(trials):
            _latest.clear()
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    test(rng)
            except Exception as error:
                if "\nInput: " not in str(error):
                    error.args = (f"{error}{shown_input()}",)
                raise

    return run
