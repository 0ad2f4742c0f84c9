"""What may be shared holds no example, and what holds one is private."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from peft import LoraConfig, get_peft_model
from test_audit_promises import audit_command, files  # noqa: F401
from transformers import AutoModelForSequenceClassification, pipeline

import xcl
from xcl.cli import main
from xcl.learn.runs import Run
from xcl.text import LLE, Classifier, FrozenClassifier, Student
from xcl.vision import ICL, FineTune
from xcl.vision import load_stream as load_images

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")
has_modes = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")


@pytest.fixture
def no_umask():
    umask = os.umask(0)
    yield
    os.umask(umask)


def readable_by_all(folder):
    filled = [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]
    return {path.relative_to(folder).as_posix() for path in filled if path.stat().st_mode & 0o077}


def planted(task):
    splits = [xcl.Split([f"Zqxjk {text}" for text in s.inputs], s.labels) for s in task.splits]
    return xcl.Task(task.name, *splits, task.classes)


def test_a_report_stays_without_examples_until_they_are_asked_for(clf, stream, quick, tmp_path):
    def quotes(folder=tmp_path / "run"):
        return "zqxjk" in (folder / "report.html").read_text("utf-8").casefold()

    run, tasks = tmp_path / "run", list(map(planted, stream))
    LLE(clf, **quick).run(tasks[:2], run)
    assert main(["report", str(run)]) == 0 and quotes()
    assert main(["report", str(run), "--no-examples"]) == 0 and not quotes()
    assert main(["undo", str(run)]) == 0 and not quotes()
    (run / ".xcl-no-examples").unlink()  # as earlier releases left it: only the page tells
    lle = xcl.load(run).learn(tasks[1])
    for folder in run, tmp_path / "copy":
        lle.save(folder)
        xcl.write_report(folder)
        assert not quotes(folder)
    assert main(["report", str(run), "--examples"]) == 0 and quotes()
    assert main(["report", str(run)]) == 0 and quotes()


def test_the_reason_for_no_verdict_is_not_shared():
    stored = {"passed": None, "headline": "Not judged. Row 'Zqxjk' is odd.", "findings": []}
    verdict = xcl.change.Verdict.from_dict(stored | {"classes": [], "figures": {}, "notes": []})
    assert "Not judged" in verdict.to_markdown() and "Zqxjk" not in verdict.to_markdown()


def test_a_report_without_examples_shows_no_single_picture(tmp_path):
    icl = ICL(FineTune(hidden=(8,), epochs=1), summary_images=2, probe_images=2)
    icl.run(load_images("sample", limit=40)[:2], tmp_path)
    page = xcl.write_report(tmp_path, examples=False).read_text("utf-8")
    sections = [one for one in page.split("<h2>") if "<img" in one]
    titles = [one.partition("</h2>")[0] for one in sections]
    assert titles == ["Accuracy", "Mean evidence by class", "Drift map", "Explanation quality"]


@has_modes
def test_a_run_and_a_student_are_private(no_umask, clf, stream, quick, tmp_path, monkeypatch):
    save, while_written = Classifier.save, []

    def watched(self, folder):
        while_written.append(folder.parent.stat().st_mode & 0o077)
        save(self, folder)

    monkeypatch.setattr(Classifier, "save", watched)
    LLE(clf, **quick).run(stream[:1], tmp_path / "run")
    xcl.write_report(tmp_path / "run")
    Student(clf, samples=4, student_epochs=1).fit(stream[0].train.inputs).save(tmp_path / "student")
    assert readable_by_all(tmp_path) == set() and while_written == [0, 0]
    xcl.write_report(tmp_path / "run", examples=False)
    assert readable_by_all(tmp_path) == {"run/report.html"}


@has_modes
def test_of_an_audit_and_a_repair_only_verdict_and_model_are_open(files, no_umask, tmp_path):  # noqa: F811
    audit, fixed, open_files = tmp_path / "audit", tmp_path / "fixed", {"summary.md", "SHA256SUMS"}
    assert main(audit_command(files, audit)) == 1 and readable_by_all(audit) == open_files
    assert main(["repair", str(audit), f"--out={fixed}"]) == 0
    model = {path.name for path in (files / "new").iterdir()} | {"SHA256SUMS"}
    assert readable_by_all(fixed) == model | {f"audit/{name}" for name in open_files}
    assert fixed.stat().st_mode & 0o777 == 0o777
    with pytest.raises((OSError, ValueError)):
        pipeline("text-classification", str(fixed))
    assert main(["audit", f"--out={audit}"]) == 2  # which sets the earlier one aside
    assert readable_by_all(audit / "previous-audit") == open_files


@pytest.mark.parametrize("kind", ["frozen", "prompt", "adapter"])
def test_transformers_makes_up_no_head(kind, clf, model_folder, writer, stream, tmp_path):
    texts = stream[0].train.inputs[:6]
    if kind == "frozen":
        lle = LLE(FrozenClassifier(model_folder, size=64), "none").learn(stream[0])
        lle.save(tmp_path)
        box, folder = lle.classifier, Run(tmp_path).state / "classifier"
    elif kind == "prompt":
        box = Classifier.from_prompt(writer("gpt2"), "{text} and", ["bad", "good"])
        box.save(folder := tmp_path)
    else:
        adapted = get_peft_model(clf.model, LoraConfig(task_type="SEQ_CLS", r=2))
        (box := Classifier(adapted, clf.tokenizer)).save(folder := tmp_path)
    with pytest.raises(OSError, match="no file named"):
        AutoModelForSequenceClassification.from_pretrained(folder)
    with pytest.raises((OSError, ValueError)):
        pipeline("text-classification", str(folder))
    np.testing.assert_allclose(Classifier.wrap(folder).logits(texts), box.logits(texts), atol=1e-4)
    if kind == "frozen":  # and another model may take the folder's place
        (encoder := tmp_path / "model").mkdir()
        box.save(encoder)
        clf.save(encoder)
        assert Classifier.wrap(encoder).fingerprint() == clf.fingerprint()


def test_the_callback_keeps_a_report_without_examples(clf, stream, quick, tmp_path):
    texts = planted(stream[0]).train.inputs
    state = SimpleNamespace(is_world_process_zero=True, global_step=1)
    for first in True, False:
        callback = xcl.ExplainCallback(texts, tmp_path, tokenizer=clf.tokenizer, **quick)
        callback.on_train_begin(SimpleNamespace(fsdp=None), state, None, model=clf.model)
        callback.on_save(None, state, None)
        assert ("Zqxjk" in (tmp_path / "report.html").read_text("utf-8")) is first
        xcl.write_report(tmp_path, examples=False)
