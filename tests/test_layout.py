"""The notebooks can be read in order, the two halves stay apart, and guides use public names."""

import ast
import json
import re
from pathlib import Path

NBS = Path(__file__).parent.parent / "nbs"
PACKAGE = NBS.parent / "xcl"
LEVELS = {"core": 0, "tables": 1, "explain": 2, "learn": 3, "change": 4, "text": 5, "vision": 5}
LEVELS |= {"show": 6, "api": 7, "experiments": 8, "cli": 9}


def part_of(path):
    return "cli" if path.parent == NBS else path.parent.name


NOTEBOOKS = sorted(NBS.rglob("[0-9]*.ipynb"), key=lambda path: (LEVELS[part_of(path)], path))


def code(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def parts_used(source):
    """The parts of xcl that `source` imports, or reaches through the lazy `xcl.` attributes."""
    names = re.findall(r"\bxcl\.(\w+)", source)
    for imported in re.findall(r"from xcl import (.+)", source):
        names += re.findall(r"\w+", imported)
    return set(names) & set(LEVELS)


def test_every_way_of_reaching_a_part_is_seen():
    source = "import xcl.core.runs\nfrom xcl import Task, show\nxcl.vision.ICL\nxcl.load(path)"
    assert parts_used(source) == {"core", "show", "vision"}


def test_a_notebook_imports_only_earlier_ones():
    earlier = set()
    for path in NOTEBOOKS:
        imported = set(re.findall(r"^\s*(?:from|import) xcl\.(\w+\.\w+)", code(path), re.MULTILINE))
        assert imported <= earlier, path.name
        earlier |= set(re.findall(r"default_exp (\S+)", code(path)))


def test_a_part_uses_only_the_parts_below_it():
    for path in NOTEBOOKS:
        own = part_of(path)
        allowed = {own} | {part for part, level in LEVELS.items() if level < LEVELS[own]}
        assert parts_used(code(path)) <= allowed, path.name


def test_guides_export_nothing():
    assert [path.name for path in NBS.glob("guides/*.ipynb") if "default_exp" in code(path)] == []


def public_names():
    """Such as `xcl.text.Lime`. `xcl.cli.main` is the `xcl` command."""
    names = {"xcl", "xcl.cli.main"}
    for stub in PACKAGE.rglob("__init__.pyi"):
        package = ".".join(stub.parent.relative_to(PACKAGE.parent).parts)
        listed = re.findall(r" as (\w+)$", stub.read_text("utf-8"), re.MULTILINE)
        names |= {f"{package}.{name}" for name in listed}
    return names


def names_used(source):
    """The names of xcl that `source` imports, or reaches as attributes of a package."""
    nodes, imported = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {one.asname or one.name: origin + one.name for one in node.names}
    used = set(imported.values())
    for node in nodes:
        if isinstance(node, ast.Attribute):
            first, dot, rest = ast.unparse(node.value).partition(".")
            owner = imported.get(first, "?") + dot + rest
            if owner == "xcl" or owner.removeprefix("xcl.") in LEVELS:
                used.add(f"{owner}.{node.attr}")
    return {name for name in used if name.split(".")[0] == "xcl"}


def test_a_name_that_is_not_public_is_seen():
    source = """
import xcl
from xcl import text
from xcl.core.tasks import digest
text.Lime.explain, text.lrp, xcl.vision.heads, xcl.load(path).steps
"""
    private = {"xcl.core.tasks.digest", "xcl.text.lrp", "xcl.vision.heads"}
    assert names_used(source) - public_names() == private


def test_guides_use_only_public_names():
    for path in [NBS / "index.ipynb", *NBS.glob("guides/*.ipynb")]:
        python = re.sub(r"^[!%].*", "", code(path), flags=re.MULTILINE)
        assert names_used(python) - public_names() == set(), path.name
