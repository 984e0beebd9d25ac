"""Run the cells of an experiment in parallel, and store each one as it finishes."""

import dataclasses
import functools
import json
import logging
import time
import traceback
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import pandas as pd

from attrlib import environment, results
from attrlib.progress import progress


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A grid of independent computations, each of which returns a small table.

    Attributes:
        summary: What the experiment measures, in one line.
        cells: The keyword arguments of each call of ``run``, its seed among them.
        run: Computes one cell. The table's columns are stored; its index is not.
        settings: Everything else that decides the results. A change here makes stored cells stale.
    """

    summary: str
    cells: Sequence[Mapping[str, Any]]
    run: Callable[..., pd.DataFrame]
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        distinct = {json.dumps(cell, sort_keys=True) for cell in self.index()["cells"]}
        if not distinct or len(distinct) < len(self.cells):
            raise ValueError(
                "An experiment needs at least one cell, and no cell twice: tell them apart by seed."
            )

    def index(self) -> dict[str, Any]:
        """Return the summary, settings and cells as they are stored."""
        return _plain({"summary": self.summary, "settings": self.settings, "cells": self.cells})


class Outcome(NamedTuple):
    """What a sweep did. It prints as one line."""

    folder: Path
    computed: int
    kept: int

    def __str__(self) -> str:
        return f"{self.folder}: {self.computed} computed, {self.kept} already finished"


def sweep(
    experiment: Experiment, folder: Path, jobs: int | None = None, scheduler: str | None = None
) -> Outcome:
    """Compute the cells that ``folder`` lacks or holds under other settings, on one thread each.

    Only this process writes, so workers need no shared disk. A cell that raises does not stop the others:
    the error is logged at once, and raised when they have finished.
    """
    if jobs is not None and jobs < 1:
        raise ValueError(f"jobs must be at least 1, not {jobs}. Leave it out to use every core.")
    index, failures = experiment.index(), []
    cells, settings = index["cells"], index["settings"]
    _start(folder, index)
    waiting = [cell for cell in experiment.cells if not results.read_cell(folder, _plain(cell), settings)]
    compute = functools.partial(_compute, experiment.run)
    finished = _on_cluster(compute, waiting, scheduler) if scheduler else _on_cores(compute, waiting, jobs)
    with closing(finished):
        for record in progress(finished, total=len(waiting), description=folder.name):
            if "error" in record:
                failures.append(f"The cell {record['cell']} of {folder.name} failed:\n{record['error']}")
                logging.getLogger(__name__).error(failures[-1])
            else:
                results.write(results.cell_path(folder, record["cell"]), {"settings": settings} | record)
    if failures:
        raise RuntimeError(
            f"{len(failures)} of {len(cells)} cells failed; the rest are stored. {failures[0]}"
        )
    return Outcome(folder, len(waiting), len(cells) - len(waiting))


def _compute(run: Callable[..., pd.DataFrame], cell: Mapping[str, Any]) -> dict[str, Any]:
    start, record = time.perf_counter(), {"cell": _plain(cell)}
    try:
        with environment.threads(1):
            table = _plain(run(**cell).to_dict("list"))
    except Exception:
        return record | {"error": traceback.format_exc()}
    return (
        record | environment.describe() | {"seconds": round(time.perf_counter() - start, 3), "table": table}
    )


def _on_cores(compute: Callable[..., Any], cells: list[Any], jobs: int | None) -> Generator[Any]:
    workers = min(jobs or joblib.cpu_count(), len(cells)) or 1
    with joblib.parallel_config("loky", inner_max_num_threads=1):  # fresh interpreters, not forks
        parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
        yield from parallel(joblib.delayed(compute)(cell) for cell in cells)


def _on_cluster(compute: Callable[..., Any], cells: list[Any], scheduler: str) -> Generator[Any]:
    # Not joblib's Dask backend, which works in this process if the cluster has only one thread at the start.
    try:
        from distributed import Client, as_completed

        client = Client(scheduler)
    except ImportError as error:
        raise ValueError("A scheduler needs Dask: `pip install distributed`.") from error
    except OSError as error:
        raise ValueError(f"No Dask scheduler answers at {scheduler}. Start one, or leave it out.") from error
    with client:
        for future in as_completed(client.map(compute, cells, pure=False)):
            yield future.result()


def _start(folder: Path, index: dict[str, Any]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        results.write(folder / results.INDEX, index)
    except OSError as error:
        raise ValueError(
            f"Cannot write to {folder} ({error.strerror}). Choose another with --out."
        ) from error


def _plain(value: Any) -> Any:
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
