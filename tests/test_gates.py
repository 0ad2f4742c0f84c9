"""Gates on every kind of Transformer, and the student that they teach."""

import numpy as np
import pytest
import torch

import xcl
from xcl.explain.student.teachers import Gradients, Perturbations
from xcl.text import LLE, Classifier, FrozenClassifier, Gates, Pair, Student

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")

TEXTS = ["the phone is good", "", "not a good case at all, and the battery died", "Great"]
BART = {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 8}
BART |= {"decoder_ffn_dim": 8, "init_std": 0.3}


@pytest.fixture
def make(tiny, writer, sentences):
    def box(kind):
        if kind.startswith("prompt"):
            return Classifier.from_prompt(writer(kind[7:]), "{text}:", ["good", "not good"])
        if kind == "frozen":
            return FrozenClassifier(tiny(), size=64).add(sentences[:30], [0, 1, 2] * 10)
        if kind == "windows":
            return Classifier.from_pretrained(tiny(), max_length=6, long="windows")
        if kind in ("labels", "number"):
            folder = tiny(num_labels=4 if kind == "labels" else 1)
            return Classifier.from_pretrained(folder, multi_label=kind == "labels")
        options = {"bart": BART, "llama": {"num_key_value_heads": 1}}.get(kind, {})
        return Classifier.from_pretrained(tiny(kind, **options))

    return box


KINDS = "bert distilbert roberta deberta-v2 gpt2 llama bart labels number windows frozen"
KINDS = [*KINDS.split(), "prompt-gpt2", "prompt-t5"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_text_scores_the_same_in_any_batch(kind, make):
    gates = Gates(box := make(kind))
    before = box.logits(TEXTS)
    for text, together in zip(TEXTS, gates.explain(TEXTS), strict=True):
        assert together.scores.any() == bool(text)
        np.testing.assert_allclose(together.scores, gates.explain(text).scores, 0.02, 1e-4)
    assert (box.logits(TEXTS) == before).all()
    assert not any(layer._forward_hooks for layer in box.model.modules())


@pytest.mark.parametrize("kind", ["bert", "labels", "frozen", "windows"])
def test_the_gradient_is_the_slope_of_the_answer(kind, make):
    box, text = make(kind), "the phone is very good"
    [reading], windows = box.read([text]), box.windows([text])
    (start, end), label = reading.spans[1], reading.likeliest(1)
    gradient = box.gate_gradient([reading], torch.tensor([label]))(torch.ones(1, 5), steady=False)

    def answer(log_gate):
        rows = []
        for window in windows:
            inside = torch.tensor([[a < end and b > start for a, b in window.offsets]])
            rows.append(box.run_gated([window], log_gate * inside, False)[0].detach().numpy())
        return box.output_kind.link(np.mean(rows, axis=0, dtype=float), label).item()

    box.model.eval()
    slope = (answer(0.02) - answer(-0.02)) / 0.04
    assert gradient[0, 1, 0].item() == pytest.approx(slope, rel=0.02, abs=1e-4)


def test_both_texts_of_a_pair_get_scores_and_unread_words_none(tiny):
    box = Classifier.from_pretrained(tiny(), max_length=16)
    pair, cut = Gates(box).explain([Pair("is it good", "not at all"), "it is " * 20])
    assert pair.scores.all() and cut.unread and not cut.scores[-cut.unread :].any()


def test_a_model_in_training_stays_so_and_keeps_its_gradients(clf):
    clf.model.train()
    clf.forward(clf.windows(TEXTS)).logits.sum().backward()
    before = [weight.grad.clone() for weight in clf.model.parameters()]
    first, second = (Gates(clf).explain(TEXTS[0]).scores for _ in range(2))
    assert clf.model.training and (first == second).all()
    assert all(map(torch.equal, before, (weight.grad for weight in clf.model.parameters())))


def test_gates_agree_across_devices(model_folder, device):
    cpu, gpu = (Classifier.from_pretrained(model_folder, device=d) for d in ("cpu", None))
    for here, there in zip(Gates(cpu).explain(TEXTS), Gates(gpu).explain(TEXTS), strict=True):
        np.testing.assert_allclose(here.scores, there.scores, atol=1e-3)
    assert Student(gpu, "gates", student_epochs=1).fit(TEXTS).explain(TEXTS[0]).scores.all()


def test_settings_that_only_masks_have_are_refused(clf):
    with pytest.raises(xcl.InputError, match="Gates draw no masks"):
        Student(clf, "gates", samples=10)


@pytest.mark.parametrize(
    ("kind", "settings", "teacher"),
    [
        ("bert", {}, Gradients),
        ("labels", {}, Gradients),
        ("bert", {"samples": 9}, Perturbations),
        ("bert", {"removal": "mask"}, Perturbations),
        ("gpt2", {}, Perturbations),
        ("fnet", {}, Perturbations),
        ("prompt-t5", {}, Perturbations),
    ],
)
def test_the_default_teacher_uses_gradients_where_they_suit(kind, settings, teacher, make):
    assert type(Student(make(kind), **settings).make_teacher()) is teacher


def test_a_model_with_no_backward_pass_is_taught_by_masks(clf):
    clf.model.classifier.register_forward_hook(lambda _, __, logits: logits.detach())
    assert type(Student(clf).make_teacher()) is Perturbations


@pytest.mark.parametrize("teacher", ["auto", "gates", "lime"])
def test_a_budget_caps_the_passes_of_the_model(teacher, clf, sentences):
    rows = []

    def count(layer, inputs, logits):
        rows.append(len(logits))
        if logits.requires_grad:
            logits.register_hook(lambda gradient: rows.append(len(gradient)))

    clf.model.classifier.register_forward_hook(count)
    Student(clf, teacher, budget=300, student_epochs=2).fit(sentences)
    assert 150 < sum(rows) <= 300


def texts_taught(student, texts, monkeypatch):
    asked, teach = [], Gradients._lessons

    def recording(self, readings, score):
        asked.extend(reading.input for reading in readings)
        return teach(self, readings, score)

    with monkeypatch.context() as patch:
        patch.setattr(Gradients, "_lessons", recording)
        student.fit(texts)
    return set(asked)


def test_only_a_new_student_of_few_texts_gets_spliced_ones(clf, sentences, monkeypatch):
    student, given = Student(clf, student_epochs=1), set(sentences[:20])
    assert len(texts_taught(student, given, monkeypatch) - given) > 60
    assert student.taught == 16 and set(student.held_out) < given
    assert texts_taught(student, given, monkeypatch) < given
    for choice in {"teacher": "gates"}, {"budget": 5000}:
        assert texts_taught(Student(clf, student_epochs=1, **choice), given, monkeypatch) < given


def test_a_run_taught_by_masks_goes_on_so_under_the_default(model_folder, stream, quick, tmp_path):
    settings = {**quick, "samples": None}
    LLE(model_folder, "lime", **settings).run(stream[:1], tmp_path)
    resumed = LLE(model_folder, **settings).run(stream[:2], tmp_path)
    assert type(resumed.student.make_teacher()) is Perturbations
    with pytest.raises(xcl.InputError, match="teacher was 'lime'"):
        LLE(model_folder, "gates", **settings).run(stream, tmp_path)
