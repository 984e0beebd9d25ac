"""The built lectures, opened from disk in Chromium. ATTRLIB_SITE names a build other than _build/html."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

ROOT = Path(__file__).parents[2]
SITE = Path(os.environ.get("ATTRLIB_SITE", ROOT / "_build" / "html")).resolve()
SOURCES = sorted(ROOT.glob("book/slides/lecture-*.md"))
SHOWN = "section.present > section.present"

FAULTS = r"""slide => {
  const all = selector => [...slide.querySelectorAll(selector)];
  const frame = slide.getBoundingClientRect();
  const outside = box => box.bottom > frame.bottom + 1 || box.right > frame.right + 1;
  const faults = {
    'unrendered maths': all('mjx-merror, mjx-mtext[style*="red"], .math:not(:has(mjx-container))').length,
    'raw markup': /\$|:::|\{\./.test(slide.innerText),
    'a broken or undescribed image': all('img').some(img => !img.naturalWidth || !img.alt),
    'a cramped figure': all('figure').some(figure => figure.offsetHeight < 400),
    'overflow': all('p, pre, table, figure, mjx-math').some(node => outside(node.getBoundingClientRect())),
    'no notes': !all('aside.notes').some(notes => notes.textContent.trim()),
  };
  return Object.keys(faults).filter(name => faults[name]);
}"""


def visit(page, source):
    page.goto((SITE / "slides" / f"{source.stem}.html").as_uri())
    page.wait_for_function("Reveal.isReady() && window.MathJax?.startup?.promise")
    page.evaluate("MathJax.startup.promise.then(() => document.fonts.ready).then(() => null)")


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_the_keyboard_reaches_every_slide_and_each_is_sound(page, source):
    visit(page, source)
    slide = page.locator(SHOWN)
    for title in re.findall(r"^##? (.*)", source.read_text("utf-8"), re.MULTILINE):
        expect(slide.locator("h1, h2")).to_have_text(title.replace("'", "’"))
        assert slide.evaluate(FAULTS) == [], title
        if slide.locator("input").count():
            frames = {slide.locator("img:visible").get_attribute("src")}
            for key in ["ArrowDown", "ArrowUp"]:
                page.keyboard.press(key)
                frames.add(slide.locator("img:visible").get_attribute("src"))
            assert len(frames) > 1, title
            slide.locator("input").first.click()  # neither click may take the next key for itself
            slide.locator("label span").first.click()
        page.keyboard.press("ArrowRight")
    assert page.evaluate("Reveal.isLastSlide()")

    for address in page.locator(".slides a").evaluate_all("links => links.map(link => link.href)"):
        assert Path(url2pathname(urlsplit(address).path)).is_file(), address
    assert page.problems == []


def test_the_speakers_window_shows_the_notes_and_moves_the_audiences_slider(page):
    visit(page, SOURCES[0])
    page.evaluate("Reveal.slide(Reveal.getIndices(document.querySelector('section > section:has(input)')).h)")
    slide = page.locator(SHOWN)
    with page.expect_popup() as popup:
        page.keyboard.press("s")
    speaker = popup.value
    for notes in slide.locator("aside.notes").all_text_contents():
        expect(speaker.locator(".speaker-controls-notes")).to_contain_text(notes, timeout=30_000)

    expect(speaker.frame_locator("#current-slide iframe").locator(f"{SHOWN} input")).to_be_visible(
        timeout=30_000
    )
    before = int(slide.locator("input").input_value())
    speaker.keyboard.press("ArrowDown")
    expect(slide.locator("input")).to_have_value(str(before - 1))
    speaker.frame_locator("#current-slide iframe").locator(f"{SHOWN} input").fill(
        str(before)
    )  # as a drag does
    expect(slide.locator("input")).to_have_value(str(before))
    assert page.problems == []
