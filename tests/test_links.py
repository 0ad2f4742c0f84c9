"""Links, anchors and pictures lead somewhere. Run this file to check the built site."""

import json
import re
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

ROOT = Path(__file__).parent.parent


def test_the_notebooks_link_to_files_that_exist():
    broken = []
    for path in (ROOT / "nbs").rglob("*.ipynb"):
        if ".ipynb_checkpoints" in path.parts:
            continue
        cells = json.loads(path.read_text("utf-8"))["cells"]
        prose = "\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "markdown")
        prose = re.sub(r"```.*?```|`[^`\n]*`|\$\$.*?\$\$", "", prose, flags=re.DOTALL)
        targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
        broken += [f"{path.name}: {to}" for to in targets if not (path.parent / to).exists()]
    assert broken == []


def test_every_guide_is_in_the_menu_and_every_entry_exists():
    menu = set(re.findall(r"[\w/]+/\w+\.ipynb", (ROOT / "_quarto.yml").read_text("utf-8")))
    assert {f"guides/{path.name}" for path in ROOT.glob("nbs/guides/*.ipynb")} - menu == set()
    assert [entry for entry in menu if not (ROOT / "nbs" / entry).exists()] == []


def test_every_plot_is_described():
    bare = [
        f"{path.name}: {cell['id']}"
        for path in ROOT.glob("nbs/**/*.ipynb")
        for cell in json.loads(path.read_text("utf-8"))["cells"]
        if any("image/png" in output.get("data", {}) for output in cell.get("outputs", []))
        if "fig-alt" not in "".join(cell["source"])
    ]
    assert bare == [], 'start these cells with #| fig-alt: "..."'


class Page(HTMLParser):
    """A page's anchors, the addresses that it links to, and those that it loads."""

    def __init__(self, path):
        super().__init__()
        self.anchors, self.links, self.loads = {""}, [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        given = dict(attrs)
        self.anchors.add(given.get("id"))
        if address := given.get("href") or given.get("src"):
            (self.links if tag == "a" else self.loads).append(address)


def faults(site):
    """What is missing from the site, and what it would load from elsewhere."""
    pages = {path.resolve(): Page(path) for path in site.rglob("*.html")}
    for path, page in pages.items():
        for address in page.links + page.loads:
            url = urlsplit(address)
            if url.scheme or url.netloc:
                fine = url.scheme == "data" or address not in page.loads
            else:
                target = (path.parent / unquote(url.path)).resolve() if url.path else path
                target = target / "index.html" if target.is_dir() else target
                anchored = target not in pages or unquote(url.fragment) in pages[target].anchors
                fine = target.is_file() and target.is_relative_to(site.resolve()) and anchored
            if not fine:
                yield f"{path.relative_to(site.resolve())}: {address}"


def test_the_site_check_finds_each_kind_of_fault(tmp_path):
    good = ["b.html#here", "#", "./", "https://example.org"]
    bad = ["b.html#gone", "c.html", "#here"]
    links = "".join(f'<a href="{address}"></a>' for address in good + bad)
    loads = '<img src="lost.png"><img src="data:,"><script src="https://example.org/a.js"></script>'
    (tmp_path / "index.html").write_text(links + loads)
    (tmp_path / "b.html").write_text('<h2 id="here"></h2>')
    expected = [*bad, "lost.png", "https://example.org/a.js"]
    assert list(faults(tmp_path)) == [f"index.html: {address}" for address in expected]


if __name__ == "__main__":
    if not (ROOT / "_docs/index.html").exists():
        sys.exit("There is no site in _docs/; build it with .ci/site.")
    sys.exit("\n".join(dict.fromkeys(faults(ROOT / "_docs"))) or 0)
