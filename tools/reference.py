"""Write the reference from the code: the entries in nbs/reference.

A page gives a name its place with a Markdown cell that starts `## Lime {#xcl.text.Lime}`, or
`## xcl demo {#xcl-demo}`. This tool fills that cell in. The cells after it are the example, and are
written by hand.
"""

import argparse
import json
import re
import sys
import textwrap
from functools import cache
from hashlib import sha256
from pathlib import Path

from entries import ROOT, entry, public

from xcl.cli.program import make_parser

PAGES = ROOT / "nbs/reference"
MADE = "<!-- Written by tools/reference.py -->\n"  # starts a cell that it adds after an example


def source(cell):
    return "".join(cell["source"])


def read(path):
    return json.loads(path.read_text("utf-8"))


@cache
def sections():
    "For each entry's anchor: its page, and the cells of its example."
    found = {}
    for page in sorted(PAGES.glob("*.ipynb")):
        example = []
        for cell in read(page)["cells"]:
            if name := anchor(cell):
                found[name] = page, (example := [])
            elif not source(cell).startswith(MADE):
                example.append(cell)
    return found


def anchor(cell):
    heading = re.match(r"## .* \{#(xcl[.-][\w.-]+)\}", source(cell))
    return heading and heading[1]


def aliases(name):
    return [other for other, origin in public().items() if origin == public()[name]]


def address(name):
    "Where a public name is described."
    placed = [one for one in aliases(name) if one in sections()]
    return f"{sections()[placed[0]][0].name}#{placed[0]}" if placed else None


def link(word, within):
    "`word` as code, linked if it is a public name; `within` says which package to prefer."
    names = [word, f"{within.rpartition('.')[0]}.{word}"]
    names += [name for name in public() if word[0].isupper() and name.endswith(f".{word}")]
    name = next((name for name in names if name in public()), within)
    return f"[`{word}`]({address(name)})" if name != within and address(name) else f"`{word}`"


def linked(text, within):
    text = re.sub(r"`([\w.]+)`", lambda found: link(found[1], within), text)
    return re.sub(r"`[^`]*`|[<*$]", lambda at: at[0] if len(at[0]) > 1 else "\\" + at[0], text)


def typed(annotation, within):
    "A type as code, or a link if it is one public name."
    inner = re.fullmatch(r"(\w+)(?: \| None)?", annotation)
    made = link(inner[1], within) if inner else ""
    return made.replace(f"`{inner[1]}`", f"`{annotation}`") if inner else f"`{annotation}`"


def returned(result):
    if result.type == "Self":
        return "", result.about or "an object of this class"
    return "" if result.type == "Any" else result.type, result.about


# The site


def listed(values, within):
    lines = []
    for one in values:
        notes = [typed(one.type, within)] if one.type not in ("", "Any") else []
        notes += [f"default `{one.default}`"] if one.default else []
        head = f"- **`{one.name}`**" + (f" ({', '.join(notes)})" if notes else "")
        lines.append(head + (f": {linked(one.about, within)}" if one.about else ""))
    return "\n".join(lines)


def wrapped(call):
    return textwrap.fill(call, 92, subsequent_indent="    ", break_on_hyphens=False)


def body(one, within):
    parts = [linked(one.summary, within), one.call and f"```python\n{wrapped(one.call)}\n```"]
    parts.append(listed(one.parameters, within))
    if one.attributes:
        parts += ["**Attributes**", listed(one.attributes, within)]
    if one.result and any(found := returned(one.result)):
        shown = [found[0] and typed(found[0], within), linked(found[1], within)]
        parts.append(f"**{'Returns' if one.call else 'Is'}** " + ": ".join(filter(None, shown)))
    return list(filter(None, parts))


def home(module):
    "A link to the notebook that exports a module."
    path = re.search(r"nbs/(\S+\.ipynb)", Path(sys.modules[module].__file__).read_text("utf-8"))[1]
    title = source(read(ROOT / "nbs" / path)["cells"][0]).splitlines()[0].removeprefix("# ")
    return f"[{title}](../{path})"


def name_cell(name):
    one = entry(name)
    names = " or ".join(f"`{other}`" for other in dict.fromkeys([name, *aliases(name)]))
    where = f"{names} · source: {home(one.module)}"
    return "\n\n".join([f"## {one.name} {{#{name}}}", where, *body(one, name)])


def members_cell(name):
    "First the methods that the page's examples use, and then the others, folded."
    page = sections()[name][0]
    code = "\n".join(source(cell) for cell in read(page)["cells"] if cell["cell_type"] == "code")
    own = "\n".join(map(source, sections()[name][1]))
    first, others, elsewhere = [], [], {}
    for one in entry(name).members:
        parts = [f"### {entry(name).name}.{one.name} {{#{name}.{one.name} .unlisted}}"]
        parts += body(one, name)
        if re.search(rf"(\.|def ){one.name}\b", own):
            first += parts
        elif one.declared_by:
            elsewhere.setdefault(one.declared_by, []).append(f"`{one.name}`")
        else:
            (first if re.search(rf"\.{one.name}\(", code) else others).extend(parts)
    if first and others:
        others = ["<details><summary>More methods</summary>", *others, "</details>"]
    for base, names in elsewhere.items():
        others.append(f"As in [`{base}`]({address(base)}): {', '.join(names)}.")
    return "\n\n".join(first + others)


@cache
def commands():
    "Each command's parser, by its anchor."

    def leaves(parser):
        groups = [one for one in parser._actions if isinstance(one, argparse._SubParsersAction)]
        below = [one for group in groups for one in group.choices.values()]
        return [leaf for one in below for leaf in leaves(one)] or [parser]

    return {one.prog.replace(" ", "-"): one for one in leaves(make_parser(with_settings=True))}


def flags(parser):
    return [one for one in parser._actions if one.dest != "help"]


def command_cell(name):
    parser, lines, needed = commands()[name], [], []
    for one in flags(parser):
        value = one.metavar or (one.dest.upper() if one.nargs != 0 else "")
        value = "{" + ",".join(one.choices) + "}" if one.choices else value
        written = " ".join(filter(None, [" / ".join(one.option_strings), value]))
        written += " ..." if one.nargs in ("*", "+") else ""
        needed += [written] if one.required or not one.option_strings else []
        lines.append(f"- **`{written}`**: {linked((one.help or '').replace('%%', '%'), 'xcl')}")
    usage = f"```sh\n{' '.join([parser.prog, *needed])} [OPTIONS]\n```"
    about = parser.description[0].upper() + parser.description[1:] + "."
    return "\n\n".join([f"## {parser.prog} {{#{name}}}", about, usage, "\n".join(lines)])


def contents_cell():
    "Every entry with its first sentence, by page."
    pages, parts = {}, []
    for name, (page, *_) in sections().items():
        one = commands().get(name)
        title, about = (one.prog, one.description) if one else (name, entry(name).summary)
        about = re.split(r"(?<=\.)\s", about)[0].replace("|", r"\|")
        pages.setdefault(page, []).append(f"| [`{title}`]({page.name}#{name}) | {about} |")
    fronts = {page: source(read(page)["cells"][0]) for page in pages}
    for page in sorted(pages, key=lambda page: int(re.search(r"order: (\d+)", fronts[page])[1])):
        table = "\n".join(["| | |", "|--|---|", *pages[page]])
        parts += ["#" + fronts[page].splitlines()[0], table]
    return "\n\n".join(parts)


def page_text(page):
    "The notebook as it should be."
    notebook, cells, after = read(page), [], []

    def made(text, key):
        cell = {"cell_type": "markdown", "id": sha256(key.encode()).hexdigest()[:8], "metadata": {}}
        return cell | {"source": text.splitlines(keepends=True)}

    for cell in notebook["cells"]:
        if name := anchor(cell):
            cells += [*after, made((name_cell if "." in name else command_cell)(name), name)]
            members = members_cell(name) if "." in name else ""
            after = [made(MADE + "\n" + members, f"{name} members")] if members else []
        elif not source(cell).startswith(MADE):
            cells.append(cell)
    if page.stem == "index":
        after = [made(MADE + "\n" + contents_cell(), "contents")]
    notebook["cells"] = cells + after
    return json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


def files():
    "What each file of the reference should hold."
    return {page: page_text(page) for page in sorted(PAGES.glob("*.ipynb"))}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
