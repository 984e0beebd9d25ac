"""An audit's table and model as files."""

import io
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
lazy import scipy.io

from attrlib.arguments import checked
from attrlib.files import as_json, replacing
from attrlib.lqr.diagnostics.audit import Audit


def is_output(path: Path) -> bool:
    """Whether this is a saved table, or a saved model for MATLAB. Either may lie among the logs."""
    if path.suffix.lower() == ".mat":
        with suppress(Exception):  # whatever is wrong with it, the reader of logs will say
            return {"K", "fits", "Sigma0"} <= {name for name, *_ in scipy.io.whosmat(path)}
    with path.open("rb") as file:
        return file.read(28) == b"trajectory,samples,residual,"


def require_free(outputs: list[Path], logs: list[Path]) -> None:
    """Refuse outputs that cannot be written, or that might replace a log.

    In ``--csv logs/*.csv`` the shell makes the first log the output. That log may be too broken to be
    known by its content, so any file of the logs' type is kept.
    """
    types = {".csv", ".tsv", *(log.suffix.lower() for log in logs)}
    places = [path.resolve() for path in outputs]
    for path, place in zip(outputs, places, strict=True):
        if path.is_dir() or not path.parent.is_dir() or places.count(place) > 1:
            raise ValueError(f"Cannot write {path}. Give each output its own file, in a folder that exists.")
        occupied = path.is_file() and path.stat().st_size and not is_output(path)
        if occupied and (place.suffix.lower() in types or any(map(path.samefile, logs))):
            raise ValueError(
                f"{path} may be a log, and would be overwritten. Choose another name for the output."
            )


def write(path: str | os.PathLike, content: str | bytes) -> None:
    """Replace a file whole, or not at all. A name that is not UTF-8 is spelt out."""
    with replacing(path) as draft:
        draft.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


@checked
def save_table(audit: Audit, path: str | os.PathLike) -> None:
    """Write the table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    texts = {
        name: audit.table[name].str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
        for name in ("trajectory", "note")
    }
    write(path, audit.table.assign(**texts).to_csv(index=False))


@checked
def save_model(audit: Audit, path: str | os.PathLike) -> None:
    """Write the model and its gain as JSON, or for NumPy or MATLAB if the name ends in .npz or .mat."""
    model, objective, data = audit.model, audit.objective, audit.model.data
    if objective is None:
        raise ValueError(f"There is no gain to save. {audit.failure}")
    (x, u), direct = model.operating_point, np.flatnonzero(audit.D.any(axis=1))
    states = [
        name + f" - D u{f'[-{age}]' * (age > 0)}" * (j in direct)
        for name, (j, age) in zip(data.state_names, audit.data.taps(data.lags, data.delay), strict=False)
    ]
    content = {
        "states": states, "inputs": data.input_names, "dt": data.dt, "fits": audit.fits,
        "A": model.A, "B": model.B, "c": model.c, "K": objective.K, "x0": x, "u0": u,
        "Q": objective.Q, "R": objective.R, "Sigma0": objective.Sigma0, "noise": model.noise,
        "lags": data.lags, "delay": data.delay, "D": audit.D,
        "disturbances": data.disturbance_names, "E": model.E, "d0": model.spread[0][data.n + data.m :],
        "left_out": audit.table.trajectory[~audit.table.used].tolist(),
    }  # fmt: skip
    arrays: dict = content | {"dt": data.dt or np.nan}
    file, suffix = io.BytesIO(), Path(path).suffix.lower()
    if suffix == ".npz":
        np.savez(file, **arrays)
    elif suffix == ".mat":
        scipy.io.savemat(file, arrays, oned_as="column")
    write(path, file.getvalue() or as_json(content))
