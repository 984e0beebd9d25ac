"""What can be wrong with a page of the built book. ATTRLIB_SITE names a build other than _build/html."""

import functools
import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup

SITE = Path(os.environ.get("ATTRLIB_SITE", Path(__file__).parents[2] / "_build" / "html")).resolve()

# TeX that MathJax rejected or never reached, and markup that MyST left in the prose.
UNRENDERED = r"""() => {
  const bad = 'mjx-merror, mjx-mtext[style*="red"], .math:not(:has(mjx-container))';
  const found = [...document.querySelectorAll(bad)].map(node => (node.closest('.math') ?? node).textContent);
  const prose = document.querySelector('main').cloneNode(true);
  prose.querySelectorAll('pre, code, .math, script, style').forEach(node => node.remove());
  const markup = /\$\$|\$[^$\s]*[\\_^][^$]*\$|\{(eval|cite|eq|ref|numref)\b.{0,30}/g;
  return found.concat(prose.textContent.match(markup) || []);
}"""
BROKEN = "images => images.filter(i => !i.naturalWidth).map(i => i.alt)"
UNDESCRIBED = (
    r"images => images.filter(i => !i.alt || /\.(png|svg)$/.test(i.alt)).map(i => i.src.slice(0, 80))"
)
UNFOLD = """() => {
  document.querySelectorAll('details').forEach(node => node.open = true);
  document.querySelectorAll('.toggle-hidden').forEach(node => node.classList.remove('toggle-hidden'));
}"""
# Whatever sticks out at the side with no way to scroll to it. A box that hides its overflow would cut it off.
CUT_OFF = """() => {
  const scrolls = node => /auto|scroll/.test(getComputedStyle(node).overflowX);
  const inside = node => node.tagName != 'ARTICLE' && (scrolls(node) || inside(node.parentElement));
  return [...document.querySelectorAll('article :is(p, pre, table, img, input, mjx-math, dt)')]
    .filter(node => node.getBoundingClientRect().right > innerWidth + 1 && !inside(node.parentElement))
    .map(node => `${node.tagName} in ${node.closest('section')?.id}`);
}"""
# A formula that is wider than a box which hides the rest, though the box itself fits on the page.
CLIPPED = """() => [...document.querySelectorAll('article .math')].filter(box => {
  const formula = box.querySelector('mjx-math');
  const scrolls = node => /auto|scroll/.test(getComputedStyle(node).overflowX);
  return formula?.getBoundingClientRect().width > box.getBoundingClientRect().width + 1
    && !scrolls(box) && !scrolls(formula.parentElement);
}).map(box => box.textContent)"""


@functools.cache
def parse(path):
    return BeautifulSoup(path.read_bytes(), "html.parser")


def broken_links(path):
    for link in parse(path).select("a[href]"):
        url = urlsplit(link["href"])
        if not url.scheme:
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            there = target.is_file() and target.is_relative_to(SITE)
            if not there or (url.fragment and not parse(target).find(id=unquote(url.fragment))):
                yield f"broken link: {link['href']}"


def dead_sliders(page):
    """Step each slider through its values with the keyboard."""
    for box in page.locator(".attrlib-slider").all():
        for slider in box.locator("input:not([max='0'])").all():
            name, seen = slider.get_attribute("aria-label"), set()
            slider.focus()
            page.keyboard.press("Shift+Tab")
            page.keyboard.press("Tab")
            for key in ["Home", *["ArrowRight"] * int(slider.get_attribute("max"))]:
                page.keyboard.press(key)
                image = box.locator("img:visible")
                setting = f"{name} = {slider.get_attribute('aria-valuetext')}"
                if setting not in image.get_attribute("alt"):
                    yield f"slider shows the wrong frame: {setting}"
                seen.add(image.get_attribute("src"))
            if len(seen) < 2:
                yield f"slider changes nothing: {name}"


def faults(page, url):
    """Open a page, and yield what is wrong with it at a desk and on a phone."""
    page.goto(url)
    page.evaluate(
        "Promise.resolve(window.MathJax?.startup?.promise).then(() => document.fonts.ready).then(() => 0)"
    )
    yield from (f"unrendered: {text}" for text in page.evaluate(UNRENDERED))
    yield from (f"broken image: {alt}" for alt in page.locator("img").evaluate_all(BROKEN))
    yield from (f"no alt text: {src}" for src in page.locator("article img").evaluate_all(UNDESCRIBED))
    page.evaluate(UNFOLD)
    yield from dead_sliders(page)
    page.add_style_tag(content="* { transition: none !important }")
    page.set_viewport_size({"width": 360, "height": 700})
    yield from (f"too wide for a phone: {text}" for text in page.evaluate(CUT_OFF))
    yield from (f"clipped on a phone: {text}" for text in page.evaluate(CLIPPED))
    if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
        yield "too wide for a phone: the page"
    yield from page.problems
