"""Texts and models as people have them."""

import json
import shutil

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import xcl
from xcl.text import LLE, LRP, Classifier, Lime, Student, faithfulness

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
    assert lle.classifier.classes == ["positive", "negative"]
    accuracy = lle.evaluate().query("metric == 'accuracy'").value.item()
    assert accuracy == pytest.approx((said_positive == test.labels).mean())


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"num_labels": 1}, "regression"),
        ({"problem_type": "multi_label_classification"}, "multi-label"),
    ],
)
def test_a_model_of_another_kind_than_the_task_is_refused_by_name(tiny, stream, config, message):
    with pytest.raises(xcl.InputError, match=message):
        LLE(tiny(**config)).learn(stream[0])


def test_a_model_with_no_head_is_no_regression_model_whatever_its_config_says(tiny, tmp_path):
    folder = tiny("gpt2", num_labels=1)  # as DistilGPT2 does
    AutoModel.from_pretrained(folder).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path)
    assert len(LLE(tmp_path).classifier.classes) == 2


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


def test_a_tokenizer_that_cuts_the_start_of_a_text_is_not_believed(clf, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(clf.model.name_or_path, truncation_side="left")
    with pytest.raises(xcl.InputError, match="truncation_side='right'"):
        Classifier(clf.model, tokenizer)
    clf.model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert Lime(Classifier.from_pretrained(tmp_path), 2).explain("the " * 200).unread > 70


def test_an_unknown_label_gets_the_list_of_classes():
    clf = Classifier.from_function(lambda texts: [[0.2, 0.3, 0.5]] * len(texts), [1, 2, 3])
    with pytest.raises(xcl.InputError, match="no class 'three'; the classes are 1, 2, 3"):
        Lime(clf).explain("good", label="three")


def test_too_few_samples_for_a_long_text_get_a_warning():
    clf = Classifier.from_function(lambda texts: [[0.5, 0.5]] * len(texts), ["no", "yes"])
    with pytest.warns(xcl.Notice, match="100 samples"):
        Lime(clf, 100).explain("word " * 400)


def test_a_function_of_zeros_and_ones_gets_finite_scores():
    def rule(texts):
        return [[0, 1] if "good" in text else [1, 0] for text in texts]

    scores = Lime(Classifier.from_function(rule, ["no", "yes"])).explain("a good case").scores
    assert scores == pytest.approx([0, 2 * np.log(1e12), 0], abs=2)  # the ridge shrinks a little


def test_unnamed_outputs_are_matched_by_position_with_a_notice(tiny):
    clf = Classifier.from_pretrained(tiny())
    with pytest.warns(xcl.Notice, match="taken as 'negative', 'positive'"):
        clf.name_classes(["negative", "positive"])
