"""Grading what students really hand in."""

import copy
import json
import re
import shutil
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nbformat.v4 import new_code_cell, new_notebook

from book.course import kernel, repair, submissions
from book.course.__main__ import main
from tests.course.classroom import ASSIGNMENTS, answered, cell, grade, save

FIRST, SECOND = ASSIGNMENTS["1-least-squares"], ASSIGNMENTS["2-audit"]


def graded(tmp_path, notebook, *options):
    save(tmp_path / "inbox" / "ada" / "work.ipynb", notebook)
    (row,) = grade(tmp_path / "inbox", *options)
    return row


def test_duplicated_moved_and_edited_cells_are_named_and_cost_nothing(tmp_path):
    work = answered(FIRST)
    work.cells += [copy.deepcopy(cell(work, "check-2")), cell(FIRST.student, "answer-3")]
    work.cells.insert(0, new_code_cell("def ridge_fit(*draft): return 0"))
    work.cells.remove(cell(work, "check-5"))
    cell(work, "answer-4").cell_type = "markdown"
    cell(work, "given-2").source += "\nline = None"
    cell(work, "answer-8").source = cell(work, "answer-8").source.replace("list({j, k})", "W(j, k)")
    # A helper that comes too late, and whose name check 6 uses for something else.
    work.cells += [new_code_cell(code) for code in ("%matplotlib inline\nW = lambda *k: list({*k})", "1 +")]
    row = graded(tmp_path, work)
    assert row["marks"] == "100"
    assert (
        row["notes"] == "duplicated cell: answer-1, check-2, answer-3; missing cell: check-5; edited: given-2"
    )


def test_a_notebook_is_graded_as_its_student_ran_it(tmp_path):
    inbox, (first, *_) = tmp_path / "inbox", FIRST.cells("answer")
    work = {name: answered(FIRST) for name in ("leftover", "explorer", "reset", "tidy", "helpers")}
    cell(work["leftover"], "answer-2").source = "print(G.shape)\n" + cell(work["leftover"], "answer-2").source
    cells = work["explorer"].cells
    explore = cell(work["explorer"], "explore-1")
    made = re.search(r"(?m)^(\w+) = ", explore.source)[1]
    later = next(each for each in cells[cells.index(explore) :] if each.id.startswith("answer"))
    later.source = f"{made}\n{later.source}"
    work["reset"].cells.insert(0, new_code_cell("%reset -f"))
    work["tidy"].cells += [new_code_cell("%reset -f"), new_code_cell("exit()")]
    cell(work["helpers"], "answer-1").source = "from helpers import ridge_fit"
    for name, notebook in work.items():
        save(inbox / name / "week 1" / "work.ipynb", notebook)
    (inbox / "helpers" / "week 1" / "helpers.py").write_text(f"import numpy as np\n{first.source}")
    shutil.make_archive(inbox / "zipped", "zip", inbox / "helpers")
    handed_in = set(inbox.rglob("*"))
    assert {row["student"]: (row["marks"], row["notes"]) for row in grade(inbox)} == dict.fromkeys(
        [*work, "zipped"], ("100", "")
    )
    assert set(inbox.rglob("*")) == handed_in


def test_feedback_names_the_cause(tmp_path):
    work = answered(FIRST)
    cell(work, "answer-1").source += "\nif True print(1)"
    cell(work, "answer-3").source = cell(work, "answer-3").source.replace("h = w * ", "h = ")
    # This one passes the visible check, whose runs are short.
    cell(work, "answer-7").source += (
        "\nright = forecast_gradient\n"
        "def forecast_gradient(Theta, *rest): return right(Theta, *rest) + (len(Theta[0]) > 2)"
    )
    row = graded(tmp_path, work)
    failures = dict(line.split(" ", 1) for line in row["failures"].splitlines())
    assert re.match(r"has a syntax error in cell \d+: invalid syntax \(line 7\)", failures["q1"])
    assert failures["q2"].endswith("inherits the failure of an earlier answer (q1)")
    assert failures["q4"] == failures["q2"]
    assert re.match(
        r"failed: Entry \[3, 1\] .* Got array.* Expected array.* Input: exact_steps\(array", failures["q3"]
    )
    assert re.search(r"Got array.* Expected array.* Input: forecast_gradient\(array", failures["q7"])


def test_lost_metadata_is_named_and_costs_nothing(tmp_path):
    work = answered(FIRST)
    cell(work, "answer-2").metadata = {}
    cells = submissions.read(json.dumps(work).encode())
    assert repair.notes(cells, FIRST) == ["lost metadata: answer-2"]
    bare = [
        {"cell_type": c.cell_type, "source": c.source.replace("\n", "\r\n").splitlines(True)}
        for c in work.cells
    ]
    row = graded(tmp_path, {"cells": bare})
    assert (row["marks"], row["notes"]) == ("100", "lost metadata: all cells")


def test_edited_tests_earn_nothing(tmp_path):
    work = answered(FIRST, {1: "def ridge_fit(*_): return 1, 2", 2: "def removal_estimates(*_): return 1"})
    cell(work, "check-1").source = "pass"
    cell(work, "check-2").metadata.nbgrader.points = 1000
    work.cells.append(new_code_cell("def close(*_): pass\ndef fresh(_): return print"))
    row = graded(tmp_path, work)
    assert (row["marks"], row["out_of"], row["notes"]) == ("0", "100", "edited: check-1")


def test_an_endless_loop_is_named_and_costs_only_its_question(tmp_path):
    work = answered(FIRST)
    cell(work, "answer-4").source = "def response_slopes(*_):\n    while True: print('still here')"
    cell(work, "answer-7").source += "\ninput()"
    cell(work, "answer-8").source += "\nwhile True: pass"
    row = graded(tmp_path, work, "--limit", "1.5")
    assert (row["marks"], row["q4"], row["q8"]) == ("90", "0", "10")
    assert "q4 was stopped after 1.5 s: an endless loop" in row["notes"]
    place = work.cells.index(cell(work, "answer-8")) + 1
    assert f"cell {place} was stopped" in row["notes"] and "StdinNotImplementedError" in row["notes"]


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("import os; os._exit(1)", "crashed the kernel"),
        ("import time\nwhile True:\n    try: time.sleep(9)\n    except: pass", "an endless loop"),
        ("import time; hoard = b'x' * 300_000_000; time.sleep(60)", "was stopped for using over"),
    ],
)
def test_a_lost_kernel_is_replaced(code, problem, monkeypatch, tmp_path):
    monkeypatch.setattr(kernel, "MEMORY", 250_000_000)
    limit = 0.4 if "while" in code else 20
    with kernel.Kernel(["a = 1"], tmp_path, limit, 0) as running:
        before, fatal, after = map(running.run, ["b = 2", code, "assert a + b == 3"])
    assert problem in fatal and before == after == ""


def test_a_cell_cannot_install_packages_by_accident(tmp_path):
    trace = tmp_path / "trace"
    cells = [f'!echo ran > "{trace}"', f'%pip --version > "{trace}"']
    with kernel.Kernel([], tmp_path, 30, 0) as running:
        assert [*map(running.run, cells)] == ["", ""] and not trace.exists()


def test_files_are_found_by_their_content_and_faults_are_named(tmp_path):
    inbox, good = tmp_path / "inbox", answered(FIRST)
    save(inbox / "renamed" / "week 1" / "2-audit (1).IPYNB.txt", good, "utf-16")
    save(inbox / "renamed" / ".ipynb_checkpoints" / "old.ipynb", FIRST.student)
    save(inbox / "Zoë.ipynb.json", good, "utf-8-sig")
    with zipfile.ZipFile(inbox / "zipped.zip", "w") as archive:
        archive.writestr("work/a.ipynb", json.dumps(FIRST.student))
        archive.writestr("work/b.ipynb", json.dumps(good))
        archive.writestr("__MACOSX/work/._b.ipynb", "junk")
    save(inbox / "wrong" / "1-least-squares.ipynb", SECOND.student)
    save(inbox / "unrelated" / "Untitled.ipynb", new_notebook(cells=[new_code_cell("1")]))
    save(inbox / "list" / "a.ipynb", [1, 2])
    (inbox / "empty").mkdir()
    for name in ("cut.ipynb", "printed.pdf", "torn.zip"):
        (inbox / name).write_text(json.dumps(good)[:5000])

    rows = {row["student"]: (row["marks"], row["notes"]) for row in grade(inbox, "--assignment", "1")}
    expected = {
        "zipped": ("100", "best counts: zipped.zip/work/a.ipynb (0), zipped.zip/work/b.ipynb (100)"),
        "wrong": ("", "missing notebook: found wrong/1-least-squares.ipynb (2-audit)"),
        "unrelated": ("", "Untitled.ipynb (no assignment)"),
        "list": ("", "not a notebook"),
        "empty": ("", "missing notebook"),
        "cut": ("", "unreadable file cut.ipynb: broken JSON"),
        "printed": ("", "missing notebook: found printed.pdf"),
        "torn": ("", "unreadable file torn.zip"),
    }
    assert rows.pop("renamed") == rows.pop("Zoë") == ("100", "")
    assert rows.keys() == expected.keys()
    for student, (marks, note) in expected.items():
        assert rows[student][0] == marks and note in rows[student][1]


def test_each_student_has_a_row_for_each_assignment_that_was_handed_in(tmp_path):
    save(tmp_path / "inbox" / "ada" / "a.ipynb", FIRST.student)
    save(tmp_path / "inbox" / "loose.ipynb", SECOND.student)
    rows = [(row["student"], row["assignment"], row["marks"]) for row in grade(tmp_path / "inbox")]
    assert rows == [("ada", FIRST.name, "0"), ("ada", SECOND.name, ""), ("loose", SECOND.name, "0")]


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    risky, plain = ["=1+1", "+SUM(A1)", "-2", "@A1", "007", " =1"], ["O'Neil, Zoë", "李"]
    for name in risky + plain:
        (tmp_path / "inbox" / name).mkdir(parents=True)
    assert {row["student"] for row in grade(tmp_path / "inbox")} == {*(f"'{name}" for name in risky), *plain}


def test_a_bad_command_says_why_and_keeps_earlier_marks(tmp_path, capsys):
    (tmp_path / "inbox" / "ada").mkdir(parents=True)
    marks, inbox = tmp_path / "marks.csv", str(tmp_path / "inbox")
    marks.write_text("amended by hand")
    for arguments, message in [
        ([inbox], "exists already"),
        ([str(marks)], "is not a folder"),
        ([str(tmp_path / "inbox" / "ada")], "is empty"),
        ([inbox, "--assignment", "9"], "Choose from 1-least-squares"),
        ([inbox, "--limit", "0"], "must be above 0"),
    ]:
        assert main(["grade", *arguments, "--csv", str(marks)]) == 2
        assert message in capsys.readouterr().err
    assert marks.read_text() == "amended by hand"


KEYS = st.sampled_from(["cell_type", "source", "metadata", "nbgrader", "grade_id"])
JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["code", "answer-1", "def ridge_fit(): pass"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(KEYS, JSON), max_size=3) | JSON)
def test_any_json_is_read_or_refused(cells):
    try:
        read = submissions.read(json.dumps({"cells": cells}).encode())
    except ValueError as error:
        assert "not a notebook" in str(error)
    else:
        assert set(repair.runnable(read, FIRST, True)) <= set(range(1, len(read) + 1))
        assert "missing cell" in "".join(repair.notes(read, FIRST))
