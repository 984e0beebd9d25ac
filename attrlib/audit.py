"""What ``attrlib audit`` does: read the logs, examine them, and write the outputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from attrlib import lqr
from attrlib.lqr.diagnostics import saving
from attrlib.lqr.logs.read import find_logs
lazy from attrlib.viz.audit_page import save_html


def audit_files(
    logs: Sequence[str],
    *,
    words: Sequence[str],
    reference: Sequence[str],
    segment: float | None,
    exclude: Sequence[str],
    keep: Sequence[str],
    lags: int | None,
    delay: int | None,
    Q: ArrayLike | None,
    R: ArrayLike | None,
    Sigma0: ArrayLike | None,
    ridge: float,
    csv: Path | None,
    html: Path | None,
    model: Path | None,
    **reading: Any,
) -> str:
    """Take the command's options by name, and its ``words`` as typed, and return what it prints."""
    files, trusted = ([p for p in find_logs(given) if not saving.is_output(p)] for given in (logs, reference))
    saving.require_free([path for path in (csv, html, model) if path], files + trusted)
    held_out = {path.resolve() for path in trusted}
    if not (files := [path for path in files if path.resolve() not in held_out]):
        raise ValueError("No log is left to audit. Name some that are not in --reference.")
    data = lqr.read_logs(files, segment="auto" if segment is None else segment, exclude=exclude, **reading)
    other = lqr.read_logs(trusted, **reading) if trusted else None
    audit = lqr.examine(data, Q, R, Sigma0, reference=other, ridge=ridge, lags=lags, delay=delay, keep=keep)
    if csv:
        lqr.save_table(audit, csv)
    if html:
        save_html(audit, html, words)
    if model:
        lqr.save_model(audit, model)
    return lqr.summary(audit, command=words)
