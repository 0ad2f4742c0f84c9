"""The command line, as a user meets it."""

import io
import itertools
import json
import re
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import xcl
from xcl.cli import commands, main
from xcl.core import display
from xcl.learn.runs import writing
from xcl.text import Lime, Student, faithfulness


@pytest.fixture
def run(capsys):
    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def learn(run, reviews, model_folder, quick, tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in quick.items()]

    def learn(*more, source=reviews):
        out = tmp_path / "run"
        return run("learn", "text", source, "--out", out, "--model", model_folder, *flags, *more)

    return learn


def test_learn_then_explain(learn, run, tmp_path):
    code, out, progress = learn()
    assert code == 0 and "faithfulness" in out and "step 2, week10" in progress
    results = pd.read_csv(tmp_path / "run/results.csv")
    assert list(results) == ["seed", "step", "task", "method", "metric", "value", "stderr", "n"]
    assert results.task.unique().tolist() == ["week2", "week10"]

    (tmp_path / "new.txt").write_text("It broke.\n\n\x1b[2Jgone\n")
    code, out, _ = run(
        "explain", tmp_path / "run", "Good!", "--file", tmp_path / "new.txt", "--json"
    )
    found = [json.loads(line) for line in out.splitlines()]
    assert [e["text"] for e in found] == ["Good!", "It broke.", "", "\x1b[2Jgone"]
    assert found[0]["scores"] == pytest.approx(
        xcl.load(tmp_path / "run").explain("Good!").scores, abs=1e-4
    )
    assert run("explain", tmp_path / "run", "--effort", 4, "\x1b[2J")[1].startswith(r"\x1b[2J")

    table = run("evaluate", tmp_path / "run", "--lime", 20, "--texts", 4)[1]
    lle = xcl.load(tmp_path / "run")
    texts, box = [text for step in lle.steps for text in step.test.inputs[:2]], lle.classifier
    student, lime = (faithfulness(box, e.explain(texts)).mean() for e in (lle, Lime(box, 20)))
    share = re.search(r"share of LIME-20 +(\S+) ±", table)[1]
    assert float(share) == pytest.approx(100 * student / lime, abs=0.1)


def test_a_new_file_is_learned_last_even_if_it_sorts_first(learn, reviews, tmp_path):
    learn()
    before = pd.read_csv(tmp_path / "run/results.csv")
    table = pd.read_csv(reviews / "week2.csv").replace(
        {"negative": "Angry", "positive": "Positive"}
    )
    table.to_csv(reviews / "week1.csv", index=False)
    code, _, progress = learn()
    assert code == 0 and "step 3, week1" in progress and "step 2" not in progress
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "run/results.csv")[: len(before)], before)
    assert xcl.load(tmp_path / "run").classifier.classes == ["negative", "Positive", "Angry"]


def test_a_rerun_rebuilds_what_is_derived(learn, tmp_path):
    learn()
    results = (tmp_path / "run/results.csv").read_text()
    (tmp_path / "run/results.csv").unlink()
    (tmp_path / "run/report.html").unlink()
    assert "learned already" in learn()[2]
    assert (tmp_path / "run/results.csv").read_text() == results
    assert (tmp_path / "run/report.html").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--text", "body"], "'body'"),
        (["--model", "/no/such/model"], "/no/such/model"),
        (["--device", "tpu9"], "tpu9"),
        (["--epochs", "0"], "epochs=0"),
        (["--teacher", "shap"], "shap"),
    ],
)
def test_a_mistake_gets_one_line_and_no_folder(flags, cause, learn, tmp_path):
    code, out, error = learn(*flags)
    assert (code, out, len(error.splitlines())) == (2, "", 1) and cause in error
    assert not (tmp_path / "run").exists()


def test_missing_or_one_sided_data_gets_one_line(learn, reviews, tmp_path):
    pd.read_csv(reviews / "week2.csv").assign(label="positive").to_csv(tmp_path / "one.csv")
    for source, cause in [("absent.csv", "absent.csv"), (tmp_path / "one.csv", "one class")]:
        code, _, error = learn(source=source)
        assert (code, len(error.splitlines())) == (2, 1) and cause in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "difference"),
    [
        (["--seed", "1"], "seed was 0 and is now 1"),
        (["--limit", "20"], "limit was None and is now 20"),
    ],
)
def test_other_settings_are_refused_by_name(flags, difference, learn, tmp_path):
    learn()
    before = (tmp_path / "run/run.json").read_text()
    code, _, error = learn(*flags)
    assert code == 2 and difference in error
    assert (tmp_path / "run/run.json").read_text() == before


def test_a_foreign_or_busy_folder_is_left_alone(learn, reviews, tmp_path):
    shutil.copytree(reviews, tmp_path / "run")
    assert "is not a run" in learn()[2]
    assert sorted(p.name for p in (tmp_path / "run").iterdir()) == ["week10.csv", "week2.csv"]
    shutil.rmtree(tmp_path / "run")
    with writing(tmp_path / "run", "lle"):
        code, _, error = learn()
    assert code == 2 and "Another process" in error


def test_an_out_that_cannot_be_written_is_found_first(run, reviews):
    out = reviews / "week2.csv" / "run"
    for command in (["learn", "text", "absent.csv"], ["compare", "a", "b", "--file=absent.csv"]):
        code, _, error = run(*command, "--out", out)
        assert code == 2 and f"--out {out} cannot be written" in error


def test_a_piped_run_says_how_long_it_will_take(learn, monkeypatch):
    monkeypatch.setattr(display, "_last_line", 0)
    monkeypatch.setattr(display, "time", Mock(monotonic=itertools.count(0, 40).__next__))
    assert "Fine-tuning: 1 of 2, about 80 s left\n" in learn()[2]  # two reads after the start


def test_the_time_left_is_the_pace_so_far(monkeypatch, caplog):
    monkeypatch.setattr(display, "_last_line", 0)
    monkeypatch.setattr(display, "time", clock := Mock(**{"monotonic.return_value": 0}))
    with caplog.at_level("INFO", display.LOG.name):
        for _ in display.progress(range(3), "Work"):
            clock.monotonic.return_value += 40
    assert caplog.messages == ["Work: 1 of 3, about 80 s left", "Work: 2 of 3, about 40 s left"]


def test_a_file_is_explained_as_it_is_read_out_and_past_a_huge_text(learn, run, tmp_path):
    learn("--long=windows")
    texts = [f"case {i}" for i in range(300)]
    (file := tmp_path / "new.txt").write_text("\n".join(["👎 no", "word " * 6000, *texts]), "utf-8")
    out, written, explain = io.BytesIO(), [], Student.explain

    def recording(*arguments):
        written.append(len(out.getvalue()))
        return explain(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Student, "explain", recording)
        patch.setattr(sys, "stdout", windows := io.TextIOWrapper(out, "cp1252"))
        code = run("explain", tmp_path / "run", "--file", file)[0]
    windows.seek(0)
    lines = windows.read().splitlines()
    assert lines[::2] == [r"\U0001f44e no", "word " * 16 + "…", *texts] and "split it" in lines[3]
    assert code == 0 and written[0] == 0 < written[1]


def test_the_output_lines_up_with_the_file(learn, run, reviews, tmp_path):
    for file in reviews.iterdir():
        pd.read_csv(file).rename(columns={"text": "remark"}).to_csv(file, index=False)
    learn("--long=windows", "--text=remark")
    texts, file = ["", "fine", "word " * 6000, "", "fine", ""], tmp_path / "new.csv"
    other = [text and "not this" for text in texts]
    for columns in {"remark": texts, "text": other}, {"review": texts}:
        pd.DataFrame(columns).to_csv(file, index=False)
        code, out, _ = run("explain", tmp_path / "run", "--file", file, "--json")
        found = [json.loads(line) for line in out.splitlines()]
        assert code == 0 and [one["text"] for one in found] == [text.strip() for text in texts]
        assert ["error" in one for one in found] == [len(text) > 9 for text in texts]


def test_help_and_import_load_nothing_heavy():
    script = (
        "import sys, xcl.cli, xcl.text; xcl.cli.program.make_parser().format_help(); "
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "numpy", "pandas", "transformers"} & set(loaded)


def test_learn_and_explain_a_folder_of_pictures(run, tmp_path, monkeypatch):
    reports = Mock(wraps=commands.write_report)
    monkeypatch.setattr(commands, "write_report", reports)
    rng = np.random.default_rng(0)
    for row, name in enumerate(["cat", "dog"]):
        (tmp_path / "pets" / name).mkdir(parents=True)
        for number in range(20):
            pixels = rng.integers(40, size=(20, 24, 3), dtype=np.uint8)
            pixels[10 * row : 10 * row + 10] += 200
            Image.fromarray(pixels).save(tmp_path / "pets" / name / f"{number}.png")
    out, dog = tmp_path / "run", tmp_path / "pets/dog/3.png"
    learn = ["learn", "vision", tmp_path / "pets", "--out", out, "--learner", "replay"]
    code, _, error = run(*learn)
    assert (code, reports.call_count) == (0, 1) and "--model" not in error

    found = json.loads(run("explain", out, dog, "--json")[1])
    assert (found["label"], np.shape(found["map"])) == ("dog", (20, 24))
    lines = run("explain", out, tmp_path / "pets/cat/3.png", dog, "--json")[1].splitlines()
    first, second = map(json.loads, lines)
    assert (first["label"], second["label"], second["file"]) == ("cat", "dog", str(dog))
    np.testing.assert_allclose(second["map"], found["map"], atol=1e-4)
    assert run("explain", out, dog, "--out", tmp_path / "maps", "--label", "cat")[0] == 0
    drawn = np.asarray(Image.open(tmp_path / "maps/3-evidence.png").convert("RGB"), dtype=int)
    assert min(drawn.shape[:2]) > 100 and (drawn.max(2) < 40).mean() > 0.1  # the dog's dark half
    for mistake, cause in [(["--effort", 8], "--effort"), (["--task", 3], "not been learned")]:
        code, _, error = run("explain", out, dog, *mistake)
        assert code == 2 and cause in error


def test_compare_two_saved_models(run, clf, model_folder, tiny, reviews, tmp_path):
    clf.model.classifier.weight.data *= -1  # its bias is zero, so every prediction flips
    clf.save(tmp_path / "opposite")
    flags = ["--file", reviews / "week2.csv", "--out", tmp_path / "drift"]
    code, out, _ = run("compare", model_folder, tmp_path / "opposite", *flags)
    assert code == 0 and "24 of 24 predictions flipped" in out
    assert len(pd.read_csv(tmp_path / "drift/flips.csv")) == 24
    assert (tmp_path / "drift/report.html").exists()
    code, _, error = run("compare", model_folder, tiny(id2label={0: "art", 1: "sport"}), *flags)
    assert code == 2 and "different classes" in error


def test_a_task_of_one_text_a_class_is_refused(learn, tmp_path):
    table = pd.DataFrame({"text": ["good", "bad"] * 20, "label": ["positive", "negative"] * 20})
    table.to_csv(tmp_path / "echoes.csv", index=False)
    code, _, error = learn(source=tmp_path / "echoes.csv")
    assert code == 2 and "--overlap keep" in error
    assert learn("--overlap", "keep", source=tmp_path / "echoes.csv")[0] == 0


def test_pairs_get_the_same_model_as_in_python(run, tiny, model_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("xcl.text.lle.lle.SMALL_ENCODER", str(model_folder))
    monkeypatch.setattr("xcl.text.lle.learning.PAIR_MODEL", reranker := str(tiny(num_labels=1)))
    rows = [(f"question {i}", f"answer {i}", ["no", "yes"][i % 2]) for i in range(30)]
    pd.DataFrame(rows, columns=["a", "b", "label"]).to_csv(file := tmp_path / "p.csv", index=False)
    command = ["learn", "text", file, "--text=a", "--text=b", "--teacher=none", "--epochs=1"]
    for _ in "begun", "resumed":
        assert run(*command, "--out", tmp_path / "run")[0] == 0
    task = xcl.text.load_stream(file, text=["a", "b"])[0]
    lle, stored = xcl.text.LLE(teacher="none", epochs=1).learn(task), xcl.load(tmp_path / "run")
    assert stored.model_name.startswith(reranker)
    assert stored.classifier.fingerprint() == lle.classifier.fingerprint()
