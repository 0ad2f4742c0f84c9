"""Classes that arrive task by task: the frozen learner, replay by class, and the notice."""

import json
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from transformers import AutoModel, AutoTokenizer

import xcl
from xcl.cli import main
from xcl.core.tasks import make_task
from xcl.explain.explainers.lime import lime_weights
from xcl.explain.student.teachers import Lesson
from xcl.text import LLE, Classifier, FrozenClassifier, Lime, TextLearning

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")

WORDS = ["phone", "food", "good", "bad", "great", "the"]


def topic_task(name, words, count=60):
    """Each text repeats the word that is its class."""
    texts = [f"a {word} {word} {word} {i}" for word in words for i in range(count)]
    return make_task(name, WORDS, xcl.Split(texts, np.repeat([*map(WORDS.index, words)], count)))


TASKS = [topic_task(f"task {i}", WORDS[2 * i : 2 * i + 2]) for i in range(3)]


@pytest.fixture(scope="module")
def encoder(tiny, tmp_path_factory):
    folder = tiny(hidden_size=32, initializer_range=0.05, hidden_dropout_prob=0)
    AutoModel.from_pretrained(folder).save_pretrained(bare := tmp_path_factory.mktemp("encoder"))
    AutoTokenizer.from_pretrained(folder).save_pretrained(bare)
    return bare


def small(encoder):
    return FrozenClassifier(encoder, size=256)


def learned(lle, tasks=TASKS):
    for task in tasks:
        lle.learn(task)
    return lle


def accuracies(lle):
    return lle.evaluate().query("metric == 'accuracy'").value.tolist()


def test_the_frozen_learner_equals_one_joint_fit_in_any_order(encoder):
    texts = [text for task in TASKS for text in task.train.inputs]
    joint = small(encoder).add(texts, [name for t in TASKS for name in t.train.named(WORDS)])
    new = [text for task in TASKS for text in task.test.inputs]
    for order in (TASKS, TASKS[::-1]):
        lle = learned(LLE(small(encoder), teacher="none"), order)
        columns = [lle.classifier.index_of(name) for name in joint.classes]
        found = lle.classifier.predict_proba(new)[:, columns]
        np.testing.assert_allclose(found, joint.predict_proba(new), atol=2e-3)
        assert accuracies(lle) == [1, 1, 1]


def count_rows(classifier):
    assert classifier.ignores_padding  # found out once, by passes that are not counted here
    rows = []
    classifier.model.register_forward_pre_hook(
        lambda _, args, named: rows.append(len(named["input_ids"])), with_kwargs=True
    )
    return rows


def test_without_a_student_each_text_is_encoded_once(encoder):
    lle = LLE(small(encoder), teacher="none")
    rows = count_rows(lle.classifier)
    learned(lle)
    assert sum(rows) == sum(len(task.train) + len(task.test) for task in TASKS)


def test_replay_marks_old_lessons_afresh_without_the_teacher(encoder, quick):
    lle = learned(LLE(small(encoder), **quick), TASKS[:2])
    rows, box = count_rows(lle.classifier), lle.classifier
    lessons = lle.explaining.to_replay(lle.memory.inputs)
    assert not rows and len(lessons) == len(lle.memory)
    for lesson in lessons[:10]:  # against the model itself, on the first round's masks
        masks = lle.explaining.copies[lesson.input].masks[:3]
        job = box.read([lesson.input])[0], masks, [*map(box.index_of, lesson.classes)]
        asked = Lesson.from_masks("", [], masks, *box.perturb([job]), lime_weights(masks))
        np.testing.assert_allclose(lesson.target[:3], asked.target, atol=0.03)


def test_a_frozen_run_is_explained_stored_and_resumed(encoder, quick, tmp_path):
    unbroken = learned(LLE(small(encoder), **quick))
    LLE(small(encoder), **quick).run(TASKS[:2], tmp_path / "run")
    repeated = LLE(small(encoder), **quick).run(TASKS, tmp_path / "run")
    for lle in (repeated, xcl.load(tmp_path / "run")):
        assert lle.explain("a food 7").to_dict() == unbroken.explain("a food 7").to_dict()
    xcl.check_explainer(repeated.student)
    assert Lime(tmp_path / "run", 20).explain("a food food food 7").label == "food"


def test_an_interrupted_frozen_step_leaves_no_trace(encoder, quick, monkeypatch):
    lle = LLE(small(encoder), **quick).learn(TASKS[0])
    before = lle.explain("a food 7").to_dict()
    monkeypatch.setattr(lle.evaluating, "measure", lambda steps: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        lle.learn(TASKS[1])
    assert lle.explain("a food 7").to_dict() == before and len(lle.explaining.copies) == 8


def test_fine_tuning_keeps_old_classes_and_says_when_it_does_not(encoder):
    settings = {"teacher": "none", "lr": 3e-3}
    with warnings.catch_warnings(action="error", category=xcl.Notice):
        lle = learned(LLE(encoder, **settings))
    assert accuracies(lle) == [1, 1, 1]
    assert sorted(Counter(lle.memory.labels).values())[:4] == [20] * 4  # beside the first 64

    forgetful = LLE(encoder, memory=0, **settings).learn(TASKS[0])
    said = "Class '(phone|food)' fell from 100% to 0%.* goes to '(good|bad)'.*--learner frozen"
    with pytest.warns(xcl.Notice, match=said):
        forgetful.learn(TASKS[1])


def test_an_old_run_goes_on_with_sparse_replay(encoder, tmp_path):
    as_it_was = learned(LLE(encoder, teacher="none", epochs=1, per_class=0))
    LLE(encoder, teacher="none", epochs=1, per_class=0).run(TASKS[:1], tmp_path)
    assert "per_class" not in json.loads((tmp_path / "run.json").read_text())["settings"]
    for count in (2, 3):
        resumed = LLE(encoder, teacher="none", epochs=1).run(TASKS[:count], tmp_path)
    assert resumed.classifier.fingerprint() == as_it_was.classifier.fingerprint()
    with pytest.raises(xcl.InputError, match="learner was 'finetune'"):
        LLE(encoder, teacher="none", epochs=1, learner="frozen").run(TASKS, tmp_path)


def test_a_loss_of_ones_own_is_used_and_must_be_handed_back(encoder, tmp_path):
    class Contrary(TextLearning):
        def loss(self, logits, labels, batch):
            return super().loss(logits, 1 - labels, batch)

    lle = LLE(encoder, teacher="none", learner=Contrary, lr=3e-3).run(TASKS[:1], tmp_path)
    assert accuracies(lle) == [0]
    with pytest.raises(xcl.InputError, match="learner="):
        xcl.load(tmp_path).learn(TASKS[1])
    assert type(xcl.load(tmp_path, learner=Contrary).learning) is Contrary


def test_the_frozen_learner_from_the_command_line(encoder, tmp_path, capsys):
    rows = [(f"a {word} {word} {i}", word) for word in WORDS[:4] for i in range(15)]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(tmp_path / "topics.csv", index=False)
    flags = "--learner frozen --classes-per-task 2 --samples 3 --student-epochs 1 --width 16"
    where = [str(tmp_path / "topics.csv"), f"--out={tmp_path / 'run'}", f"--model={encoder}"]
    assert main(["learn", "text", *where, *flags.split()]) == 0
    assert main(["explain", str(tmp_path / "run"), "a food food 99", "--json"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["label"] == "food"
    assert sorted(Classifier.wrap(tmp_path / "run").classes) == sorted(WORDS[:4])
