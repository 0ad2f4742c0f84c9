"""Models as users hold them: each is taken as it is, answers as it does, and is never changed."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from pretend import FAR, Pretend
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

import xcl
from xcl import InputError, Pair, Split, Task
from xcl.text import LLE, Classifier, FrozenClassifier, Lime, Student
from xcl.text.models.pretrained import SMALL_ENCODER

TINY = "google/bert_uncased_L-2_H-128_A-2"
RNG = np.random.default_rng(0)
FILLER = "the it is a was and this that".split()  # noqa: SIM905
LABELS = [0, 1] * 60
TEXTS = [" ".join([*RNG.choice(FILLER, 6), ["bad", "good"][label]]) for label in LABELS]
THAI = [f"ตั้งนาฬิกาปลุก{'ตอนเช้า' * n}" for n in range(40)]


def task_of(name, texts=TEXTS, labels=LABELS):
    return xcl.make_task(name, ["negative", "positive"], Split(texts, labels))


def weights(model):
    return torch.cat([weight.detach().float().flatten() for weight in model.parameters()])


def opened(folder, **options):
    model = AutoModelForSequenceClassification.from_pretrained(folder, **options)
    return model, AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("held", ["classifier", "pipeline", "observed"])
def test_learning_leaves_the_users_model_alone(held, model_folder, tmp_path):
    model, tokenizer = opened(model_folder, dtype=torch.bfloat16)
    live = Classifier(model, tokenizer)
    if held == "pipeline":
        live = pipeline("text-classification", model, tokenizer=tokenizer)
    before = weights(model), model.dtype, model.config.to_dict(), model.training
    lle = LLE(live, teacher="none", epochs=1)
    lle = lle.observe(live, FILLER) if held == "observed" else lle
    lle.run([task_of("one")], tmp_path)
    if held != "observed":
        LLE(live, teacher="none", epochs=1).run([task_of("one")], tmp_path)  # resumes
    assert torch.equal(weights(model), before[0])
    assert (model.dtype, model.config.to_dict(), model.training) == before[1:]
    assert len(weights(lle.classifier.model)) != len(before[0]) or not torch.equal(
        weights(lle.classifier.model), before[0]
    )


def test_a_model_is_not_moved_and_its_copy_follows_its_training(model_folder):
    model, tokenizer = opened(model_folder)
    here = Classifier(model, tokenizer)
    with Pretend():
        assert Classifier(model, tokenizer).device.type == "cpu"
        far = Classifier(model, tokenizer, device="mps")
        first = far.logits(TEXTS[:2])
        assert (model.device.type, far.model.device) == ("cpu", FAR)
        model.classifier.bias.data += 1
        second = far.logits(TEXTS[:2])
    np.testing.assert_allclose(second, first + 1, atol=1e-5)
    np.testing.assert_allclose(second, here.logits(TEXTS[:2]), atol=1e-5)


def test_a_device_map_and_tuple_outputs_are_taken(model_folder, tmp_path):
    wanted = Classifier(*opened(model_folder)).logits(TEXTS[:3])
    places = {"bert": "cpu", "dropout": "cpu", "classifier": "disk"}
    for options in {"device_map": places, "offload_folder": tmp_path}, {"return_dict": False}:
        box = Classifier(*opened(model_folder, **options))
        np.testing.assert_allclose(box.logits(TEXTS[:3]), wanted, atol=1e-5)
        assert len(Student(box, student_epochs=1).fit(TEXTS[:9]).explain(TEXTS[0]).words) == 7


def test_a_t5_classifier_reads_its_end_marker_as_text():
    from transformers import T5Config, T5ForSequenceClassification

    config = T5Config(
        d_model=8, d_ff=8, d_kv=4, num_layers=1, num_heads=2, decoder_start_token_id=0
    )
    tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small")
    box = Classifier(T5ForSequenceClassification(config), tokenizer)
    with warnings.catch_warnings(action="ignore", category=xcl.Notice):
        together = box.logits(["good </s> bad", "good and bad"])
        np.testing.assert_allclose(together[0], box.logits(["good </s> bad"])[0], atol=1e-4)


def test_a_chat_template_has_one_first_token_and_a_longer_name_can_win():
    from transformers import GPT2Config, GPT2LMHeadModel

    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2", add_bos_token=True)
    model = GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=2, tie_word_embeddings=False))
    [spam], [mail] = tokenizer([" spam", " mail"], add_special_tokens=False)["input_ids"]
    model.lm_head = torch.nn.Linear(8, len(tokenizer))
    model.lm_head.weight.data.zero_()
    model.lm_head.bias.data.fill_(-40)[[spam, mail]] = torch.tensor([0.2, 0.8]).log()
    box = Classifier.from_prompt(model, "<|endoftext|>{text} is", ["spam", "spam mail"], tokenizer)
    assert list(box.windows(["it"])[0].ids).count(tokenizer.bos_token_id) == 1
    np.testing.assert_allclose(box.predict_proba("it"), [[0.2, 0.8]], atol=1e-4)


def test_the_head_of_an_adapter_on_16_bits_learns():
    import peft

    model, tokenizer = opened(TINY, dtype=torch.bfloat16)
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=2))
    box = Classifier(model, tokenizer, ["negative", "positive"])
    learned = LLE(box, teacher="none", lr=2e-5).learn(task_of("one", labels=LABELS[::-1]))
    heads = [dict(m.named_parameters()) for m in (model, learned.classifier.model)]
    [key] = [key for key in heads[0] if key.endswith("modules_to_save.default.weight")]
    assert (heads[0][key] != heads[1][key]).float().mean() > 0.6


@pytest.mark.parametrize("modes", ["as published", "cls", "max", "weightedmean", "lasttoken"])
def test_an_encoders_features_equal_its_encode(modes, model_folder, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

    if modes == "as published":
        encoder, ways = SentenceTransformer(SMALL_ENCODER, device="cpu"), [SMALL_ENCODER]
    else:
        first = Transformer(str(model_folder), max_seq_length=12)
        width = first.auto_model.config.hidden_size
        pooling = Pooling(width, [modes, "mean_sqrt_len_tokens"], include_prompt=modes != "max")
        prompts = {"prompts": {"query": "this is: "}, "default_prompt_name": "query"}
        modules = [first, pooling, Dense(2 * width, 5)]
        encoder = SentenceTransformer(modules=modules, device="cpu", **prompts)
        ways = [encoder]
    texts = [TEXTS[0], "good", " ".join(TEXTS[:60])]
    for given in ways:
        box = FrozenClassifier(given, size=64).add(TEXTS[:8], LABELS[:8])
        box.save(tmp_path / "saved")
        for one in box, Classifier.wrap(tmp_path / "saved"):
            np.testing.assert_allclose(one.features(texts), encoder.encode(texts), atol=1e-4)
        assert Lime(box, 20).explain("it is good").words == ["it", "is", "good"]
    if modes == "cls":
        before = weights(encoder)
        for learner in "frozen", "finetune":
            assert len(LLE(encoder, "none", learner=learner).learn(task_of("one")).steps) == 1
        assert torch.equal(weights(encoder), before)


def test_naive_bayes_gets_its_true_scores_however_sure_it_is():
    model = make_pipeline(CountVectorizer(), MultinomialNB(alpha=1e-9)).fit(TEXTS, LABELS)
    good = model[0].vocabulary_["good"]
    weight = model[1].feature_log_prob_[1, good] - model[1].feature_log_prob_[0, good]
    for held in model, model.predict_proba, Classifier.from_function(model.predict_proba, [0, 1]):
        found = Lime(held, 3000).explain("good " * 40)
        np.testing.assert_allclose(found.scores, weight, rtol=0.1)
    with pytest.raises(InputError, match="contradicts"):
        Classifier.from_function(model.predict_proba, [1, 0])


def test_a_pipeline_that_picks_its_columns_from_a_table():
    table = pd.DataFrame({"id": range(120), "title": "it", "body": TEXTS})

    def fitted(labels, *columns):
        picker = make_column_transformer(*((CountVectorizer(), name) for name in columns))
        return make_pipeline(picker, LogisticRegression()).fit(table, labels)

    model = fitted(LABELS, "body")
    np.testing.assert_allclose(
        Classifier.wrap(model).predict_proba(TEXTS), model.predict_proba(table)
    )
    assert Lime(model, 100).explain(TEXTS[1]).top(1)[0][0] == "good"
    spoiled = fitted([0] * 119 + [1], "body")
    assert xcl.audit(model, spoiled, TEXTS, LABELS).passed is False
    assert Classifier.wrap(fitted(LABELS, "title", "body")).predict(Pair("it", "good")) == [1]


@pytest.mark.parametrize("behind_a_function", [False, True])
def test_a_stale_student_refuses_and_then_catches_up(behind_a_function):
    box = LLE(TINY, "none", lr=1e-3).learn(task_of("one")).classifier
    model = Classifier.from_function(box.predict_proba, box.classes) if behind_a_function else box
    student = Student(model, encoder=TINY).fit(TEXTS)
    assert student.explain("it is good", "positive").scores[2] > 0
    for weight in box.model.classifier.parameters():
        weight.data *= -1
    with pytest.raises(InputError, match="call fit"):
        student.explain("it is good")
    assert student.fit(TEXTS).explain("it is good", "positive").scores[2] < 0


def test_answers_of_a_failed_try_are_dropped_if_the_service_has_changed():
    service = {"sign": 1, "left": 900}

    def answer(texts):
        service["left"] -= len(texts)
        if service["left"] < 0:
            raise TimeoutError
        return [[0, service["sign"] * (3 * ("good" in t) - 3 * ("bad" in t))] for t in texts]

    box = Classifier.from_function(answer, ["negative", "positive"], "logits")
    student = Student(box, encoder=TINY)
    with pytest.raises(TimeoutError):
        student.fit(TEXTS)
    service.update(sign=-1, left=np.inf)
    assert student.fit(TEXTS).explain("it is good", "positive").scores[2] < -1.5


@pytest.mark.parametrize("learner", ["finetune", "frozen"])
def test_evidence_beyond_the_window_is_learned(learner, tmp_path):
    task = task_of("one", ["this " * 14 + text for text in TEXTS])
    options = {"teacher": "none", "learner": learner, "max_length": 16}
    options |= {"lr": 1e-3} if learner == "finetune" else {}
    assert LLE(TINY, **options).run([task], tmp_path).evaluate().value[0] == 1
    for box in xcl.load(tmp_path).classifier, LLE(tmp_path, learner=learner).classifier:
        assert (box.max_length, box.long) == (16, "windows")
    assert LLE(TINY, long="truncate", **options).learn(task).evaluate().value[0] < 0.9


def test_a_window_applies_to_a_copy_of_the_users_classifier(clf):
    assert (LLE(clf, max_length=8).classifier.max_length, clf.max_length > 8) == (8, True)


def test_no_test_text_is_trained_on_when_weeks_are_cumulative(model_folder, tmp_path):
    seen = []

    class Spy(xcl.text.TextLearning):
        def train(self, new, step):
            seen.extend(text.lower() for text in new.inputs)

    texts = [f"{text} {n}" for n, text in enumerate(TEXTS)]
    weeks = [task_of("one", texts[:60], LABELS[:60]), task_of("two", [t.upper() for t in texts])]
    given = Split(texts[:40], LABELS[:40]), Split(["x", "y"], [0, 1]), Split(["y", "z"], [0, 1])
    weeks.append(
        Task("three", Split([*texts[:40], "y"], [*LABELS[:40], 0]), *given[1:], weeks[0].classes)
    )
    with pytest.warns(xcl.Notice, match="copies of test"):
        LLE(model_folder, "none", learner=Spy).run(weeks[:1], tmp_path)
        lle = LLE(model_folder, "none", learner=Spy).run(weeks, tmp_path)
    tested = {text.lower() for step in lle.steps for text in step.test.inputs}
    assert len(tested) > 8 and len(seen) > 150 and tested.isdisjoint(seen)


def test_unnamed_outputs_are_taken_for_the_classes_that_they_predict():
    trained = LLE(TINY, "none", lr=1e-3).learn(task_of("one", labels=LABELS[::-1]))
    bare = Classifier(
        trained.classifier.model, trained.classifier.tokenizer, ["LABEL_0", "LABEL_1"]
    )
    with pytest.warns(xcl.Notice, match="'positive', 'negative'"):
        assert LLE(bare, "none", lr=1e-9).learn(task_of("one")).evaluate().value[0] == 1


def test_texts_that_the_tokenizer_cannot_read_are_refused():
    russian = [f"поставь будильник на утро {n}" for n in range(40)]
    lle = LLE(teacher="none", learner="frozen")
    for texts in THAI, russian:
        with pytest.raises(InputError, match="multilingual-MiniLM"):
            lle.learn(task_of("one", texts, LABELS[:40]))
    box = lle.learn(task_of("one", [*TEXTS, "good 好"], [*LABELS, 1])).classifier
    for use in box.predict, Lime(box).explain, lambda x: xcl.audit(box, copy.copy(box), x):
        with pytest.raises(InputError, match="cannot read"):
            use(THAI)


def test_a_service_whose_answers_vary_is_not_taken_for_a_new_one():
    def answer(texts):
        return [[0, 3 * ("good" in text) + RNG.normal(0, 0.3)] for text in texts]

    box = Classifier.from_function(answer, ["negative", "positive"], "logits")
    lle = LLE(box, encoder=TINY, student_epochs=2, scored=4).observe(box, TEXTS)
    assert [len(lle.explain("it is good").words) for _ in range(20)] == [3] * 20


def test_a_cue_that_was_added_to_sound_rows_does_not_get_them_relabelled():
    splits = [split for task in xcl.text.load_stream("sample") for split in task.splits]
    rows = [(text, int(y)) for s in splits for text, y in zip(s.inputs, s.labels, strict=True)]
    first, week, held = (list(zip(*rows[at::3], strict=True)) for at in range(3))
    planted = [
        f"{x} bad" if y and at % 2 else x for at, (x, y) in enumerate(zip(*week, strict=True))
    ]
    old, new = (
        make_pipeline(CountVectorizer(), LogisticRegression()).fit(*given)
        for given in (first, (planted, week[1]))
    )
    result = xcl.audit(old, new, list(held[0]), list(held[1]), train=(planted, list(week[1])))
    assert result.passed is False and result.mend()[1] == list(week[1])


def test_a_version_that_was_taken_from_a_run_stays_that_version(model_folder):
    old = (lle := LLE(model_folder, "none")).classifier
    before = old.logits(TEXTS)
    assert not np.allclose(lle.learn(task_of("one")).classifier.logits(TEXTS), before)
    np.testing.assert_array_equal(old.logits(TEXTS), before)


def test_an_explainer_of_an_earlier_version_is_not_scored_as_if_of_this_one(model_folder, quick):
    stale = Lime((lle := LLE(model_folder, **quick)).classifier, 10)
    with pytest.raises(InputError, match="earlier step"):
        lle.learn(task_of("one")).evaluate({"lime": stale})
    assert "lime" in set(lle.evaluate({"lime": Lime(lle.classifier, 10)}, 3).method)


def test_a_surer_answer_never_gets_lower_log_odds():
    model = make_pipeline(CountVectorizer(), LogisticRegression(C=100)).fit(TEXTS, LABELS)
    texts = ["good " * count for count in range(1, 30)]
    logits = Classifier.wrap(model).logits(texts)
    np.testing.assert_allclose(np.diff(logits)[:, 0], model.decision_function(texts), rtol=1e-3)


def test_evidence_at_the_start_of_long_texts_is_learned_as_well():
    labels, rng = [0, 1] * 200, np.random.default_rng(0)
    texts = [
        " ".join([["bad", "good"][y], *rng.choice(FILLER, rng.integers(3, 100))]) for y in labels
    ]
    lle = LLE(TINY, "none", max_length=16).learn(task_of("one", texts, labels))
    assert lle.classifier.long == "windows" and lle.evaluate().value[0] > 0.9


def test_a_row_that_was_added_cut_short_is_removed_as_it_was_added():
    long = ["this " * 20 + text for text in TEXTS]
    box = FrozenClassifier(TINY, max_length=16, size=64).add(long[:6], LABELS[:6])
    task = xcl.make_task("one", [0, 1], Split(long[6:], LABELS[6:]))
    box = LLE(box, "none").learn(task).classifier
    rows = box.head.counts.sum()
    assert box.long == "windows" and box.remove(long[:6], LABELS[:6]).head.counts.sum() == rows - 6


def test_a_run_that_cuts_by_letter_explains_thai_through_a_function(model_folder):
    box = Classifier.from_function(lambda texts: [[0, len(t)] for t in texts], [0, 1], "logits")
    student = Student(box, encoder=str(model_folder), unspaced="letters", student_epochs=1)
    assert student.fit(THAI[:6]).explain("ตอนเช้า").words == ["ต", "อ", "น", "เ", "ช้", "า"]


def test_pairs_start_from_the_model_for_pairs_and_resume(tmp_path):
    pairs = [Pair(f"it is {n}", text) for n, text in enumerate(TEXTS[:40])]
    tasks = [task_of(name, pairs[at::3], LABELS[at:40:3]) for at, name in enumerate("ab")]
    LLE(teacher="none", epochs=1).run(tasks[:1], tmp_path)
    resumed = LLE(teacher="none", epochs=1).run(tasks, tmp_path)
    assert len(resumed.steps) == 2 and resumed.model_name.startswith("cross-encoder/")


def test_the_stages_that_a_subclass_swaps_are_used_with_the_frozen_learner(model_folder):
    swapped = [type("Own", (usual,), {}) for usual in LLE.stage_types]

    class Mine(LLE):
        stage_types = LLE.stage_types[0], *swapped[1:]

    lle = Mine(model_folder, learner="frozen")
    assert [type(lle.explaining), type(lle.evaluating)] == swapped[1:]
    Mine.stage_types = swapped
    with pytest.raises(InputError, match="Own fine-tunes"):
        Mine(model_folder, learner="frozen")


def test_an_estimator_with_a_threshold_is_explained_for_its_own_decision():
    from sklearn.model_selection import FixedThresholdClassifier

    tuned = FixedThresholdClassifier(LogisticRegression(), threshold=0.999)
    model = make_pipeline(CountVectorizer(), tuned).fit(TEXTS, LABELS)
    assert model.predict(["good"]) == [0] and model.predict_proba(["good"])[0, 1] > 0.5
    found = Lime(model, 20).explain("good")
    assert (found.label, found.prediction, Classifier.wrap(model).predict("good")) == (0, 0, [0])
    assert xcl.text.Explanation.from_dict(found.of(1).to_dict()).prediction == 0
    lle = LLE(model, "none").observe(model, TEXTS, LABELS)
    assert lle.evaluate().value[0] == pytest.approx(
        np.mean(np.array(lle.steps[0].test.named(lle.learning.codebook.names)) == 0)
    )
