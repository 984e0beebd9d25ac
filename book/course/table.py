"""Writes results as a CSV file that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from pathlib import Path

from book.course.grading import Result


def as_text(text: str) -> str:
    """An apostrophe stops a spreadsheet from running `=1+1`, or from reading `007` as a number."""
    return text if not text or text[0].isalpha() else f"'{text}"


def write(results: Iterable[Result], path: Path, questions: int, seed: int) -> None:
    """Write each row as it comes. An existing file is never replaced, since it may hold amended marks."""
    numbered = [f"q{number}" for number in range(1, questions + 1)]
    columns = ["student", "assignment", "marks", "out_of", *numbered, "notes", "failures", "file", "seed"]
    try:
        # Without the byte-order mark, Excel garbles accented names.
        file = path.open("x", newline="", encoding="utf-8-sig", errors="backslashreplace")
    except FileExistsError:
        raise ValueError(f"{path} exists already. Delete it, or name another file with --csv.") from None
    with file:
        writer = csv.DictWriter(file, columns, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for result in results:
            row: dict[str, str | int] = {
                "student": as_text(result.student),
                "notes": "; ".join(result.notes),
                "failures": "\n".join(result.failures),
                "file": as_text(result.file),
                "seed": seed,
            }
            if result.assignment:
                row |= {"assignment": result.assignment.name, "out_of": sum(result.assignment.points)}
            if result.marks:
                row |= {"marks": sum(result.marks), **dict(zip(numbered, result.marks, strict=False))}
            writer.writerow(row)
            file.flush()
