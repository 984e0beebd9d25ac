"""A button for work that needs a kernel, and a note in its place on a static page."""

import html
from collections.abc import Callable
from typing import Any

lazy import ipywidgets

from attrlib.arguments import checked
from attrlib.viz.slider import live_or_static


class Button:
    """Controls for a function's arguments, and a button that calls it. Make it the last line of a cell.

    Args:
        work: Takes the options by keyword, and shows or prints its result. Its defaults are the first values.
        label: The text on the button.
        note: What a reader without a kernel sees instead.
        options: For each argument, a list of choices, or a slider's ``(low, high)`` or ``(low, high, step)``.
    """

    @checked
    def __init__(self, work: Callable[..., Any], *, label: str, note: str, **options: list | tuple) -> None:
        self._work, self._label, self._note, self._options = work, label, note, options

    def widget(self) -> Any:
        """Return the controls, the button and the output as ipywidgets."""
        return ipywidgets.interactive(
            self._work, {"manual": True, "manual_name": self._label}, **self._options
        )

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        note = f'<p role="note" style="margin:.5em">{html.escape(self._note)}</p>'
        return live_or_static(self.widget, note, self._note)
