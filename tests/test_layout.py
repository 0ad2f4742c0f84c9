"""The notebooks can be read in order, and the two halves stay apart."""

import json
import re
from pathlib import Path

NBS = Path(__file__).parent.parent / "nbs"
LEVELS = {"core": 0, "tables": 1, "explain": 2, "learn": 3, "text": 4, "vision": 4, "show": 5}
LEVELS |= {"api": 6, "experiments": 7, "cli": 8, "released": 9}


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
