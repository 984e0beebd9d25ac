"""The built book in Chromium, from a web server and from disk, with outside requests blocked."""

import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.book.inspection import SITE, broken_links, faults

pytestmark = pytest.mark.browser

FILES = [*SITE.glob("book/**/*.html"), *(path for path in SITE.glob("*.html") if path.name != "index.html")]
PAGES = sorted(path.relative_to(SITE).as_posix() for path in FILES)
CHAPTER = "book/start/influence.html"


@pytest.fixture(scope="module")
def served():
    """The site under a sub-path, as GitHub Pages serves it."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=SITE.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{SITE.name}"
        server.shutdown()


@pytest.fixture(params=["served", "from disk"])
def address(request, served):
    return served if request.param == "served" else SITE.as_uri()


def test_the_book_opens_on_its_first_page(page, address):
    assert PAGES, f"There is no book in {SITE}. Run `make book` first."
    page.goto(f"{address}/index.html")
    page.wait_for_url("**/book/index.html")
    assert page.locator("article h1").is_visible()


@pytest.mark.parametrize("name", PAGES)
def test_page_has_no_fault_from_disk(page, name):
    assert list(faults(page, (SITE / name).as_uri())) == []


@pytest.mark.parametrize("name", ["book/index.html", CHAPTER])
def test_page_has_no_fault_under_a_sub_path(page, served, name):
    assert list(faults(page, f"{served}/{name}")) == []


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    assert list(broken_links(SITE / name)) == []


@pytest.mark.parametrize(
    ("query", "first"), [("riccati", "control/lqr"), ("TracIn", "rl/tracin"), ("sgdi", "rl/sgdi")]
)
def test_search_finds_the_chapter_first_and_shows_no_tex(page, address, query, first):
    page.goto(f"{address}/search.html?q={query}")
    page.get_by_text("Search finished").wait_for()
    assert page.locator("#search-results a").first.get_attribute("href").startswith(f"book/{first}.html")
    page.wait_for_load_state("networkidle")
    assert "\\" not in page.locator("#search-results").inner_text()
    assert page.problems == []


def test_any_part_of_a_solutions_title_opens_that_solution(page):
    page.goto((SITE / CHAPTER).as_uri())
    solutions, shown = page.locator(".solution"), page.locator(".solution:not(.toggle-hidden)")
    for solution, part in zip(solutions.all(), ["a", "button", "a"], strict=False):
        for count in (1, 0):
            solution.locator(f"> .admonition-title {part}").first.click()
            assert shown.count() == shown.and_(solution).count() == count
    assert solutions.count() > 1 and page.problems == []


def test_a_phones_drawer_closes_on_the_chosen_section(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((SITE / CHAPTER).as_uri())
    page.locator(".secondary-toggle").click()
    page.locator("dialog[open]").get_by_role("link", name="Exercises").click()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page.locator("#exercises > h2")).to_be_in_viewport(timeout=30_000)


def test_a_chapter_downloads_as_a_notebook(page, address):
    page.goto(f"{address}/{CHAPTER}")
    with page.expect_download(timeout=10_000) as download:
        page.get_by_role("link", name="Download as a notebook").click()
    assert download.value.suggested_filename == "influence.ipynb"
    assert download.value.path().read_bytes() == (SITE / "notebooks/start/influence.ipynb").read_bytes()


PLANTED = {
    "console error": ("</h1>", "</h1><script>console.error('oh')</script>", "console: oh"),
    "exception": ("</h1>", "</h1><script>absent()</script>", "script error"),
    "outside request": ("</h1>", "</h1><script src='https://cdn.invalid/a.js'></script>", "outside request"),
    "no MathJax": ("mathjax/tex-chtml.js", "doctools.js", "unrendered"),
    "bad TeX": (r"\(N\)", r"\(\frac{N\)", "unrendered"),
    "unknown macro": (r"\(N\)", r"\(\absent\)", "unrendered"),
    "TeX left in the prose": ("</h1>", "</h1><p>$x_k$</p>", "unrendered"),
    "missing image": ("_images/", "_absent/", "broken image"),
    "corrupt frame": ("data:image/svg+xml,", "data:image/svg+xml,<", "broken image"),
    "slider with no handler": ("oninput=", "data-oninput=", "slider changes nothing"),
    "slider out of Tab's reach": (
        '<input type="range"',
        '<input tabindex="-1" type="range"',
        "slider changes",
    ),
    "slider off by one": ("i === frame", "i === (frame || 1)", "slider shows the wrong frame"),
    "wide formula": (
        "</h1>",
        rf'</h1><p><span class="math" style="overflow:hidden">\({"x+" * 40}x\)</span></p>',
        "clipped",
    ),
    "wide table": ("</h1>", "</h1><table style='min-width:900px'><tr><td>wide</table>", "too wide"),
}


@pytest.mark.parametrize(("old", "new", "expected"), PLANTED.values(), ids=PLANTED)
def test_a_planted_fault_is_found(page, served, old, new, expected):
    text, url = (SITE / CHAPTER).read_text(encoding="utf-8"), f"{served}/{CHAPTER}"
    assert old in text
    page.route(url, lambda route: route.fulfill(body=text.replace(old, new), content_type="text/html"))
    assert any(fault.startswith(expected) for fault in faults(page, url))


def test_planted_broken_links_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.book.inspection.SITE", tmp_path.resolve())
    links = ["a.html#top", "#top", "https://cdn.invalid", "absent.html", "#absent", "/a.html"]
    path = tmp_path.resolve() / "a.html"
    path.write_text("".join(f'<a id="top" href="{link}"></a>' for link in links))
    assert list(broken_links(path)) == [f"broken link: {link}" for link in links[3:]]
