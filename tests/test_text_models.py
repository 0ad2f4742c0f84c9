"""Texts and models as people have them."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import xcl
from xcl.text import LLE, LRP, Classifier, Lime, Student, faithfulness
from xcl.text.words import remove_words, word_spans

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")

ODD = [
    "",
    "   ",
    "good",
    "!!!",
    "😀",
    "यह फिल्म अच्छी है",
    "这部电影很好看",
    "a </s> <mask> b",
    "\x00",
]


def explainers(clf, sentences):
    student = Student(clf, samples=4, student_epochs=1, width=16).fit(sentences[:20])
    return [Lime(clf, 30), student, *([] if clf.model.config.model_type == "gpt2" else [LRP(clf)])]


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "gpt2"])
def test_every_explainer_handles_odd_texts_in_any_company(family, tiny, sentences):
    clf = Classifier.from_pretrained(tiny(family))
    texts = [*ODD, sentences[0], "word " * 300]
    alone = np.vstack([clf.predict_proba(text) for text in texts])
    for explainer in explainers(clf, sentences):
        together = explainer.explain(texts)
        assert [e.probability for e in together] == pytest.approx(alone.max(axis=1), abs=1e-4)
        for explanation in together:
            single = explainer.explain(explanation.text)
            assert explanation.scores == pytest.approx(single.scores, abs=1e-3)
            assert [explanation.text[a:b] for a, b in explanation.spans] == explanation.words
        assert np.isfinite(faithfulness(clf, together)).all()


def test_the_end_of_a_long_text_is_marked_or_read(model_folder, sentences):
    text = "the " * 200 + "terrible"
    for explainer in explainers(Classifier.from_pretrained(model_folder), sentences):
        with pytest.warns(xcl.Notice, match="unread"):
            cut = explainer.explain(text)
        assert cut.unread in (73, 74)  # 128 tokens fit, and the first "the" may take two
        assert not cut.scores[-cut.unread :].any() and "<s " in cut._repr_html_()
    for explainer in explainers(
        Classifier.from_pretrained(model_folder, long="windows"), sentences
    ):
        whole = explainer.explain(text)
        assert whole.unread == 0 and whole.scores[-1] != 0


def test_a_function_is_called_in_small_batches_and_once_a_mask():
    calls = []

    def predict(texts):
        calls.append(len(texts))
        return [[0.5, 0.5]] * len(texts)

    clf = Classifier.from_function(predict, ["no", "yes"])
    Lime(clf, 5000).explain("one two three")
    assert sum(calls) == 2**3
    Lime(clf, 5000).explain(" ".join(map(str, range(30))))
    assert max(calls) == 256


def test_lime_finds_the_weights_of_a_scikit_learn_pipeline(stream):
    train = stream[0].train
    model = make_pipeline(CountVectorizer(), LogisticRegression(C=10)).fit(
        train.inputs, train.labels
    )
    words, weights = model[0].get_feature_names_out()[:8], model[1].coef_[0, :8]
    clf = Classifier.from_function(model.predict_proba, model.classes_)
    explanation = Lime(clf, 3000).explain(" ".join(words), label=1)
    assert explanation.scores == pytest.approx(weights, abs=0.02)
    assert json.loads(json.dumps(explanation.to_dict()))["label"] == 1


def test_a_head_keeps_its_meaning_when_the_classes_come_in_another_order(tiny, stream, quick):
    clf = Classifier.from_pretrained(tiny(id2label={0: "POSITIVE", 1: "NEGATIVE"}))
    test = stream[0].test
    said_positive = clf.predict_proba(test.inputs).argmax(axis=1) == 0
    lle = LLE(clf, lr=1e-12, **quick).learn(stream[0])
    assert lle.classifier is clf and clf.classes == ["positive", "negative"]
    accuracy = lle.evaluate().query("metric == 'accuracy'").value.item()
    assert accuracy == pytest.approx((said_positive == test.labels).mean())


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"num_labels": 1}, "regression"),
        ({"problem_type": "multi_label_classification"}, "multi-label"),
    ],
)
def test_other_kinds_of_model_are_refused_by_name(tiny, config, message):
    with pytest.raises(xcl.InputError, match=message):
        Classifier.from_pretrained(tiny(**config))


def test_a_folder_without_its_tokenizer_is_refused(model_folder, tmp_path):
    shutil.copytree(model_folder, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(xcl.InputError, match="tokenizer"):
        Classifier.from_pretrained(tmp_path / "bare")


def test_gpt2_is_refused_where_it_lacks_what_is_needed(tiny):
    folder = tiny("gpt2")
    with pytest.raises(xcl.InputError, match="no mask token"):
        LLE(folder, preset="paper")
    with pytest.raises(xcl.InputError, match="not gpt2; use 'lime'"):
        LLE(folder, teacher="lrp")


def test_half_precision_is_loaded_as_float32_unless_asked(model_folder, tmp_path):
    AutoModelForSequenceClassification.from_pretrained(model_folder).half().save_pretrained(
        tmp_path
    )
    AutoTokenizer.from_pretrained(model_folder).save_pretrained(tmp_path)
    assert Classifier.from_pretrained(tmp_path).model.dtype == torch.float32
    half = Classifier.from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert half.model.dtype == torch.bfloat16
    assert Lime(half, 20).explain("a good case").scores.any()


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text())
def test_words_cover_any_text_in_order(text):
    spans = word_spans(text)
    edges = [edge for span in spans for edge in span]
    assert edges == sorted(edges) and all(start < end for start, end in spans)
    [kept] = remove_words(text, spans, [[True] * len(spans)])
    assert "".join(kept.split()) == "".join("".join(text[a:b] for a, b in spans).split())
    assert set(text) - set(kept) <= {c for c in text if c.isspace() or not c.isalnum()}
