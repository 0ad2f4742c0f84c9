"""Every kind of text model, through everything that takes one."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from peft import LoraConfig, get_peft_model
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from transformers import (
    BertTokenizer,
    Trainer,
    TrainingArguments,
    pipeline,
)

import xcl
from xcl.cli import main
from xcl.core.tasks import make_task
from xcl.explain.student.teachers import Perturbations
from xcl.text import LLE, LRP, Classifier, Explanation, Lime, Pair, Student, compare, faithfulness
from xcl.text.models.pretrained import load_pretrained

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")

PROMPT, ANSWERS = "Review: {text}\nVerdict:", ["good", "not good", "not bad at all", "a"]
TAGS = {0: "joy", 1: "anger", 2: "fear"}


def own_logits(model, tokenizer, texts):
    """What transformers gives each text or pair on its own."""
    inputs = [tokenizer(*([t] if isinstance(t, str) else t), return_tensors="pt") for t in texts]
    return np.array([model(**one).logits[0].tolist() for one in inputs])


def opened(folder):
    return load_pretrained(folder)[:2]  # as xcl opens it, for equal last bits


def with_lora(folder, seed=0):
    model, tokenizer = opened(folder)
    torch.manual_seed(seed)
    config = LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)
    return get_peft_model(model, config).eval(), tokenizer


@pytest.fixture(scope="module")
def texts(sentences):
    return [text for text in sentences if len(text) < 50][:30]


@pytest.fixture(scope="module")
def pairs(texts):
    return list(map(Pair, texts, texts[::-1]))


@pytest.fixture(scope="module")
def pair_folder(tiny, texts):
    """A BERT whose tokenizer gives token types, as a real one does."""
    folder = tiny(num_labels=3)
    words = sorted({word for text in texts for word in text.lower().split()})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    BertTokenizer(vocab={token: i for i, token in enumerate(tokens)}).save_pretrained(folder)
    return folder


def estimator(model, texts):
    labels = ["yes" if "e " in text else "no" for text in texts]
    return make_pipeline(CountVectorizer(), model).fit(texts, labels)


KINDS = ["pipeline", "logistic", "svm", "lora", "pairs", "labels", "reranker", "gpt2", "t5"]


@pytest.fixture(params=KINDS)
def case(request, tiny, model_folder, pair_folder, writer, texts, pairs):
    """A model as a user would hand it over, and inputs for it."""
    model, tokenizer = opened(model_folder)
    makers = {
        "pipeline": lambda: pipeline("text-classification", model, tokenizer=tokenizer),
        "logistic": lambda: estimator(LogisticRegression(), texts),
        "svm": lambda: estimator(LinearSVC(), texts),
        "lora": lambda: Classifier(*with_lora(model_folder)),
        "pairs": lambda: pair_folder,
        "labels": lambda: tiny(id2label=TAGS, problem_type="multi_label_classification"),
        "reranker": lambda: tiny(num_labels=1),
        "gpt2": lambda: Classifier.from_prompt(writer("gpt2"), PROMPT, ANSWERS[:2]),
        "t5": lambda: Classifier.from_prompt(writer("t5"), PROMPT, ANSWERS[:2]),
    }
    return makers[request.param](), pairs if request.param in ("pairs", "reranker") else texts


def test_it_is_explained_observed_stored_and_reported(case, quick, tmp_path, capsys):
    model, inputs = case
    box, run = Classifier.wrap(model), tmp_path / "run"
    predictions = box.predict(inputs)
    labels = None if box.output_kind.name == "number" else predictions
    lle = LLE(model, **quick).observe(model, inputs, labels).observe(model, inputs, labels)
    assert (lle.history.query("metric == 'accuracy'").value == 1).sum() == (labels is not None) * 3
    for explainer in (Lime(model, 20), lle.student):
        xcl.check_explainer(explainer, inputs[:3])
        found = explainer.explain(inputs[:5])
        assert np.isfinite(faithfulness(model, found)).all()
        stored = [Explanation.from_dict(json.loads(json.dumps(e.to_dict()))) for e in found]
        assert repr(compare(found, stored)) == repr(compare(found, found))

    lle.save(run)
    assert "prediction" in xcl.write_report(run).read_text("utf-8")
    is_stored = not hasattr(model, "get_params")
    again = xcl.load(run, **({} if is_stored else {"classifier": model})).explain(inputs[0])
    assert again.to_dict() == lle.explain(inputs[0]).to_dict()

    typed = inputs[0] if isinstance(inputs[0], Pair) else inputs[:1]
    code = main(["explain", str(run), *typed, "--json"])
    out, error = capsys.readouterr()
    if not is_stored:
        assert code == 2 and "xcl.load" in error
        return
    assert json.loads(out) == again.to_dict()
    pd.DataFrame(np.array(inputs[:6])).add_prefix("c").to_csv(tmp_path / "new.csv", index=False)
    columns = [f"--text=c{i}" for i in range(len(typed))]
    files = [f"--file={tmp_path / 'new.csv'}", f"--out={tmp_path / 'drift'}"]
    assert main(["explain", str(run), *columns, files[0]]) == 0
    assert main(["compare", str(run), str(run), *columns, *files]) == 0


def test_pairs_get_the_models_own_logits_in_any_company(pair_folder, pairs, texts):
    mixed = [*pairs[:5], texts[0], Pair("", "good"), *pairs[5:8]]
    found = Classifier.wrap(pair_folder).logits(mixed)
    np.testing.assert_allclose(found, own_logits(*opened(pair_folder), mixed), atol=1e-4)


def test_a_long_pair_is_cut_as_the_tokenizer_cuts_it(pair_folder):
    (model, tokenizer), pair = opened(pair_folder), Pair("good " * 9, "great " * 9)
    found = Lime(Classifier(model, tokenizer, max_length=11), 30).explain(pair)
    inputs = tokenizer(*pair, truncation=True, max_length=11, return_tensors="pt")
    assert found.probability == pytest.approx(model(**inputs).logits.softmax(1).max().item())
    assert found.unread == 10 and found.part == [0] * 4 + [1] * 4 + [0] * 5 + [1] * 5
    assert found.scores[:8].all() and found._repr_html_().count("<s ") == 2

    whole = Classifier(model, tokenizer, max_length=16, long="windows")
    assert Lime(whole, 30).explain(pair).scores.all()
    with pytest.warns(xcl.Notice, match="unread"):  # the first text leaves no room for windows
        assert Lime(whole, 30).explain(Pair("good " * 20, "great")).unread == 21 - 13


def test_labels_get_sigmoids_and_a_reranker_its_number(tiny, texts, pairs):
    folder = tiny(id2label=TAGS, problem_type="multi_label_classification")
    expected = 1 / (1 + np.exp(-own_logits(*opened(folder), texts)))
    np.testing.assert_allclose(Classifier.wrap(folder).predict_proba(texts), expected, atol=1e-5)
    pipe = pipeline("text-classification", str(tiny(id2label=TAGS)), function_to_apply="sigmoid")
    assert Lime(pipe, 5).explain(texts[0]).probability == pytest.approx(pipe(texts[0])[0]["score"])

    folder = tiny(num_labels=1)
    expected = own_logits(*opened(folder), pairs)[:, 0]
    np.testing.assert_allclose(Classifier.wrap(folder).predict(pairs), expected, atol=1e-4)
    assert Lime(folder, 5).explain(pairs[0]).value == pytest.approx(expected[0], abs=1e-4)
    with pytest.raises(xcl.InputError, match="leave out labels"):
        LLE(folder).observe(folder, pairs, expected)


@pytest.mark.parametrize("config", [{"num_labels": 1}, {"num_labels": 2}])
def test_lrp_hands_back_a_separate_output_whole(config, tiny, texts):
    box = Classifier.from_pretrained(tiny(**config), multi_label=config["num_labels"] > 1)
    wanted = torch.arange(config["num_labels"])[None]
    relevance = LRP(box, "conservative").relevance(box.windows(texts[:1]), wanted)
    np.testing.assert_allclose(relevance.sum(1), box.logits(texts[:1]), atol=1e-3)  # no biases


@pytest.mark.parametrize("family", ["gpt2", "llama", "t5"])
def test_a_class_scores_the_likelihood_of_its_name(family, writer, texts):
    box = Classifier.from_prompt(writer(family), PROMPT, ANSWERS)
    for text, logits in zip(texts[:8], box.logits(texts[:8]), strict=True):
        prompt = box.tokenizer(PROMPT.format(text=text), return_tensors="pt").input_ids
        for name, found in zip(ANSWERS, logits, strict=True):
            ids, labels = prompt, box.tokenizer(name, return_tensors="pt").input_ids
            if family != "t5":
                whole = f"{PROMPT.format(text=text)} {name}"
                ids = box.tokenizer(whole, return_tensors="pt").input_ids
                labels = ids.masked_fill(torch.arange(ids.shape[1]) < prompt.shape[1], -100)
            loss = box.model(input_ids=ids, labels=labels).loss.item()
            assert found == pytest.approx(-loss * (labels >= 0).sum().item(), abs=1e-3)


def test_a_long_text_loses_its_end_and_the_prompt_nothing(writer):
    box = Classifier.from_prompt(writer("gpt2"), PROMPT, ANSWERS[:2], max_length=30)
    found = Lime(box, 30).explain("the " * 50)
    read = len(found.words) - found.unread
    assert found.words == ["the"] * 50 and 10 < read < 30
    assert found.probability == pytest.approx(box.predict_proba(" ".join(["the"] * read)).max())
    assert box.read(["the case"], states=True)[0].states.abs().sum(1).gt(0).tolist() == [True] * 2


def test_what_cannot_work_gets_one_line(writer, model_folder, stream):
    box = Classifier.from_prompt(folder := writer("gpt2"), PROMPT, ANSWERS)
    refusals = {
        "not a prompt": lambda: LRP(box),
        "A prompt cannot be fine-tuned": lambda: LLE(box).learn(stream[0]),
        "must hold {text}": lambda: Classifier.from_prompt(folder, "Good?", ANSWERS),
        "lacks weights": lambda: Classifier.from_prompt(model_folder, PROMPT, ANSWERS),
        "Classifier.from_prompt": lambda: Lime(pipeline("text-generation", str(folder))),
        "its tokenizer too": lambda: Lime(opened(model_folder)[0]),
        "is a pickle": lambda: Lime("v1.joblib"),
    }
    for cause, attempt in refusals.items():
        with pytest.raises(xcl.InputError) as error:
            attempt()
        assert cause in str(error.value) and "\n" not in str(error.value)


def test_a_cheap_estimator_is_asked_directly_and_loads_no_encoder(texts, model_folder, quick):
    model = estimator(LogisticRegression(C=10), texts)
    weights = dict(zip(model[0].get_feature_names_out(), model[1].coef_[0], strict=True))
    for given in (model, Classifier.from_function(model.predict_proba, model.classes_)):
        student = Student(given, encoder="/no/such/model").fit(texts)
        found = student.explain(" ".join(list(weights)[:8]), "yes")
        assert found.scores == pytest.approx(list(weights.values())[:8], abs=1e-6)
        assert not found.predicted
    options = {"encoder": str(model_folder), "student_epochs": 1, "samples": 3}
    assert Student(model, direct="never", **options).fit(texts).explain("good").predicted
    paid = Classifier.from_function(lambda batch: model.predict_proba(batch), model.classes_)
    assert Student(paid, **options).fit(texts).explain("good").predicted


def test_any_teacher_may_have_later_rounds(clf, texts):
    class Own:
        later_rounds, seen = 3, set()
        teach = Perturbations(clf, 6).teach

        def test(self, readings, guesses, round):
            self.seen.add(round)
            return Perturbations(clf, 6).test(readings, guesses, round)

    Student(clf, Own(), student_epochs=6, width=16).fit(texts)
    assert Own.seen == {1, 2, 3}


def test_an_adapter_answers_alike_as_object_folder_and_merged(tiny, texts, tmp_path):
    model, tokenizer = with_lora(tiny(num_labels=3))
    expected = own_logits(model, tokenizer, texts)
    model.save_pretrained(tmp_path / "adapter")
    boxes = [Classifier(model, tokenizer), Classifier.wrap(tmp_path / "adapter")]
    boxes.append(Classifier.wrap(pipeline("text-classification", model, tokenizer=tokenizer)))
    for box in boxes:
        np.testing.assert_allclose(box.logits(texts), expected, atol=1e-4)
    scores = [LRP(box).explain(texts[0]).scores for box in boxes]
    merged = LRP(Classifier(model.merge_and_unload(), tokenizer)).explain(texts[0]).scores
    np.testing.assert_allclose(scores, [merged] * 3, atol=1e-3)


@pytest.mark.parametrize("how", ["peft", "transformers"])
def test_a_lora_run_resumes_without_its_base(how, model_folder, stream, quick, tmp_path):
    base = shutil.copytree(model_folder, tmp_path / "base")

    def start():
        if how == "peft":
            return Classifier(*with_lora(base))
        (model, tokenizer), _ = opened(base), torch.manual_seed(0)
        model.add_adapter(LoraConfig(r=2, target_modules=["query"], init_lora_weights=False))
        return Classifier(model, tokenizer)

    splits = [xcl.Split(split.inputs, split.labels * 2) for split in stream[1].splits]
    tasks = [stream[0], xcl.Task("a new class", *splits, ["spam", "unused", "positive"])]
    unbroken = LLE(start(), **quick).run(tasks, tmp_path / "unbroken")
    for folder in ("loaded", "repeated"):
        LLE(start(), **quick).run(tasks[:1], tmp_path / folder)
    repeated = LLE(start(), **quick).run(tasks, tmp_path / "repeated")
    shutil.rmtree(base)
    for resumed in (xcl.load(tmp_path / "loaded").learn(tasks[1]), repeated):
        assert resumed.explain("a good case").to_dict() == unbroken.explain("a good case").to_dict()
    still = resumed.classifier.model.get_input_embeddings().weight
    assert torch.equal(still, opened(model_folder)[0].get_input_embeddings().weight)


def test_the_callbacks_run_of_an_adapter_opens_by_itself(model_folder, texts, quick, tmp_path):
    model, tokenizer = with_lora(model_folder)
    rows = [{**tokenizer(text), "label": i % 2} for i, text in enumerate(texts)]
    options = {"num_train_epochs": 1, "learning_rate": 1e-2, "dataloader_pin_memory": False}
    callback = xcl.ExplainCallback(texts, tmp_path / "run", **quick)
    arguments = TrainingArguments(tmp_path / "checkpoints", **options)
    parts = {"train_dataset": rows, "processing_class": tokenizer, "callbacks": [callback]}
    Trainer(model, arguments, **parts).train()
    expected = own_logits(model.eval().cpu(), tokenizer, texts)
    for box in (xcl.load(tmp_path / "run").classifier, *(tmp_path / "checkpoints").glob("check*")):
        np.testing.assert_allclose(Classifier.wrap(box).logits(texts), expected, atol=1e-4)


def cues(name, words, count=240):
    """A task whose labels are the `words` that a text holds."""
    held = np.random.default_rng(0).random((count, len(words))) < 0.4
    texts = [f"{' '.join(np.array(words)[row])} it {i}" for i, row in enumerate(held)]
    return make_task(name, words, xcl.Split(texts, held))


@pytest.fixture
def encoder(tiny, tmp_path):
    model, tokenizer = opened(tiny(hidden_size=32, initializer_range=0.05, hidden_dropout_prob=0))
    model.bert.save_pretrained(tmp_path / "encoder")
    tokenizer.save_pretrained(tmp_path / "encoder")
    return tmp_path / "encoder"


def test_several_labels_are_learned_grow_and_resume(encoder, stream, quick, tmp_path):
    tasks = [cues("first", ["good", "bad"]), cues("second", ["bad", "great", "good"])]
    settings = quick | {"epochs": 20, "lr": 2e-3}
    first = LLE(encoder, **settings).run(tasks[:1], tmp_path / "run").classifier
    assert first.predict(["good bad it 7", "bad it 7", " it 7"]) == [["good", "bad"], ["bad"], []]
    found = Lime(first).explain("good bad it 7")
    assert [found.of(label).top(1)[0][0] for label in first.classes] == ["good", "bad"]

    lle = LLE(encoder, **settings).run(tasks, tmp_path / "run")
    assert lle.classifier.classes == ["good", "bad", "great"]
    test = lle.steps[1].test
    rows = zip(
        lle.classifier.predict(test.inputs), test.named(lle.learning.codebook.names), strict=True
    )
    overlaps = [len({*a} & {*b}) / len({*a, *b}) if a or b else 1 for a, b in rows]
    accuracy = lle.evaluate().query("metric == 'accuracy'").value.tolist()
    assert accuracy[0] > 0.9 and accuracy[1] == pytest.approx(np.mean(overlaps))
    with pytest.raises(xcl.InputError, match="multi-label model"):
        lle.learn(stream[0])


def test_pairs_are_learned_from_the_command_line(encoder, tmp_path, capsys):
    # The label is which side the word is on, so the two texts must be told apart.
    rows = [("good", f"it {i}", "first") for i in range(100)]
    rows += [(f"it {i}", "good", "second") for i in range(100)]
    pd.DataFrame(rows, columns=["a", "b", "label"]).to_csv(tmp_path / "sides.csv", index=False)
    file, run = str(tmp_path / "sides.csv"), str(tmp_path / "run")
    flags = "--text a --text b --epochs 8 --lr 5e-3 --samples 3 --student-epochs 1 --width 16"
    assert main(["learn", "text", file, "--out", run, "--model", str(encoder), *flags.split()]) == 0
    capsys.readouterr()
    assert main(["explain", run, "--file", file, "--json"]) == 0
    said = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [e["label"] for e in said] == [label for *_, label in rows]
    assert (said[0]["text"], said[0]["part"]) == (["good", "it 0"], [0, 1, 1])
    assert main(["explain", run, "only one"]) == 2
