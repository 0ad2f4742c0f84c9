"""The notebooks can be read in order, and the two halves stay apart."""

import json
import re
from pathlib import Path

NOTEBOOKS = sorted(
    (Path(__file__).parent.parent / "nbs").rglob("[0-9]*.ipynb"), key=lambda p: p.name
)


def code(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def test_a_notebook_imports_only_earlier_ones_and_never_the_other_half():
    earlier = set()
    for path in NOTEBOOKS:
        imported = set(re.findall(r"^\s*from xcl\.(\w+\.\w+) import", code(path), re.MULTILINE))
        assert imported <= earlier, path.name
        if path.parent.name in ("core", "text", "vision"):
            assert {name.split(".")[0] for name in imported} <= {"core", path.parent.name}, (
                path.name
            )
        earlier |= set(re.findall(r"default_exp (\S+)", code(path)))
