"""Links, anchors and pictures lead somewhere. Run this file to check the built site."""

import json
import re
import shutil
import sys
from collections import Counter
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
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


SEARCHES = {
    "explain my model": "guides/explain_your_model.html",
    "load_stream": "reference/",
    "load_stream limit": "reference/",
}
WIDE = "document.documentElement.scrollWidth > innerWidth"
CUT = "[...document.querySelectorAll('.equations')].some(e => e.scrollWidth > e.clientWidth + 1)"
NAMELESS = """[...document.querySelectorAll('.stacks')].some(
    e => e.querySelector('thead th + th')?.textContent && !e.querySelector('[data-name]'))"""
MENU = """[...document.querySelectorAll('#quarto-sidebar a.sidebar-link[href]')].map(a => a.href)"""


def faults_in_a_browser(site):
    """Diagrams that do not draw, what a phone cuts off, a menu's repeats, and poor searches."""
    from playwright.sync_api import sync_playwright

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=site))
    Thread(target=server.serve_forever, daemon=True).start()
    home = f"http://127.0.0.1:{server.server_port}"
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 390, "height": 800})
        for path in sorted(site.rglob("*.html")):
            html, name = path.read_text("utf-8"), path.relative_to(site).as_posix()
            diagrams = html.count('class="mermaid mermaid-js"')
            if not diagrams and "<math" not in html and not name.startswith("guides/"):
                continue
            page.goto(f"{home}/{name}")
            try:
                drawn = "n => document.querySelectorAll('main svg.flowchart').length == n"
                page.wait_for_function(drawn, arg=diagrams, timeout=20_000)
            except Exception:
                yield f"{name}: a diagram is not drawn"
            if page.evaluate(WIDE):
                yield f"{name}: it is wider than a phone"
            if page.evaluate(CUT):
                yield f"{name}: an equation does not fit a phone"
            if page.evaluate(NAMELESS):
                yield f"{name}: a stacked table has lost the names of its columns"
        page.goto(f"{home}/core/core.html")
        if not (menu := Counter(page.evaluate(MENU))):
            yield "the source has no menu"
        yield from (f"the menu repeats {link}" for link, count in menu.items() if count > 1)
        for query, first in SEARCHES.items():
            search = "async q => fuseSearch(q, await readSearchData(), {limit: 50})"
            hits = page.evaluate(search, query)
            if not (hits and hits[0]["href"].startswith(first)):
                yield f"a search for {query!r} does not begin with {first}"
        browser.close()
    server.shutdown()


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


if __name__ == "__main__":
    if not (ROOT / "_docs/index.html").exists():
        sys.exit("There is no site in _docs/; build it with .ci/site.")
    found = [*faults(ROOT / "_docs"), *faults_in_a_browser(ROOT / "_docs")]
    sys.exit("\n".join(dict.fromkeys(found)) or 0)
