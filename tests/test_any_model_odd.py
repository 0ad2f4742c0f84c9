"""Unusual models and honest mistakes: each gets the model's own answer, or one line."""

import numpy as np
import pytest
from peft import LoraConfig, get_peft_model
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, LinearSVC
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, pipeline

import xcl
from xcl.cli.compare import explain_versions
from xcl.text import LLE, Classifier, Lime, Pair, Student

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice", "ignore:fan_in_fan_out")

TEXTS = [f"{word} {thing}" for thing in ("case", "fit", "zip") for word in ("good", "bad", "odd")]
PAIRS = list(map(Pair, TEXTS, TEXTS[::-1]))
THREE = [text.split()[0] for text in TEXTS]
GOOD = np.array(THREE) == "good"


def fitted(model, labels):
    return make_pipeline(TfidfVectorizer(), model).fit(TEXTS, labels)


def refused(cause, attempt, *arguments):
    with pytest.raises(xcl.InputError) as error:
        attempt(*arguments)
    assert cause in str(error.value) and "\n" not in str(error.value)


@pytest.fixture(scope="module")
def writer(tiny, tmp_path_factory):
    """The folder of a random causal language model."""
    source, folder = tiny("gpt2"), tmp_path_factory.mktemp("writer")
    AutoModelForCausalLM.from_pretrained(source).save_pretrained(folder)
    AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    "model, labels", [(LinearSVC(), THREE), (MultinomialNB(), GOOD), (Ridge(), 4.0 * GOOD)]
)
def test_an_estimator_is_explained_as_it_predicts(model, labels):
    model = fitted(model, labels)
    for explainer in (Lime(model, 20), Student(model, direct="always").fit(TEXTS)):
        xcl.check_explainer(explainer)
        found = explainer.explain(TEXTS)
        assert [e.prediction for e in found] == pytest.approx(model.predict(TEXTS).tolist())
        assert found[0].top(1)[0][0] == "good"


def test_a_label_that_no_text_had_is_never_predicted():
    forest = RandomForestClassifier(5, bootstrap=False, random_state=0)
    box = Classifier.wrap(fitted(forest, np.c_[GOOD, 0 * GOOD, 0 * GOOD + 1]))
    assert box.predict(TEXTS[:2]) == [[0, 2], [2]]


def test_an_estimator_whose_answers_would_be_misread_is_refused():
    refused("'ovr'", Lime, fitted(SVC(decision_function_shape="ovo"), THREE))
    refused("clusters", Lime, fitted(KMeans(2), None))
    refused("one at a time", Lime, fitted(RandomForestClassifier(2), np.c_[THREE, THREE]))
    assert Classifier.wrap(fitted(SVC(decision_function_shape="ovo"), GOOD)).predict("good")


def test_an_estimator_takes_the_kind_of_input_that_it_was_fitted_on():
    second = FunctionTransformer(lambda pairs: [second for _, second in pairs])
    model = make_pipeline(second, TfidfVectorizer(), LogisticRegression()).fit(PAIRS, THREE[::-1])
    found = Student(model, direct="always").fit(PAIRS).explain(Pair("bad case", "good fit"))
    assert (found.label, found.top(1)[0][0], found.scores[0]) == ("good", "good", 0)
    refused("reads pairs", Lime(model).explain, "good")
    refused("reads single texts", Lime(fitted(LinearSVC(), THREE)).explain, PAIRS)


def test_a_function_with_several_labels_passes_the_checks():
    def cues(texts):
        return [[0.9 if word in text else 0.2 for word in ("good", "zip")] for text in texts]

    lime = Lime(Classifier.from_function(cues, ["praise", "part"], multi_label=True), 30)
    xcl.check_explainer(lime)
    assert lime.explain("a good zip").of("part").top(1)[0][0] == "zip"


def test_a_wrong_argument_gets_one_line(clf, tiny, writer):
    model, lime = fitted(LinearSVC(), THREE), Lime(clf, 5)
    refused("not a dict", lime.explain, {"text": "a query", "text_pair": "a passage"})
    refused("Pair(first, second)", xcl.check_explainer, lime, [("a query", "a passage")])
    refused("such as Lime(model)", xcl.check_explainer, model)
    refused("Classifier.wrap", Classifier.from_pretrained, model)
    refused("one of 0, 1", Classifier.from_function(model.predict, [0, 1]).predict, "good")
    refused("must hold {text}", Classifier.from_prompt, writer, ["no", "yes"], "{text}")
    refused("as a list", Classifier.from_prompt, writer, "{text}", {"bad": "no", "good": "yes"})
    refused("kinds of output", explain_versions, tiny(num_labels=1), clf, TEXTS)


@pytest.mark.parametrize("task", [None, "FEATURE_EXTRACTION", "CAUSAL_LM"])
def test_an_adapter_of_no_classifier_is_not_dropped_in_silence(task, tiny, writer, tmp_path):
    kind, base = (AutoModelForCausalLM, writer) if task == "CAUSAL_LM" else (AutoModel, tiny())
    adapted = get_peft_model(kind.from_pretrained(base), LoraConfig(task_type=task, r=2))
    adapted.save_pretrained(tmp_path)
    refused("merge_and_unload", LLE, tmp_path)


def test_a_prompt_takes_a_pipeline(writer):
    given = [writer, pipeline("text-generation", str(writer))]
    named, piped = (Classifier.from_prompt(one, "{text}:", ["no", "yes"]) for one in given)
    np.testing.assert_allclose(piped.logits(TEXTS), named.logits(TEXTS), atol=1e-4)


def test_a_prompt_on_an_adapter_is_handed_back(writer, tmp_path):
    box = Classifier.from_prompt(writer, "{text}:", ["no", "yes"])
    box.model.add_adapter(LoraConfig(r=2, target_modules=["c_attn"]))
    student = Student(box, samples=3, student_epochs=1, width=16).fit(TEXTS)
    student.save(tmp_path / "run")
    refused("hand it back", xcl.load, tmp_path / "run")
    again = xcl.load(tmp_path / "run", classifier=box)
    assert again.explain("good").to_dict() == student.explain("good").to_dict()


def test_the_explorer_keeps_a_pair_whose_first_text_holds_a_bar(clf, quick, tmp_path):
    pairs = {str(pair): pair for pair in (Pair(f"a | {a}", b) for a, b in PAIRS)}
    lle = LLE(clf, **quick).observe(clf, pairs.values())
    lle.save(tmp_path / "run")
    choice, _, view = xcl.explore(tmp_path / "run").children
    assert lle.explain(pairs[choice.value])._repr_html_() in view.value
