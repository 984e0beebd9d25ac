"""The chapters as notebooks: those of a small book of our own, and those of the built one."""

import re
import subprocess
import sys

import nbformat
import pytest
from bs4 import BeautifulSoup

from tests.book.inspection import SITE

CHAPTER = r"""---
jupytext: {text_representation: {extension: .md, format_name: myst}}
kernelspec: {name: python3, display_name: Python 3}
---
# One

```{code-cell}
:tags: [remove-cell]
x = 6
```

It costs \$5, and $a_1 * b_2$ is {eval}`x * 7`, by {eq}`eq-one`, {cite:t}`key` and [](two.md).

$$ a_1 = b $$ (eq-one)

| size | of |
|---|---|
| $\|a\|$ | a_b |

```{code-cell}
---
tags: [hide-input]
mystnb: {figure: {name: fig-one, caption: A *caption*.}}
---
x + 1
```

```{prf:proof}
It is so.

And more.
```

```{exercise}
:label: ex-one
Explain {numref}`fig-one`.
```

```{solution-start} ex-one
:class: dropdown
```

```{code-cell}
print("sec" + "ret")
```

```{solution-end}
```
"""
WORK = "@book{key, author={Ada Lovelace}, title={Notes}, publisher={Taylor}, year={1843}}"
BIBLIOGRAPHY = "# Bibliography\n\n```{bibliography}\n```\n"


def test_a_chapter_becomes_a_plain_notebook_with_links_to_its_repository(small_book):
    (small_book.root / "book/reference").mkdir()
    files = {
        "one.md": CHAPTER,
        "two.md": "# Two",
        "references.bib": WORK,
        "reference/bibliography.md": BIBLIOGRAPHY,
    }
    config = small_book.root / "_config.yml"
    setting = 'attrlib_repository: "https://github.com/Owner/name.git"'
    config.write_text(re.sub(r"attrlib_repository: .*", setting, config.read_text()))
    done = small_book.preview(files)
    assert done.returncode == 0, done.stderr

    notebook = nbformat.read(small_book.site / "notebooks/one.ipynb", 4)
    nbformat.validate(notebook)
    install, *code = (cell for cell in notebook.cells if cell.cell_type == "code")
    assert 'REPOSITORY = "https://github.com/Owner/name.git"' in install.source
    assert [cell.source.splitlines()[-1] for cell in code] == ["x = 6", "x + 1", "# Your answer"]
    assert code[1].metadata.jupyter.source_hidden and code[1].source.startswith("# Draws Fig. 1\n")

    text = "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    shown, solution, end = re.split(r"</?details>", text)
    assert "\n\nProof. It is so.\n\nAnd more." in shown
    assert r"It costs \$5, and $a_1 * b_2$ is 42, by (1), Lovelace [1843] and " in shown
    assert "[Two](https://owner.github.io/name/book/two.html)" in shown
    assert r"a_1 = b \tag{1}" in shown and r"| $\vert a\vert$ | a\_b |" in shown
    assert "**Fig. 1.** A *caption*." in shown and "Explain Fig. 1." in shown
    assert 'print("sec" + "ret")' in solution and "secret" in solution and "sec" not in shown
    assert "- Ada Lovelace. Notes. Taylor, 1843." in end

    page = BeautifulSoup((small_book.site / "book/one.html").read_bytes(), "html.parser")
    assert [link["download"] for link in page.select(".run-links a")] == ["one.ipynb"]


@pytest.mark.browser
def test_the_books_notebooks_need_nothing_from_the_book_or_from_a_solution():
    paths = list(SITE.glob("notebooks/**/*.ipynb"))
    assert {"influence", "lqr", "sgdi", "own-agent"} <= {path.stem for path in paths}
    undefined_names = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select=F821"]
    subprocess.run([*undefined_names, *paths], check=True)
    for path in paths:
        text = "\n".join(c.source for c in nbformat.read(path, 4).cells if c.cell_type == "markdown")
        assert re.findall(r"\{[\w:]+\}`|```\{|\]\((?!https?:|data:)[^)]*\.(?:md|html)", text) == [], path
