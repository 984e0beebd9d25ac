"""Writing files that must stay whole."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def as_path(name: str, value: Any) -> Path:
    """The argument called ``name`` as a path, with ``~`` expanded."""
    if not isinstance(value, str | os.PathLike) or value == "":
        raise ValueError(f"{name} must be a path, not {value!r}.")
    return Path(value).expanduser()


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """Yield a draft to write, which then takes the place of ``path``. A failure leaves ``path`` as it was."""
    target = Path(path).resolve()  # a link goes on pointing at the file
    draft = target.parent / f"{uuid.uuid4().hex}.tmp"
    draft.touch()
    try:
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)  # safetensors makes its files private
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def as_json(record: Mapping[str, Any]) -> bytes:
    """JSON with one key a line, which reads and diffs well. Arrays become lists."""
    lines = (f"{json.dumps(k)}: {json.dumps(v, default=lambda x: x.tolist())}" for k, v in record.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()
