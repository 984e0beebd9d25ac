import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
lazy from playwright.sync_api import sync_playwright

lazy from book.chromium import launch

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def page(browser):
    """A tab that reaches only this machine. Its `problems` list what went wrong in it."""
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.problems = []

    def refuse(route):
        page.problems.append(f"outside request: {route.request.url}")
        route.abort()

    page.route(lambda url: not url.startswith(("http://127.0.0.1:", "file:")), refuse)
    page.on("pageerror", lambda error: page.problems.append(f"script error: {error}"))
    page.on(
        "console", lambda m: m.type == "error" and page.problems.append(f"console: {m.text} {m.location}")
    )
    yield page
    page.close()


@pytest.fixture
def small_book(tmp_path):
    """The build around an empty library. `preview` writes files under book/, and builds book/one.md."""
    shutil.copytree(ROOT / "book" / "_ext", tmp_path / "book" / "_ext")
    for name in ["_config.yml", "book/preview.py"]:
        shutil.copy(ROOT / name, tmp_path / name)
    for folder in ["attrlib", "book/_static"]:
        (tmp_path / folder).mkdir()
    (tmp_path / "attrlib" / "__init__.py").touch()

    def preview(files):
        for name, text in ({"index.md": "# Index", "references.bib": ""} | files).items():
            (tmp_path / "book" / name).write_text(text)
        command = [sys.executable, "book/preview.py", "book/one.md", "--out", "out"]
        env = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return SimpleNamespace(root=tmp_path, site=tmp_path / "out/_build/html", preview=preview)
