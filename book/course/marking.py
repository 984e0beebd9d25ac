"""Runs one notebook as its student did, with the hidden tests put in, and explains each failure."""

import re
from pathlib import Path
from typing import NamedTuple

from book.course import repair
from book.course.kernel import Kernel, is_stop
from book.course.sources import Assignment
from book.course.submissions import Cell

LONGEST = 2000  # characters of one question's feedback
SYNTAX = ("raised SyntaxError", "raised IndentationError", "raised TabError")


class Marked(NamedTuple):
    problems: list[str]
    """For each question, why it earns nothing. That is empty if it earns its marks."""
    notes: list[str]


def mark(assignment: Assignment, cells: list[Cell], folder: Path, limit: float, seed: int) -> Marked:
    """Experiments are slow, so unchanged ones run only if a name is missing without them."""
    blank = [cell.source for cell in assignment.student.cells if cell.id.startswith(("given", "answer"))]
    for explore in (False, True):
        with Kernel(blank, folder, limit, seed) as kernel:
            marked = _run(kernel, assignment, repair.runnable(cells, assignment, explore))
        if not any("NameError" in problem for problem in marked.problems):
            break
    return marked


def _run(kernel: Kernel, assignment: Assignment, cells: dict[int, Cell]) -> Marked:
    """A question is tested after its check, and unless it passes there, after the last cell."""
    tests = [_apart(assignment, cell.source) for cell in assignment.cells("check")]
    written = [
        max((place for place, cell in cells.items() if repair.defines(cell, function)), default=0)
        for function in assignment.functions
    ]
    errors, found = {0: ""}, {}
    for place, cell in cells.items():
        errors[place] = kernel.run(cell.source)
        for q, check in enumerate(assignment.cells("check")):
            if q not in found and place >= written[q] and repair.is_copy(cell, check):
                found[q] = kernel.run(tests[q])
    problems = []
    for q, test in enumerate(tests):
        if q not in found:
            found[q] = kernel.run(test)
        elif found[q] and not is_stop(found[q]) and not kernel.run(test):
            found[q] = ""
        problems.append(found[q])

    # An error in a cell of rough work harms nothing.
    notes = [
        f"cell {place} {_headline(error)}"
        for place, error in errors.items()
        if is_stop(error) or (error and place in written)
    ]
    notes += [f"q{q} {problem}" for q, problem in enumerate(problems, 1) if is_stop(problem)]
    failed: dict[str, str] = {}
    for q, name in enumerate(assignment.functions):
        if problems[q]:
            source = cells[written[q]].source if written[q] else ""
            blamed = [label for label, function in failed.items() if function in source] or list(failed)
            problems[q] = _cause(kernel, tests[q], problems[q], written[q], errors[written[q]], blamed)
            kernel.run(_right(assignment, name))  # so that a later failure can be told from this one
            failed[f"q{q + 1}"] = name
    return Marked(problems, notes)


def _cause(kernel: Kernel, test: str, problem: str, place: int, error: str, failed: list[str]) -> str:
    """Why a test failed. The kernel has the right answers to the earlier questions that `failed`."""
    if error.startswith(SYNTAX):
        reason = re.sub(r"\(\S+, line", "(line", _headline(error).partition(": ")[2])
        return f"has a syntax error in cell {place}: {reason}"
    if failed and place:
        if not (again := kernel.run(test)):
            return (
                f"is right in itself, but inherits the failure of an earlier answer ({' or '.join(failed)})"
            )
        if again.startswith("raised AssertionError") or problem.startswith("raised NotImplementedError"):
            problem = again  # otherwise it may only miss something that the student's earlier answer offered
    if problem.startswith("raised NotImplementedError"):
        return f"was not defined, as cell {place} {_headline(error)}" if error else "is unfinished"
    return " ".join(problem.replace("raised AssertionError:", "failed:").split())[:LONGEST]


def _apart(assignment: Assignment, check: str) -> str:
    """A check that shares only the answers with the student's code. Neither overwrites the other's names."""
    code = "\n".join([*(cell.source for cell in assignment.cells("given")), check])
    shared = f"globals().keys() & {['__name__', *assignment.functions]}"
    return f"exec({code!r}, {{name: globals()[name] for name in {shared}}})"


def _right(assignment: Assignment, function: str) -> str:
    """Code that gives this function its right definition, and changes no other name."""
    code = "\n".join(cell.source for cell in assignment.cells("given", "answer"))
    return (
        f"{function} = (lambda names: exec({code!r}, names) or names[{function!r}])({{'__name__': 'right'}})"
    )


def _headline(problem: str) -> str:
    return problem.partition("\n")[0][:150]
