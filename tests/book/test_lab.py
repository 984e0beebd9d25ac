"""A chapter in real JupyterLab, started as `make lab` starts it."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.book.inspection import SITE, parse

pytestmark = pytest.mark.browser

ROOT = Path(__file__).parents[2]
CHAPTER, SLIDERS = "selection/varying", ["horizon", "discard"]


@pytest.fixture
def lab(tmp_path):
    """The address of a JupyterLab that was given an empty folder, and has no user's settings."""
    (tmp_path / "notebooks").mkdir()
    folders = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "RUNTIME", "DATA")}
    command = [sys.executable, "book/lab.py", "--folder", tmp_path / "notebooks"]
    command += ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"} | folders
    with subprocess.Popen(command, cwd=ROOT, env=environment) as server:
        try:
            deadline = time.monotonic() + 400
            while not list(tmp_path.glob("RUNTIME/jpserver-*-open.html")):
                assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start."
                time.sleep(0.2)
            info = json.loads(next(tmp_path.glob("RUNTIME/jpserver-*.json")).read_bytes())
            yield f"{info['url']}?token={info['token']}"
        finally:
            server.terminate()


def test_a_chapter_runs_its_sliders_move_the_figure_and_its_button_trains(page, lab):
    page.set_default_timeout(300_000)
    page.goto(lab)
    title = parse(SITE / f"book/{CHAPTER}.html").select_one("article h1").text.rstrip("#")
    page.locator(".jp-Notebook").get_by_role("link", name=title.split()[0]).click()  # on the contents page
    page.get_by_role("heading", name="References").wait_for()  # Run All skips prose that is not yet drawn
    page.get_by_text("Python 3 (ipykernel) | Idle").wait_for()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator("#jp-mainmenu-run").get_by_text("Run All Cells", exact=True).click()

    box = page.locator(".widget-vbox")
    for name in SLIDERS:
        box = box.filter(has=page.locator(".widget-label").get_by_text(name, exact=True))
    picture = box.first.locator(".widget-html img")
    for name in SLIDERS:
        slider = box.first.locator(".widget-slider", has_text=name).get_by_role("slider")
        before = picture.get_attribute("src")
        slider.press("ArrowLeft" if float(slider.get_attribute("aria-valuenow")) else "ArrowRight")
        expect(picture).not_to_have_attribute("src", before, timeout=300_000)

    form = page.locator(".widget-interact")
    form.locator(".widget-slider", has_text="rollouts").get_by_role("slider").press("Home")
    form.get_by_role("button", name="Train").click()
    form.locator("img").wait_for()

    page.get_by_text("Python 3 (ipykernel) | Idle").wait_for()
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)
    expect(page.locator(".katex-error, .myst-math-error")).to_have_count(0)
    numbers = parse(SITE / f"book/{CHAPTER}.html").select("article p > span.output:not(.solution *)")
    assert numbers
    for number in numbers:  # computed just now, and the same as in the built book
        before = re.search(r"[\w\s]*\Z", str(number.previous_sibling or ""))[0]
        expect(page.locator(".jp-Notebook:visible")).to_contain_text(before + number.text, timeout=60_000)
    expect(page.locator(".jp-Notebook:visible")).not_to_contain_text("np.int64(")
    solution = page.locator("details", has_text="Solution to").first
    expect(solution.locator(".katex").first).to_be_hidden()
    solution.locator("summary").click()
    expect(solution.locator(".katex").first).to_be_visible()
