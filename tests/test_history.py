"""Many versions: `xcl.history`, its command, and runs that are watched."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from test_audit import fitted, rows, shop, swapped  # noqa: F401
from test_gate import PAST, ROW, TRUTH, accept, floor, here, log  # noqa: F401
from test_photo_audit import CORNER, pictures, trained
from test_photos import COLOURS, tiny_pretrained, write_photos
from test_steps_audited import encoder, task_of  # noqa: F401

import xcl
from xcl import InputError
from xcl.cli import main
from xcl.text import LLE

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")


def told(story):
    return story.findings[["subject", "since", "open"]].values.tolist()


def test_a_slide_that_every_audit_passes():
    versions = [np.where(10 + k > ROW % 100, np.roll(TRUTH, 500), TRUTH) for k in range(5)]
    assert all(xcl.audit(*versions[k : k + 2], labels=TRUTH) for k in range(4))
    story = xcl.history(versions, labels=TRUTH)
    assert story.passed is False and told(story) == [["all inputs", 2, True]]
    assert story.metrics.accuracy.tolist() == pytest.approx([0.9, 0.89, 0.88, 0.87, 0.86])


def test_a_finding_has_its_beginning_and_its_end():
    versions = {"jan": log(), "feb": log(150), "mar": log(150, 150), "apr": log(fraud=150)}
    story = xcl.history(versions, labels=TRUTH)
    assert told(story) == [["fraud", "mar", True], ["ham", "feb", False]]
    assert xcl.history(pd.DataFrame(versions | {"may": log()}), labels=TRUTH)
    back = xcl.history(versions | {"may": log(150)}, labels=TRUTH)
    assert told(back) == [["ham", "feb", True], ["fraud", "mar", False]]


def test_the_report_names_the_first_version_and_the_last(tmp_path):
    story = xcl.history({"jan": log(), "feb": log(150), "mar": log()}, labels=TRUTH)
    assert "<title>History: versions jan to mar, " in story.save(tmp_path).read_text("utf-8")


def test_a_gain_that_is_lost_again_fails():
    assert told(xcl.history([log(150), log(), log(150), log(150)], labels=TRUTH)) == [
        ["ham", 2, True]
    ]
    # Even that of a version which had a fault of its own.
    story = xcl.history([log(150), log(fraud=150), log(150)], labels=TRUTH)
    assert told(story) == [["ham", 2, True], ["fraud", 1, False]]


def test_a_history_under_a_gate():
    versions = [log(), log(150), log(150), log(155)]
    assert xcl.history(versions, None, TRUTH, accept())
    assert not xcl.history(versions, None, TRUTH, accept(until=PAST))
    assert not xcl.history([*versions, log(190), log(230)], None, TRUTH, accept())
    assert not xcl.history(versions, None, TRUTH, accept() | floor(at_least=0.95))
    assert told(xcl.history(versions[1:], None, TRUTH, {"baseline": log()})) == [["ham", 0, True]]


def test_a_lucky_version_sets_no_standard():
    def version(lost, gained=0):
        churn = (ROW % 100 >= 50) & (55 - gained > ROW % 100) if lost else (5 - gained > ROW % 100)
        return np.where(churn | (1000 - 10 * lost <= ROW % 1000), np.roll(TRUTH, 500), TRUTH)

    usual, lucky = version(0), version(0, gained=1)
    passed = [
        xcl.history([lucky, *[usual] * 8, version(lost)], labels=TRUTH).passed for lost in (1.5, 3)
    ]
    assert passed == [True, False]


def test_an_accepted_class_cannot_slide_for_ever():
    versions = [log(30 * k) for k in range(10)]
    assert xcl.history(versions[:4], None, TRUTH, accept())
    assert "began at 0.88" in xcl.history(versions, None, TRUTH, accept()).headline
    assert xcl.history(versions, None, TRUTH, accept(value=0.46))


def test_the_tables_show_the_fall_that_fails_it():
    story = xcl.history([log(), log(150), log(150)], labels=TRUTH)
    assert story.classes.query("flagged")[["before", "after"]].values.tolist() == [[1, 0.7]]
    assert story.regressions.row.tolist() == list(range(150))


def test_too_few_inputs_or_versions_earn_no_pass():
    assert xcl.history([log()[::100]] * 3, labels=TRUTH[::100]).passed is None
    assert xcl.history([log()], labels=TRUTH).status == "no verdict"
    for versions in [], [log(), None], "absent", [log(), log()[1:]]:
        with pytest.raises(InputError):
            xcl.history(versions, labels=TRUTH)


@pytest.mark.parametrize("kind", ["unlabelled", "numbers", "multi-label", "abstaining"])
def test_versions_of_any_kind(kind):
    def version(lost):
        scores = pd.get_dummies(TRUTH).mul(np.where(lost > ROW, 0.1, 0.9), axis=0)
        return {
            "unlabelled": log(lost),
            "numbers": ROW / 7 + 0.5 + 50 * (lost > ROW),
            "multi-label": [[x, "mail"] for x in log(lost)],
            "abstaining": xcl.Decision(scores.add((1 - scores.sum(axis=1)) / 4, axis=0), None, 0.5),
        }[kind]

    labels = {"unlabelled": None, "numbers": ROW / 7, "multi-label": version(0)}.get(kind, TRUTH)
    story = xcl.history([version(lost) for lost in (0, 0, 450, 450)], labels=labels)
    assert story.passed is False and set(story.findings.since) == {2}
    assert "Over the versions" in story.save("history").read_text("utf-8")
    assert xcl.history([version(lost) for lost in (0, 450, 0)], labels=labels).passed is (
        kind != "unlabelled"  # without labels, the way back is a change like any other
    )


def test_each_version_is_asked_once():
    texts, asked = [f"mail {row}" for row in ROW], []

    def version(answers):
        def model(some):
            asked.extend(some)
            return [answers[int(text.split()[1])] for text in some]

        return model

    assert not xcl.history([version(log(lost)) for lost in (0, 0, 150, 150)], texts, TRUTH)
    assert sorted(asked) == sorted(texts * 4)


def test_a_phrase_is_tested_in_every_later_version():
    texts, labels = rows(300, 0)
    bad = [text.replace("broke", "tuesday", 1).replace("broke", "it") for text in texts[:200]]
    bad, (held, truth) = (bad + texts[200:], labels), rows(600, 1)
    held = [" ".join(dict.fromkeys(text.split())) for text in held]
    sound, spoiled = fitted(texts, labels), fitted(*bad)
    story = xcl.history([sound, spoiled, spoiled, spoiled], held, truth, train={1: bad})
    assert story.passed is False and ["tuesday", 1, True] in told(story)
    page = story.save("history").read_text("utf-8")
    assert "explanation" in page and "tuesday" not in Path("history/summary.md").read_text("utf-8")
    mended = xcl.history([sound, spoiled, spoiled, sound], held, truth, train={1: bad})
    assert mended and ["tuesday", 1, False] in told(mended)
    logged = xcl.history([sound, spoiled, sound.predict(held)], held, truth, train={1: bad})
    assert ["tuesday", 1, True] in told(logged)  # a log cannot show that it is gone


def test_a_mark_on_pictures_is_followed():
    marked = pictures(400, 1, CORNER)
    sound, spoiled = trained(*pictures(400, 0)), trained(*marked)
    story = xcl.history([sound, spoiled, spoiled], *pictures(200, 2), train={1: marked})
    assert [CORNER, 1, True] in told(story)
    assert "One input" in story.save("history").read_text("utf-8")
    mended = xcl.history([sound, spoiled, sound], *pictures(200, 2), train={1: marked})
    assert mended and [CORNER, 1, False] in told(mended)


def test_the_command_on_logs_needs_no_torch():
    table = pd.DataFrame({"label": TRUTH, "v1": log(), "v2": log(150), "v3": log(150)})
    table.to_csv("log.csv", index=False)
    words = ["history", "--file=log.csv", *(f"--column=v{n}" for n in (1, 2, 3)), "--out=out"]
    code = f"import sys, xcl.cli as c; print(c.main({words}), 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8")
    assert done.stdout.endswith("1 False\n"), done.stderr
    assert json.loads(Path("out/audit.json").read_text("utf-8"))["findings"][0]["since"] == "v2"
    assert main([*words, "--colum-typo"]) == 2 and not Path("out/summary.md").exists()
    assert main([words[0], words[1], words[-1]]) == 2


def test_the_command_on_models(shop):  # noqa: F811
    def history(*names):
        paths = [str(shop / name) for name in names]
        return main(["history", *paths, f"--file={shop / 'watched.csv'}", "--out=out"])

    assert [history("old", "bad", "good"), history("old", "bad", "bad")] == [0, 1]
    assert history("old", "good", "bad") == 1
    assert set(pd.read_csv("out/findings.csv").since) == {"bad"}


def test_the_command_on_the_steps_of_a_run_on_pictures(tmp_path):
    write_photos(Path("photos"), COLOURS, 50)
    model = tiny_pretrained(tmp_path / "model", "resnet")
    learn = ["learn", "vision", "photos", f"--model={model}", "--saliency=none"]
    assert main([*learn, "--keep-all", "--out=run"]) == 0
    assert main(["history", "run", "--file=photos", "--out=out"]) == 0
    assert "Over the versions" in Path("out/report.html").read_text("utf-8")


def table(path, texts, labels):
    Path(path).parent.mkdir(exist_ok=True)
    pd.DataFrame({"text": texts, "label": labels}).to_csv(path, index=False)


def test_a_failed_step_is_kept_and_can_be_undone(encoder, capsys):  # noqa: F811
    texts, labels = rows(2000, 1)
    table("watched.csv", *rows(300, 9))
    table("weeks/1.csv", *rows(900, 0))
    Path("gate.toml").write_text('[[require]]\nmetric = "accuracy"\nat_least = 0.8')
    learn = ["learn", "text", "weeks", f"--model={encoder}", "--learner=frozen", "--teacher=none"]
    learn.append("--out=run")
    assert main([*learn, "--gate=gate.toml"]) == 2
    assert main([*learn, "--watch=watched.csv", "--gate=gate.toml"]) == 0
    table("weeks/2.csv", texts, swapped(labels))
    table("weeks/3.csv", *rows(300, 3))
    capsys.readouterr()
    assert main(learn) == 1  # the run remembers both files
    assert "xcl undo run" in capsys.readouterr().out and len(xcl.load("run").steps) == 2
    page = Path("run/report.html").read_text("utf-8")
    assert page.index("The history on the watched texts. Failed") < page.index("last step")
    assert "great" not in xcl.write_report("run", examples=False).read_text("utf-8")
    assert main(["history", "run", "--out=story"]) == 1
    assert set(xcl.history("run").findings.query("kind == 'class'").since) == {"2"}

    assert main(["undo", "run"]) == 0
    table("weeks/2.csv", texts, labels)
    assert main(learn) == 0 and xcl.history("run").metrics.index.tolist() == ["1", "2", "3"]
    assert main(["history", "run", "--file=watched.csv", "--out=story"]) == 0  # by its logs
    assert main(["history", "run", "--file=weeks/3.csv", "--out=story"]) == 2
    Path("gate.toml").write_text('cases = "cases.csv"')
    table("cases.csv", ["great great", "broke broke"], ["blame", "blame"])
    assert main(learn) == 1  # with nothing to learn, the stricter gate still counts
    Path("gate.toml").unlink()
    assert main(learn) == 2


def test_watched_texts_are_not_learned(encoder):  # noqa: F811
    held, (texts, labels) = rows(300, 9), rows(600, 0)
    lle = LLE(encoder, "none", learner="frozen", watch=held)
    lle.learn(task_of("one", texts + held[0], labels + held[1]))
    assert not set(lle.learning.rows[0]) & set(held[0])
    assert lle.watched.status == "no verdict"
    assert lle.learn(task_of("two", *rows(600, 1))).watched
    lle.save("run")
    with pytest.raises(InputError, match="watches other texts"):
        LLE(encoder, "none", learner="frozen", watch=rows(300, 8)).run([], "run")


def test_a_gates_mistake_is_refused_before_any_training():
    Path("gate.toml").write_text('[[accept]]\nsubject = "prase"\nreason = "?"\nuntil = 2099-01-01')
    lle = LLE(fitted(*rows(300, 0)), "none", watch=rows(300, 9), gate="gate.toml")
    with pytest.raises(InputError, match="no class, group or finding"):
        lle.watching.check()


def test_a_run_that_forgets_a_class_fails_from_then_on():
    texts, labels = rows(300, 0)
    sound = fitted(texts, labels)
    forgetful = fitted(
        texts, ["praise" if x == "query" and n > 3 else x for n, x in enumerate(labels)]
    )
    lle = LLE(sound, "none", watch=rows(300, 9))
    for model in sound, forgetful, forgetful:
        lle.observe(model, texts, labels)
    assert lle.audit and told(lle.watched)[0] == ["query", "step 2", True]


def test_a_kept_run_is_judged_on_any_texts(encoder):  # noqa: F811
    texts, labels = rows(2000, 1)
    tasks = [task_of("one", *rows(900, 0)), task_of("two", texts, swapped(labels))]
    LLE(encoder, "none", learner="frozen").run(tasks, "run", keep_all=True)
    assert set(xcl.history("run", *rows(300, 9)).findings.since) == {"two"}
    with pytest.raises(InputError, match="no watched steps"):
        xcl.history("run")


def test_the_callback_watches_across_trainings(clf, sentences, quick):
    texts, held = sentences[:20], sentences[20:220]
    watch, state = (held, clf.predict(held)), SimpleNamespace(is_world_process_zero=True)
    Path("gate.toml").write_text('[[require]]\nmetric = "accuracy"\nat_least = 0.99')
    for state.global_step, passed in (1, True), (2, False):
        options = {"tokenizer": clf.tokenizer, "watch": watch, "gate": "gate.toml", **quick}
        callback = xcl.ExplainCallback(texts, "run", **options)
        callback.on_train_begin(SimpleNamespace(fsdp=None), state, None, model=clf.model)
        callback.on_save(None, state, None)
        assert xcl.load("run").watched.passed is passed
        for weight in clf.model.classifier.parameters():
            weight.data.neg_()
    assert xcl.history("run").metrics.accuracy.tolist() == [1, 0]
