"""Stored run folders that every later release must open. Never write these again."""

import json
import shutil
from pathlib import Path

import pytest
from stored_kinds import KINDS, RUNS, answer, task

import xcl
from xcl.change import Verdict
from xcl.cli import main
from xcl.learn.runs import Run
from xcl.text import Classifier

STORED = Path(__file__).with_name("format-1")
EXPECTED = json.loads((STORED / "explanations.json").read_text())


def test_a_text_run_explains_as_it_did_and_goes_on(stream, tmp_path):
    lle = xcl.load(shutil.copytree(STORED / "text", tmp_path / "run"))
    assert lle.explain("a good case").scores == pytest.approx(EXPECTED["text"], abs=1e-4)
    lle.learn(stream[2]).save(tmp_path / "run")
    assert xcl.results(tmp_path / "run").task.unique().tolist() == ["amazon", "imdb", "yelp"]


def test_an_image_run_explains_as_it_did_and_goes_on(tmp_path):
    icl = xcl.load(shutil.copytree(STORED / "vision", tmp_path / "run"), device="cpu")
    middle_row = icl.explain(icl.steps[0].test.inputs[:1], 0).maps[0, 6]
    assert middle_row == pytest.approx(EXPECTED["vision"], abs=1e-3)
    icl.learn(xcl.vision.load_stream("sample", limit=20, size=12)[2]).save(tmp_path / "run")
    assert xcl.results(tmp_path / "run").step.max() == 3


@pytest.mark.parametrize("half", ["text", "vision"])
def test_a_run_is_saved_again_as_it_was_and_can_be_shared(half, tmp_path):
    xcl.load(STORED / half, device="cpu").save(tmp_path / "run")
    assert Run(tmp_path / "run").step_folders == Run(STORED / half).step_folders
    assert (tmp_path / "run/results.csv").read_text() == (STORED / half / "results.csv").read_text()
    files = [path for path in (tmp_path / "run").rglob("[!.]*") if path.is_file()]
    assert len({file.stat().st_mode for file in files}) == 1  # the weights as readable as the rest


@pytest.mark.parametrize("kind", RUNS)
def test_a_run_of_each_kind_answers_as_it_did_and_goes_on(kind, tmp_path):
    model = xcl.load(shutil.copytree(KINDS / kind, tmp_path / "run"), device="cpu")
    expected = json.loads((KINDS / f"{kind}.json").read_text())
    assert answer(kind, model) == pytest.approx(expected, abs=2e-3)
    if kind != "prompt":  # which is explained, but not trained
        model.learn(task(kind, 1)).save(tmp_path / "run")
        assert xcl.results(tmp_path / "run").task.unique().tolist() == ["task 0", "task 1"]


@pytest.mark.parametrize("audit", ["audit", "audit-2"])
def test_a_stored_audit_is_repaired_as_it_was(audit, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(KINDS / "audited", tmp_path / "audited"))
    stored = Verdict.from_dict(json.loads(Path(audit, "audit.json").read_text()))
    assert stored.classes.iloc[0, :4].tolist() == ["positive", 48, 1, 0]
    assert stored.findings.subject.tolist() == ["positive", "negative"]
    # Its evaluated texts are its training texts with a full stop, so they cannot earn a pass.
    assert main(["repair", audit, "--out=again"]) == 3
    expected = json.loads((KINDS / "audited.json").read_text())
    for folder in "fixed", "again":
        found = Classifier.wrap(folder).predict_proba(["the wine bad today"])[0]
        assert found == pytest.approx(expected, abs=2e-3)


def test_an_audit_of_format_1_knows_its_files_by_the_rows_that_it_read(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(KINDS / "audited", tmp_path / "audited"))
    with open("watched.csv", "a") as file:
        file.write("the soup today,\n")  # with no label, which format 1 left out
    assert main(["repair", "audit", "--out=again"]) == 3
    assert main(["repair", "audit-2", "--out=other"]) == 2
