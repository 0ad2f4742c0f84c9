"""A reader can paste a guide's code as the site shows it: no hidden cell, and none of our files."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from xcl.cli.program import make_parser

NBS = Path(__file__).parent.parent / "nbs"
PAGES = [NBS / "index.ipynb", *sorted(NBS.glob("guides/*.ipynb"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def shown(page, language):
    """The page's code in `language`, in order: fenced blocks, and the cells that are not hidden."""
    blocks = []
    for cell in json.loads(page.read_text("utf-8"))["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "markdown":
            blocks += re.findall(rf"^```{language}\n(.*?)^```", source, re.DOTALL | re.MULTILINE)
        elif language == "python" and not re.search(r"^# ?\| hide$", source, re.MULTILINE):
            blocks.append(source)
    return blocks


def script(page):
    needs_colab = re.compile(r"^[%!]|google\.colab", re.MULTILINE)
    return "\n".join(block for block in shown(page, "python") if not needs_colab.search(block))


@each_page
def test_its_code_defines_every_name_and_needs_none_of_our_files(page):
    undefined = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821", "-"]
    done = subprocess.run(undefined, input=script(page), capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout
    assert not re.findall(r"XCL_DATA|\.\./", script(page))


@each_page
def test_its_commands_are_understood(page):
    parser = make_parser(with_settings=True)
    lines = "\n".join(shown(page, "sh")).replace("\\\n", "")
    for command in re.findall(r"(?:^| )xcl ([^\n&|>;]+)", lines, re.MULTILINE):
        assert parser.parse_args(shlex.split(command, comments=True))


@each_page
def test_its_code_runs_in_a_fresh_interpreter(page, tmp_path, request):
    if not request.config.getoption("--slow"):
        pytest.skip("needs --slow")
    (tmp_path / "guide.py").write_text(script(page), "utf-8")
    environment = {name: value for name, value in os.environ.items() if name != "XCL_DATA"}
    environment["MPLBACKEND"] = "agg"
    subprocess.run([sys.executable, "guide.py"], cwd=tmp_path, env=environment, check=True)
