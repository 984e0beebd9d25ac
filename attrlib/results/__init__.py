"""The stored output of the paper-scale experiments, and its reader.

An experiment has a folder. Its ``index.json`` lists the settings and the cells, and each finished cell has a
JSON file of its own with its arguments, the settings, the versions, the hardware, the wall time and a table.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from attrlib.files import as_json, replacing

STORED = Path(__file__).parent
SPEED = STORED / "speed.json"
INDEX = "index.json"


def load(name: str, folder: str | Path | None = None, *, partial: bool = False) -> pd.DataFrame:
    """Return all the cells of an experiment as one table, with each cell's arguments as its first columns.

    ``folder`` is where ``attrlib reproduce`` wrote; by default, the results that come with the package are
    read. An unfinished experiment is an error, unless ``partial`` asks for the cells that there are.
    """
    tables = []
    for record in _records(name, folder, partial):
        table = pd.DataFrame(record["table"])
        arguments = {key: [value] * len(table) for key, value in record["cell"].items() if key not in table}
        tables.append(pd.DataFrame(arguments | record["table"]))
    return pd.concat(tables, ignore_index=True)


def settings(name: str, folder: str | Path | None = None) -> dict[str, Any]:
    """Return the settings that all the cells of an experiment share."""
    return _index(name, folder)["settings"]


def provenance(name: str, folder: str | Path | None = None, *, partial: bool = False) -> str:
    """Return one sentence for a caption: the command that made the results, and the hardware."""
    records = _records(name, folder, partial)
    hardware = "; ".join(sorted({record["hardware"] for record in records}))
    return f"Stored results of “attrlib reproduce {name}”, computed on {hardware}."


def speed(path: str | Path = SPEED) -> pd.DataFrame:
    """Return the benchmarks that ``make bench`` stored, with one line for each row and peer.

    ``seconds`` and ``peak_mb`` are attrlib's, ``speedup`` is ``peer_seconds / seconds``, and ``difference``
    is how far apart the two answers were.
    """
    lines = []
    for row, record in json.loads(Path(path).read_bytes()).items():
        peers = record.pop("sides")
        ours = peers.pop("attrlib")
        for peer, theirs in peers.items():
            theirs_named = {
                "peer": peer,
                "peer_seconds": theirs["seconds"],
                "peer_peak_mb": theirs["peak_mb"],
            }
            contest = {"speedup": theirs["seconds"] / ours["seconds"], "difference": theirs["difference"]}
            lines.append({"row": row} | record | ours | theirs_named | contest)
    return pd.DataFrame(lines)


def write(path: Path, record: dict[str, Any]) -> None:
    """Write JSON with one key a line. If the process is stopped, the file is whole or as it was."""
    with replacing(path) as draft:
        draft.write_bytes(as_json(record))


def cell_path(directory: Path, cell: dict[str, Any]) -> Path:
    """Return the file of a cell: readable, legal on every system, and different for different arguments."""
    words = re.sub(r"[^\w.]+", "-", "_".join(str(cell[key]) for key in sorted(cell)), flags=re.ASCII)
    digest = hashlib.sha256(json.dumps(cell, sort_keys=True).encode()).hexdigest()
    return directory / f"cell_{words[:48]}_{digest[:8]}.json"


def read_cell(directory: Path, cell: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any] | None:
    """Return a cell's record, or None if it is missing, damaged or was computed under other settings."""
    try:
        record = json.loads(cell_path(directory, cell).read_bytes())
    except FileNotFoundError, ValueError:
        return None
    same = json.dumps(record["settings"], sort_keys=True) == json.dumps(settings, sort_keys=True)
    return record if same else None


def _index(name: str, folder: str | Path | None) -> dict[str, Any]:
    root = Path(folder or STORED)
    found = sorted(path.parent.name for path in root.glob(f"*/{INDEX}"))
    if name not in found:
        raise ValueError(f"No results called {name!r} in {root}. Found: {', '.join(found) or 'none'}.")
    return json.loads((root / name / INDEX).read_bytes())


def _records(name: str, folder: str | Path | None, partial: bool) -> list[dict[str, Any]]:
    root, index = Path(folder or STORED), _index(name, folder)
    cells = (read_cell(root / name, cell, index["settings"]) for cell in index["cells"])
    records = [record for record in cells if record]
    if not records or (len(records) < len(index["cells"]) and not partial):
        raise ValueError(
            f"Only {len(records)} of the {len(index['cells'])} cells of {name!r} are up to date. "
            f"Run `attrlib reproduce {name} --out {root}` to compute the rest."
        )
    return records
