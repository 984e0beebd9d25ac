"""Finds the notebooks in a folder of submissions, whatever they are called, and reads their cells."""

import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, NamedTuple

LARGEST = 50_000_000  # bytes
UNREADABLE = ValueError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error


class Cell(NamedTuple):
    source: str
    is_code: bool
    label: str
    """Its nbgrader id, if it still has one."""


@dataclass
class Submission:
    """All that one student handed in."""

    student: str
    path: Traversable
    is_loose: bool
    """Whether it is a bare notebook. Its author's other assignments would be files with other names."""
    notebooks: dict[str, list[Cell]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """The files that are not notebooks."""

    @contextmanager
    def unpacked(self) -> Iterator[Path]:
        """A folder with a copy of every file, since a notebook may import or read the others."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            folder, room = Path(temporary).resolve(), 10 * LARGEST
            for name, file in _files(self.path, self.path.name, []):
                with suppress(*UNREADABLE):
                    if (copy := (folder / name).resolve()).is_relative_to(folder):
                        copy.parent.mkdir(parents=True, exist_ok=True)
                        if len(content := _start(file)) <= min(LARGEST, room):
                            room -= copy.write_bytes(content)
            yield folder


def find(folder: Path) -> list[Submission]:
    """One submission for each folder, zip file or other file in the folder."""
    if not folder.is_dir():
        raise ValueError(
            f"{folder} is not a folder. Give one that holds a folder or a file for each student."
        )
    found = []
    for entry in _visible(folder):
        is_loose = entry.is_file() and not entry.name.lower().endswith(".zip")
        student = entry.name if entry.is_dir() else re.sub(r"(?i)(\.ipynb)?\.[^.]*$", "", entry.name)
        found.append(submission := Submission(student, entry, is_loose))
        for name, file in _files(entry, entry.name, submission.problems):
            if ".ipynb" in file.name.lower() or name.lower().endswith(".json"):  # as browsers rename it
                with _noting(name, submission.problems):
                    submission.notebooks[name] = read(_start(file))
            else:
                submission.others.append(name)
    return found


def _visible(folder: Traversable) -> Iterator[Traversable]:
    """Leaves out Jupyter's checkpoints, and what macOS adds."""
    entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    return (entry for entry in entries if not entry.name.startswith((".", "__MACOSX")))


def _files(entry: Traversable, name: str, problems: list[str]) -> Iterator[tuple[str, Traversable]]:
    """Each file in a folder or a zip file, at any depth, with its name."""
    with _noting(name, problems):
        if isinstance(entry, Path) and entry.is_file() and name.lower().endswith(".zip"):
            with zipfile.ZipFile(entry) as archive:
                yield from _files(zipfile.Path(archive), name, problems)
        elif entry.is_dir():
            for child in _visible(entry):
                yield from _files(child, f"{name}/{child.name}", problems)
        else:
            yield name, entry


@contextmanager
def _noting(name: str, problems: list[str]) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        problems.append(f"unreadable file {name}: {error}")


def _start(file: Traversable) -> bytes:
    with file.open("rb") as stream:
        return stream.read(LARGEST + 1)


def read(content: bytes) -> list[Cell]:
    """A notebook's cells. Only their text matters, so one that fails Jupyter's schema is still read."""
    if len(content) > LARGEST:
        raise ValueError(f"it is over {LARGEST // 10**6} MB, so clear its outputs")
    try:
        return [_cell(cell) for cell in json.loads(content)["cells"]]
    except ValueError as error:
        raise ValueError(f"broken JSON ({error})") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("it is JSON, but not a notebook") from error


def _cell(cell: dict[str, Any]) -> Cell:
    label = ((cell.get("metadata") or {}).get("nbgrader") or {}).get("grade_id") or ""
    source = "".join(cell.get("source") or "").replace("\r\n", "\n")
    return Cell(source, cell.get("cell_type") == "code", str(label))
