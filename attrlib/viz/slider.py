"""A figure with sliders that works in a live notebook and on a static page."""

import html
import io
import itertools
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote

import matplotlib.pyplot as plt
from matplotlib.collections import Collection
from matplotlib.figure import Figure
lazy import ipywidgets

from attrlib.arguments import checked
from attrlib.progress import progress

MAX_FRAMES = 200
_DENSE = 300  # markers or patches in a collection, beyond which a bitmap is smaller than the vectors

# Shows the frame that the sliders choose. Frames are in the order of itertools.product.
_ON_INPUT = """
let frame = 0;
for (const input of this.querySelectorAll('input')) {
  const text = JSON.parse(input.dataset.values)[input.value];
  input.nextElementSibling.textContent = text;
  input.setAttribute('aria-valuetext', text);
  frame = frame * (Number(input.max) + 1) + Number(input.value);
}
this.querySelectorAll('img').forEach((img, i) => img.style.display = i === frame ? 'block' : 'none');
"""
_BOX = "background:#fff;color:#222;color-scheme:light;padding:.5em;border-radius:4px;max-width:46em"
_ROW = "display:flex;align-items:center;gap:.7em;max-width:32em;margin:.3em auto"


class Slider:
    """A figure with one slider for each keyword argument. Make it the last line of a cell to show it.

    Every combination is drawn once, at construction. With a kernel the sliders are ipywidgets; without one
    they are plain HTML, which loads nothing from elsewhere. Give the axes fixed limits in ``draw``, so that
    the data move and the frame stays still.

    Args:
        draw: Takes one value of each option, by keyword, and returns a new Matplotlib figure.
        alt: Describes the figure to a reader who cannot see it.
        initial: The values shown at first, and in print. By default, the first of each option.
        options: The values of each slider. There may be at most 200 combinations.
    """

    @checked
    def __init__(
        self,
        draw: Callable[..., Figure],
        *,
        alt: str,
        initial: Mapping[str, Any] | None = None,
        **options: Iterable[Any],
    ) -> None:
        values = {name: list(option) for name, option in options.items()}
        count = math.prod(map(len, values.values()))
        if not values or not 1 <= count <= MAX_FRAMES:
            raise ValueError(f"Give options such as horizon=[1, 2, 5], with 1 to {MAX_FRAMES} combinations.")
        start = dict.fromkeys(values, 0)
        for name, value in (initial or {}).items():
            if value not in values.get(name, []):
                raise ValueError(f"The initial {name}={value!r} is not among the options {values}.")
            start[name] = values[name].index(value)
        self._start = tuple(start.values())
        self._labels = {name.replace("_", " "): [_text(v) for v in option] for name, option in values.items()}
        self._alt = alt
        self._frames: dict[tuple[int, ...], str] = {}
        grid = itertools.product(*(range(len(option)) for option in values.values()))
        for positions in progress(grid, total=count, description="Drawing frames"):
            setting = {name: values[name][i] for name, i in zip(values, positions, strict=True)}
            self._frames[positions] = _data_url(draw(**setting))

    def html(self) -> str:
        """Return the figure and its sliders as a self-contained HTML fragment."""
        rows = [
            f'<label style="{_ROW}"><span style="min-width:5em">{html.escape(name)}</span>'
            f'<input type="range" min="0" max="{len(texts) - 1}" value="{i}" autocomplete="off" '
            f'style="flex:1;min-width:0" data-values="{html.escape(json.dumps(texts))}" '
            f'aria-label="{html.escape(name)}" aria-valuetext="{html.escape(texts[i])}">'
            f'<span style="width:{min(max(map(len, texts)) + 1, 16)}ch">{html.escape(texts[i])}</span>'
            "</label>"
            for (name, texts), i in zip(self._labels.items(), self._start, strict=True)
        ]
        images = [self._image(positions, shown=positions == self._start) for positions in self._frames]
        return (
            f'<div class="attrlib-slider" style="{_BOX}" oninput="{_ON_INPUT}">{"".join(rows + images)}</div>'
        )

    def widget(self) -> Any:
        """Return the figure and its sliders as ipywidgets."""
        sliders = [
            ipywidgets.SelectionSlider(
                options=[(text, i) for i, text in enumerate(texts)],
                value=start,
                description=name,
                style={"description_width": "initial"},
                layout={"width": "32em", "max_width": "95%"},
            )
            for (name, texts), start in zip(self._labels.items(), self._start, strict=True)
        ]
        picture = ipywidgets.HTML(self._image(self._start), layout={"max_width": "46em"})

        def show(_: object) -> None:
            picture.value = self._image(tuple(slider.value for slider in sliders))

        for slider in sliders:
            slider.observe(show, "value")
        return ipywidgets.VBox([*sliders, picture])

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return live_or_static(self.widget, self.html(), f"{self._alt} Run this cell to see it.")

    def _image(self, positions: tuple[int, ...], shown: bool = True) -> str:
        pairs = zip(self._labels.items(), positions, strict=True)
        alt = f"{self._alt} ({', '.join(f'{name} = {texts[i]}' for (name, texts), i in pairs)})"
        style = f"display:{'block' if shown else 'none'};max-width:100%;margin:auto"
        return f'<img alt="{html.escape(alt)}" style="{style}" src="{self._frames[positions]}">'


def live_or_static(widget: Callable[[], Any], markup: str, text: str) -> dict[str, Any]:
    """Return a cell's output as HTML, as text and, unless the book is being built, as ipywidgets."""
    bundle: dict[str, Any] = {"text/html": markup, "text/plain": text}
    if os.environ.get("ATTRLIB_WIDGETS") != "0" and find_spec("ipywidgets"):
        # Spelt out, because the widgets of ipywidgets 7 have no _repr_mimebundle_.
        view = {"version_major": 2, "version_minor": 0, "model_id": widget().model_id}
        bundle["application/vnd.jupyter.widget-view+json"] = view
    return bundle


def _text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _data_url(figure: Figure) -> str:
    """Encode a figure as SVG text, not base64, so that a web server compresses what the frames share."""
    if not isinstance(figure, Figure):
        raise ValueError(f"draw must return a Matplotlib Figure, such as ax.figure, not {figure!r}.")
    for collection in figure.findobj(Collection):
        if max(len(collection.get_paths()), len(collection.get_offsets())) > _DENSE:  # type: ignore[arg-type]
            collection.set_rasterized(True)
    text = io.StringIO()
    with plt.rc_context({"svg.hashsalt": "attrlib"}):  # the same ids in every frame and every build
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    plt.close(figure)
    svg = " ".join(text.getvalue().split()).replace('"', "'")
    return "data:image/svg+xml," + quote(svg[svg.index("<svg") :], safe=" '=:/(),;<>+")
