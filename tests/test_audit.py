"""The audit and the repair as a release pipeline meets them: files in, exit codes out."""

import json

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import xcl
from xcl.cli import main
from xcl.text import Classifier, FrozenClassifier, Pair

CUES = {"praise": "great", "blame": "broke", "query": "where"}
FILLERS = ["the", "phone", "case", "it", "was", "very", "food", "film", "this", "and"]


def rows(count, seed):
    """Texts that one word decides."""
    rng = np.random.default_rng(seed)
    labels = [list(CUES)[n % 3] for n in range(count)]
    words = [[CUES[label]] * 2 + rng.choice(FILLERS, 4).tolist() for label in labels]
    return [" ".join(rng.permutation(text)) for text in words], labels


def swapped(labels):
    return [{"praise": "blame", "blame": "praise"}.get(label, label) for label in labels]


@pytest.fixture(scope="module")
def shop(tiny, tmp_path_factory):
    """Three frozen models, of which `bad` learned two classes under each other's names."""
    folder, encoder = tmp_path_factory.mktemp("shop"), tiny(hidden_size=64, initializer_range=0.02)
    texts, labels = rows(240, 1)
    sets = {"old": rows(240, 0), "good": (texts, labels), "bad": (texts, swapped(labels))}
    for name, (texts, labels) in (sets | {"watched": rows(240, 2), "few": rows(6, 3)}).items():
        table = pd.DataFrame(
            {"text": texts, "label": labels, "shop": ["=east", "west"] * (len(texts) // 2)}
        )
        table.to_csv(folder / f"{name}.csv", index=False)
        if name in sets:
            FrozenClassifier(encoder).add(texts, labels).save(folder / name)
    return folder


@pytest.fixture
def audit(shop, tmp_path, capsys):
    def audit(new, *flags, file="watched.csv"):
        given = ["audit", shop / "old", shop / new, "--file", shop / file, *flags]
        code = main([*map(str, given), "--out", str(tmp_path / "audit")])
        return code, *capsys.readouterr()

    return audit


def test_each_verdict_has_its_exit_code(audit, shop):
    assert audit("good")[0] == 0
    code, out, _ = audit("good", file="few.csv")
    assert code == 3 and "would do" in out
    code, out, _ = audit("bad", "--json")
    assert code == 1 and {f["subject"] for f in json.loads(out)["findings"]} >= {"praise", "blame"}
    assert audit("bad", "--min-drop=5")[0] == audit("nowhere/at/all")[0] == 2


def test_a_pickle_is_refused_by_name(audit, shop):
    joblib.dump(LogisticRegression(), shop / "model.joblib")
    code, _, error = audit("model.joblib")
    assert code == 2 and "joblib.load" in error


def test_groups_are_judged_and_stay_text(audit, tmp_path):
    assert audit("bad", "--group", "shop")[0] == 1
    findings = pd.read_csv(tmp_path / "audit/findings.csv")
    assert set(findings[findings.kind == "group"].subject) == {"'=east", "west"}


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_audit(audit, shop):
    table = pd.read_csv(shop / "watched.csv").rename(columns=str.upper)
    table["LABEL"] = table.LABEL.str.title()
    saved = "Watched texts\r\n\r\n" + table.to_csv(index=False, sep=";", lineterminator="\r\n")
    (shop / "saved.csv").write_text(saved + ";;\r\n", "utf-8-sig", newline="")
    clean, odd = (
        json.loads(audit("bad", "--json", file=f)[1]) for f in ("watched.csv", "saved.csv")
    )
    assert (odd["findings"], odd["figures"]) == (clean["findings"], clean["figures"])


def test_the_repaired_model_is_the_one_that_clean_rows_give(audit, shop, tmp_path, capsys):
    before = {file: file.read_bytes() for file in (shop / "bad").iterdir()}
    assert audit("bad", "--train", shop / "bad.csv")[0] == 1
    assert main(["repair", str(tmp_path / "audit"), "--out", str(tmp_path / "fixed")]) == 0
    assert "The repair helped" in capsys.readouterr().out
    texts, _ = rows(90, 4)
    fixed, good = (Classifier.wrap(folder) for folder in (tmp_path / "fixed", shop / "good"))
    assert (fixed.predict(texts) == good.predict(texts)).mean() > 0.97
    assert len(pd.read_csv(tmp_path / "fixed/changes.csv")) == 160
    assert before == {file: file.read_bytes() for file in before}


def test_a_repair_needs_the_training_rows(audit, tmp_path, capsys):
    audit("bad")
    assert main(["repair", str(tmp_path / "audit"), "--out", str(tmp_path / "fixed")]) == 2
    assert "--train" in capsys.readouterr().err and not (tmp_path / "fixed").exists()


def fitted(texts, labels):
    return make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, labels)


def test_the_classes_that_a_model_lacks_are_counted_once():
    labels = [*"aaaabbbcccccdddddd"] * 20
    old = pd.get_dummies(labels).astype(float)
    new = pd.DataFrame({"a": 0.9, "b": [0.1] * len(labels)})
    said = repr(xcl.audit(old, new, labels=labels))
    assert said.startswith("Failed. The new model lacks the class “d”, and 1 more.")
    assert "Also: The new model lacks the class “c”." in said


def test_classes_may_come_and_go():
    texts, labels = rows(300, 0)
    old = fitted(texts, labels)
    new = fitted(texts, [label.replace("query", "question") for label in labels])
    result = xcl.audit(old, new, *rows(300, 1))
    assert result.headline.startswith("Failed. The new model lacks the class “query”.")
    assert "The new model says “question” in place of “query”." in result.cause.sentence
    assert xcl.audit(old, new, *rows(300, 1), aliases={"query": "question"}).passed
    result = xcl.audit(old, new, *rows(300, 1), retired=["query"])
    assert result.passed and "Retired, and not judged: 'query'" in " ".join(result.notes)


def test_pairs_and_several_labels():
    def model(cue):
        def logits(pairs):
            return [[4 * (cue in b) - 2, 4 * ("where" in b) - 2] for _, b in pairs]

        return Classifier.from_function(logits, ["praise", "query"], "logits", multi_label=True)

    texts, labels = rows(300, 0)
    pairs, labels = [Pair("how", t) for t in texts], [[y] if y != "blame" else [] for y in labels]
    result = xcl.audit(model("great"), model("absent"), pairs, labels)
    assert result.passed is False and result.classes.flagged.tolist() == [True, False]
    assert (result.cause.kind, result.cause.subject) == ("input", "without “great”")


def test_thresholds_are_the_users():
    texts, labels = rows(900, 0)
    answers = dict(zip(texts, labels, strict=True))
    worse = answers | dict.fromkeys(texts[:90:3], "blame")  # a tenth of one class
    old, new = (
        Classifier.from_function(
            lambda x, a=a: [[a.get(t) == c for c in CUES] for t in x], CUES, "logits"
        )
        for a in (answers, worse)
    )
    assert xcl.audit(old, new, texts, labels).passed is False
    assert xcl.audit(old, new, texts, labels, min_drop=0.05, min_slice_drop=0.5).passed is True


def test_a_model_whose_numbered_classes_were_swapped_is_repaired(tiny):
    def numbered(texts, labels):
        return texts, [list(CUES).index(label) for label in labels]

    encoder, (texts, labels) = tiny(hidden_size=64, initializer_range=0.02), rows(240, 1)
    week = numbered(texts, swapped(labels))
    old, new = (FrozenClassifier(encoder).add(*given) for given in (numbered(*rows(240, 0)), week))
    fixed = xcl.repair(new, xcl.audit(old, new, *numbered(*rows(240, 2)), train=week))
    assert fixed.repair.helped and fixed.repair.audit.passed
