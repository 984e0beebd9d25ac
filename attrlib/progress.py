"""The library's one progress bar."""

import multiprocessing
import os
import warnings
import weakref
from collections.abc import Iterable
from typing import Any

from tqdm import TqdmWarning
lazy from IPython.display import display

with warnings.catch_warnings(action="ignore", category=TqdmWarning):  # a notebook need not have ipywidgets
    from tqdm.auto import tqdm

DELAY = 2.0  # seconds of work before a bar appears
_shown: weakref.WeakSet[tqdm] = weakref.WeakSet()


class _Bar(tqdm):
    """In a notebook, tqdm only hides its widget, which a saved notebook shows again as a stuck line."""

    displayed: bool
    _output: Any = None

    def display(self, *args: Any, **kwargs: Any) -> Any:
        if hasattr(self, "container") and not self.displayed and kwargs.get("check_delay", True):
            self._output, self.displayed = display(self.container, display_id=True), True
        return super().display(*args, **kwargs)

    def close(self) -> None:
        super().close()
        if self._output:
            self._output.update({"text/plain": ""}, raw=True)
            self._output = None


def progress(iterable: Iterable[Any] | None = None, *, total: int | None = None, description: str) -> tqdm:
    """Return a ``tqdm`` bar: loop over it, or enter it with ``with`` and call ``update``.

    The bar appears in a terminal or a notebook once the work has lasted two seconds, and clears itself
    at the end. It stays silent inside another bar, in a worker process, when standard error is not a
    terminal, and when the environment has ``ATTRLIB_PROGRESS=0``, as it does while the book is built.
    """
    nested = any(not bar.disable for bar in _shown)  # closing a bar disables it
    in_worker = multiprocessing.parent_process() is not None
    silent = nested or in_worker or os.environ.get("ATTRLIB_PROGRESS") == "0"
    bar = _Bar(iterable, total=total, desc=description, delay=DELAY, leave=False, disable=silent or None)
    if not bar.disable:
        _shown.add(bar)
    return bar
