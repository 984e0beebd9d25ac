"""Run the cells of an experiment in parallel, and store each one as it finishes."""

import functools
import logging
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Generator
from contextlib import closing
from multiprocessing.connection import wait
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import joblib
lazy import distributed

from attrlib import environment
from attrlib.experiments.experiment import Cell, Experiment, change, plain
from attrlib.progress import progress
from attrlib.results import storage

LOG = logging.getLogger(__name__)
_lifeline = functools.cache(lambda: multiprocessing.Pipe(duplex=False))  # open until this process ends


class Outcome(NamedTuple):
    """What a sweep did to the experiment ``name`` in ``folder``. It prints as one line."""

    folder: Path
    computed: int
    kept: int
    name: str

    def __str__(self) -> str:
        return f"{self.folder / self.name}.json: {self.computed} computed, {self.kept} already finished"


def sweep(
    experiment: Experiment, name: str, folder: Path, jobs: int | None = None, scheduler: str | None = None
) -> Outcome:
    """Compute the cells that ``folder`` lacks, or all of them if its results are stale, on one thread each.

    Only this process writes, so workers need no shared disk. A cell that raises does not stop the others:
    the error is logged at once, and raised when they have finished.
    """
    if jobs is not None and (isinstance(jobs, bool) or not isinstance(jobs, Integral) or jobs < 1):
        raise ValueError(
            f"jobs must be a whole number of at least 1, not {jobs!r}. Leave it out for all cores."
        )
    if not isinstance(scheduler, str | None):
        raise ValueError(f"scheduler must be an address such as 'tcp://host:8786', not {scheduler!r}.")
    stored, failures = _resume(experiment, name, folder), []
    done = {storage.key(record["cell"]) for record in stored["records"]}
    waiting = [cell for cell in experiment.cells if storage.key(plain(cell)) not in done]
    compute = functools.partial(_compute, experiment)
    finished = _on_cluster(compute, waiting, scheduler) if scheduler else _on_cores(compute, waiting, jobs)
    with closing(finished):
        for record in progress(finished, total=len(waiting), description=name):
            if "error" in record:
                failures.append(f"The cell {record['cell']} of {name} failed:\n{record['error']}")
                LOG.error(failures[-1])
            else:
                stored["records"].append(record)
                storage.write(name, folder, stored)
    total = len(experiment.cells)
    if failures:
        raise RuntimeError(f"{len(failures)} of {total} cells failed; the rest are stored. {failures[0]}")
    return Outcome(folder, len(waiting), total - len(waiting), name)


def _resume(experiment: Experiment, name: str, folder: Path) -> storage.Stored:
    """The file to add cells to. Stale results stay on the disk until there is a cell to replace them."""
    new = experiment.start()
    old = storage.read(name, folder) if name in storage.names(folder) else new
    if stale := change(old, new):
        LOG.warning("Every cell of %s is computed again, because %s.", name, stale)
    else:
        new |= {"records": old["records"], "miniature": old["miniature"] or new["miniature"]}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        storage.write(name, folder, old if stale else new)
    except OSError as error:
        raise ValueError(
            f"Cannot write to {folder} ({error.strerror}). Choose another with --out."
        ) from error
    return new


def _compute(experiment: Experiment, cell: Cell) -> dict[str, Any]:
    start, record = time.perf_counter(), {"cell": plain(cell)}
    try:
        table = experiment.table(cell)
    except Exception:
        return record | {"error": traceback.format_exc()}
    return (
        record | environment.describe() | {"seconds": round(time.perf_counter() - start, 3), "table": table}
    )


def _on_cores(compute: Callable[..., Any], cells: list[Cell], jobs: int | None) -> Generator[Any]:
    workers = min(jobs or joblib.cpu_count(), len(cells)) or 1
    tied = {"initializer": _end_with_parent, "initargs": _lifeline()[:1]}
    with joblib.parallel_config("loky", inner_max_num_threads=1, **tied):  # fresh interpreters, not forks
        parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
        yield from parallel(joblib.delayed(compute)(cell) for cell in cells)


def _end_with_parent(lifeline: Any) -> None:
    """The system closes the parent's end of the pipe however the parent ends, even by SIGKILL."""

    def watch() -> None:
        wait([lifeline])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=watch, daemon=True).start()


def _on_cluster(compute: Callable[..., Any], cells: list[Cell], scheduler: str) -> Generator[Any]:
    # Not joblib's Dask backend, which works in this process if the cluster has only one thread at the start.
    try:
        client = distributed.Client(scheduler)
    except ImportError as error:
        raise ValueError("A scheduler needs Dask: `pip install distributed`.") from error
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {scheduler}. Start one, or leave it out.") from error
    with client:
        for future in distributed.as_completed(client.map(compute, cells, pure=False)):
            yield future.result()
