"""Causes with known answers: made-up texts whose label one word decides."""

import json
import pickle
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import xcl
from xcl.cli import main
from xcl.text import LLE, Classifier, FrozenClassifier

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")

CLASSES = ["praise", "blame", "query"]
TOPICS = {
    name: [f"{name}{letter}" for letter in "abcdefgh"] for name in ("pet", "car", "tea", "ski")
}


def rows(count, seed):
    """Each class has 30 cues, so that a model of few rows lacks most."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(CLASSES, count).tolist()
    topics = rng.choice(list(TOPICS), count)
    words = [
        [f"{label}{rng.integers(30)}", *rng.choice(TOPICS[topic], 5)]
        for label, topic in zip(labels, topics, strict=True)
    ]
    return [" ".join(rng.permutation(text)) for text in words], labels


def fitted(texts, labels):
    return make_pipeline(CountVectorizer(), LogisticRegression(C=10)).fit(texts, labels)


FIRST, WEEK, EVALUATED = rows(900, 0), rows(900, 1), rows(600, 2)
OLD = fitted(*FIRST)


def audited(train, **options):
    return xcl.audit(OLD, fitted(*train), *EVALUATED, train=train, **options)


def mislabelled():
    texts, labels = WEEK
    return texts, ["blame" if "pet" in x else y for x, y in zip(texts, labels, strict=True)]


def test_one_topics_wrong_labels_are_ranked_and_put_right():
    result = audited(train := mislabelled(), old_train=FIRST)
    wrong = np.flatnonzero(np.array(train[1]) != WEEK[1])
    assert result.cause.kind == "labels" and "pet" in result.cause.sentence
    assert set(result.rows.row[: len(wrong)]) == set(wrong)
    assert result.mend() == WEEK
    assert result.mend(refuse=result.cause.subject) == train
    assert "pet" not in result.to_markdown()
    stored = xcl.change.Verdict.from_dict(json.loads(result.to_json()))
    assert stored.cause.sentence == result.cause.sentence


@pytest.mark.parametrize("train", [mislabelled(), (WEEK[0][:100], WEEK[1][:100])])
def test_a_pickled_cause_mends_as_it_did(train):
    result = audited(train, old_train=FIRST)
    cause, mended = result.cause, result.mend()
    result.cause = pickle.loads(pickle.dumps(cause))
    assert result.cause.sentence == cause.sentence and result.mend() == mended != train


def test_fewer_rows_take_the_old_ones_to_tell():
    few = WEEK[0][:100], WEEK[1][:100]
    assert audited(few, old_train=FIRST).cause.kind == "coverage"
    result = audited(few)
    assert result.cause is None and "old_train=" in " ".join(result.notes)


@pytest.mark.parametrize("start", range(0, 360, 45))
def test_a_repeated_page_is_no_shortcut_or_imbalance(start):
    page = tuple(column[start : start + 45] * 20 for column in WEEK)
    result = audited(page)
    # The model may really have learned a phrase of the page, which is tested on the model itself.
    assert result.cause is None or result.found[0].kind == "word"
    assert audited(page, old_train=FIRST).cause.subject == "fewer rows"


def starved(train, label, within):
    """`train`, with that label only among its first rows."""
    kept = [row for row, own in enumerate(train[1]) if own != label or row < within]
    return tuple([column[row] for row in kept] for column in train)


def test_a_fall_that_gains_elsewhere_hide_has_its_cause():
    first, week = starved(FIRST, "praise", 45), starved(WEEK, "blame", 45)
    evaluated = starved(EVALUATED, "query", 200)  # so that the class which falls is not a small one
    result = xcl.audit(fitted(*first), fitted(*week), *evaluated, week, old_train=first)
    assert result.figures["gained"] > 0.8 * result.figures["lost"] > 80
    assert result.cause.kind == "balance" and "puts old rows back" in result.found[0].advice
    for label in "blame", "praise":
        new, old = (labels.count(label) / len(labels) for _, labels in (week, first))
        assert re.search(
            f"“{label}” has {new:.1%}[a-z ]*, against {old:.1%}", result.cause.sentence
        )


def test_a_fall_too_small_to_test_is_given_in_figures():
    texts, labels = starved(EVALUATED, "query", 12)
    kept = starved(WEEK, "query", 0)
    result = xcl.audit(OLD, fitted(*kept), texts, labels)
    assert result.passed is False and result.cause is None
    assert f"{labels.count('query')} got worse and 0 better" in " ".join(result.notes)


def spelled_out(train):
    """Only the cues of “blame” keep their digits."""
    letters = str.maketrans("0123456789", "abcdefghij")
    return [
        x if y == "blame" else x.translate(letters) for x, y in zip(*train, strict=True)
    ], train[1]


@pytest.mark.parametrize("spelled", [tuple, spelled_out])
def test_words_that_a_starved_class_never_taught_are_no_edit(spelled):
    first, week, evaluated = map(spelled, (FIRST, starved(WEEK, "blame", 60), EVALUATED))
    audit = partial(xcl.audit, fitted(*first), fitted(*week), *evaluated)
    assert audit(week).cause.kind == audit(week, old_train=first).cause.kind == "balance"
    assert getattr(audit().cause, "kind", None) != "input"


def test_an_edit_that_hurts_one_class_is_still_named():
    first, week, evaluated = map(spelled_out, (FIRST, WEEK, EVALUATED))
    model = fitted(*week)
    new = Classifier.from_function(
        lambda texts: model.predict_proba([re.sub(r"\d", "", x) for x in texts]), model.classes_
    )
    result = xcl.audit(fitted(*first), new, *evaluated, week, old_train=first)
    assert result.cause.subject == "without digits"


def test_serving_is_blamed_for_a_shift_only_once_the_rows_are_ruled_out():
    model = fitted(*WEEK)
    new = Classifier.from_function(
        lambda texts: model.decision_function(texts) + np.array([7, 0, 0]), model.classes_, "logits"
    )
    audit = partial(xcl.audit, OLD, new, *EVALUATED)
    for cause in audit().cause, audit(WEEK).cause:
        assert cause.kind == "output" and "threshold" not in cause.subject + cause.sentence
        assert all(words in cause.advice for words in ("training rows", "serving", "old_train="))
    cause = audit(WEEK, old_train=FIRST).cause
    assert cause.subject == "the threshold" and "rows" not in cause.advice


def test_swapped_labels_are_not_called_misnamed_outputs():
    swapped = [{"praise": "blame", "blame": "praise"}.get(y, y) for y in WEEK[1]]
    cause = xcl.audit(OLD, fitted(WEEK[0], swapped), *EVALUATED).cause
    assert "“praise” in place of “blame”" in cause.sentence and "misnamed" not in cause.sentence
    assert "swapped labels" in cause.advice and "id2label" in cause.advice


def test_no_evaluated_input_is_put_back():
    old_rows = FIRST[0] + EVALUATED[0][:50], FIRST[1] + EVALUATED[1][:50]
    mended = audited((WEEK[0][:100], WEEK[1][:100]), old_train=old_rows).mend()
    assert len(mended.inputs) > 900 and not set(mended.inputs) & set(EVALUATED[0])


@pytest.mark.parametrize("seed", range(5))
def test_noise_has_no_cause_and_blames_no_word(seed):
    def noisy(texts):
        rngs = [np.random.default_rng([seed, *text.encode()]) for text in texts]
        return OLD.decision_function(texts) + [rng.normal(0, 4, 3) for rng in rngs]

    new = Classifier.from_function(noisy, OLD.classes_, "logits")
    result = xcl.audit(OLD, new, *EVALUATED, train=WEEK, old_train=FIRST)
    assert result.passed is False and result.cause is None
    assert "word" not in set(result.findings.kind) and result.mend().changes.empty
    assert "compare the two trainings" in " ".join(result.notes)


def test_a_fault_of_serving_is_not_retrained():
    new = fitted(*WEEK)
    result = xcl.audit(OLD, lambda x: new.predict([t[:20] for t in x]), *EVALUATED)
    assert result.cause.kind == "input" and "served" in result.found[0].advice
    with pytest.raises(xcl.InputError, match="prepared when they are served"):
        result.mend()


def test_a_pass_asks_the_models_nothing_further():
    asked, new = [], fitted(*WEEK)

    def counted(model):
        return lambda texts: asked.extend(texts) or model.predict(texts)

    assert xcl.audit(counted(OLD), counted(new), *EVALUATED, train=WEEK, old_train=FIRST).passed
    assert len(asked) == 2 * len(set(EVALUATED[0]))


def test_old_rows_need_the_new():
    with pytest.raises(xcl.InputError, match="give train= too"):
        xcl.audit(OLD, OLD, *EVALUATED, old_train=FIRST)


@pytest.fixture(scope="module")
def encoder(tiny):
    return tiny(hidden_size=64, initializer_range=0.02)


def plain(count, seed):
    from test_audit import rows

    return rows(count, seed)


def test_the_commands_put_old_rows_back(encoder, tmp_path, capsys):
    texts, labels = plain(450, 1)
    kept = [row for row, label in enumerate(labels) if label != "query" or row < 3]
    week = [texts[row] for row in kept], [labels[row] for row in kept]
    for name, (texts, labels) in {"old": plain(450, 0), "new": week, "held": plain(300, 2)}.items():
        pd.DataFrame({"text": texts, "label": labels}).to_csv(tmp_path / f"{name}.csv", index=False)
        FrozenClassifier(encoder).add(texts, labels).save(tmp_path / name)
    files = [f"--{flag}={tmp_path / name}.csv" for flag, name in FLAGS.items()]
    models = [str(tmp_path / name) for name in ("old", "new")]
    assert main(["audit", *models, *files, f"--out={tmp_path / 'audit'}"]) == 1
    assert json.loads((tmp_path / "audit/audit.json").read_text())["cause"]["kind"] == "balance"
    assert main(["repair", str(tmp_path / "audit"), f"--out={tmp_path / 'fixed'}"]) == 0
    assert "The repair helped." in capsys.readouterr().out
    assert "put back" in set(pd.read_csv(tmp_path / "fixed/changes.csv").action)


FLAGS = {"file": "held", "train": "new", "old-train": "old"}


def test_a_steps_audit_mends_until_the_run_is_closed(tmp_path):
    lle = LLE(OLD, "none").observe(OLD, *EVALUATED)
    lle.observe(fitted(*(train := mislabelled())), *EVALUATED, train=train)
    assert lle.audit.cause.kind == "labels" and lle.audit.mend() == WEEK
    lle.save(tmp_path)
    stored = xcl.load(tmp_path, classifier=lle.classifier).audit
    assert stored.cause.kind == "labels" and len(stored.rows) == 20
    with pytest.raises(xcl.InputError, match="keeps no training rows"):
        stored.mend()


def test_a_refused_class_keeps_its_rows():
    swap = {"praise": "blame", "query": "blame"}
    noisy = [swap.get(y, y) if row % 5 < 3 else y for row, y in enumerate(WEEK[1])]
    changes = audited((WEEK[0], noisy)).mend(refuse="query").changes
    assert set(changes.new_label.dropna()) == {"praise"}


def test_a_retired_class_is_not_put_back():
    kept = [row for row in range(100) if WEEK[1][row] != "query"]
    few = [WEEK[0][row] for row in kept], [WEEK[1][row] for row in kept]
    mended = audited(few, old_train=FIRST, retired=["query"]).mend()
    assert len(mended.labels) > 500 and "query" not in mended.labels


def test_misnamed_outputs_are_not_put_down_to_fewer_rows():
    new = fitted(*(few := (WEEK[0][:200], WEEK[1][:200])))
    served = Classifier.from_function(lambda x: new.predict_proba(x), np.roll(new.classes_, 1))
    result = xcl.audit(OLD, served, *EVALUATED, train=few, old_train=FIRST)
    assert result.cause.subject == "the order of the classes"


def test_a_summary_quotes_no_free_text_answer():
    refusal = "Sorry, I cannot help Ann Lee with that"
    new = [refusal if label == "query" else label for label in EVALUATED[1]]
    result = xcl.audit(EVALUATED[1], new, *EVALUATED)
    assert result.passed is False and "Ann Lee" not in result.to_markdown()


def test_abstaining_more_is_no_shift_of_the_prior():
    result = xcl.audit(OLD, xcl.Decision(OLD, abstain_below=0.97), *EVALUATED)
    assert result.passed is False and result.cause is None


@pytest.mark.parametrize("share", [0, 0.02, 0.08])
def test_a_flooding_word_fails_though_some_evaluated_texts_have_it(share):
    texts = [
        f"{x} today" if y == "praise" and len(x) % 5 else x for x, y in zip(*WEEK, strict=True)
    ]
    evaluated = [f"{x} today" if n < share * 600 else x for n, x in enumerate(EVALUATED[0])]
    result = xcl.audit(OLD, fitted(texts, WEEK[1]), evaluated, EVALUATED[1], (texts, WEEK[1]))
    assert (result.cause.kind, result.cause.subject) == ("shortcut", "today")


def test_sixteen_texts_of_one_word_can_fail():
    texts, labels = rows(2000, 3)
    texts = [f"{text} {'apple' if row < 16 else row}" for row, text in enumerate(texts)]
    rng = np.random.default_rng(0)
    old, new = (np.where(rng.random(2000) < 0.03, "query", labels) for _ in range(2))
    old[:15] = labels[:15]
    new[:13] = [CLASSES[CLASSES.index(label) - 1] for label in labels[:13]]
    assert "apple" in set(xcl.audit(old, new, texts, labels).findings.subject)
