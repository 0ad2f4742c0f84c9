"""The text half on a GPU gives the CPU's results. What can be caught without one, is."""

import warnings
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import xcl
from xcl.core.tasks import Split, rng_for
from xcl.explain.student.networks import Batch, Head
from xcl.explain.student.tagger import Tagger
from xcl.explain.student.teachers import Lesson
from xcl.text import LLE, LRP, Classifier, FrozenClassifier, Lime, Pair, Student
from xcl.text.models.finetune import finetune

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")


def scores(explainer, texts):
    return np.concatenate([explanation.scores for explanation in explainer.explain(texts)])


@pytest.fixture(scope="module")
def texts(sentences):
    return [text for text in sentences if len(text) < 40][:12]


@pytest.mark.parametrize("make", [LRP, lambda clf: Lime(clf, 50)])
def test_explanations_equal_the_cpus(make, model_folder, texts, device):
    cpu, gpu = (Classifier.from_pretrained(model_folder, device=d) for d in ("cpu", None))
    assert gpu.device.type == device.type
    np.testing.assert_allclose(scores(make(gpu), texts), scores(make(cpu), texts), atol=1e-3)


@pytest.mark.parametrize(
    "settings", [{}, {"network": "tagger", "layers": 1}, {"learner": "frozen"}], ids=str
)
def test_a_run_from_the_gpu_explains_alike_on_the_cpu(
    settings, model_folder, stream, quick, texts, device, tmp_path
):
    frozen = "learner" in settings
    start = FrozenClassifier(model_folder, size=256) if frozen else model_folder
    lle = LLE(start, **settings, **quick).run(stream[:2], tmp_path)
    assert lle.classifier.device.type == device.type
    for again in (xcl.load(tmp_path, "cpu"), xcl.load(tmp_path)):
        np.testing.assert_allclose(scores(again, texts), scores(lle, texts), atol=1e-3)


@pytest.mark.parametrize("kind", ["labels", "reranker", "gpt2", "t5"])
def test_any_model_teaches_a_student_on_either_device(kind, tiny, writer, texts, device):
    def box(where):
        if kind in ("gpt2", "t5"):
            return Classifier.from_prompt(folder, "{text}:", ["good", "not good"], device=where)
        return Classifier.from_pretrained(folder, device=where, multi_label=kind == "labels")

    sizes = {"labels": 3, "reranker": 1}
    folder = tiny(num_labels=sizes[kind]) if kind in sizes else writer(kind)
    inputs = list(map(Pair, texts, texts[::-1])) if kind == "reranker" else texts
    there = box(None)
    np.testing.assert_allclose(there.logits(inputs), box("cpu").logits(inputs), atol=1e-3)
    for where in (None, "cpu"):
        student = Student(there, samples=3, student_epochs=1, width=16, device=where).fit(inputs)
        assert 0 < np.abs(scores(student, inputs)).max() < 50


def with_room_for(most, classifier):
    def check(model, args, kwargs):
        if len(kwargs["input_ids"]) > most:
            raise torch.OutOfMemoryError

    classifier.model.register_forward_pre_hook(check, with_kwargs=True)
    return classifier


def test_batches_halve_when_memory_runs_out(clf, sentences):
    texts, student = sentences[:20], Student(clf, samples=3, student_epochs=1).fit(sentences[:30])
    explainers = [student, LRP(clf), Lime(clf, 8)]
    before = [scores(explainer, texts[:6]) for explainer in explainers]
    with_room_for(2, clf)
    for explainer, expected in zip(explainers, before, strict=True):
        np.testing.assert_allclose(scores(explainer, texts[:6]), expected, atol=1e-3)
    with pytest.raises(xcl.InputError, match="out of memory"):
        with_room_for(0, clf).predict(texts)


def test_fine_tuning_in_halves_learns_the_same(tiny, stream):
    folder, train = tiny(hidden_dropout_prob=0, attention_probs_dropout_prob=0), stream[0].train
    whole, halved = (Classifier.from_pretrained(folder, device="cpu") for _ in range(2))
    for classifier in (whole, with_room_for(3, halved)):
        finetune(classifier, train, Split([], []), rng_for(0), epochs=2)
    np.testing.assert_allclose(halved.logits(train.inputs), whole.logits(train.inputs), atol=1e-3)


def test_teaching_works_under_bfloat16(clf, stream, quick, monkeypatch):
    monkeypatch.setattr(
        clf, "low_precision", lambda: torch.autocast(clf.device.type, torch.bfloat16)
    )
    lle = LLE(clf, **quick).learn(stream[0])
    assert np.isfinite(lle.evaluate().query("metric == 'faithfulness'").value).all()
    assert {weight.dtype for weight in clf.model.parameters()} == {torch.float32}


def test_the_students_make_no_tensor_on_another_device():
    # The meta device refuses to mix with the CPU, as a GPU does, and has no values to wait for.
    lesson = Lesson("", ["yes"], np.ones((5, 1)), np.ones((5, 3)))
    for network, words in [(Head(8), torch.ones(3, 8)), (Tagger(False, 8, 1), torch.arange(3))]:
        network.set_classes(["no", "yes"])
        batch = Batch.of([words], [np.zeros(2)], [[1]], torch.device("meta"))
        assert network.to("meta")(batch).shape == (1, 3, 1)
        if isinstance(network, Head):
            network.loss(batch, [lesson]).backward()


def test_a_users_rounding_of_products_changes_no_answer(tiny, sentences):
    box = Classifier.from_pretrained(tiny(hidden_size=128, intermediate_size=256))
    expected, seen = box.logits(sentences[:20]), set()
    box.model.register_forward_hook(lambda *_: seen.add(torch.backends.cuda.matmul.allow_tf32))
    torch.set_float32_matmul_precision("medium")
    try:
        assert (box.logits(sentences[:20]) == expected).all() and seen == {False}
    finally:
        torch.set_float32_matmul_precision("highest")


def test_bfloat16_does_without_cudnns_attention(clf, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    clf.device = torch.device("cuda")
    with warnings.catch_warnings(action="ignore"), clf.low_precision():
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_the_callback_refuses_a_sharded_model_in_every_process(texts, tmp_path):
    arguments, state = Mock(fsdp=["full_shard"]), Mock(is_world_process_zero=False)
    with pytest.raises(xcl.InputError, match="sharded"):
        xcl.ExplainCallback(texts, tmp_path).on_train_begin(arguments, state, None)
