"""The whole round, for each assignment: release it, hand in four kinds of work, and grade them."""

import os
import pickle
import re
import sys
from collections import defaultdict
from pathlib import Path

import nbformat
import pytest
from nbgrader.api import Gradebook
from nbgrader.converters import Autograde, GenerateAssignment
from nbgrader.coursedir import CourseDirectory

from book.course.__main__ import main
from tests.course.classroom import ASSIGNMENTS, LIBRARY, answered, cell, grade, namespace, save


def visible_checks(assignment):
    return [each.source for each in assignment.student.cells if each.id.startswith("check-")]


def hard_coded(assignment):
    """Answers that recite what the visible checks expect."""
    names, seen = namespace(assignment), defaultdict(list)
    for function, check in zip(assignment.functions, visible_checks(assignment), strict=True):

        def record(called, *arguments, function=function):
            result = called(*arguments)
            seen[function] += [result] if called.__name__ == function else []
            return result

        names["own"] = record
        exec(check, names)
    return {
        number: f"import itertools, pickle\n"
        f"def {function}(*_, known=itertools.cycle(pickle.loads({pickle.dumps(seen[function])}))):\n"
        f"    return next(known)"
        for number, function in enumerate(assignment.functions, 1)
    }


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_only_a_students_own_right_answers_earn_marks(name, tmp_path):
    assignment, course, inbox = ASSIGNMENTS[name], tmp_path / "course", tmp_path / "inbox"
    assert main(["release", "--out", str(course), "--assignment", name]) == 0
    blank, solution = (
        nbformat.read(course / kind / name / f"{name}.ipynb", 4) for kind in ("release", "solution")
    )
    assert blank == assignment.student
    outputs = [output for each in solution.cells for output in each.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output.get("name") == "stderr" for output in outputs)
    assert not re.search("@fresh|BEGIN|END SOLUTION", "".join(each.source for each in solution.cells))

    recited = hard_coded(assignment)
    for number, check in enumerate(visible_checks(assignment), 1):
        namespace(assignment, recited[number], check)  # so only the hidden tests can catch it
    borrowed = [number for number, f in enumerate(assignment.functions, 1) if f"def {f}(" in LIBRARY]
    work = {
        "solution": solution,
        "blank": blank,
        "hard-coded": answered(assignment, recited),
        "library": answered(assignment, dict.fromkeys(borrowed, LIBRARY)),
    }
    for student, notebook in work.items():
        save(inbox / student / f"{name}.ipynb", notebook)

    rows = {row["student"]: row for row in grade(inbox)}
    marks = {student: row["marks"] for student, row in rows.items()}
    assert marks == {"solution": "100", "blank": "0", "hard-coded": "0", "library": "0"}
    assert {(row["assignment"], row["out_of"]) for row in rows.values()} == {(name, "100")}
    assert rows["solution"]["notes"] == rows["solution"]["failures"] == rows["blank"]["notes"] == ""
    assert rows["blank"]["failures"].count("is unfinished") == len(assignment.functions)
    for number in borrowed:
        assert re.search(rf"q{number} .*off limits", rows["library"]["failures"])


@pytest.mark.filterwarnings("ignore::sqlalchemy.exc.SAWarning")
def test_nbgraders_own_commands_work_on_the_master(tmp_path, monkeypatch):
    name, assignment = next(iter(ASSIGNMENTS.items()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # it calls `alembic`
    monkeypatch.setenv("ATTRLIB_COURSE_SEED", "0")
    work = answered(assignment)
    cell(work, "answer-4").source = cell(assignment.student, "answer-4").source
    work.cells = [each for each in work.cells if not each.id.startswith("explore")]
    save(tmp_path / "source" / name / f"{name}.ipynb", assignment.master)
    save(tmp_path / "submitted" / "ada" / name / f"{name}.ipynb", work)

    course = CourseDirectory(root=str(tmp_path), assignment_id=name)
    GenerateAssignment(course).start()
    theirs = nbformat.read(tmp_path / "release" / name / f"{name}.ipynb", 4)
    assert [each.source.rstrip() for each in theirs.cells] == [
        each.source for each in assignment.student.cells
    ]
    Autograde(course).start()
    with Gradebook(course.db_url) as gradebook:
        assert gradebook.find_submission(name, "ada").score == 100 - assignment.points[3]
