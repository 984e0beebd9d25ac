"""An audit's table and model as files."""

from pathlib import Path

import numpy as np

from attrlib.files import as_json
from attrlib.lqr.diagnostics.audit import Audit


def is_saved_table(path: Path) -> bool:
    """Whether `save_table` wrote this file. It may lie among the logs, and is not one of them."""
    start = b"trajectory,samples,residual,"
    with path.open("rb") as file:
        return file.read(len(start)) == start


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
        occupied = path.is_file() and path.stat().st_size and not is_saved_table(path)
        if occupied and (place.suffix.lower() in types or any(map(path.samefile, logs))):
            raise ValueError(
                f"{path} may be a log, and would be overwritten. Choose another name for the output."
            )


def save_table(audit: Audit, path: Path) -> None:
    """Write the table as CSV. A name that a spreadsheet would run as a formula gets a leading apostrophe."""
    names = audit.table.trajectory.str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
    audit.table.assign(trajectory=names).to_csv(path, index=False)


def save_model(audit: Audit, path: Path) -> None:
    """Write the model and its gain as JSON, or for NumPy or MATLAB if the name ends in .npz or .mat."""
    model, objective = audit.model, audit.objective
    if objective is None:
        raise ValueError(f"There is no gain to save. {audit.failure}")
    x, u = model.operating_point
    content = {
        "states": model.data.state_names, "inputs": model.data.input_names, "dt": model.data.dt,
        "fits": audit.screening.fits, "A": model.A, "B": model.B, "c": model.c, "K": objective.K,
        "x0": x, "u0": u,
        "Q": objective.Q, "R": objective.R, "Sigma0": objective.Sigma0, "noise": model.noise,
    }  # fmt: skip
    arrays: dict = content | {"dt": model.data.dt or np.nan}
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".mat":
        from scipy.io import savemat

        savemat(path, arrays, oned_as="column")
    else:
        path.write_bytes(as_json(content))
