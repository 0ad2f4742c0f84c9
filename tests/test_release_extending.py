"""Code that extends release 0.1.0 through its modules' names, as it was written then."""

import numpy as np
import pytest
import torch

from xcl import Split, Task
from xcl.core.driver import Loop, Stepper
from xcl.core.runs import Run
from xcl.core.scores import Score
from xcl.text import Lime, Student, faithfulness
from xcl.text.blackbox import BlackBox, Reading, log_odds
from xcl.text.explanation import WordScorer
from xcl.text.networks import Tagger
from xcl.text.replay import Workbook, examine, mean_loss, set_exercises, train_student
from xcl.text.teachers import Lesson, Perturbations
from xcl.text.words import split_words, word_spans
from xcl.vision import FineTune, icl
from xcl.vision.heads import Heads
from xcl.vision.learners import Trainer

WEIGHTS = {"good": 2.0, "bad": -3.0}
TEXTS = [
    f"{a} {b} {c}" for a in ("a", "the", "one") for b in WEIGHTS for c in ("film", "case", "soup")
]


class Lexicon(BlackBox):
    classes, device = ["no", "yes"], torch.device("cpu")

    def logits(self, texts, masked=False):
        return np.array(
            [[0, sum(WEIGHTS.get(w, 0) for w in text.split())] for text in texts], float
        )


class WordLength(WordScorer):
    def score(self, readings, classes):
        return [
            np.outer([len(reading.text[a:b]) for a, b in reading.spans], np.ones(len(kept)))
            for reading, kept in zip(readings, classes, strict=True)
        ]


class Oracle:
    def teach(self, readings):
        return [
            Lesson(
                text=reading.text,
                classes=["yes"],
                target=np.array([[WEIGHTS.get(word, 0.0)] for word in split_words(reading.text)]),
            )
            for reading in readings
        ]


class Majority(Stepper):
    """Predicts the commonest label so far."""

    counts, fail = (0, 0), False

    def _learn(self, task):
        self.counts = (self.counts + np.bincount(task.train.labels, minlength=2)).tolist()
        return task.test

    def _measure(self):
        if self.fail:
            raise KeyboardInterrupt
        guess = np.argmax(self.counts)
        return [
            Score(s.name, "majority", "accuracy", s.test.labels == guess) for s in self.steps
        ], {}

    def state_dict(self):
        return {"counts": self.counts}

    def load_state_dict(self, state):
        self.counts = state["counts"]


class StoredMajority(Majority, Loop):
    kind = "majority"

    def describe(self):
        return {"rule": "majority"}


def task(name, labels):
    test = Split(list("wxyz"), [0, 1, 1, 1])
    return Task(name, Split(list("abcde")[: len(labels)], labels), test, test, ["no", "yes"])


TASKS = [task("first", [0, 0, 1]), task("second", [1, 1, 1, 1])]


def test_a_stepper_learns_and_rolls_back():
    stepper = Majority().learn(TASKS[0])
    stepper.fail = True
    with pytest.raises(KeyboardInterrupt):
        stepper.learn(TASKS[1])
    assert (stepper.counts, len(stepper.steps)) == ([2, 1], 1)


def test_a_loop_saves_and_resumes(tmp_path):
    StoredMajority().run(TASKS[:1], tmp_path / "run")
    loop = StoredMajority().run(TASKS, tmp_path / "run")
    assert loop.counts == [2, 5]
    assert loop.history.query("metric == 'accuracy'").value.tolist() == [0.25, 0.75, 0.75]
    assert Run(tmp_path / "run").settings == {"rule": "majority", "seed": 0}


def test_a_black_box_is_perturbed_and_explained():
    text, model = "good not bad", Lexicon()
    reading = Reading(text=text, spans=word_spans(text), size=3, logits=model.logits([text])[0])
    assert (reading.text, reading.likeliest()) == (text, [0, 1])
    assert log_odds(reading.logits, [1]) == pytest.approx([-1])
    with model.roughly():
        [values] = model.perturb([(reading, np.eye(3, dtype=bool), [1])])
    assert values[:, 0] == pytest.approx([2, 0, -3])
    assert Lime(model, 2000).explain(text, "yes").scores == pytest.approx([2, 0, -3], abs=0.05)


def test_a_word_scorer_explains_and_is_measured():
    explanation = WordLength(Lexicon()).explain("a good day")
    assert (explanation.label, explanation.scores.tolist()) == ("yes", [1, 4, 3])
    assert faithfulness(Lexicon(), explanation, k=1) == pytest.approx([2])


def test_a_teacher_needs_only_teach():
    settings = {"network": "tagger", "width": 8, "student_lr": 0.05, "student_epochs": 60}
    student = Student(Lexicon(), Oracle(), **settings).fit(TEXTS)
    assert student.explain("a good film", "yes").scores == pytest.approx([0, 1, 0], abs=0.2)
    assert student.explain("a bad film", "yes").scores == pytest.approx([0, -1, 0], abs=0.2)


def test_a_workbook_trains_a_network():
    torch.manual_seed(0)
    network, model = Tagger(False, width=8, layers=1), Lexicon()
    network.set_classes(model.classes)
    with Workbook(network) as book:
        exercises = set_exercises(book, TEXTS, model.read, Oracle())
        assert [e.reading.text for e in exercises] == [e.lesson.text for e in exercises] == TEXTS
        train_student(book, exercises, [], [], np.random.default_rng(0), epochs=60, lr=0.05)
        assert mean_loss(book, exercises) < 0.1

        teacher = Perturbations(model, samples=9)
        [exercise] = set_exercises(book, TEXTS[:1], model.read, teacher)
        first_round = len(exercise.lesson.design)
        examine(book, [exercise], teacher, 1)
        lesson = exercise.lesson
        assert len(lesson.design) > first_round
        assert lesson.design @ [0, 2, 0] == pytest.approx(lesson.target[:, 0])


def image_tasks():
    """Two tasks, in each of which class 1 is the brighter."""
    images = np.float32([0.1, 0.9] * 6)[:, None, None, None] * np.ones((1, 1, 6, 6), np.float32)
    split = Split(images, [0, 1] * 6)
    return [Task(name, split, split, split, [f"dark {name}", f"bright {name}"]) for name in "ab"]


class Brightness:
    def __init__(self, model, reference):
        pass

    def explain(self, images, labels):
        return images.mean(1)


class ByHand(icl.ICL):
    def _learn(self, task):
        test, self.summary = icl.learn_task(self, task)
        return test

    def _measure(self):
        scores, probes = icl.measure(self)
        return scores, {**self.summary, "tasks": probes}

    def describe(self):
        return icl.settings_of(self)


def test_the_functions_of_an_image_loop(tmp_path):
    learner = FineTune(hidden=(16,), epochs=100, lr=0.02, device="cpu")
    loop = ByHand(learner, None, Brightness, patch=4).run(image_tasks()[:1], tmp_path / "run")
    pixels = image_tasks()[0].test.inputs[:2]
    assert isinstance(loop.learner, Trainer) and isinstance(learner.network, Heads)
    assert loop.evaluate().query("metric == 'accuracy'").value.tolist() == [1]
    assert loop.summary["class_maps"].mean((1, 2)) == pytest.approx([0.1, 0.9], abs=0.01)
    assert loop.tasks[0].evidence == pytest.approx(0.5, abs=0.01)
    assert icl.view_of(loop, icl.task_number(loop, "a")).classes == loop.catalogue.heads[0]
    found = icl.explain_pixels(icl.explainer_of(loop, 0), pixels, None)
    assert found.labels.tolist() == ["dark a", "bright a"]
    assert icl.probe_task(loop, 0, np.array([True, False]))["right"].tolist() == [True, False]
    stored = icl.stored_arguments(Run(tmp_path / "run"), "cpu", None, Brightness)
    assert (stored["patch"], stored["learner"].epochs) == (4, 100)


def test_an_image_loop_follows_its_attributes():
    first, second = image_tasks()
    loop = icl.ICL(FineTune(hidden=(4,), epochs=1), attention=None)
    loop.saliency, loop.settings = Brightness, icl.ICLSettings(probe_images=3)
    loop.learn(first)
    loop.attention = "flat"
    loop.learn(second)
    assert (loop.method, loop.describe()["own_code"]) == ("finetune+flat", ["saliency"])
    assert [task.attention is None for task in loop.tasks] == [True, False]
    assert len(loop.steps[1].probes["tasks"][0]["maps"]) == 3
