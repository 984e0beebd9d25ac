"""Writes each chapter to notebooks/ in the site, as a notebook that needs nothing else of the book."""

import posixpath
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat
from bs4 import BeautifulSoup, Tag
from docutils import nodes
from execution import IDLE
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from prose import Prose
from sphinx.application import Sphinx

FOLDED = {"hide-input", "hide-cell", "remove-input", "remove-cell"}

# Always by address: the package is not on PyPI, where its name could be anybody's.
INSTALL = """\
# Installs what is missing.
from importlib.util import find_spec

REPOSITORY = "{repository}"  # the address of attrlib's Git repository

if not find_spec("attrlib"):
    if not REPOSITORY:
        raise ImportError("Set REPOSITORY above, or run `pip install .` in a clone of attrlib.")
    %pip install --quiet "git+{{REPOSITORY}}"\
"""
INSTALL_SB3 = """
if not find_spec("stable_baselines3"):
    %pip install --quiet "{requirement}"\
"""
ABOUT = (
    "*A chapter of {book}. Run the cells in order. Numbers in the text may differ a little from one machine "
    "to the next. Solutions are folded and do not run: copy their code into cells to try it.*"
)
CONTENTS = "\nThe chapters, in reading order. Open one, and choose *Run All Cells* from the *Run* menu.\n"


def site_of(repository: str) -> str:
    """Return where GitHub Pages serves the book, or an empty string."""
    found = re.fullmatch(r"https://github\.com/([^/]+)/([^/]+?)(?:\.git)?/?", repository)
    if not found:
        return ""
    owner, name = found.groups()
    host = f"{owner.lower()}.github.io"
    return f"https://{host}/" if name.lower() == host else f"https://{host}/{name}/"


def _blocks(parent: Tag) -> Iterator[Tag]:
    """Yield a page's paragraphs, boxes and code cells in order. A solution is one box."""
    for child in parent.find_all(recursive=False):
        whole = {"cell", "solution"} & set(child.get("class", []))
        if not whole and (child.name == "section" or child.select_one(".cell")):
            yield from _blocks(child)
        else:
            yield child


def _code(cell: nbformat.NotebookNode, shown: Tag | None = None) -> nbformat.NotebookNode:
    if FOLDED.isdisjoint(cell.metadata.get("tags", [])):
        return new_code_cell(cell.source)
    return new_code_cell(
        f"# {_purpose(cell, shown)}\n{cell.source}", metadata={"jupyter": {"source_hidden": True}}
    )


def _purpose(cell: nbformat.NotebookNode, shown: Tag | None) -> str:
    """What folded code does, for its first line, which is all that JupyterLab shows."""
    if shown and (number := shown.select_one(".caption-number")):
        return f"Draws {number.text.strip()}"
    if names := re.findall(r"^(?:def |class )(\w+)", cell.source, re.MULTILINE):
        return f"Defines {', '.join(names)}"
    if re.search(r"^(import|from) ", cell.source, re.MULTILINE):
        return "Imports"
    if {"hide-input", "remove-input"} & set(cell.metadata.tags):
        return "Makes the output below"
    return "Checks what the text says" if "assert " in cell.source else "Computes numbers for the text"


def _cells(page: Tag, source: list[nbformat.NotebookNode], prose: Prose) -> Iterator[nbformat.NotebookNode]:
    """Yield cells of text from the built page, and cells of code from its source."""
    unseen = [i for i, cell in enumerate(source) if "remove-cell" in cell.metadata.get("tags", [])]
    text: list[str] = []

    def flush() -> Iterator[nbformat.NotebookNode]:
        if any(text):
            yield new_markdown_cell("\n\n".join(filter(None, text)))
        text.clear()

    for block in _blocks(page):
        classes = block.get("class", [])
        if "cell" in classes:
            yield from flush()
            index = int(re.search(r"\bcell-(\d+)", " ".join(classes))[1])
            while unseen and unseen[0] < index:
                yield _code(source[unseen.pop(0)])
            yield _code(source[index], block)
            text += map(prose, block.select("figcaption"))
            continue
        if block.name in ("h2", "h3") or "exercise" in classes:
            yield from flush()
        if "solution" in classes:
            yield from flush()
            yield new_code_cell("# Your answer")
        text.append(prose(block))
    yield from flush()
    if prose.cited:
        yield new_markdown_cell("\n- ".join(["## References\n", *sorted(prose.cited)]))


def _number_cells(app: Sphinx, doctree: nodes.document) -> None:
    for node in doctree.findall(nodes.container):
        if "cell_index" in node:
            node["classes"].append(f"cell-{node['cell_index']}")


def _chapters(app: Sphinx) -> list[str]:
    """The pages that become notebooks, in reading order."""
    return [
        name
        for name in app.env.collect_relations()
        if name != app.config.root_doc
        and not name.startswith("book/reference/")
        and "kernelspec" in app.env.metadata.get(name, {})
    ]


def _write_contents(app: Sphinx, error: Exception | None) -> None:
    """The page on which book/lab.py opens."""
    if IDLE and not error:
        links = [f"- [{app.env.titles[n].astext()}]({n.removeprefix('book/')}.ipynb)" for n in _chapters(app)]
        text = "\n".join([f"# {app.config.html_title}", CONTENTS, *links])
        kernel = {"name": "python3", "display_name": "Python 3"}
        notebook = new_notebook(cells=[new_markdown_cell(text)], metadata={"kernelspec": kernel})
        nbformat.write(notebook, Path(app.outdir, "notebooks", "contents.ipynb"))


def _write(app: Sphinx, name: str, template: str, context: dict[str, Any], doctree: object) -> None:
    """Write the notebook of a chapter, and offer it under the chapter's title."""
    if name not in (chapters := _chapters(app)):
        return
    repository = app.config.attrlib_repository
    site = site_of(repository)
    source = nbformat.read(Path(app.env.mystnb_config.output_folder, f"{name}.ipynb"), 4)
    images = {copy: Path(app.srcdir, original) for original, copy in app.builder.images.items()}
    beside = [posixpath.relpath(other, posixpath.dirname(name)) for other in chapters] if IDLE else []
    prose = Prose(images, site and f"{site}{name}.html", beside)
    cells = list(_cells(BeautifulSoup(context["body"], "html.parser"), source.cells, prose))

    install = INSTALL.format(repository=repository)
    if any("stable_baselines3" in cell.source for cell in source.cells if cell.cell_type == "code"):
        project = tomllib.loads(Path(app.srcdir, "pyproject.toml").read_text(encoding="utf-8"))["project"]
        install += INSTALL_SB3.format(requirement=project["optional-dependencies"]["sb3"][0])
    book = f"[{app.config.html_title}]({site})" if site else f"“{app.config.html_title}”"
    cells[0].source = cells[0].source.replace("\n\n", f"\n\n{ABOUT.format(book=book)}\n\n", 1)
    cells.insert(0, new_code_cell(install))
    for i, cell in enumerate(cells):
        cell.id = f"cell-{i}"  # or each build would draw new ones

    file = f"{name.removeprefix('book/')}.ipynb"
    path = Path(app.outdir, "notebooks", file)
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": source.metadata.kernelspec}), path)

    # The link holds the notebook, since from disk a browser would show a linked file and not save it.
    href = "data:application/x-ipynb+json," + quote(path.read_bytes(), safe=" ,:/=()[]{}\\$")
    link = f'<a href="{href}" download="{path.name}">Download as a notebook</a>'
    offer = f'</h1>\n<p class="run-links">{link}</p>'
    context["body"] = context["body"].replace("</h1>", offer, 1)
    context["ipynb_source"] = f"../notebooks/{file}"  # for the theme's menu, which starts from _sources/


def setup(app: Sphinx) -> None:
    app.add_config_value("attrlib_repository", "", "html")
    app.connect("doctree-read", _number_cells)
    app.connect("html-page-context", _write)
    app.connect("build-finished", _write_contents)
