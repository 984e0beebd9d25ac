import io
import multiprocessing
import sys
import textwrap

import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from attrlib import progress as module
from attrlib.progress import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def shown(monkeypatch):
    """Return a function that runs some work and says what it wrote to standard error."""
    monkeypatch.delenv("ATTRLIB_PROGRESS", raising=False)

    def run(work=lambda: list(progress(range(3), description="work")), stream=Terminal, delay=0):
        monkeypatch.setattr(module, "DELAY", delay)
        monkeypatch.setattr(sys, "stderr", stream())
        work()
        return sys.stderr.getvalue()

    return run


def test_only_long_work_in_a_terminal_shows_a_bar(shown):
    assert "work" in shown()
    assert not shown(delay=1000).strip()
    assert not shown(stream=io.StringIO)


def test_an_inner_bar_is_silent_and_a_later_one_is_not(shown):
    def work():
        with progress(total=1, description="outer") as bar:
            assert list(progress(range(2), description="inner")) == [0, 1]
            bar.update()
        list(progress(range(2), description="later"))

    text = shown(work)
    assert "outer" in text and "later" in text and "inner" not in text


def test_the_book_build_is_silent(shown, monkeypatch):
    monkeypatch.setenv("ATTRLIB_PROGRESS", "0")
    assert not shown()


def test_workers_are_silent(shown, monkeypatch):
    monkeypatch.setattr(multiprocessing, "parent_process", multiprocessing.current_process)
    assert not shown()


def test_a_saved_notebook_keeps_no_bar(monkeypatch):
    monkeypatch.delenv("ATTRLIB_PROGRESS", raising=False)
    code = """\
        from attrlib import progress
        import time
        progress.DELAY = 0.01
        for _ in progress.progress(range(2), description="work"): time.sleep(0.15)
        with progress.progress(total=9, description="cut short") as bar: time.sleep(0.15); bar.update()"""
    notebook = NotebookClient(new_notebook(cells=[new_code_cell(textwrap.dedent(code))])).execute()
    assert [output.data for output in notebook.cells[0].outputs] == [{"text/plain": ""}] * 2
