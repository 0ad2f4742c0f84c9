"""A black box, a scorer and a teacher of one's own, each with the least that the docs ask for."""

import numpy as np
import pytest
import torch

from xcl.explain import Lesson
from xcl.text import Lime, Student, TextModel, WordScorer, faithfulness

WEIGHTS = {"good": 2.0, "bad": -3.0}
TEXTS = [
    f"{a} {b} {c}" for a in ("a", "the", "one") for b in WEIGHTS for c in ("film", "case", "soup")
]


class Lexicon(TextModel):
    classes, device = ["no", "yes"], torch.device("cpu")

    def logits(self, texts, masked=False):
        return np.array(
            [[0, sum(WEIGHTS.get(w, 0) for w in text.split())] for text in texts], float
        )


class WordLength(WordScorer):
    def score(self, readings, classes):
        return [
            np.outer([len(word) for word in reading.input.split()], np.ones(len(kept)))
            for reading, kept in zip(readings, classes, strict=True)
        ]


class Oracle:
    def teach(self, readings):
        return [
            Lesson(r.input, ["yes"], np.array([[WEIGHTS.get(w, 0.0)] for w in r.input.split()]))
            for r in readings
        ]


def test_a_black_box_needs_only_logits():
    explanation = Lime(Lexicon(), 2000).explain("good not bad", "yes")
    assert explanation.scores == pytest.approx([2, 0, -3], abs=0.05)


def test_a_word_scorer_explains_and_is_measured():
    explanation = WordLength(Lexicon()).explain("a good day")
    assert (explanation.label, explanation.scores.tolist()) == ("yes", [1, 4, 3])
    assert faithfulness(Lexicon(), explanation, k=1) == pytest.approx([2])


def test_a_teacher_needs_only_teach():
    settings = {"network": "tagger", "width": 8, "student_lr": 0.05, "student_epochs": 60}
    student = Student(Lexicon(), Oracle(), **settings).fit(TEXTS)
    assert student.explain("a good film", "yes").scores == pytest.approx([0, 1, 0], abs=0.2)
    assert student.explain("a bad film", "yes").scores == pytest.approx([0, -1, 0], abs=0.2)
