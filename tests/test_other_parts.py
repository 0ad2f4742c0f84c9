"""The explainers serve an input that is no text: the quarters of a picture."""

import numpy as np
import pytest
import torch

import xcl
from xcl.explain import Attribution, BlackBox, Lime, Student, compare, faithfulness

CORNERS = {"top left": (0, 0), "top right": (0, 2), "low left": (2, 0), "low right": (2, 2)}


class Quarters:
    nouns, result = ("picture", "patch"), Attribution

    def is_one(self, given):
        return np.ndim(given) == 2

    def check(self, given):
        return list(np.reshape(given, (-1, 4, 4)))

    def length(self, input):
        return input.size

    def cut(self, input):
        return list(CORNERS.values())

    def names(self, input, spans):
        return list(CORNERS)

    def remove(self, input, spans, masks, filler):
        return (input * np.kron(mask.reshape(2, 2), np.ones((2, 2))) for mask in masks)


def means(picture):
    return picture.reshape(2, 2, 2, 2).mean((1, 3)).ravel()


class Brightness(BlackBox):
    """Its log-odds are a weighted sum of the quarters' means."""

    parts, classes, device = Quarters(), ("dark", "bright"), torch.device("cpu")

    def __init__(self, weights):
        self.weights = np.array(weights)

    def logits(self, inputs, masked=False):
        return np.array([[0, means(picture) @ self.weights] for picture in inputs])

    def read_states(self, inputs):
        readings = self.read(inputs)
        for reading in readings:
            depth = np.c_[np.diag(means(reading.input)), np.eye(4)]
            reading.states = torch.tensor(np.tile(depth, 4)).float()
        return readings


PICTURES = np.random.default_rng(0).random((200, 4, 4))


def test_lime_faithfulness_and_compare():
    box = Brightness([4, 0, -2, 0])
    found = Lime(box).explain(PICTURES[:20], "bright")
    truth = np.array([means(picture) * box.weights for picture in PICTURES[:20]])
    np.testing.assert_allclose([e.scores for e in found], truth, atol=0.05)
    assert faithfulness(box, found) == pytest.approx(truth[:, 0])
    later = Lime(Brightness([4, 0, -2, 3])).explain(PICTURES[:20])
    assert compare(found, later).leading().word.tolist() == ["low right"]


def test_the_student():
    box = Brightness([4, 0, -2, 0])
    student = Student(box, width=32, student_lr=1e-2).fit(PICTURES[1:])
    truth = means(PICTURES[0]) * box.weights
    assert student.explain(PICTURES[0], "bright").scores == pytest.approx(truth, abs=0.3)
    with pytest.raises(xcl.InputError, match="3 or more different pictures"):
        student.fit(PICTURES[:2])
