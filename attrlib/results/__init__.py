"""The stored output of the paper-scale experiments, a file for each, and its reader."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from attrlib.files import as_path
from attrlib.results import storage

STORED = Path(__file__).parent
SPEED = STORED / "speed.json"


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
    return storage.read(name, STORED if folder is None else folder)["settings"]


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
    file = as_path("path", path)
    try:
        return _speed(json.loads(file.read_bytes()))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{file} is not a file that `make bench` stored ({error!r}).") from error


def _speed(rows: dict[str, Any]) -> pd.DataFrame:
    lines = []
    for row, record in rows.items():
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


def _records(name: str, folder: str | Path | None, partial: bool) -> list[dict[str, Any]]:
    if partial not in (True, False):
        raise ValueError(f"partial must be True or False, not {partial!r}.")
    root = STORED if folder is None else folder
    stored = storage.read(name, root)
    records, cells = stored["records"], stored["cells"]
    if not records or (len(records) < len(cells) and not partial):
        raise ValueError(
            f"Only {len(records)} of the {len(cells)} cells of {name!r} are finished. "
            f"Run `attrlib reproduce {name} --out {root}` to compute the rest."
        )
    return records
