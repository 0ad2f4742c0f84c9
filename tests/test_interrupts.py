"""A command that is killed or interrupted anywhere is finished by the same command."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from test_audit_files import log
from test_audit_promises import audit_command, files  # noqa: F401

import xcl
from xcl.cli import main
from xcl.core.writing import flush
from xcl.learn.runs import Run
from xcl.text import LLE

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")

WATCHING = []  # an audit hook cannot be removed, so this is what switches it off


def hook(event, arguments):
    if WATCHING and event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"):
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        act = WATCHING.pop()
        act()
        WATCHING.append(act)


sys.addaudithook(hook)


@contextmanager
def before_each_change(act):
    WATCHING.append(act)
    try:
        yield
    finally:
        WATCHING.clear()


def killed(command, folder, ctrl_c=False):
    """Leave `folder` as each kill of `command` would have, in turn; then as each Ctrl-C does."""
    start, copies, changes = shutil.copytree(folder, folder.with_name("start")), {}, count()

    def keep():
        next(changes)
        state = frozenset((x, x.stat().st_size) for x in folder.rglob("*") if x.is_file())
        if state not in copies:
            copies[state] = shutil.copytree(folder, folder.with_name(f"copy {len(copies)}"))

    def put_back(copy):
        shutil.rmtree(folder)
        shutil.copytree(copy, folder)

    with before_each_change(keep):
        command()
    assert len(copies) > 3
    for copy in copies.values():
        put_back(copy)
        yield
    for point in range(next(changes)) if ctrl_c else []:

        def interrupt(point=point, seen=count()):  # noqa: B008
            if next(seen) == point:
                raise KeyboardInterrupt

        put_back(start)
        with suppress(KeyboardInterrupt), before_each_change(interrupt):
            if command() != 130:
                continue
        yield


@pytest.fixture(scope="module")
def three_steps(model_folder, stream, tmp_path_factory):
    out = tmp_path_factory.mktemp("kept") / "run"
    LLE(model_folder, "none", epochs=1, audited=0).run(stream, out, keep_all=True)
    return out


@pytest.fixture
def run(three_steps, tmp_path, monkeypatch):
    monkeypatch.setattr("xcl.show.report.accuracy_section", lambda _: None)  # charts are slow
    return shutil.copytree(three_steps, tmp_path / "run")


def test_an_undo_that_is_repeated_takes_back_one_step(run, three_steps):
    def undo():
        return main(["undo", str(run)])

    for _ in killed(undo, run, ctrl_c=True):
        assert undo() == 0
        assert Run(run).state.name == Run(three_steps).at(2).state_name
        assert pd.read_csv(run / "results.csv").step.max() == len(Run(run).steps()) == 2
        assert "What changed at step 2" in (run / "report.html").read_text("utf-8")
        assert {path.name for path in run.glob(".*")} <= {".xcl", ".xcl-lock"}
    assert undo() == 0 and len(Run(run).steps()) == 1  # a finished undo is no bar to another


def test_a_script_that_undoes_and_saves_takes_back_one_step(run):
    def script():
        xcl.load(run).undo().save(run)

    for _ in killed(script, run):
        script()
        assert len(xcl.load(run).steps) == 2
    script()
    assert len(xcl.load(run).steps) == 1


def test_an_undo_in_memory_is_all_or_nothing(run, monkeypatch):
    lle, adopt = xcl.load(run), LLE._adopt

    def interrupted(self, settings):
        monkeypatch.setattr(LLE, "_adopt", adopt)
        adopt(self, settings)
        raise KeyboardInterrupt

    before = lle.classifier.fingerprint()
    monkeypatch.setattr(LLE, "_adopt", interrupted)
    with pytest.raises(KeyboardInterrupt):
        lle.undo(epochs=7)
    assert (len(lle.steps), lle.settings.epochs, lle.classifier.fingerprint()) == (3, 1, before)
    lle.undo(epochs=7).save(run)
    assert (len(Run(run).steps()), Run(run).settings["epochs"]) == (2, 7)


def test_a_report_that_is_repeated_quotes_nothing(run):
    command = ["report", str(run), "--no-examples"]
    for _ in killed(lambda: main(command), run, ctrl_c=True):
        assert main(command) == 0 and "are left out" in (run / "report.html").read_text("utf-8")


def test_an_audit_that_is_repeated_replaces_the_earlier_one(tmp_path, monkeypatch):
    monkeypatch.setattr("xcl.show.audit_report.class_section", lambda _: [])  # charts are slow
    file, out = tmp_path / "log.csv", tmp_path / "out"
    command = ["audit", f"--file={file}", "--old-column=v1", "--new-column=v2", f"--out={out}"]
    log().to_csv(file, index=False)
    assert main(command) == 0
    names = sorted(out.rglob("*"))
    log(broken=200).to_csv(file, index=False)
    for _ in killed(lambda: main(command), out):
        assert main(command) == 1 and sorted(out.rglob("*")) == names
        assert json.loads((out / "audit.json").read_text("utf-8"))["passed"] is False


def test_a_repair_that_is_repeated_ends_with_its_verdict(files, tmp_path, monkeypatch):  # noqa: F811
    assert main(audit_command(files, tmp_path / "audit")) == 1
    (models := tmp_path / "models").mkdir()
    command = ["repair", str(tmp_path / "audit"), f"--out={models / 'fixed'}"]
    for number, _ in enumerate(killed(lambda: main(command), models)):
        if moved := (models / "fixed").exists():
            assert main([*command, "--seed=1"]) == 2  # another repair may not replace it
        if moved or number == 3:  # the other states differ only in their scratch files
            assert main(command) == 0 and [path.name for path in models.iterdir()] == ["fixed"]
    assert main(command) == 2  # a finished repair is never replaced


def test_a_comparison_that_is_repeated_replaces_only_its_own_files(
    model_folder, reviews, tmp_path, monkeypatch
):
    from xcl.cli import compare

    found, explain = [], compare.explain_versions

    def once(*arguments):
        found[:] = found or explain(*arguments)
        return found

    monkeypatch.setattr(compare, "explain_versions", once)
    monkeypatch.setattr(compare, "drift_section", lambda *_: None)  # charts are slow
    (out := tmp_path / "out").mkdir()
    command = ["compare", str(model_folder), str(model_folder), f"--out={out}", "--file"]
    shutil.copy(reviews / "week2.csv", out / "texts.csv")
    assert main([*command, str(reviews / "week2.csv")]) == 2
    (out / "texts.csv").unlink()
    for _ in killed(lambda: main([*command, str(reviews / "week2.csv")]), out):
        assert main([*command, str(reviews / "week2.csv")]) == 0
    assert main([*command, str(out / "texts.csv")]) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs fcntl")
def test_macos_is_asked_to_empty_the_drives_cache(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", lambda descriptor, request: asked.append(request))
    Path(tmp_path, "file").touch()
    flush(tmp_path / "file")
    flush(tmp_path)
    assert asked == [51, 51]


def test_the_executable_ends_with_its_undo(run):
    script = "import atexit, xcl.cli.program as p; atexit.register(print, 'late'); p.start()"
    said = subprocess.check_output([sys.executable, "-c", script, "undo", run], text=True)
    assert said == "Step 3, yelp, is undone; learn it again.\n"
