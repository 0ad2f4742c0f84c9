"""Life in a service: threads, pickles, a function that is paid for, and a disk that fills."""

import errno
import io
import pickle
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import xcl
from xcl.explain.student import lesson_set
from xcl.text import LLE, LRP, Classifier, FrozenClassifier, Gates, Lime, Pair, Student

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")

QUICK = {"samples": 6, "student_epochs": 4, "width": 16}
HUGE = "word " * 80_000


@pytest.fixture(scope="module")
def texts(sentences):
    return [text for text in sentences if len(text) < 60][:40]


def scores(explainer, texts):
    return np.concatenate([found.scores for found in explainer.explain(texts)])


class Service:
    """Counts the texts that it is paid for, and fails once when it has passed `limit` of them."""

    def __init__(self, limit=None, fault=None):
        self.paid, self.limit, self.fault = [], limit, fault
        self.box = Classifier.from_function(self, ["no", "yes"], "logits", batch_size=8)

    def __call__(self, texts):
        rows = np.array([[0.0, text.count("e")] for text in texts])
        if self.limit and len(self.paid) > self.limit:
            self.limit, self.failed_on = None, texts[0]
            if self.fault is TimeoutError:
                raise TimeoutError
            rows[0] = np.nan
        self.paid += texts
        return rows


@pytest.mark.parametrize("fault", [TimeoutError, xcl.InputError])
@pytest.mark.parametrize("how", ["fit", "observe"])
def test_a_second_try_pays_only_for_the_rest(how, fault, texts, model_folder):
    def teacher_of(service):
        options = QUICK | {"encoder": str(model_folder)}
        if how == "fit":
            student = Student(service.box, **options)
            return lambda: student.fit(texts)
        lle = LLE(service.box, scored=4, **options)
        return lambda: lle.observe(service.box, texts)

    steady = Service()
    expected, cost = teacher_of(steady)(), len(steady.paid)
    teach = teacher_of(shaky := Service(0.9 * cost, fault))
    with pytest.raises(fault) as error:
        teach()
    assert error.match(re.escape(repr(shaky.failed_on)))
    taught = teach()
    # Eight are asked again, to see that the service is the same, and so is the NaN.
    assert len(shaky.paid) == cost + 8 + (fault is xcl.InputError)
    assert scores(taught, texts).tolist() == scores(expected, texts).tolist()
    assert shaky.paid[-len(texts) :] == texts  # nothing is kept once the teaching has ended


def test_a_huge_text_is_decided_on_before_any_call(texts, model_folder, clf):
    service = Service()
    with pytest.raises(xcl.InputError, match="80,000 words"):
        Lime(service.box, 100).explain([*texts * 2, HUGE])
    assert not service.paid
    lle = LLE(service.box, encoder=str(model_folder), **QUICK)
    with pytest.warns(xcl.Notice, match="left out"):
        lle.observe(service.box, [*texts[:10], *(f"{i} {HUGE[:30_000]}" for i in range(20))])
    assert max(map(len, service.paid)) < 60
    assert Lime(clf, 4).explain(HUGE).unread > 79_000  # a model with a window reads its start


def test_a_student_and_its_model_can_be_pickled(clf, texts):
    student = Student(clf, **QUICK).fit(texts)
    expected = scores(student, texts)
    torch.save(clf.model, io.BytesIO())
    assert scores(pickle.loads(pickle.dumps(student)), texts).tolist() == expected.tolist()

    # The user's own calls and xcl's each get one state for each layer.
    inputs = clf.tokenizer("good", return_tensors="pt").to(clf.device)
    for _ in range(2):
        assert len(clf.model(**inputs, output_hidden_states=True).hidden_states) == 3
        assert scores(student, texts).tolist() == expected.tolist()

    svm = make_pipeline(CountVectorizer(), LinearSVC()).fit(texts, ["e " in t for t in texts])
    direct = Student(svm, direct="always").fit(texts)
    assert (scores(pickle.loads(pickle.dumps(direct)), texts) == scores(direct, texts)).all()


@pytest.fixture(params=["pairs", "labels", "prompt", "frozen"])
def other_kind(request, tiny, model_folder, writer, texts):
    """Explainers of a model that is no plain classifier, and inputs for them."""
    box = {
        "pairs": lambda: Classifier.wrap(tiny(num_labels=1)),
        "labels": lambda: Classifier.from_pretrained(tiny(num_labels=3), multi_label=True),
        "prompt": lambda: Classifier.from_prompt(writer("gpt2"), "{text}:", ["good", "not good"]),
        "frozen": lambda: FrozenClassifier(model_folder, size=64).add(texts[:8], [*"ab"] * 4),
    }[request.param]()
    inputs = list(map(Pair, texts, texts[::-1])) if request.param == "pairs" else texts
    gates = [] if request.param == "prompt" else [Gates(box)]
    return [Student(box, **QUICK).fit(inputs), Lime(box, 6), *gates], inputs[:4]


def test_any_kind_of_model_serves_threads_and_can_be_pickled(other_kind):
    explainers, inputs = other_kind
    assert_threads_agree([(explainer, one) for one in inputs for explainer in explainers])
    for explainer in explainers:
        again = pickle.loads(pickle.dumps(explainer))
        assert scores(again, inputs).tolist() == scores(explainer, inputs).tolist()


def test_four_threads_get_the_answers_of_one(clf, texts):
    student = Student(clf, **QUICK).fit(texts)
    clf.model.train()
    explainers = [student, Lime(clf, 6, removal="mask"), LRP(clf), Gates(clf)]
    assert_threads_agree([(one, f"{text} </s>") for text in texts[:12] for one in explainers])
    assert all(layer.training for layer in clf.model.modules())


def assert_threads_agree(jobs):
    """Each job is an explainer and an input."""

    def work(job):
        return job[0].explain(job[1]).scores.tolist()

    expected, state, usual = list(map(work, jobs)), torch.get_rng_state(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, jobs)) == expected
    finally:
        sys.setswitchinterval(usual)
    assert torch.equal(torch.get_rng_state(), state)


def test_lrp_works_on_frozen_weights_in_inference_mode(clf, texts):
    expected = scores(LRP(clf), texts[:3])
    clf.model.requires_grad_(False)
    with torch.inference_mode():
        assert scores(LRP(clf), texts[:3]).tolist() == expected.tolist()


def test_the_temporary_file_is_bounded_and_a_full_disk_is_named(clf, texts, monkeypatch):
    class Disk(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > 10_000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    expected = scores(Student(clf, **QUICK).fit(texts), texts)
    monkeypatch.setattr(lesson_set, "TemporaryFile", Disk)
    with pytest.raises(OSError, match="TMPDIR") as error:
        Student(clf, **QUICK).fit(texts)
    assert tempfile.gettempdir() in str(error.value)
    monkeypatch.setattr(lesson_set.LessonSet, "most_bytes", 10_000)
    found = scores(Student(clf, **QUICK).fit(texts), texts)
    np.testing.assert_allclose(found, expected, atol=1e-3)
