"""Writes an assignment's three notebooks, laid out as an nbgrader course."""

import copy
import re
from contextlib import ExitStack
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbgrader.preprocessors import ClearHiddenTests

from book.course.kernel import executor
from book.course.sources import Assignment


def solution(assignment: Assignment) -> NotebookNode:
    """The worked notebook with its outputs. It must pass the hidden tests, which are then taken out."""
    notebook = copy.deepcopy(assignment.master)
    with ExitStack() as stack:
        client = executor(stack)
        client.nb, client.allow_errors = notebook, False
        for index, cell in enumerate(notebook.cells):
            client.execute_cell(cell, index)
    notebook, _ = ClearHiddenTests().preprocess(notebook, {})
    for cell in notebook.cells:
        cell.source = re.sub(r"(?m)^.*(BEGIN|END) SOLUTION.*\n?", "", cell.source).rstrip()
    return notebook


def release(assignment: Assignment, folder: Path) -> list[Path]:
    """Write `release`, `solution` and `source` under the folder. Nothing else in it is touched."""
    versions = {"release": assignment.student, "solution": solution(assignment), "source": assignment.master}
    paths = [folder / version / assignment.name / f"{assignment.name}.ipynb" for version in versions]
    for path, notebook in zip(paths, versions.values(), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        nbformat.write(notebook, path)
    return paths
