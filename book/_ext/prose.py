"""Turns pieces of a built page into the plain Markdown that every notebook viewer reads.

In a built page, citations, references and the numbers in the prose are already text.
"""

import base64
import html
import mimetypes
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from bs4 import NavigableString, Tag
from execution import IDLE
from markdownify import MarkdownConverter


class Prose(MarkdownConverter):
    """Converts the elements of one page, and collects the works that they cite in ``cited``.

    Args:
        images: The file behind each image's name. Sphinx copies them to the site only after its pages.
        address: Where it is published. Without that, a link to another page becomes its title.
        beside: The notebooks that lie beside this one, as links from its folder, without their suffix.
    """

    def __init__(self, images: dict[str, Path], address: str, beside: Collection[str] = ()) -> None:
        super().__init__(heading_style="atx", bullets="-", autolinks=False)
        self.images, self.address, self.beside = images, address, beside
        self.cited: set[str] = set()

    def __call__(self, element: Tag) -> str:
        return self.process_tag(element).strip()

    def process_text(self, el: NavigableString, parent_tags: set[str]) -> str:
        if "_noformat" in parent_tags:
            return super().process_text(el, parent_tags)
        if el.startswith("{eval}`"):  # left for JupyterLab to evaluate, unless it needs a solution's code
            code = el.removeprefix("{eval}").strip("`")
            return f"`{code}`" if el.find_parent(class_="solution") else f"{{eval}}`str({code})`"
        # Some notebook viewers keep each line break, and a dollar sign would open a formula.
        return super().process_text(el, parent_tags).replace("\n", " ").replace("$", r"\$")

    def convert_a(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        target = urlsplit(el.get("href", ""))
        if "headerlink" in el.get("class", []):
            return ""
        if el.find_parent(class_="bibtex-citation"):
            self.cited.add(el["title"])
            return text
        if target.scheme:
            return super().convert_a(el, text, parent_tags)
        if (page := target.path.removesuffix(".html")) in self.beside:
            return f"[{text}]({page}.ipynb)"
        if target.path and self.address:
            return f"[{text}]({urljoin(self.address, el['href'])})"
        return f"*{text}*" if el.select_one(".doc, .std-doc") else text

    def convert_span(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if "math" in el.get("class", []):
            formula = " ".join(el.text[2:-2].split())
            if parent_tags & {"td", "th"}:  # where a bar would end the cell
                formula = formula.replace(r"\|", r"\Vert ").replace("|", r"\vert ").strip()
            return f"${formula}$"
        if "caption-number" in el.get("class", []) and "figcaption" in parent_tags:
            return f"**{text.strip()}.** "
        return text

    def convert_div(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        classes = el.get("class", [])
        if "math" in classes:
            formula = "".join(el.find_all(string=True, recursive=False)).strip()[2:-2].strip()
            number = el.select_one(".eqno")
            tag = rf" \tag{{{number.text.strip('()#')}}}" if number else ""
            # Starred, or jupyterlab-myst would add numbers of its own.
            return f"\n\n$$\n\\begin{{equation*}}\n{formula}{tag}\n\\end{{equation*}}\n$$\n\n"
        if "cell_output" in classes:  # inside a solution
            return f"\n\nOutput:\n\n{text.strip()}\n\n"
        if "attrlib-slider" in classes:
            return "\n\n*Run the code above to see this figure and its sliders.*\n\n"
        if "admonition" in classes and el.find(class_="admonition-title", recursive=False):
            title, _, body = text.strip().partition("\n\n")
            title = " ".join(title.split())
            if "solution" not in classes and "dropdown" not in classes:
                return f"\n\n**{title}**\n\n{body}\n\n"
            if IDLE:  # jupyterlab-myst, which book/lab.py has, does not set the maths inside <details>
                fence = ":" * (3 + body.count("{dropdown}"))
                return f"\n\n{fence}{{dropdown}} {title}\n{body}\n{fence}\n\n"
            summary = html.escape(el.select_one(".admonition-title").text.strip())
            return f"\n\n<details>\n<summary>{summary} (click to show)</summary>\n\n{body}\n\n</details>\n\n"
        return super().convert_div(el, text, parent_tags)

    def convert_summary(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return ""  # "Show code cell source", inside a solution

    def convert_pre(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        python = el.find_parent(class_=["highlight-ipython3", "highlight-python"])
        return f"\n\n```{'python' if python else 'text'}\n{text.rstrip()}\n```\n\n"

    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        source = el["src"]
        if not urlsplit(source).scheme:
            data = base64.b64encode(self.images[Path(source).name].read_bytes()).decode()
            source = f"data:{mimetypes.guess_type(source)[0]};base64,{data}"
        return f"![{el['alt']}]({source})"
