"""The text half on a GPU gives the CPU's results. What can be caught without one, is."""

import numpy as np
import pytest
import torch

import xcl
from xcl.core.tasks import Split, rng_for
from xcl.explain.networks import Batch, Head
from xcl.explain.tagger import Tagger
from xcl.explain.teachers import Lesson
from xcl.text import LLE, LRP, Classifier, Lime, Student
from xcl.text.finetune import finetune

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def scores(explainer, texts):
    return np.concatenate([explanation.scores for explanation in explainer.explain(texts)])


@needs_gpu
@pytest.mark.parametrize("make", [LRP, lambda clf: Lime(clf, 50)])
def test_explanations_equal_the_cpus(make, model_folder, sentences):
    cpu, gpu = (Classifier.from_pretrained(model_folder, device=d) for d in ("cpu", "cuda"))
    texts = sentences[:20]
    np.testing.assert_allclose(scores(make(gpu), texts), scores(make(cpu), texts), atol=1e-3)


@needs_gpu
@pytest.mark.parametrize("network", ["head", "tagger"])
def test_a_run_from_the_gpu_explains_alike_on_the_cpu(
    network, model_folder, stream, quick, tmp_path
):
    lle = LLE(model_folder, device="cuda", network=network, **quick).run(stream, tmp_path / "run")
    texts = stream[0].test.inputs
    again = xcl.load(tmp_path / "run", "cpu")
    np.testing.assert_allclose(scores(again, texts), scores(lle, texts), atol=1e-3)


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
