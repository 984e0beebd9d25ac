"""An experiment, and whether stored results are still its own."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from attrlib import environment
from attrlib.results.storage import Stored, key

type Cell = Mapping[str, Any]

TOLERANCE = 1e-3  # of a column's largest value: far more than rounding moves a miniature


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A grid of independent computations, each of which returns a small table.

    Attributes:
        run: Computes one cell. The table's columns are stored; its index is not.
        cells: The keyword arguments of each call of ``run``, its seed among them.
        settings: Everything else that decides the results.
        miniature: The arguments of a few more calls of ``run``, which go through the same code in a second
            or so, and are too short for rounding to grow. Their tables show when that code has changed.
    """

    run: Callable[..., pd.DataFrame]
    cells: Sequence[Cell]
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    miniature: Sequence[Cell] = ()

    def __post_init__(self) -> None:
        if not self.cells or len(set(map(key, plain(self.cells)))) < len(self.cells):
            raise ValueError("An experiment needs at least one cell, and no cell twice.")

    def table(self, cell: Cell) -> dict[str, list]:
        """Compute one cell on one thread, and return its columns."""
        with environment.threads(1):
            return plain(self.run(**cell).to_dict("list"))

    def start(self) -> Stored:
        """Compute the miniature, and return the experiment's file with no cell finished."""
        tables = [{k: v for k, v in self.table(cell).items() if k != "seconds"} for cell in self.miniature]
        return plain({"settings": self.settings, "cells": self.cells, "miniature": tables, "records": []})


def change(old: Stored, new: Stored) -> str:
    """Say why the old file's results are stale, or return nothing if they are not."""
    if key(old["settings"]) != key(new["settings"]):
        return "the settings have changed"
    if not old["miniature"]:
        return ""
    if list(map(set, old["miniature"])) != list(map(set, new["miniature"])):
        return "the miniature has other cells or columns"
    pairs = enumerate(zip(old["miniature"], new["miniature"], strict=True))
    moved = [
        f"{column} of cell {i}" for i, (a, b) in pairs for column in a if not _close(a[column], b[column])
    ]
    return f"the miniature has moved ({', '.join(moved)})" if moved else ""


def plain(value: Any) -> Any:
    """Return a value as it will be read back from JSON."""

    def convert(item: Any) -> Any:
        if dataclasses.is_dataclass(item):
            return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
        if hasattr(item, "tolist"):
            return item.tolist()
        raise ValueError(
            f"{item!r} cannot be stored. Use numbers, text, lists, dicts, arrays or dataclasses."
        )

    return json.loads(json.dumps(value, default=convert))


def _close(old: list, new: list) -> bool:
    try:
        a, b = np.array(old, float), np.array(new, float)
    except ValueError, TypeError:  # text
        return key(old) == key(new)
    scale = np.abs(a[np.isfinite(a)]).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=TOLERANCE * scale + 1e-12, equal_nan=True)
