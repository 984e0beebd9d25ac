"""An experiment's file, ``<name>.json``.

It holds the ``settings``, the arguments of all the ``cells``, the tables of the ``miniature``, and the
``records``: a line for each finished cell, with its arguments, hardware, versions, wall time and table.
"""

import json
import os
from pathlib import Path
from typing import Any

from attrlib.files import as_path, replacing

type Stored = dict[str, Any]


def key(value: Any) -> str:
    """Text that is equal for equal cells, or for equal settings."""
    return json.dumps(value, sort_keys=True)


def names(folder: Path) -> list[str]:
    """The experiments that have results in a folder."""
    files = {path.stem for path in folder.glob("*.json")} - {"speed"}
    return sorted(files | {path.parent.name for path in folder.glob("*/index.json")})


def read(name: str, folder: str | os.PathLike) -> Stored:
    """Return an experiment's file, with the records in the order of the cells."""
    root = as_path("folder", folder)
    if name not in (found := names(root)):
        raise ValueError(f"No results called {name!r} in {root}. Found: {', '.join(found) or 'none'}.")
    path = root / f"{name}.json"
    source = path if path.exists() else root / name
    try:
        stored = json.loads(path.read_bytes()) if source == path else _read_folder(source)
        return _in_order(stored)
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise ValueError(
            f"{source} cannot be read as results of `attrlib reproduce` ({error!r}). "
            "Move it away to compute them again."
        ) from error


def write(name: str, folder: Path, stored: Stored) -> None:
    """Write an experiment's file. If the process is stopped, the file is whole or as it was."""
    head = _in_order(stored)
    records = ",\n".join(map(json.dumps, head.pop("records")))
    lines = "".join(f'"{part}": {json.dumps(value)},\n' for part, value in head.items())
    with replacing(folder / f"{name}.json") as draft:
        draft.write_bytes(f'{{\n{lines}"records": [\n{records}\n]}}\n'.encode())


def _in_order(stored: Stored) -> Stored:
    finished = {key(record["cell"]): record for record in stored["records"]}
    records = [finished[cell] for cell in map(key, stored["cells"]) if cell in finished]
    return {part: stored[part] for part in ("settings", "cells", "miniature")} | {"records": records}


def _read_folder(folder: Path) -> Stored:
    """Version 0.1.0 wrote an index, and a file for each cell, which may be damaged or of other settings."""
    index, records = json.loads((folder / "index.json").read_bytes()), []
    for path in folder.glob("cell_*.json"):
        try:
            record = json.loads(path.read_bytes())
        except ValueError:
            continue
        if key(record.pop("settings")) == key(index["settings"]):
            records.append(record)
    return index | {"miniature": [], "records": records}
