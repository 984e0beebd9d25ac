"""Matches a student's cells with those handed out, and names what has happened to the notebook."""

import re
from collections import Counter

from nbformat import NotebookNode

from book.course.sources import Assignment, label
from book.course.submissions import Cell


def defines(cell: Cell, function: str) -> bool:
    ways = rf"^(def +{function} *\(|{function} *=|from (?!attrlib)\S+ import .*\b{function}\b)"
    return re.search(ways, cell.source, re.MULTILINE) is not None


def identify(cells: list[Cell], assignments: list[Assignment]) -> Assignment | None:
    """The assignment whose functions the notebook defines most of. File names are not to be trusted."""

    def matches(assignment: Assignment) -> int:
        return sum(any(defines(cell, function) for cell in cells) for function in assignment.functions)

    best = max(assignments, key=matches)
    return best if matches(best) else None


def is_copy(cell: Cell, original: NotebookNode) -> bool:
    """Whether the cell stands for this given cell or check, which its first line names."""
    return cell.label == label(original) or original.source.partition("\n")[0] in cell.source.splitlines()


def runnable(cells: list[Cell], assignment: Assignment, explore: bool) -> dict[int, Cell]:
    """The code cells by their place in the notebook, counted from 1, without any answer that is still blank.

    An answer that has become a text cell counts too, unless it is the spare copy of a code cell. Experiments
    that the student has not changed are there only with `explore`.
    """
    kinds = ("answer",) if explore else ("answer", "explore")
    skipped = {_text(cell.source) for cell in assignment.student.cells if cell.id.startswith(kinds)}
    live = {cell.label for cell in cells if cell.is_code}
    return {
        place: cell
        for place, cell in enumerate(cells, 1)
        if (cell.is_code or (cell.label.startswith("answer-") and cell.label not in live))
        and _text(cell.source) not in skipped
    }


def notes(cells: list[Cell], assignment: Assignment) -> list[str]:
    """How the notebook's cells differ from those handed out, apart from the answers' text."""
    found: dict[str, list[str]] = {
        "lost metadata": [],
        "duplicated cell": [],
        "missing cell": [],
        "edited": [],
    }
    counts = Counter(cell.label for cell in cells)
    functions = dict(zip(map(label, assignment.cells("answer")), assignment.functions, strict=True))
    for original in assignment.student.cells:
        name = label(original)
        if not name or original.cell_type != "code":
            continue
        copies = [
            cell
            for cell in cells
            if (
                cell.label == name or defines(cell, functions[name])
                if name in functions
                else is_copy(cell, original)
            )
        ]
        if not counts[name]:
            found["lost metadata" if copies else "missing cell"].append(name)
        if len(copies) > 1:
            found["duplicated cell"].append(name)
        if name not in functions and any(_text(cell.source) != _text(original.source) for cell in copies):
            found["edited"].append(name)
    if not any(counts[name] for name in counts if name):
        found["lost metadata"] = ["all cells"]
    return [f"{problem}: {', '.join(names)}" for problem, names in found.items() if names]


def _text(source: str) -> str:
    """Editors trim the ends of lines and drop blank ones, which changes nothing."""
    return "\n".join(line.rstrip() for line in source.splitlines() if line.strip())
