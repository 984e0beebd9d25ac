"""The package as users get it: from a wheel or a Git URL, into a new environment outside the checkout.

These need the package index, and the built book for its notebooks. The Git URL gives the last commit.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from tests.book.inspection import SITE

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
BOOK_TOOLS = r"jupyter|sphinx|myst|docutils|ipy|nb|playwright|pytest|pypdf|markdownify|stable.baselines"


class Environment:
    """A new virtual environment, and a folder to work in."""

    def __init__(self, folder):
        venv.create(folder / "venv", with_pip=True)
        self.bin = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
        self.work = folder
        # The tested versions, also for what a notebook installs.
        self.variables = {"PYTHONPATH": "", "PIP_CONSTRAINT": (ROOT / "requirements.txt").as_uri()}

    def run(self, program, *arguments):
        options = {"cwd": self.work, "env": os.environ | self.variables, "capture_output": True, "text": True}
        done = subprocess.run([self.bin / program, *arguments], **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, requirement):
        self.run("pip", "install", "--no-compile", requirement)

    def packages(self):
        return {package["name"].lower() for package in json.loads(self.run("pip", "list", "--format=json"))}

    def execute(self, notebook):
        self.install("ipykernel")
        client = NotebookClient(notebook, timeout=900)
        client.km = client.create_kernel_manager()
        client.km.kernel_spec.argv[0] = str(self.bin / "python")
        variables = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
        client.execute(cwd=self.work, env=variables | self.variables)
        return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel, built by way of the source distribution."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", ROOT, "--outdir", folder], cwd=folder, check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """One for both routes, since PyTorch takes gigabytes and minutes to install."""
    return Environment(tmp_path_factory.mktemp("user"))


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, environment, tmp_path_factory):
    environment.work = tmp_path_factory.mktemp(request.param)
    environment.run("pip", "uninstall", "--yes", "attrlib", "stable-baselines3")
    before = environment.packages()
    url = request.getfixturevalue("built").as_uri() if request.param == "wheel" else f"git+{ROOT.as_uri()}"
    environment.install(url)
    environment.url, environment.added = url, environment.packages() - before
    return environment


def test_the_wheel_holds_the_library_and_nothing_else(built):
    files = {path for path in (ROOT / "attrlib").rglob("*.*") if path.suffix != ".pyc"}
    packed = {name for name in zipfile.ZipFile(built).namelist() if ".dist-info/" not in name}
    assert packed == {path.relative_to(ROOT).as_posix() for path in files}


def test_the_library_brings_none_of_the_books_tools(installed):
    assert "attrlib" in installed.added
    assert [name for name in installed.added if re.match(BOOK_TOOLS, name)] == []


def test_the_readmes_audit_runs(installed):
    rng = np.random.default_rng(0)
    (installed.work / "logs").mkdir()
    for k in range(12):
        heat, states = rng.normal(size=100), [np.zeros(2)]
        for u in heat[:-1] * (-1 if k == 7 else 1):  # one run has its heater wired backwards
            states.append(states[-1] @ [[0.9, 0.1], [0, 0.8]] + [0.5 * u, 0] + rng.normal(0, 0.02, 2))
        log = pd.DataFrame(states, columns=["T1", "T2"]).assign(Q1=heat, Time=range(100))
        log.to_csv(installed.work / "logs" / f"run{k:02}.csv", index=False)
    report = installed.run(*shlex.split(re.search(r"^attrlib audit .*", README, re.MULTILINE)[0]))
    assert re.search(r"run07.*SUSPECT", report)


def test_a_downloaded_chapter_runs(installed):
    notebook = nbformat.read(SITE / "notebooks/start/influence.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell("import attrlib; print(attrlib.__file__)"))
    outputs = installed.execute(notebook)
    assert Path(outputs[-1].text.strip()).resolve().is_relative_to(installed.bin.parent.resolve())
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert any("attrlib-slider" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []


def test_the_readmes_python_runs(installed):
    installed.install("attrlib[sb3]")  # adds the extra to the copy that is there
    examples = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    assert examples and installed.run("python", "-c", "\n".join(examples))


def test_a_chapters_first_cell_installs_what_is_missing(installed):
    if not installed.url.startswith("git+"):
        pytest.skip("A chapter installs from Git.")
    installed.run("pip", "uninstall", "--yes", "attrlib", "stable-baselines3")
    first = nbformat.read(SITE / "notebooks/practice/own-agent.ipynb", 4).cells[0].source

    def run(address):
        source = re.sub(r'REPOSITORY = ".*"', f'REPOSITORY = "{address}"', first)
        cells = map(nbformat.v4.new_code_cell, [source, "import attrlib.sb3"])
        installed.execute(nbformat.v4.new_notebook(cells=list(cells)))

    with pytest.raises(CellExecutionError, match="Set REPOSITORY"):
        run("")
    run(ROOT.as_uri())
