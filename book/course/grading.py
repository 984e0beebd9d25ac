"""Decides which of each student's notebooks count, and turns them into marks."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from book.course import repair
from book.course.marking import mark
from book.course.sources import Assignment
from book.course.submissions import Submission


@dataclass
class Result:
    """One student's work on one assignment."""

    student: str
    assignment: Assignment | None
    file: str = ""
    marks: list[int] = field(default_factory=list)
    """One for each question, or none if there was nothing to grade."""
    notes: list[str] = field(default_factory=list)
    """What was odd about the submission."""
    failures: list[str] = field(default_factory=list)
    """Why each question that earned nothing did so."""


def _marked(submission: Submission, assignment: Assignment, file: str, limit: float, seed: int) -> Result:
    cells = submission.notebooks[file]
    with submission.unpacked() as folder:
        problems, notes = mark(assignment, cells, (folder / file).parent, limit, seed)
    return Result(
        submission.student,
        assignment,
        file,
        marks=[0 if problem else points for points, problem in zip(assignment.points, problems, strict=True)],
        notes=repair.notes(cells, assignment) + notes,
        failures=[f"q{number} {problem}" for number, problem in enumerate(problems, 1) if problem],
    )


def grade(
    submissions: list[Submission], known: list[Assignment], due: list[Assignment], limit: float, seed: int
) -> Iterator[Result]:
    """A result for each student and each assignment that is due: by default, each that anyone handed in."""
    kinds = [
        {file: repair.identify(cells, known) for file, cells in s.notebooks.items()} for s in submissions
    ]
    due = due or [assignment for assignment in known if any(assignment in kind.values() for kind in kinds)]
    for submission, kind in zip(submissions, kinds, strict=True):
        has_any = any(assignment in due for assignment in kind.values())
        for assignment in due:
            files = [file for file in kind if kind[file] is assignment]
            if files:
                yield _best(submission, assignment, files, limit, seed)
            elif not (submission.is_loose and has_any):
                yield Result(submission.student, assignment, notes=_why_missing(submission, kind))
        if not due:
            yield Result(submission.student, None, notes=_why_missing(submission, kind))


def _best(
    submission: Submission, assignment: Assignment, files: list[str], limit: float, seed: int
) -> Result:
    """A blank copy or a draft often comes along with the real thing."""
    results = [_marked(submission, assignment, file, limit, seed) for file in files]
    best = max(results, key=lambda result: sum(result.marks))
    if len(results) > 1:
        totals = ", ".join(f"{result.file} ({sum(result.marks)})" for result in results)
        best.notes.append(f"several notebooks, of which the best counts: {totals}")
    best.notes += submission.problems
    return best


def _why_missing(submission: Submission, kind: dict[str, Assignment | None]) -> list[str]:
    found = [f"{file} ({other.name if other else 'no assignment'})" for file, other in kind.items()]
    found += submission.others
    listed = ", ".join(found[:5]) + (f" and {len(found) - 5} more" if len(found) > 5 else "")
    return [f"missing notebook: found {listed}" if found else "missing notebook", *submission.problems]
